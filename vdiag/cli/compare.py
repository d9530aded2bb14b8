import json
from typing import Annotated

import typer

from vdiag.cli.terminal import terminal_style

_KINDS = "a log, a folder, a snapshot or a saved diagnosis"


def command(
    good: Annotated[str, typer.Argument(metavar="GOOD", help=f"The run that worked: {_KINDS}.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="The run that does not.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace user names, host names and addresses.")
    ] = False,
) -> None:
    """Say what changed between two runs, the likeliest reason first."""
    from vdiag.api.compare import compare
    from vdiag.views.comparison_text import comparison_text

    comparison = compare(good, bad, anonymize=anonymize)
    print(
        json.dumps(comparison.to_dict(), indent=2) if as_json else comparison_text(comparison.result, *terminal_style())
    )
