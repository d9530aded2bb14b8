"""Hand inputs to a kernel, which cannot read this process's standard input or its pipes."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vdiag.facts.errors import InputError

OWN_DESCRIPTOR = re.compile(r"/dev/stdin|/dev/fd/\d+|/proc/self/fd/\d+")  # /dev/fd/63, from the shell's <(...)


def _reachable(name: str, scratch: Path) -> str:
    if not name:
        raise InputError("an input's name is empty")
    if name != "-" and not OWN_DESCRIPTOR.fullmatch(name):
        return name
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("standard input is a terminal; pipe a log into it, or name a file")
    copy = Path(tempfile.mkdtemp(dir=scratch)) / ("stdin" if name == "-" else Path(name).name)
    try:
        with copy.open("wb") as target:
            if name == "-":
                shutil.copyfileobj(sys.stdin.buffer, target)
            else:
                with Path(name).open("rb") as source:
                    shutil.copyfileobj(source, target)
    except OSError as error:
        raise InputError(f"cannot take in {name}: {error.strerror}") from error
    return str(copy)


def hand_over(inputs: Sequence[str | os.PathLike[str]], scratch: Path) -> list[str]:
    """Names by which a kernel can read the inputs. A stream is copied into `scratch`, which must be private."""
    return [_reachable(os.fspath(each), scratch) for each in inputs]
