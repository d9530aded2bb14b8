"""Standard output: what it can show, and writing to it."""

import os
import shutil
import sys

from vdiag.facts.errors import InputError

WIDEST = 140


def terminal_style() -> tuple[int, bool]:
    """The width, and whether to use colour."""
    is_terminal = sys.stdout is not None and sys.stdout.isatty()
    colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return min(shutil.get_terminal_size((120, 40)).columns, WIDEST), colour


def show(answer: object) -> None:
    """Print the answer. A reader that leaves early, as `head` does, must not change the exit code."""
    try:
        print(answer, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it exits
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write to standard output: {str(error.strerror).lower()}") from None
