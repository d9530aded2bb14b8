"""Where one run ends and the next begins."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from vdiag.facts.run import Record
from vdiag.parsers.vllm_log.records import is_plain
from vdiag.parsers.vllm_log.tracebacks import SHELL_PROMPT, Raised

# What a start prints, in order. A child process repeats the first, and a data-parallel engine the last.
IMPORTED, VERSION, ARGUMENTS, ENGINE = range(4)
START = re.compile(
    r"(Automatically detected platform|usage: (?:vllm|api_server|__main__))"
    r"|(vLLM (?:API )?server version |[ ▄█▀]{8,60}version \d)"
    r"|(non-default args: |args: Namespace\()"
    r"|(Initializing an? (?:V[01] )?LLM engine)"
)
RUN_STARTS = frozenset(
    {
        "server version ",
        "█  version ",
        "█ version ",
        "non-default args: ",
        "Initializing a V1 LLM",
        "Initializing a V0 LLM",
        "Initializing an LLM",
    }
)
PREAMBLE = re.compile(
    r"[ ▄█▀]{0,80}$|Detected different devices|Automatically detected|Available plugins|All plugins|- \w{1,80} -> "
)
PROGRESS = re.compile(
    r"Model loading took|Loading model weights took|Application startup complete|Avg prompt through|init engine \("
)
OVER = re.compile(r"Finished server process|Engine core initialization failed|Engine process failed to start")
SECOND_API_SERVER = re.compile(r"ApiServer_\d")


@dataclass(slots=True)
class _Progress:
    said: dict[int, set[str]] = field(default_factory=dict)  # which processes printed each mark
    advanced: bool = False
    raised: bool = False
    over: bool = False  # the main process is gone

    def is_restart(self, mark: int, record: Record) -> bool:
        if SECOND_API_SERVER.match(record.process) and not self.over:
            return False
        if self.over or mark == IMPORTED:
            return self.over or (record.message.startswith("usage: ") and (self.advanced or VERSION in self.said))
        if mark == ENGINE:
            if ENGINE in self.said:
                return record.process in self.said[ENGINE] and (self.advanced or self.raised)
            return not self.said.keys() & {VERSION, ARGUMENTS} and self.advanced
        return self.advanced or any(earlier >= mark for earlier in self.said)


def find_starts(records: Sequence[Record], raised: Sequence[Raised], inside: set[int]) -> list[int]:
    """The position of each run's first record."""
    by_position = {item.position: item for item in raised}
    starts, progress = [0], _Progress()
    for position, record in enumerate(records):
        if item := by_position.get(position):
            progress.raised = True
            # An error with no traceback, above the first start, is how people quote it over their log.
            is_quoted = is_plain(record) and not item.frames and len(starts) == 1 and not progress.said
            is_main = not record.level and record.process in ("", "APIServer") and not item.ignored and not is_quoted
            # A server outlives a request's traceback, and an engine's own is followed by the front end's.
            progress.over |= (bool(OVER.search(item.parts[0])) and not is_quoted) or (
                is_main and not progress.advanced and ENGINE not in progress.said
            )
        elif position in inside:
            continue
        elif record.message.startswith("Finished server process"):
            progress.over = True
        elif start := START.match(record.message):
            mark = (start.lastindex or 1) - 1
            if progress.is_restart(mark, record):
                starts.append(_with_preamble(records, position, starts[-1]))
                progress = _Progress()
            progress.said.setdefault(mark, set()).add(record.process)
        elif PROGRESS.search(record.message[:200]):
            # An application that embeds vLLM starts its own server first.
            progress.advanced |= bool(progress.said) or "Application" not in record.message
        elif (progress.raised or progress.advanced) and "vllm" in record.message and _is_relaunch(record):
            starts.append(position)
            progress = _Progress()
    return starts


def _is_relaunch(record: Record) -> bool:
    prompt = None if record.level or record.process else SHELL_PROMPT.match(record.message)
    return (
        prompt is not None
        and prompt[0] != "# "
        and re.search(r"vllm serve|vllm\.entrypoints", record.message) is not None
    )


def _with_preamble(records: Sequence[Record], position: int, limit: int) -> int:
    while position - 1 > limit and records[position - 1].level in ("INFO", "WARNING"):
        if not PREAMBLE.match(records[position - 1].message):
            break
        position -= 1
    return position


def has_start(records: Sequence[Record]) -> bool:
    return any((start := START.match(record.message)) and start.lastindex != 1 for record in records)
