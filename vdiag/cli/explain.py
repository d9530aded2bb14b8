import click

from vdiag.cli.terminal import show


@click.command()
@click.argument("id", required=False, metavar="[ID]")
def command(id: str | None) -> None:
    """Explain a cause id, or list them all."""
    from vdiag.api.explain import explain

    show(explain(id))
