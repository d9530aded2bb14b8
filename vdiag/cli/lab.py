"""`vdiag lab`."""

from typing import Annotated

import typer


def command(
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="[INPUT]...", help="Files, folders, or - for standard input.")
    ] = None,
) -> None:
    """Copy the notebooks to ./vdiag-notebooks and open the postmortem in JupyterLab."""
    from vdiag.api.lab import lab

    lab(*inputs or ())
