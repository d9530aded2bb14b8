"""`vdiag record`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def command(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to record into.")],
    words: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", help="The launch.")] = None,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace user names, host names and addresses in what is saved.")
    ] = False,
) -> None:
    """Run a launch, and save its log, the machine, memory over time and how it ended."""
    from vdiag.api.record import record

    recorded = record(words or [], output=output, anonymize=anonymize)
    with suppress(Exception, KeyboardInterrupt):  # the command's exit code is passed on, whatever happens here
        diagnosis = recorded.diagnose()
        outcome = diagnosis.verdict.last.outcome
        # vLLM can exit with 0 after its engine has died, and with 143 after a clean shutdown.
        if outcome == "failed" or (recorded.exit_code != 0 and outcome != "ready"):
            print(f"\n{diagnosis}", file=sys.stderr)
    with suppress(OSError):
        print(f"vdiag: the recording is in {output}", file=sys.stderr)
    raise typer.Exit(recorded.exit_code)
