"""What a notebook's section is made of, and how it is shown where nobody is at the keyboard."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, TypeAlias

from markupsafe import Markup
from plotly.graph_objects import Figure

from vdiag.views import html
from vdiag.views.controls import Control

Block: TypeAlias = Markup | Figure | Control
FIGURE_TYPE = "application/vnd.plotly.v1+json"


def figure_data(figure: Figure) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(figure.to_json(validate=False))
    return data


def figure_html(data: dict[str, Any]) -> Markup:
    """The place of a figure, which blocks.js draws."""
    height = data.get("layout", {}).get("height", 400)
    written = json.dumps(data, separators=(",", ":"))
    return html.tag("div", class_="vd-figure", style=f"min-height:{height}px", data_figure=written)


def as_html(blocks: Iterable[Block]) -> Markup:
    shown = (block for block in blocks if not isinstance(block, Control))
    return html.page(*(figure_html(figure_data(block)) if isinstance(block, Figure) else block for block in shown))


def static_outputs(blocks: Iterable[Block]) -> Iterator[dict[str, Any]]:
    """Ordinary notebook outputs, which JupyterLab can show from a saved file and a report can embed."""
    shown = (block for block in blocks if not isinstance(block, Control))
    for are_figures, group in groupby(shown, key=lambda block: isinstance(block, Figure)):
        if are_figures:
            yield from ({FIGURE_TYPE: figure_data(figure), "text/plain": "A figure"} for figure in group)
        else:
            yield {"text/html": str(html.page(*group, styled=True)), "text/plain": "A section of a vdiag notebook"}
