"""Fixes that several memory rules share, with their values from the planner."""

import math

from vdiag.facts.finding import Fix
from vdiag.facts.units import size_text
from vdiag.rules.case import Case

HIGHEST_UTILIZATION = 0.95
STARTS = '"Application startup complete" appears'


def floor_to(value: float, step: float) -> float:
    return round(math.floor(value / step + 1e-9) * step, 4)


def lever_fix(case: Case, *names: str, check: str = STARTS) -> Fix | None:
    """The planner's best lever among these, with what it gains."""
    lever = next((lever for lever in case.situation.levers() if lever.name in names), None)
    if lever is None:
        return None
    gains = (
        [f"frees {size_text(lever.gain.size)} per GPU ({lever.gain.basis})"]
        if lever.gain and lever.gain.size > 0
        else []
    )
    if lever.tokens:
        gains.append(f"cache of about {lever.tokens:,} tokens")
    summary = f"{lever.summary}: {', '.join(gains)}" if gains else lever.summary
    return case.fix(summary, set=lever.set, cost=lever.cost, check=check)


def lower_utilization(case: Case, by: float = 0.05) -> Fix | None:
    """More room outside vLLM's budget, for what it allocates after the KV cache."""
    if fixed := case.count("kv_cache_memory_bytes"):
        smaller = int(fixed * 0.85)
        return case.fix(
            f"Lower --kv-cache-memory-bytes to {size_text(smaller)}; with it set, --gpu-memory-utilization does nothing",
            set={"kv_cache_memory_bytes": smaller},
            cost="15% fewer cached tokens",
            check=STARTS,
        )
    lower = floor_to(min(case.utilization, HIGHEST_UTILIZATION) - by, 0.01)
    if lower <= 0.05:
        return None
    total = case.memory.total
    room = (
        f", which leaves {size_text((case.utilization - lower) * total.value)} more outside the KV cache"
        if total
        else ""
    )
    return case.fix(
        f"Lower --gpu-memory-utilization to {lower}{room}",
        set={"gpu_memory_utilization": lower},
        cost="A smaller KV cache",
        check=STARTS,
    )


def fewer_sequences(case: Case, now: int | None = None) -> Fix | None:
    now = now or case.count("max_num_seqs") or 256
    fewer = min(now // 2, 128) if now > 256 else now // 4 or now // 2
    if fewer < 1:
        return None
    return case.fix(
        f"Lower --max-num-seqs to {fewer}",
        set={"max_num_seqs": fewer},
        cost=f"At most {fewer} requests run at once; the rest queue",
        check=STARTS,
    )


def smaller_batch(case: Case) -> Fix | None:
    batch = case.count("max_num_batched_tokens")
    if case.setting("enable_chunked_prefill") is False and (length := case.count("max_model_len")):
        # Without chunked prefill, the batch is a whole prompt.
        half = max(length // 2, 1)
        changes = {"max_model_len": half} | (
            {"max_num_batched_tokens": half} if case.asked_for("max_num_batched_tokens") else {}
        )
        return case.fix(f"Halve --max-model-len to {half}", set=changes, cost="A shorter context", check=STARTS)
    if batch is not None and batch <= 2048:
        return None
    smaller = max(min(batch // 2, 8192), 2048) if batch else 2048
    return case.fix(
        f"Lower --max-num-batched-tokens to {smaller}",
        set={"max_num_batched_tokens": smaller},
        cost="Long prompts are prefilled in more steps",
        check=STARTS,
    )


def less_multimodal(case: Case, check: str = STARTS) -> Fix | None:
    modality = case.memory.encoder_modality
    if modality is None or modality.value == "video":
        return case.fix(
            "Leave video out of the profile run with --limit-mm-per-prompt",
            set={"limit_mm_per_prompt": {"video": 0}},
            cost="No video input; images still work",
            check=check,
        )
    return case.fix(
        f"If you send no {modality.value} input, turn it off with --limit-mm-per-prompt",
        set={"limit_mm_per_prompt": {modality.value: 0}},
        cost=f"No {modality.value} input",
        check=check,
    )


def more_gpus(case: Case) -> Fix:
    needed = case.situation.fewest_gpus()
    known = needed is not None and needed > case.world_size
    count = needed if needed is not None and known else 2 * case.world_size
    sizes = case.situation.valid_tp_sizes()
    tensor = max((size for size in sizes if count % size == 0), default=count)
    changes = {"tensor_parallel_size": tensor} | ({"pipeline_parallel_size": count // tensor} if tensor < count else {})
    present = len(case.machine.gpus)
    lacking = f"; this machine shows {present}" if 0 < present < count else ""
    basis = ", the fewest that hold it (estimated)" if known else " or more"
    return case.fix(
        f"Spread the weights over {count} GPUs{basis}, with --tensor-parallel-size {tensor}",
        set=changes,
        cost=f"Needs {count} GPUs{lacking}",
        check='"Model loading took" appears',
    )


def has_spare_gpus(case: Case) -> bool:
    return len(case.machine.gpus) > case.world_size


def expandable_segments(case: Case, unused: int) -> Fix:
    return case.fix(
        f"Let PyTorch reuse the {size_text(unused)} that it holds in fragments, with expandable_segments",
        env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
        cost="Does not work with sleep mode or some KV connectors",
        check=STARTS,
    )
