"""Puts a log's runs together, and says how each ended."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from vdiag.facts.lines import Line
from vdiag.facts.run import Failure, LoggedMemory, Outcome, Phase, Record, Run
from vdiag.facts.traffic import LoadSample, Responses, Traffic
from vdiag.parsers.vllm_log import boundaries, failures, memory_lines, pace, phases, settings, tracebacks
from vdiag.parsers.vllm_log.records import is_plain, is_prose, name_processes, split_records
from vdiag.parsers.vllm_log.statements import Statements

MAX_UNWRAPPED = 20
MAX_LEAD_IN = 40  # plain lines before a run's first logged one that still belong to it
MAX_RUNS = 200  # per file: the first few, and the last

STARTUP_COMPLETE = "Application startup complete"
BEFORE_BINDING = ("Available routes are", "Starting vLLM server on", "Starting vLLM API server")
READY = (STARTUP_COMPLETE, "Uvicorn running on", *BEFORE_BINDING)
WORKING = (
    "Avg prompt throughput", "Processed prompts:", "Adding requests:", "Rendering prompts:", "Received request ",
    "Added request ", " HTTP/1.1\" ", "is preempted by", "Dumping input data", "Aborted request ",
)  # fmt: skip
NEVER_STARTED = ("EngineCore failed to start", "Engine core initialization failed", "Engine process failed to start")
ENGINE_UP = "init engine (profile"
SERVER_SIGNS = ("server version", "█ version", "█  version", "args: Namespace(", "'model_tag'")
SHUTDOWN = re.compile(
    r"Shutting down$|Shutting down FastAPI|Shutdown initiated|Waiting for application shutdown|Received SIG(?:TERM|INT)"
    r"|\[shutdown\] (?:API server: shutdown triggered|EngineCore: trigger received)|Parent process exited"
)
SHUTDOWNS = ("Shutting down", "Shutdown initiated", "Waiting for application shutdown", "Received SIG", "[shutdown]")
# What a run prints while it waits, and how many in a row, with nothing after them, make it a stall.
WAITS = (
    ("No available shared memory broadcast block", 3),  # one or two are routine while kernels compile
    ("Waiting for creating a placement group", 1),
    ("No available node types can fulfill", 1),
    ("core engine proc(s) to", 6),
    ("vLLM is using nccl==", 1),
    ("The client socket has failed to connect", 2),
    ("The client socket has timed out", 1),
    ("Still waiting to acquire lock", 2),
)
BACKGROUND = re.compile(
    r"HTTP/1\.1\"|Avg prompt throughput|NCCL INFO|^$|^\.\.\.$|Found nccl from|Tip: use `ray status`"
)
MIN_FROZEN_SAMPLES = 3

LITERALS = frozenset(
    {*READY, *SHUTDOWNS, *(wait for wait, _ in WAITS), *failures.REJECTIONS}
    | {"Finished server process", "Processed prompts:"}
    | tracebacks.LITERALS | settings.LITERALS | memory_lines.LITERALS | phases.LITERALS | pace.LITERALS
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Stretch:
    """The records of one run, or of the part of one that a file holds."""

    records: Sequence[Record]
    traffic: Traffic


def split_runs(lines: Sequence[Line], traffic: Traffic) -> list[Stretch]:
    """Replicas that share a file are separate; the nodes of one deployment are not."""
    records = split_records(lines)
    by_origin: dict[str, list[Record]] = {}
    for record in records:
        by_origin.setdefault(record.line.origin, []).append(record)
    replicas = [group for origin, group in by_origin.items() if origin and _has_banner(group)]
    stretches = []
    for group in replicas if len(replicas) > 1 else [records]:
        starts = boundaries.find_starts(group, *tracebacks.find_raised(group))
        stretches += [group[start:end] for start, end in zip(starts, [*starts[1:], len(group)], strict=True)]
    return _share_traffic([stretch for stretch in stretches if stretch], traffic)


def _has_banner(records: Sequence[Record]) -> bool:
    return any(
        record.message.startswith(("non-default args", "args: Namespace")) and "'headless': True" not in record.message
        for record in records
    )


def _share_traffic(groups: list[list[Record]], traffic: Traffic) -> list[Stretch]:
    spans = sorted((min(record.line.number or 0 for record in group), index) for index, group in enumerate(groups))
    firsts = [first for first, _ in spans]
    known = {record.line: index for index, group in enumerate(groups) for record in group} if len(groups) > 1 else {}

    def owner(line: Line) -> int:
        # A long log's traffic lines are counted without being kept.
        return known.get(line, spans[max(bisect_right(firsts, line.number or 0) - 1, 0)][1])

    samples: list[list[LoadSample]] = [[] for _ in groups]
    responses: list[list[Responses]] = [[] for _ in groups]
    for sample in traffic.samples if groups else ():
        samples[owner(sample.line)].append(sample)
    for answer in traffic.responses if groups else ():
        responses[owner(answer.line)].append(answer)
    return [Stretch(group, Traffic(tuple(samples[i]), tuple(responses[i]))) for i, group in enumerate(groups)]


def build_run(stretch: Stretch) -> Run | None:
    """None when the records are only prose, commands or other text that no program logged."""
    records = name_processes(stretch.records)
    raised, inside = tracebacks.find_raised(records)
    records = [
        record._replace(message="") if position not in inside and is_prose(record) else record
        for position, record in enumerate(records)
    ]
    said = Statements(records)
    ready = _ready(records, said, raised)
    ends: list[tuple[int, Phase]] = []
    if ready is not None:
        complete = next((at for at in said.positions(STARTUP_COMPLETE) if at >= ready), None)
        ends.append((max(ready, 0) if complete is None else complete, "serving"))
        stops = (at for literal in SHUTDOWNS for at in said.positions(literal))
        stop = min((at for at in stops if at > ready and SHUTDOWN.match(records[at].message)), default=None)
        # A server that fails between its engine and its socket shuts the engine down first, and says why last.
        is_binding = complete is None and ready >= 0 and any(sign in records[ready].message for sign in BEFORE_BINDING)
        if stop is not None and (not is_binding or stretch.traffic.responses):
            ends.append((stop, "shutdown"))
    steps = phases.find_steps(records, said, ends)
    logged = [position for position, record in enumerate(records) if not is_plain(record)]
    marks = [*logged[:1], *logged[-1:], *inside, *(step.position for step in steps[""])]
    # A paste may have wrapped an exception's message, between words or inside one.
    unwrapped = [
        records[item.position]._replace(message=glue.join(item.parts))
        for item in raised[:MAX_UNWRAPPED]
        if len(item.parts) > 1
        for glue in (" ", "")
    ]
    stated = Statements([*records, *unwrapped]) if unwrapped else said
    memory = memory_lines.read_memory(stated)
    if not marks and memory == LoggedMemory():
        return None
    records = phases.mark_phases(records, steps[""])
    found = failures.build_failures(raised, records, steps[""], ready, _last_served(records, stretch.traffic))
    wait = _wait(records, stretch.traffic, ready is not None)
    outcome, phase = _ending(found, records, ready is not None, wait is not None)
    first = _with_lead_in(records, min(marks, default=0))
    return Run(
        records=tuple(
            record
            for position, record in enumerate(records)
            if position >= first and (record.message or not is_plain(record))
        )
        or (records[first],),
        outcome=outcome,
        phase=phase,
        ready=None if ready is None else records[ends[0][0]].line,
        waits=tuple(wait or ()) if outcome == "stalled" else (),
        version=settings.read_version(said),
        args=settings.read_args(said),
        settings=settings.read_settings(stated),
        backends=settings.read_backends(said, records),
        memory=memory,
        timings=settings.read_timings(said),
        spans=phases.find_spans(records, steps),
        failures=found,
        traffic=stretch.traffic,
    )


def _with_lead_in(records: Sequence[Record], first: int) -> int:
    """Native libraries and Python's warnings print plain lines, so a run begins at the prompt or after the prose."""
    earliest = first
    for position in range(first - 1, max(first - MAX_LEAD_IN, 0) - 1, -1):
        record = records[position]
        if is_prose(record._replace(message=record.line.text)):
            break
        earliest = position if record.message else earliest
        if tracebacks.SHELL_PROMPT.match(record.message):
            break
    return earliest


