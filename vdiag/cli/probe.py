"""`vdiag probe`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def command(
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The Python that runs vLLM.  [default: the one behind `vllm`, else this one]"
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="SNAPSHOT.json", help="Save the snapshot.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the snapshot in place of the summary.")] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Probe every node of a Ray cluster, and name the odd one out.")
    ] = None,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace user names, host names and addresses.")
    ] = False,
) -> None:
    """Read this machine's GPUs, CUDA, install and host. Needs no root, and changes nothing."""
    from vdiag.api.probe import probe
    from vdiag.reports.output import check_writable

    if output is not None:
        check_writable(output)
    snapshot = probe(python, ray=ray, anonymize=anonymize)
    if output is not None:
        snapshot.save(output)
    print(snapshot.to_json() if as_json else snapshot)
    if output is not None:
        print(f"Wrote {output}", file=sys.stderr)
