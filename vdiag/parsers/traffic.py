"""A serving log's statistics lines and access lines, as two series."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from vdiag.facts.lines import Line
from vdiag.facts.traffic import LoadSample, Responses, Traffic
from vdiag.reading.document import Document
from vdiag.reading.shapes import ACCESS
from vdiag.reading.stamps import YEAR_WHEN_UNSTATED

# Series longer than these are thinned, so that a report stays small.
MOST_SAMPLES = 4_000
MOST_STRETCHES = 2_000

_HALF_A_YEAR = timedelta(days=183)

# INFO 06-26 07:03:10 [loggers.py:271]      or      INFO 2026-06-26 07:03:10.123 loggers.py:271]
_TIME = re.compile(r"(?<![\d:])(?:\d{4}-)?(\d\d)-(\d\d)[ T](\d\d):(\d\d):(\d\d)")
# Engine 000: Avg prompt throughput: 12.5 tokens/s, Avg generation throughput: 80.1 tokens/s, Running: 3 reqs,
# Waiting: 0 reqs, GPU KV cache usage: 4.2%, Prefix cache hit rate: 12.0%
_FIGURE = re.compile(
    r"(Avg prompt throughput|Avg generation throughput|Running|Waiting|Pending|Swapped|Preemptions"
    r"|[A-Z]{3} KV cache usage|KV cache usage|Prefix cache hit rate): {1,3}(\d{1,12}(?:\.\d{1,12})?)"
)
_ENGINE = re.compile(r"\bEngine (\d{1,6}):")


def parse_traffic(document: Document) -> Traffic:
    """Both series for the whole document. Times are in the year 2000, and run on into the next."""
    samples: list[LoadSample] = []
    stretches: list[dict[int, Responses]] = [{}]
    counted = _counts_by_first_line(document)
    clock = _Clock()
    for line in document.lines:
        if access := ACCESS.search(line.text):
            status = int(access[1])
            _add(stretches[-1], Responses(status, counted.get(line, 1), line, clock.read(line)))
            continue
        if stretches[-1]:
            stretches.append({})
        time = clock.read(line)
        if sample := _sample(line, time):
            samples.append(sample)
    return Traffic(thin(samples, MOST_SAMPLES), tuple(_merged(stretches)))


def _counts_by_first_line(document: Document) -> dict[Line, int]:
    return {tally.first: tally.lines for tally in document.tallies}


class _Clock:
    """The time of the last line that had one."""

    def __init__(self) -> None:
        self._now: datetime | None = None
        self._has_own_times = False

    def read(self, line: Line) -> datetime | None:
        # A wrapper's clock may be in another zone than vLLM's, so it serves only where vLLM's never shows.
        if found := _TIME.search(line.text, 0, 160):
            self._has_own_times = True
            self._set(*map(int, found.groups()))
        elif line.stamp and not self._has_own_times:
            self._set(*line.stamp.timetuple()[1:6])
        return self._now

    def _set(self, month: int, day: int, hour: int, minute: int, second: int) -> None:
        try:
            time = datetime(self._now.year if self._now else YEAR_WHEN_UNSTATED, month, day, hour, minute, second)
            if self._now and abs(self._now - time) > _HALF_A_YEAR:
                time = time.replace(year=time.year + (1 if time < self._now else -1))
        except ValueError:
            return
        self._now = time


def _sample(line: Line, time: datetime | None) -> LoadSample | None:
    if "Running: " not in line.text and "Avg prompt throughput" not in line.text:
        return None
    figures: dict[str, float] = {}
    for name, value in _FIGURE.findall(line.text):
        # The first usage is the device's: V0 follows it with the swap space's, which it calls CPU.
        figures.setdefault("usage" if name.endswith("usage") else name, float(value))
    if len(figures) < 2:
        return None
    engine = _ENGINE.search(line.text)
    return LoadSample(
        line=line,
        time=time,
        engine=int(engine[1]) if engine else 0,
        prompt_tokens_per_s=figures.get("Avg prompt throughput"),
        generation_tokens_per_s=figures.get("Avg generation throughput"),
        running=_whole(figures.get("Running")),
        waiting=_whole(figures.get("Waiting", figures.get("Pending"))),
        kv_usage=_share(figures.get("usage")),
        prefix_hit_rate=_share(figures.get("Prefix cache hit rate")),
        preemptions=_whole(figures.get("Preemptions")),
        swapped=_whole(figures.get("Swapped")),
    )


def _whole(value: float | None) -> int | None:
    return None if value is None else int(value)


def _share(percent: float | None) -> float | None:
    return None if percent is None else round(percent / 100, 6)


def _add(stretch: dict[int, Responses], responses: Responses) -> None:
    known = stretch.get(responses.status)
    stretch[responses.status] = replace(known, count=known.count + responses.count) if known else responses


def _merged(stretches: list[dict[int, Responses]]) -> Iterator[Responses]:
    size = -(-len(stretches) // MOST_STRETCHES)
    for start in range(0, len(stretches), size):
        merged: dict[int, Responses] = {}
        for stretch in stretches[start : start + size]:
            for responses in stretch.values():
                _add(merged, responses)
        yield from merged.values()


def _heights(sample: LoadSample) -> tuple[float, ...]:
    usage, waiting = sample.kv_usage or 0, sample.waiting or 0
    return (
        sample.prompt_tokens_per_s or 0,
        sample.generation_tokens_per_s or 0,
        sample.running or 0,
        waiting,
        usage,
        usage if waiting else 0,  # KV pressure is both at once, and need not be the peak of either
        sample.preemptions or 0,
    )


def thin(samples: Sequence[LoadSample], most: int) -> tuple[LoadSample, ...]:
    """Keep each engine's first and last sample and, of every stretch, the first and the peak of each figure."""
    if len(samples) <= most:
        return tuple(samples)
    by_engine: dict[int, list[int]] = {}
    for index, sample in enumerate(samples):
        by_engine.setdefault(sample.engine, []).append(index)
    size = -(-len(samples) * (len(_heights(samples[0])) + 1) // most)
    kept: set[int] = set()
    for indexes in by_engine.values():
        kept.add(indexes[-1])
        for start in range(0, len(indexes), size):
            stretch = indexes[start : start + size]
            columns = zip(*(_heights(samples[index]) for index in stretch), strict=True)
            kept.update(stretch[column.index(max(column))] for column in columns)
            kept.add(stretch[0])
    return tuple(samples[index] for index in sorted(kept))
