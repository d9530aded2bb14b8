"""One visual language: a thing has the same colour and the same name in every figure.

The colours come from the Okabe-Ito and Paul Tol palettes, which colour-blind readers can tell apart, and all are mid
tones that show on a light page and on a dark one. Colour is never the only sign: label marks directly.
A phase shares its colour with the memory that it allocates.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from vdiag.facts.ledger import Basis, Term
from vdiag.facts.run import Outcome, Phase

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Status = Literal["bad", "warn", "good", "info", "unknown"]

BLUE, SKY, GREEN, ORANGE, VERMILION = "#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00"
PINK, SAND, OLIVE, INDIGO, GREY = "#CC79A7", "#DDCC77", "#999933", "#7B6FD0", "#8A9099"
# For series that have no colour of their own, such as GPUs or engines. Vermilion is kept for failures.
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, OLIVE, INDIGO, SAND)

STATUS_COLORS: dict[Status, str] = {"bad": VERMILION, "warn": ORANGE, "good": GREEN, "info": BLUE, "unknown": GREY}
OUTCOME_STATUS: dict[Outcome, Status] = {"failed": "bad", "stalled": "warn", "ready": "good", "incomplete": "unknown"}

PHASE_COLORS: dict[Phase, str] = {
    "import": "#B9BEC6",
    "configure": GREY,
    "init_devices": SAND,
    "download": SKY,
    "load_weights": BLUE,
    "compile": INDIGO,
    "profile": ORANGE,
    "kv_cache": GREEN,
    "graph_capture": PINK,
    "warm_up": OLIVE,
    "start_server": "#88CCEE",
    "serving": "#44AA99",
    "shutdown": "#6B7078",
}
PHASE_NAMES: dict[Phase, str] = {
    "import": "Import",
    "configure": "Configuration",
    "init_devices": "Workers and GPUs",
    "download": "Download",
    "load_weights": "Weights",
    "compile": "Compilation",
    "profile": "Profiling",
    "kv_cache": "KV cache",
    "graph_capture": "Graph capture",
    "warm_up": "Warm-up",
    "start_server": "API server",
    "serving": "Serving",
    "shutdown": "Shutdown",
}

TERM_COLORS: dict[Term, str] = {
    "weights": BLUE,
    "activations": ORANGE,
    "non_torch": SAND,
    "profiling_peak": ORANGE,
    "cuda_graphs": PINK,
    "kv_cache": GREEN,
    "outside_budget": "#B9BEC6",
}
TERM_NAMES: dict[Term, str] = {
    "weights": "Weights",
    "activations": "Activation peak",
    "non_torch": "Non-torch memory",
    "profiling_peak": "Profiling peak",
    "cuda_graphs": "CUDA graphs",
    "kv_cache": "KV cache",
    "outside_budget": "Outside the budget",
}
# plotly's `marker.pattern.shape`: hatching survives a black and white printer.
BASIS_PATTERNS: dict[Basis, str] = {"measured": "", "derived": ".", "estimated": "/"}

# The stylesheet repaints text of this colour in the page's own ink. Elsewhere it is legible on white and on black.
INK = "#777D86"
GRID = "rgba(128, 134, 144, 0.25)"
FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif'

_PLOTLY_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "%": "&#37;"})


def plain(text: object, limit: int = 120) -> str:
    """Text from a log, made safe for a label or a hover: plotly reads tags, $TeX$ and %{templates} in both."""
    words = " ".join(str(text).split())
    return (words if len(words) <= limit else words[: limit - 1] + "…").translate(_PLOTLY_MARKUP)


def ink_on(color: str) -> str:
    """Black or white, for a label that lies on a mark of this colour."""
    red, green, blue = (int(color[start : start + 2], 16) for start in (1, 3, 5))
    return "#111111" if 0.299 * red + 0.587 * green + 0.114 * blue > 125 else "#FFFFFF"


def figure(*, x: str = "", y: str = "", height: int = 300, **layout: Any) -> Figure:
    """An empty figure in the house style. `x` and `y` are the axes' titles, with their units."""
    from plotly.graph_objects import Figure

    axis = {"gridcolor": GRID, "linecolor": GRID, "zerolinecolor": GRID, "automargin": True, "ticklabelstandoff": 4}
    style = {
        "height": height,
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": FONT, "size": 12, "color": INK},
        "colorway": SERIES,
        "margin": {"l": 8, "r": 16, "t": 28, "b": 8},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "hoverlabel": {"align": "left", "bgcolor": "#24292F", "bordercolor": GREY, "font": {"color": "#FFFFFF"}},
        "xaxis": axis,
        "yaxis": axis,
    }
    # As a template, the style reaches every axis of a figure with subplots.
    made = Figure(layout={"template": {"layout": style}, "height": height})
    made.update_layout(xaxis_title_text=x, yaxis_title_text=y)
    return made.update_layout(**layout)
