"""Remove secrets, prompts and completions from text."""

import re
from collections.abc import Sequence

from vdiag.reading.prompts import Prompts
from vdiag.reading.secrets import PLACEHOLDER, Secrets

__all__ = ["PLACEHOLDER", "Redactor", "redact", "redact_lines"]

_MOST_REMEMBERED = 32
_SHORTEST_REMEMBERED = 12  # a shorter key, such as "test" or "12345678", could be anything elsewhere


class Redactor:
    """Redacts a stream line by line. It follows a secret or a prompt that runs over several lines."""

    def __init__(self) -> None:
        self.secrets = Secrets()
        self._prompts = Prompts()

    def __call__(self, line: str) -> str:
        return self.secrets(self._prompts(line))


def redact(text: str) -> str:
    """The text with a placeholder for each secret and prompt. No line is added or removed."""
    rows = text.split("\n")
    redacted = redact_lines([row.removesuffix("\r") for row in rows])
    return "\n".join(new + "\r" * old.endswith("\r") for old, new in zip(rows, redacted, strict=True))


def redact_lines(lines: Sequence[str]) -> list[str]:
    """A secret that was named on one line is also removed from the lines that hold it without a name."""
    redactor = Redactor()
    redacted: list[str] = []
    for line in lines:
        redacted.append(redactor(line))
        if redactor.secrets.amended is not None:
            redacted[-2] = redactor.secrets.amended
    for value in sorted(filter(_is_distinctive, redactor.secrets.values), key=lambda v: (-len(v), v))[
        :_MOST_REMEMBERED
    ]:
        redacted = [line.replace(value, PLACEHOLDER) for line in redacted]
    if variables := sorted(redactor.secrets.variables)[:_MOST_REMEMBERED]:
        # K=abc, followed by --api-key $K
        assigned = re.compile(rf"""\b((?:{"|".join(variables)})=["']?)[^\s"'$`;<][^\s"';]*+""")
        redacted = [assigned.sub(rf"\1{PLACEHOLDER}", line) if "=" in line else line for line in redacted]
    return redacted


def _is_distinctive(value: str) -> bool:
    has_digit = any(map(str.isdigit, value))
    return len(value) >= _SHORTEST_REMEMBERED and has_digit and "/" not in value and " " not in value
