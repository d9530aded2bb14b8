import sys
from pathlib import Path

import click

from vdiag.cli.options import ANONYMIZE
from vdiag.cli.terminal import show


@click.command()
@click.option(
    "--python", metavar="PATH", help="The Python that runs vLLM.  [default: the one behind `vllm`, else this one]"
)
@click.option("-o", "--output", type=Path, metavar="SNAPSHOT.json", help="Save the snapshot.")
@click.option("--json", "as_json", is_flag=True, help="Print the snapshot in place of the summary.")
@click.option("--ray", metavar="ADDRESS", help="Probe every node of a Ray cluster, and name the odd one out.")
@ANONYMIZE
def command(python: str | None, output: Path | None, as_json: bool, ray: str | None, anonymize: bool) -> None:
    """Read this machine's GPUs, CUDA, install and host. Needs no root, and changes nothing."""
    from vdiag.api.probe import probe
    from vdiag.reports.output import check_writable

    if output is not None:
        check_writable(output)
    snapshot = probe(python, ray=ray, anonymize=anonymize)
    if output is not None:
        snapshot.save(output)
    show(snapshot.to_json() if as_json else snapshot)
    if output is not None:
        print(f"Wrote {output}", file=sys.stderr)
