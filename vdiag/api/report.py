"""`vdiag.report`: a notebook, run on the evidence, as one page to share."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vdiag.facts.errors import InputError
from vdiag.reports.render import render


def _reachable(given: str, scratch: Path) -> str:
    """A name by which the kernel can read this input. It cannot read our standard input or our pipes."""
    if given == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("standard input is a terminal; pipe a log into it, or name a file")
        with (scratch / "stdin").open("ab") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        return copy.name
    path = Path(given)
    if path.is_fifo() or (path.is_file() and path.absolute().parts[1] in ("dev", "proc") and "shm" not in path.parts):
        with path.open("rb") as pipe, (Path(tempfile.mkdtemp(dir=scratch)) / path.name).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        return copy.name
    return given


def report(
    *inputs: str | os.PathLike[str],
    output: str | os.PathLike[str],
    notebook: str | os.PathLike[str] = "postmortem",
    parameters: Mapping[str, Any] | None = None,
    anonymize: bool = False,
) -> Path:
    """Run a notebook on the inputs, write it as one HTML file that makes no request, and return the file's path.

    `notebook` is the name of a bundled one or the path of your own copy. Without inputs, the notebook's own stand.
    """
    target, names = Path(output), [os.fspath(each) for each in inputs]
    if "" in names:
        raise InputError("an input's name is empty")
    try:
        if target.is_file() and any(Path(each).is_file() and target.samefile(each) for each in (*names, notebook)):
            raise InputError(f"the output {target} is also an input; choose another name")
        with tempfile.TemporaryDirectory(prefix="vdiag-") as scratch:
            settings = dict(parameters or {})
            if names:
                settings["inputs"] = [_reachable(name, Path(scratch)) for name in names]
            if anonymize:
                settings["anonymize"] = True
            try:
                render(notebook, settings, target)
            except InputError as error:
                raise InputError(str(error).replace(scratch + os.sep, "")) from None
    except OSError as error:
        raise InputError(f"{error.filename or 'cannot make the report'}: {error.strerror}") from error
    return target
