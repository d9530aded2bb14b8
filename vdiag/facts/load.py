"""A server's load over time, in one form for statistics lines and for /metrics pages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from vdiag.facts.lines import Line
from vdiag.facts.metrics import Histogram, Latency

# What holds the queue back, or "flowing" where nothing waits. "queue" is one that shows none of the three limits.
State = Literal["kv_pressure", "sequence_cap", "prefill_heavy", "queue", "flowing", "idle"]


@dataclass(frozen=True, slots=True)
class Moment:
    """One engine at one reading, with what it did since the reading before."""

    lines: tuple[Line, ...]
    step: int  # counts the readings, from 0
    time: datetime | None
    engine: str
    running: int | None = None
    waiting: int | None = None
    deferred: int = 0  # of those waiting: held by a KV transfer, a LoRA slot or a grammar, not by capacity
    swapped: int = 0
    asleep: bool = False
    kv_usage: float | None = None  # 0 to 1
    prefix_hit_rate: float | None = None  # 0 to 1
    preemptions: int | None = None
    # Tokens since the reading before. A statistics line gives them for one second.
    prompt_tokens: float | None = None
    generation_tokens: float | None = None
    seconds: float | None = None  # that those tokens took; unknown for pages with no times
    cached_share: float = 0  # of `prompt_tokens`, the part that came from the prefix cache and cost nothing
    latencies: Mapping[Latency, Histogram] = field(default_factory=dict)

    @property
    def queue(self) -> int:
        """Requests that wait for capacity."""
        return max((self.waiting or 0) - self.deferred, 0) + self.swapped

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self.waiting or self.swapped or self.prompt_tokens or self.generation_tokens)


@dataclass(frozen=True, slots=True)
class Answers:
    """The HTTP responses with one status, or one class of status, in one stretch of time."""

    status: str  # "400" from a log, "4xx" from a page
    count: int
    line: Line
    step: int
    time: datetime | None


@dataclass(frozen=True, slots=True)
class Totals:
    """What the counters of /metrics pages add up to, over all engines."""

    since_start: bool  # one page has no window, and gives its figures since the server started
    counters: Mapping[str, float] = field(default_factory=dict)
    latencies: Mapping[Latency, Histogram] = field(default_factory=dict)
    preemption_line: Line | None = None
    earlier_preemptions: int = 0  # before the window
    restarts: int = 0


@dataclass(frozen=True, slots=True)
class Series:
    source: Literal["log", "metrics"]
    moments: tuple[Moment, ...] = ()
    answers: tuple[Answers, ...] = ()
    totals: Totals | None = None

    @property
    def engines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(moment.engine for moment in self.moments))

    @property
    def steps(self) -> int:
        return len({moment.step for moment in self.moments})

    @property
    def seconds(self) -> float | None:
        """From the first reading to the last."""
        times = [moment.time for moment in self.moments if moment.time]
        return (max(times) - min(times)).total_seconds() if times and len(times) == len(self.moments) else None
