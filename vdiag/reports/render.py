"""From a notebook and its parameters to a report on disk."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vdiag.reports.execute import execute
from vdiag.reports.notebooks import checked_parameters, find_notebook, read_notebook
from vdiag.reports.output import check_writable, write_whole
from vdiag.reports.page import to_page


def render(notebook: str | os.PathLike[str], parameters: Mapping[str, Any], output: Path) -> None:
    """A failure at any step leaves an existing output as it was."""
    check_writable(output)
    source = find_notebook(notebook)
    cells = read_notebook(source)
    executed = execute(cells, checked_parameters(cells, parameters))
    write_whole(output, to_page(executed, source))
