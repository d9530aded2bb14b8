"""Access and statistics lines, the bulk of a long log: counted and sampled, not kept."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import mul
from typing import NamedTuple

from vdiag.reading.long.chunks import Chunk, count_lines

# The end of an access line, before cleaning: its quote can be escaped and its status coloured.
#  HTTP/1.1" 200 OK       HTTP/1.1\" 200 OK       HTTP/1.1<ESC>[0m" <ESC>[32m200 OK
RAW_ACCESS = re.compile(rb' HTTP/\d(?:\.\d)?[^\s"]{0,12}+"{1,2} (?:[^\s\[]{0,6}+\[\d\dm)?([1-5]\d\d)\b')
_ANY_ACCESS = b" HTTP/"
# 12.5 tokens/s, Avg generation throughput: 80.1 tokens/s, Running: 3 reqs, Waiting: 0 reqs, GPU KV cache usage: 4.2%
_FIGURES = re.compile(
    rb"(\d{1,12}+\.\d) tokens/s, Avg generation throughput: (\d{1,12}+\.\d) tokens/s, Running: (\d{1,12}+) reqs, "
    rb"(?:Swapped: \d{1,12}+ reqs, )?(?:Waiting|Pending): (\d{1,12}+) reqs, (?:Deferred: \d{1,12}+ reqs, )?"
    rb"(?:Preemptions: (\d{1,12}+), )?(?:[A-Z]{3} KV cache usage: (\d{1,4}+\.\d))?"
)
_NO_FIGURES = (b"0",) * 6

_MOST_SAMPLES = 1_200
_MOST_COUNTS = 400
_MOST_ENDINGS = 6
_RECENT_RUNS = 8  # their lines are never merged with another run's
_LONGEST_LINE = 4_096


class Row(NamedTuple):
    offset: int
    number: int
    data: bytes


class _Sample(NamedTuple):
    ordinal: int
    run: int
    heights: tuple[float, ...]
    row: Row


@dataclass(slots=True)
class Count:
    """The access lines with one status, from the first of them to the next count's first."""

    ordinal: int
    run: int
    status: int
    lines: int
    first: Row


