"""Lines of evidence, and values that remember theirs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Line(NamedTuple):
    """One clean, redacted line. Records that were glued together share a number."""

    file: str
    number: int | None  # from 1, as `grep -n` counts in the original; None for a probe's or an option's text
    text: str  # without Docker, journald or other wrappers; vLLM's own prefixes and the indentation stay
    stamp: datetime | None = None  # the wrapper's time, naive
    origin: str = ""  # the container, pod or task that the wrapper names


@dataclass(frozen=True, slots=True)
class Seen(Generic[T_co]):
    """A value that the evidence states, and the line that states it."""

    value: T_co
    line: Line


def value_of(seen: Seen[T_co] | None) -> T_co | None:
    return None if seen is None else seen.value
