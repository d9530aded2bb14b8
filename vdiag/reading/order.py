"""Put a log that was copied newest line first back in the order in which it was written."""

from itertools import pairwise

from vdiag.facts.lines import Line
from vdiag.reading.shapes import LOGGED, own_prefix


def oldest_first(lines: list[Line]) -> list[Line]:
    """Each line keeps its number."""
    prefixes = [own_prefix(line.text) for line in lines]
    times = [prefix["time"] or "" for prefix in prefixes]
    if sum(line.stamp is not None for line in lines) > len(lines) / 2:
        rises, falls = max(_steps([f"{line.stamp}" for line in lines if line.stamp]), _steps(times), key=sum)
    else:
        rises, falls = _steps(times)
    messages = [line.text[prefix.end() :].lstrip() for line, prefix in zip(lines, prefixes, strict=True)]
    upright, upside_down = _tracebacks([message for message in messages if message])
    # Stamps that fall with none that rises need no second witness: a wrapper's lines are not put together by hand.
    needed = 1 if all(line.stamp for line in lines) else 2
    if falls + 2 * upside_down < needed or falls + 2 * upside_down <= 3 * rises:
        return lines
    logged = [position for position, line in enumerate(lines) if line.stamp or LOGGED.match(line.text)]
    if not logged:
        return lines
    start, end = logged[0], logged[-1] + 1
    if upright <= upside_down:
        return _outside(lines[end:]) + lines[start:end][::-1] + _outside(lines[:start])
    if falls < 3 or falls <= 3 * rises:
        return lines
    return lines[:start] + _entries_reversed(lines[start:end], times[start:end]) + lines[end:]


def _steps(times: list[str]) -> tuple[int, int]:
    pairs = list(pairwise(filter(None, times)))
    return sum(first < second for first, second in pairs), sum(first > second for first, second in pairs)


def _tracebacks(messages: list[str]) -> tuple[int, int]:
    """How many tracebacks have their first frame below their heading, and how many above it."""
    upright = upside_down = 0
    padded = ["", *messages, ""]
    for position, message in enumerate(messages):
        if message.startswith("Traceback (most recent call last)"):
            is_above, is_below = padded[position].startswith('File "'), padded[position + 2].startswith('File "')
            upright += is_below and not is_above
            upside_down += is_above and not is_below
    return upright, upside_down


def _entries_reversed(lines: list[Line], times: list[str]) -> list[Line]:
    """A viewer that groups a traceback into one entry turns the entries round, and not the lines within one."""
    entries: list[list[Line]] = []
    now = None
    for line, time in zip(lines, times, strict=True):
        if not entries or (line.stamp or time or now) != now:
            entries.append([])
            now = line.stamp or time
        entries[-1].append(line)
    return [line for entry in reversed(entries) for line in entry]


def _outside(lines: list[Line]) -> list[Line]:
    """Turn the text around the log as well, unless it is a command, a YAML file or a table that reads right."""
    return lines if _signs_of_order(lines) > _signs_of_order(lines[::-1]) else lines[::-1]


def _signs_of_order(lines: list[Line]) -> int:
    signs = 0
    for first, second in pairwise(line.text for line in lines):
        is_deeper = len(second) - len(second.lstrip()) > len(first) - len(first.lstrip())
        signs += first.endswith((":", "\\")) and (is_deeper or second.lstrip().startswith("-"))
        signs += first.startswith("|") and second.startswith("|==") and "NVIDIA" not in first
    return signs
