from typing import Annotated

import typer


def command(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A cause id, such as device.wrong_gpu.")] = None,
) -> None:
    """Explain a cause id, or list them all."""
    from vdiag.api.explain import explain

    print(explain(id))
