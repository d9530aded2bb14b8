"""What a serving log says about load: its statistics lines and its access lines."""

from dataclasses import dataclass
from datetime import datetime

from vdiag.facts.lines import Line


@dataclass(frozen=True, slots=True)
class LoadSample:
    """One periodic statistics line."""

    line: Line
    time: datetime | None
    engine: int
    prompt_tokens_per_s: float | None
    generation_tokens_per_s: float | None
    running: int | None
    waiting: int | None  # V0 calls it "Pending"
    kv_usage: float | None  # 0 to 1
    prefix_hit_rate: float | None  # 0 to 1
    preemptions: int | None = None
    swapped: int | None = None


@dataclass(frozen=True, slots=True)
class Responses:
    """The access lines with one HTTP status in one stretch of a log."""

    status: int
    count: int
    line: Line  # the first of them
    time: datetime | None  # access lines have no time of their own: this is the nearest earlier one


@dataclass(frozen=True, slots=True)
class Traffic:
    """Both series in line order. A long log's are thinned, with their peaks and totals kept."""

    samples: tuple[LoadSample, ...] = ()
    responses: tuple[Responses, ...] = ()
