"""`vdiag preflight`."""

from typing import Annotated

import typer

from vdiag.cli.terminal import terminal_style


def command(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="-- [VAR=VALUE]... vllm serve ...", help="The launch to check.")
    ] = None,
    machine: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="A snapshot, or nvidia-smi or collect_env output.  [default: probe this one]"
        ),
    ] = None,
    vllm_version: Annotated[
        str | None, typer.Option(metavar="V", help="[default: the machine's or the image's, else the newest known]")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace user names, host names and addresses.")
    ] = False,
) -> None:
    """Check a launch before it runs. Exits with 1 if it will not work."""
    from vdiag.api.preflight import preflight

    result = preflight(words or [], machine=machine or [], vllm_version=vllm_version, anonymize=anonymize)
    print(result.to_json() if as_json else result.to_text(*terminal_style()))
    raise typer.Exit(1 if result.cause else 0)
