"""`vdiag.report`: a notebook, run on the evidence, as one page to share."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vdiag.facts.errors import InputError
from vdiag.reports.handover import hand_over
from vdiag.reports.output import check_writable
from vdiag.reports.render import render


def _is_same_file(one: Path, other: str | os.PathLike[str]) -> bool:
    try:
        return one.is_file() and one.samefile(other)
    except (OSError, ValueError):
        return False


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
    target = Path(output)
    check_writable(target)
    if any(_is_same_file(target, each) for each in (*inputs, notebook)):
        raise InputError(f"the output {target} is also an input; choose another name")
    with tempfile.TemporaryDirectory(prefix="vdiag-") as scratch:
        settings = dict(parameters or {})
        if inputs:
            settings["inputs"] = hand_over(inputs, Path(scratch))
        if anonymize:
            settings["anonymize"] = True
        render(notebook, settings, target, unsaid=[str(folder) for folder in Path(scratch).iterdir()])
    return target
