import json
from typing import Annotated

import typer

from vdiag.cli.terminal import terminal_style
from vdiag.facts.errors import InputError

EXIT_CODES = {"ready": 0, "failed": 1, "stalled": 1, "incomplete": 3}


def command(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files, folders, or - for standard input.")],
    launch: Annotated[
        str | None, typer.Option("--command", metavar="TEXT", help="The launch command, if no input holds it.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, ready to post as an issue.")] = False,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace user names, host names and addresses.")
    ] = False,
) -> None:
    """Say why a launch failed, and what to change.

    Exits with 0 for ready, 1 for failed or stalled, 3 for incomplete, and 2 for unusable input.
    """
    if as_json and markdown:
        raise InputError("give --json or --markdown, not both")
    from vdiag.api.diagnose import diagnose
    from vdiag.views.text import verdict_text

    diagnosis = diagnose(*inputs, command=launch, anonymize=anonymize)
    if as_json:
        print(json.dumps(diagnosis.to_dict(), indent=2))
    else:
        print(diagnosis.to_markdown() if markdown else verdict_text(diagnosis.verdict, *terminal_style()))
    raise typer.Exit(EXIT_CODES[diagnosis.outcome])