class Routine:
    """When a series grows too long its stretches double in length, so memory does not depend on the log's size."""

    def __init__(self) -> None:
        self.counts: list[Count] = []
        self._samples: list[_Sample] = []
        self._endings: dict[bytes, int] = {}  # of the access lines seen lately, with their status
        self._chunks = self._statistics = 0
        self._chunks_per_stretch = self._samples_per_stretch = 1

    @property
    def rows(self) -> list[Row]:
        return [sample.row for sample in self._samples] + [count.first for count in self.counts]

    def take(self, chunk: Chunk, statistics: list[int], run: int) -> tuple[int, int]:
        """Count and sample a chunk. Gives the number of its lines, and of those that are not routine."""
        peaks = self._peaks_in(chunk.data, statistics)
        rows, lines = _rows_at(chunk, [statistics[index] for index, _ in peaks])
        for (index, heights), row in zip(peaks, rows, strict=True):
            self._samples.append(_Sample(self._statistics + index, run, heights, row))
        self._statistics += len(statistics)
        others = lines - len(statistics)
        for ending, count in self._access_lines(chunk.data, others).items():
            self._add(chunk, ending, count, run)
            others -= count
        self._chunks += 1
        self._shrink(run)
        return lines, others

    def _peaks_in(self, data: bytes, statistics: list[int]) -> list[tuple[int, tuple[float, ...]]]:
        if not statistics:
            return []
        match = _FIGURES.match
        figures = [found.groups(b"0") if (found := match(data, start)) else _NO_FIGURES for start in statistics]
        columns = [list(map(float, column)) for column in zip(*figures, strict=True)]
        # KV pressure is usage and a queue at once, and need not be the peak of either.
        columns.append(list(map(mul, columns[5], map(bool, columns[3]))))
        size = max(self._samples_per_stretch, len(statistics) * len(columns) // _MOST_SAMPLES)
        chosen = [index for start in range(0, len(statistics), size) for index in _peaks(columns, start, start + size)]
        return [(index, tuple(column[index] for column in columns)) for index in chosen]

    def _access_lines(self, data: bytes, most: int) -> dict[bytes, int]:
        """Count by the endings that the last chunks had, and look for new ones only if some are left over."""
        counts: dict[bytes, int] = {}
        for ending in self._endings:
            if sum(counts.values()) < most and (count := data.count(ending)):
                counts[ending] = count
        if sum(counts.values()) < most and data.count(_ANY_ACCESS) > sum(counts.values()):
            found = Counter(match[0] for match in RAW_ACCESS.finditer(data))
            counts = dict(found.most_common(100))
        order = [*sorted(counts, key=lambda ending: -counts[ending]), *self._endings]
        self._endings = {ending: int(ending[-3:]) for ending in list(dict.fromkeys(order))[:_MOST_ENDINGS]}
        return counts

    def _add(self, chunk: Chunk, ending: bytes, lines: int, run: int) -> None:
        status, stretch = int(ending[-3:]), self._chunks // self._chunks_per_stretch
        for count in reversed(self.counts):
            if (count.ordinal // self._chunks_per_stretch, count.run) != (stretch, run):
                break
            if count.status == status:
                count.lines += lines
                return
        start, end = _line_around(chunk.data, chunk.data.find(ending))
        first = Row(chunk.offset + start, chunk.number + chunk.data.count(b"\n", 0, start), chunk.data[start:end])
        self.counts.append(Count(self._chunks, run, status, lines, first))

    def _shrink(self, run: int) -> None:
        oldest = run - _RECENT_RUNS
        if len(self._samples) > _MOST_SAMPLES:
            self._samples_per_stretch = max(2 * self._samples_per_stretch, 16 * self._statistics // _MOST_SAMPLES)
            self._samples_per_stretch = min(self._samples_per_stretch, self._statistics)
            stretches = groupby(self._samples, lambda s: (s.ordinal // self._samples_per_stretch, max(s.run, oldest)))
            self._samples = [sample for _, stretch in stretches for sample in _peak_samples(list(stretch))]
        if len(self.counts) > _MOST_COUNTS and self._chunks_per_stretch < self._chunks:
            self._chunks_per_stretch *= 2
            merged: dict[tuple[int, int, int], Count] = {}
            for count in self.counts:
                key = (count.ordinal // self._chunks_per_stretch, max(count.run, oldest), count.status)
                if merged.setdefault(key, count) is not count:
                    merged[key].lines += count.lines
            self.counts = list(merged.values())


def _peaks(columns: Sequence[Sequence[float]], start: int, stop: int) -> list[int]:
    """The first of a stretch, which shows what is usual, and the highest of each figure."""
    return sorted({start, *(column.index(max(column[start:stop]), start) for column in columns)})


def _peak_samples(samples: list[_Sample]) -> list[_Sample]:
    columns = list(zip(*(sample.heights for sample in samples), strict=True))
    return [samples[index] for index in _peaks(columns, 0, len(samples))]


def _line_around(data: bytes, position: int) -> tuple[int, int]:
    """The line that holds a position. Where newlines were lost, the bytes around it."""
    floor, ceiling = max(0, position - _LONGEST_LINE), min(len(data), position + _LONGEST_LINE)
    start = data.rfind(b"\n", floor, position) + 1
    return start or (floor and position), data.find(b"\n", position, ceiling) + 1 or min(len(data), position + 400)


def _rows_at(chunk: Chunk, positions: list[int]) -> tuple[list[Row], int]:
    """The lines at these positions, numbered by the one pass that also counts the chunk's lines."""
    rows, counted_to, lines = [], 0, 0
    for position in positions:
        start, end = _line_around(chunk.data, position)
        lines += count_lines(chunk.data[counted_to:start])
        counted_to = max(counted_to, start)
        rows.append(Row(chunk.offset + start, chunk.number + lines, chunk.data[start:end]))
    return rows, lines + count_lines(chunk.data[counted_to:])