def _ready(records: Sequence[Record], said: Statements, raised: Sequence[tracebacks.Raised]) -> int | None:
    """The position of the first sign that it came up; -1 stands before a paste that begins while it serves."""
    # An application that embeds vLLM can have its own server up before the engine starts.
    loading = max(
        (at for literal in phases.ENGINE_STARTS for at in said.positions(literal) if records[at].level != "ERROR"),
        default=-1,
    )
    signs = [
        at
        for literal in READY
        for at in said.positions(literal)
        if at > loading and (not is_plain(records[at]) or records[at].message.startswith(literal))
    ]
    if signs:
        return min(signs)
    engine_up = next(said.positions(ENGINE_UP), None)
    is_server = any(record.process.lower().startswith("apiserver") for record in records) or any(
        next(said.positions(sign), None) is not None for sign in SERVER_SIGNS
    )
    if engine_up is not None and not is_server and not any(item.position > engine_up for item in raised):
        return engine_up
    working = [at for literal in (*WORKING, *failures.REJECTIONS) for at in said.positions(literal)]
    working += [item.position for item in raised if failures.is_request_error(item)]
    # Libraries log their own requests to the hub in the same words as an access line.
    working = [
        at for at in working if "HTTP Request" not in records[at].message and "https://" not in records[at].message[:60]
    ]
    # An engine that was still starting when it failed had served nothing, whatever else shares its log.
    if not working or any(next(said.positions(words), None) is not None for words in NEVER_STARTED):
        return None
    starting = max((at for literal in phases.LITERALS for at in said.positions(literal)), default=None)
    if starting is not None and starting > max(working):
        return None
    return starting if starting is not None and starting < min(working) else -1 if starting is None else min(working)


