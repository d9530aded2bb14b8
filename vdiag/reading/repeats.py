"""Drop the copy from a paste that was made twice."""

from vdiag.facts.lines import Line
from vdiag.reading.shapes import ACCESS, LOGGED, own_prefix

_MOST_COPIES = 8
_MOST_TRIES = 24


def without_copies(lines: list[Line]) -> list[Line]:
    """Of two copies the more complete one stays. A crash loop has other times and pids, so it is no copy."""
    for _ in range(_MOST_COPIES):
        filled = [position for position, line in enumerate(lines) if line.text]
        copy = _Paste([lines[position] for position in filled]).copy()
        if not copy:
            break
        lines = lines[: filled[copy.start]] + lines[filled[copy.stop - 1] + 1 :]
    return lines


class _Paste:
    def __init__(self, lines: list[Line]) -> None:
        self._keys = [(line.text.strip(), line.stamp, line.origin) for line in lines]
        self._has_access = any(ACCESS.search(line.text) for line in lines[:100])
        # Access lines do repeat to the letter, so they prove nothing.
        self._logged = [
            position for position, line in enumerate(lines) if LOGGED.match(line.text) and not ACCESS.search(line.text)
        ]

    def copy(self) -> range | None:
        """A stretch that is a whole log by itself, and that stands elsewhere too."""
        half = len(self._keys) // 2
        if self._keys[:half] == self._keys[half:] and (self._logged or not self._has_access):
            return range(half, 2 * half)
        if len(self._logged) < 2:
            return None
        first, last = self._logged[0], self._logged[-1]
        for twin in self._twins(first):
            earlier, later = self._agreeing(first, twin)
            if len(later) > 1 and self._is_whole(later, twin, last) and not self._ends_sooner(earlier, later):
                return later
            if self._is_whole(earlier, first, self._last_logged_before(later.start)) and (
                (later.stop > last and len(later) > 1) or len({self._keys[position] for position in earlier}) >= 3
            ):
                return earlier
        for twin in self._twins(last):  # the end of the log, pasted again
            _, later = self._agreeing(twin, last)
            if len({own_prefix(self._keys[position][0])["time"] for position in later} - {None}) >= 2:
                return later
        return None

    def _twins(self, position: int) -> list[int]:
        key = self._keys[position]
        return [other for other in self._logged if other != position and self._keys[other] == key][:_MOST_TRIES]

    def _agreeing(self, first: int, second: int) -> tuple[range, range]:
        """The longest stretches around two equal lines that agree and do not overlap. One may end in a cut line."""
        keys, distance = self._keys, second - first
        start = first
        while start > 0 and first - start < distance - 1 and keys[start - 1] == keys[start - 1 + distance]:
            start -= 1
        stop, limit = first, min(start + distance, len(keys) - distance)
        while stop < limit and keys[stop] == keys[stop + distance]:
            stop += 1
        if stop < limit:
            one, other = keys[stop][0], keys[stop + distance][0]
            stop += one.startswith(other) or other.startswith(one)
        return range(start, stop), range(start + distance, stop + distance)

    def _is_whole(self, stretch: range, first: int, last: int) -> bool:
        return first in stretch and last < stretch.stop

    def _last_logged_before(self, position: int) -> int:
        return max((logged for logged in self._logged if logged < position), default=0)

    def _ends_sooner(self, earlier: range, later: range) -> bool:
        """Is the first copy the one that was cut off?"""
        if len(self._keys[earlier[-1]][0]) < len(self._keys[later[-1]][0]):
            return True
        return earlier.stop == later.start and later.stop < len(self._keys)
