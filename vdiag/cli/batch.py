"""`vdiag batch`."""

import sys
from typing import Annotated

import typer


def command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder that holds the logs and recorded folders.")],
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT_DIR", help="The folder to write.")],
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="How many inputs to work on at once.  [default: all usable cores]")
    ] = None,
    reports: Annotated[bool, typer.Option("--reports", help="Render a postmortem for each input too.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the work over a Ray cluster.")] = None,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace file names, user names, host names and addresses.")
    ] = False,
) -> None:
    """Diagnose every log under a folder, and say what is failing across them."""
    from vdiag.api.batch import batch

    done = batch(folder, output=output, jobs=jobs, reports=reports, ray=ray, anonymize=anonymize)
    print(done)
    print(f"Wrote {done.index}", file=sys.stderr)
