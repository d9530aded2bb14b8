import json

import click

from vdiag.cli.options import ANONYMIZE, JSON
from vdiag.cli.terminal import show, terminal_style


@click.command()
@click.argument("good", metavar="GOOD")
@click.argument("bad", metavar="BAD")
@JSON
@ANONYMIZE
def command(good: str, bad: str, as_json: bool, anonymize: bool) -> None:
    """Say what changed between two runs, the likeliest reason first.

    Each is a log, a folder, a snapshot or a saved diagnosis.
    """
    from vdiag.api.compare import compare
    from vdiag.views.comparison_text import comparison_text

    comparison = compare(good, bad, anonymize=anonymize)
    show(
        json.dumps(comparison.to_dict(), indent=2) if as_json else comparison_text(comparison.result, *terminal_style())
    )
