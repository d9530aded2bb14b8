"""Join lines that a terminal broke at its right edge."""

import re
from collections import Counter
from itertools import islice

from vdiag.facts.lines import Line
from vdiag.reading.shapes import HEADER, LOGGED, PROCESS, PROGRESS
from vdiag.reading.wrappers import begins_with_wrapper

_NARROWEST, _WIDEST = 40, 2_048
_USUAL_WIDTHS = frozenset({72, 79, 80, 100, 120, 132, 160, 200})

_RECORD = re.compile(rf"{PROCESS}|{HEADER}")
_DIGITS = re.compile(r"\d++")
# 2026-05-17 08:09:19,123      [  812.123456]      /opt/vllm/x.py:12: UserWarning      user@host:~$
_OTHER_START = re.compile(
    r"\[?\d{4}-\d\d-\d\d[ T]\d\d:|\[ {0,8}\d{1,9}\.\d{6}\] |/\S{1,300}\.py:\d{1,6}: \w|\S{1,64}@\S{1,200}[$#] "
    r"|(?:Loading|Capturing|Processed|Fetching) [^:]{1,80}: {1,3}\d{1,3}%|During handling of|The above exception"
    r'|\{"(?:log|message|time|timestamp|asctime|level|levelname)":'
)
# The source line under a frame, or its carets.
_UNDER_FRAME = re.compile(r"    \S| {4,}+[~^]")
_YAML_KEY = re.compile(r" {0,40}+(?:- )?[a-z][\w-]{2,40}+:$")
_WHOLE_FRAME = re.compile(r'", line \d{1,7}, in [\w<>]{1,100}$')


def rejoined(lines: list[Line]) -> list[Line]:
    """A joined line has the number of its first part."""
    width = _width(lines)
    if width is None:
        return lines
    starts: list[Line] = []
    parts: list[list[str]] = []
    is_trimmed = not any(len(line.text) == width and line.text.endswith(" ") for line in lines)
    for line in lines:
        gap = _gap(parts[-1], line.text, width, is_trimmed) if parts and starts[-1].origin == line.origin else None
        if gap is None or _is_second_part_elsewhere(starts[-1], line, len(parts[-1])):
            starts.append(line)
            parts.append([line.text])
        else:
            parts[-1][-1] += gap
            parts[-1].append(line.text)
    return [line._replace(text="".join(texts)) for line, texts in zip(starts, parts, strict=True)]


def _is_second_part_elsewhere(first: Line, line: Line, parts: int) -> bool:
    """A long log's lines are a selection, so the next one need not be the next in the file."""
    return first.number is not None and line.number is not None and abs(line.number - first.number) > parts


def _width(lines: list[Line]) -> int | None:
    """The length at which different log lines stop and something that starts no line follows, if none is longer."""
    lengths = Counter(len(line.text) for line in lines if "\r" not in line.text)
    for width, count in lengths.most_common(3):
        if count >= 2 and _NARROWEST <= width <= _WIDEST and _is_edge(lines, width):
            return width
    return None


def _is_edge(lines: list[Line], width: int) -> bool:
    full = [position for position in range(len(lines) - 1) if len(lines[position].text) == width]
    longer = (line for line in lines if len(line.text) > width and "\r" not in line.text and _is_log(line.text))
    if next(islice(longer, len(full) // 10, None), None):
        return False
    broken: set[str] = set()
    in_log = has_three_parts = False
    for index, position in enumerate(full):
        text = lines[position].text
        if _RECORD.match(lines[position + 1].text):
            in_log = False
            continue
        goes_on = in_log and full[index - 1] == position - 1 and not _starts_line(text)
        in_log = (goes_on or _is_log(text)) and _gap([text], lines[position + 1].text, width, False) is not None
        if in_log:
            broken.add(_DIGITS.sub("", text))
            has_three_parts |= goes_on
    return len(broken) >= (2 if has_three_parts or width in _USUAL_WIDTHS else 3)


def _is_log(text: str) -> bool:
    return bool(LOGGED.match(text) or _RECORD.search(text, 0, 200) or _has_stamp_or_name(text))


def _has_stamp_or_name(text: str) -> bool:
    # Digits with a colon, a dash or a tab also begin the rest of a broken time or table.
    return begins_with_wrapper(text) and (len(text) > 19 and (not text[0].isdigit() or text[4] == "-"))


def _starts_line(text: str) -> bool:
    return bool(LOGGED.match(text) or _OTHER_START.match(text) or _has_stamp_or_name(text))


def _gap(parts: list[str], following: str, width: int, is_trimmed: bool) -> str | None:
    """What to put between a line and its next part, or None if the next line is one of its own."""
    last = parts[-1]
    # Where a break fell on spaces, copying may have trimmed them.
    missing = width - len(last)
    is_prefixed = bool(_RECORD.search(parts[0], 0, 200))
    if not following or not (missing == 0 or (is_trimmed and missing == 1 and not following.startswith(" "))):
        return None
    if len(following) > width or last.endswith(" \\") or (last[-1] in "|+" and parts[0][0] in "|+"):
        return None
    if _starts_line(following) and not _breaks_inside_record(parts, following, is_prefixed):
        return None
    if not is_prefixed and _UNDER_FRAME.match(following) and _is_complete(parts, following):
        return None
    if not is_prefixed and (_YAML_KEY.match(following) or (missing and len(parts) == 1 and not _is_log(last))):
        return None
    if last.endswith("]") and PROGRESS.search(last) and PROGRESS.search(following):
        return None
    return " " * missing


def _is_complete(parts: list[str], following: str) -> bool:
    return bool(_WHOLE_FRAME.search("".join(parts[-3:]))) or ("^" in following and "^" not in parts[-1])


def _breaks_inside_record(parts: list[str], following: str, is_prefixed: bool) -> bool:
    """Behind a prefix, a frame or an exception's name that starts a row is the rest of that record."""
    if _RECORD.match(following) or _has_stamp_or_name(following):
        return False
    if not is_prefixed:
        return False
    tail = parts[-1].rstrip()
    return tail.endswith((")", "]", ".")) or " " not in tail.rpartition("] ")[2]
