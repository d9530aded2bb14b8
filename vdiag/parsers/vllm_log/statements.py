"""Finds the lines that state a fact: a cheap literal picks the line, and a pattern reads it."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from vdiag.facts.run import Record

NUMBER = r"(-?\d[\d,]{0,20}(?:\.\d{1,20})?)"
SIZE = rf"{NUMBER} ?([KMGT]i?B)"


class Statements:
    """A run's messages, joined so that each literal costs one search."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        self._text = "\n".join(record.message for record in records)
        self._ends = list(accumulate(len(record.message) + 1 for record in records))

    def positions(self, literal: str) -> Iterator[int]:
        start = 0
        while (at := self._text.find(literal, start)) >= 0:
            position = bisect_right(self._ends, at)
            yield position
            start = self._ends[position]

    def holding(self, literal: str) -> Iterator[Record]:
        return (self._records[position] for position in self.positions(literal))

    def matching(self, literal: str, pattern: str) -> Iterator[tuple[Record, re.Match[str]]]:
        for record in self.holding(literal):
            if match := re.search(pattern, record.message):
                yield record, match

    def lowest_rank(self, literal: str, pattern: str) -> tuple[Record, re.Match[str]] | None:
        """Ranks repeat a figure and can differ. V0's driver, which is rank 0, has no prefix."""
        found = self.matching(literal, pattern)
        return min(
            found, key=lambda pair: (pair[0].rank or 0, _is_unranked_worker(pair[0]), pair[0].pid or 0), default=None
        )


def _is_unranked_worker(record: Record) -> bool:
    return record.rank is None and "Worker" in record.process


def number(text: str) -> float:
    return float(text.replace(",", ""))
