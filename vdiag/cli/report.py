"""`vdiag report`."""

import sys
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from vdiag.facts.errors import InputError


class Parser(TyperCommand):
    """typer has no option that repeats and takes two values, so `-p NAME VALUE` is handed to it as one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined, rest = [], iter(args)
        for argument in rest:
            joined.append(argument)
            if argument == "--":
                joined.extend(rest)
            elif argument == "-p":
                pair = list(islice(rest, 2))
                if len(pair) < 2 or not pair[0].isidentifier():
                    raise InputError("-p takes a name and a value: -p NAME VALUE")
                joined.append("=".join(pair))
        return super().parse_args(ctx, joined)


def _spinner() -> AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status("Running the notebook")


def command(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT.html", help="The page to write.")],
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT...", help="Files, folders, or - for standard input.")
    ] = None,
    notebook: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A bundled notebook, or the path of your own.  [default: postmortem]"),
    ] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("-p", metavar="NAME VALUE", help="Set a parameter of the notebook."),
    ] = None,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace user names, host names and addresses.")
    ] = False,
) -> None:
    """Run a notebook on the evidence and write one HTML page to share."""
    settings = {name: value for name, _, value in (pair.partition("=") for pair in parameters or ())}
    if not inputs and notebook is None and "inputs" not in settings:
        raise InputError("name the evidence: a file, a folder, or - for standard input")
    with _spinner():
        from vdiag.api.report import report

        report(
            *inputs or (), output=output, notebook=notebook or "postmortem", parameters=settings, anonymize=anonymize
        )
    print(f"Wrote {output}", file=sys.stderr)
