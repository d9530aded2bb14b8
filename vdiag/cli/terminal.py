"""What standard output can show."""

import os
import shutil
import sys

WIDEST = 140


def terminal_style() -> tuple[int, bool]:
    """The width, and whether to use colour."""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return min(shutil.get_terminal_size((120, 40)).columns, WIDEST), colour
