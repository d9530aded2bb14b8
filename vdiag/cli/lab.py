import click


@click.command()
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
def command(inputs: tuple[str, ...]) -> None:
    """Copy the notebooks to ./vdiag-notebooks and open the postmortem in JupyterLab."""
    from vdiag.api.lab import lab

    lab(*inputs)
