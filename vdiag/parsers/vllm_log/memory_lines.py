"""The memory figures that a run logs, in the wordings of V0 and V1."""

from typing import Any

from vdiag.facts.lines import Seen
from vdiag.facts.run import LoggedMemory
from vdiag.facts.units import GIB, to_bytes
from vdiag.parsers.vllm_log.statements import NUMBER, SIZE, Statements, number

# Field, literal and pattern, strongest first. A pattern with one group is in GiB.
SIZES = (
    ("total", "on startup", rf"on device (?:\S{{1,20}} )?\([\d.]{{1,20}}/{NUMBER} GiB\)"),
    ("total", "total_gpu_memory", rf"total_gpu_memory(?: \(|=){SIZE}"),
    ("total", "has a total capac", rf"has a total capaci?ty of {SIZE}"),  # torch 2.1 spells it "capacty"
    ("total", "total capacity;", rf"{SIZE} total capacity;"),
    ("free_at_start", "on startup", rf"on device (?:\S{{1,20}} )?\({NUMBER}/[\d.]{{1,20}} GiB\)"),
    ("free_at_start", "Initial free memory", rf"Initial free memory:? {SIZE}"),
    ("weights", "Model loading took", rf"Model loading took {SIZE}"),
    ("weights", "Loading model weights took", rf"weights took {SIZE}"),
    ("weights", "model weights take", rf"model weights take {SIZE}"),
    ("weights", " GiB for weight", rf"{SIZE} for weight"),
    ("activation_peak", "activation peak memory takes", rf"peak memory takes {SIZE}"),
    ("activation_peak", " for peak activation", rf"{SIZE} for peak activation"),
    ("activation_peak", "torch peak memory increase", rf"torch peak memory increase: {SIZE}"),
    ("non_torch", "non_torch_memory", rf"non_torch_memory(?: takes |=){SIZE}"),
    ("non_torch", " for non-torch memory", rf"{SIZE} for non-torch memory"),
    ("non_torch", "non-torch forward increase memory", rf"non-torch forward increase memory: {SIZE}"),
    ("graph_estimate", "Estimated CUDA graph memory", rf"graph memory: {SIZE}"),
    ("graph_estimate", "CUDA graph pool memory", rf"{SIZE} \(estimated\)"),
    ("graph_actual", "Graph capturing finished", rf"secs, took {SIZE}"),
    ("graph_actual", "CUDA graph pool memory", rf"{SIZE} \(actual\)"),
    (
        "kv_cache",
        "Memory after warmup",
        rf"KV cache blocks \({SIZE}\) fit within",
    ),  # from 0.34, the line below is a first guess
    ("kv_cache", "Available KV cache memory", rf"Available KV cache memory: {SIZE}"),
    ("kv_cache", "reserved for KV Cache", rf"reserved for KV Cache is {SIZE}"),
    ("kv_cache", "kv_cache_size=", rf"kv_cache_size={SIZE}"),
    ("kv_cache", "memory for KV Cache as specified", rf"reserved {SIZE} memory for KV Cache"),
    ("kv_cache", "available KV cache memory (", rf"available KV cache memory \({SIZE}"),
    ("kv_cache", "Current kv cache memory in use", rf"memory in use is {SIZE}"),
    ("kv_cache", " GiB for KV cache on node", rf" set \({NUMBER}/"),
    ("kv_needed", "KV cache is needed", rf"{SIZE} KV cache is needed"),
    ("checkpoint_size", "Checkpoint size", rf"Checkpoint size: {SIZE}"),
)
COUNTS = (
    ("kv_tokens", "KV cache size: ", rf"KV cache size: {NUMBER} tokens"),
    ("kv_blocks", " blocks: ", r"# (?:GPU|cuda|rocm|cpu) blocks: (\d{1,12})"),
    ("length_that_fits", "estimated maximum model length is", r"model length is (\d{1,12})"),
    ("length_that_fits", "can be stored in KV cache", r"stored in KV cache \((\d{1,12})\)"),
    ("auto_fit_from", "max_model_len", r"reduced (?:max_model_len )?from (\d{1,12}) to"),
    ("encoder_budget", "Encoder cache will be initialized", r"budget of (\d{1,12}) tokens"),
)
CONCURRENCY = ("Maximum concurrency for", rf"tokens per request: {NUMBER}x")
MODALITY = ("Encoder cache will be initialized", r"profiled with \d{1,9} (\w{1,20}) items")
# Two of the hint's utilizations differ by the graph estimate's share of the card.
GRAPH_HINTS = (
    ("is equivalent to --gpu-memory-utilization", r"utilization=(\d\.\d{4}) is equivalent to \S{1,30}=(\d\.\d{4})"),
    ("increase --gpu-memory-utilization from", r"utilization from (\d\.\d{4}) to (0\.\d{4})"),
)

LITERALS = frozenset(
    {row[1] for row in (*SIZES, *COUNTS) if row[1] != "max_model_len"}
    | {"Auto-fit max_model_len", CONCURRENCY[0], *(row[0] for row in GRAPH_HINTS)}
)


def read_memory(said: Statements) -> LoggedMemory:
    figures: dict[str, Seen[Any]] = {}
    for name, literal, pattern in (*SIZES, *COUNTS):
        if name not in figures and (found := said.lowest_rank(literal, pattern)):
            record, match = found
            is_count = (name, literal, pattern) in COUNTS
            unit = match[2] if match.lastindex == 2 else "GiB"
            figures[name] = Seen(int(number(match[1])) if is_count else to_bytes(match[1], unit), record.line)
    if found := said.lowest_rank(*CONCURRENCY):
        figures["max_concurrency"] = Seen(number(found[1][1]), found[0].line)
    if found := said.lowest_rank(*MODALITY):
        figures["encoder_modality"] = Seen(found[1][1], found[0].line)
    if "graph_estimate" in figures and (bounds := _total_bounds(said, figures["graph_estimate"].value)):
        figures["total_bounds"] = bounds
    return LoggedMemory(**figures)


def _total_bounds(said: Statements, estimate: int) -> Seen[tuple[int, int]] | None:
    for literal, pattern in GRAPH_HINTS:
        if found := said.lowest_rank(literal, pattern):
            share = abs(float(found[1][1]) - float(found[1][2]))
            if share > 0.0001 and estimate > 0:
                # The estimate is printed to 0.01 GiB, and the share to 0.0001.
                slack = 0.005 * GIB
                bounds = (estimate - slack) / (share + 0.00005), (estimate + slack) / (share - 0.00005)
                return Seen((round(bounds[0]), round(bounds[1])), found[0].line)
    return None
