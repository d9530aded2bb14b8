"""From a notebook and its parameters to a report on disk."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vdiag.facts.errors import InputError
from vdiag.reports.execute import execute
from vdiag.reports.notebooks import checked_parameters, find_notebook, read_notebook
from vdiag.reports.output import check_writable, write_whole
from vdiag.reports.page import to_page


def render(
    notebook: str | os.PathLike[str], parameters: Mapping[str, Any], output: Path, unsaid: Sequence[str] = ()
) -> None:
    """A failure at any step leaves an existing output as it was.

    `unsaid` are temporary folders that hold inputs, and mean nothing to a reader.
    """

    def tidy(text: str) -> str:
        for folder in unsaid:
            text = text.replace(folder + os.sep, "")
        return text

    check_writable(output)
    source = find_notebook(notebook)
    cells = read_notebook(source)
    try:
        executed = execute(cells, checked_parameters(cells, parameters))
    except InputError as error:
        raise InputError(tidy(str(error))) from None
    write_whole(output, tidy(to_page(executed, source)))