def _last_served(records: Sequence[Record], traffic: Traffic) -> int | None:
    """The position of the last sign that the engine did work. /health answers 200 for a moment after it dies."""
    lines = {sample.line for sample in traffic.samples if sample.generation_tokens_per_s}
    lines |= {answer.line for answer in traffic.responses if answer.status == 200 and "POST" in answer.line.text}
    return next((position for position in range(len(records) - 1, -1, -1) if records[position].line in lines), None)


def _wait(records: Sequence[Record], traffic: Traffic, is_up: bool) -> list[Line] | None:
    """The lines that show it waiting, if nothing but background chatter follows them."""
    active = [
        record
        for record in records
        if (record.level or record.process or any(wait in record.message for wait, _ in WAITS))
        and not BACKGROUND.search(record.message)
    ]
    for literal, needed in WAITS:
        tail: list[Line] = []
        for record in reversed(active):
            if literal in record.message:
                tail.append(record.line)
            elif not any(wait in record.message for wait, _ in WAITS):
                break
        # Nothing takes minutes once it serves, and a paste of little but waiting is about the waiting.
        if len(tail) >= (min(needed, 2) if is_up or 2 * len(tail) >= len(active) else needed):
            return tail[::-1]
    frozen = []
    for sample in reversed(traffic.samples):
        if not sample.running or sample.generation_tokens_per_s or sample.prompt_tokens_per_s:
            break
        frozen.append(sample.line)
    return frozen[::-1] if len(frozen) >= MIN_FROZEN_SAMPLES else None


def _ending(
    found: Sequence[Failure], records: Sequence[Record], ready: bool, waiting: bool
) -> tuple[Outcome, Phase | None]:
    real = [failure for failure in found if failure.role == "fault"] or [
        failure for failure in found if failure.role == "wrapper"
    ]
    if real:
        return "failed", next((failure.phase for failure in real if failure.phase), None)
    phase = "serving" if ready and records[-1].phase is None else records[-1].phase
    return ("stalled" if waiting else "ready" if ready else "incomplete"), phase
