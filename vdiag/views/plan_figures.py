"""Context against concurrency: what a KV cache of a given size can serve."""

from collections.abc import Mapping
from math import log10

from plotly.graph_objects import Figure

from vdiag.memory.forecast import Forecast
from vdiag.views import theme

_SHORTEST = 1024
_LONGEST_UNKNOWN = 2**20  # where the model's own limit is not known
_STYLES = ((theme.GREY, "dash"), (theme.GREEN, "solid"))


def _lengths(limit: int) -> list[int]:
    steps = (round(2 ** (quarter / 4)) for quarter in range(32, 100))
    return [*(length for length in steps if min(_SHORTEST, limit // 4) <= length < limit), limit]


def _served(result: Forecast, lengths: list[int], blocks: int) -> list[float]:
    """--max-num-seqs caps what runs at once, whatever the cache would hold."""
    return [min(result.requests_at(length, blocks) or 0, result.engine.sequences) for length in lengths]


def _label(tokens: int) -> str:
    return f"{tokens // 2**20}M" if tokens >= 2**20 else f"{tokens // 1024}K" if tokens >= 1024 else str(tokens)


def frontier_figure(forecasts: Mapping[str, Forecast], goal: tuple[int, int] | None = None) -> Figure:
    """One or two curves, the last drawn with its range. Any point below a curve fits. `goal` is (context, users)."""
    figure = theme.figure(x="Context of each request, tokens", y="Requests at once", height=360, showlegend=True)
    limit = max(min(result.context_limit, max(_LONGEST_UNKNOWN, result.max_model_len)) for result in forecasts.values())
    lengths = _lengths(limit)
    most = float(goal[1] if goal else 1)
    for (name, result), (color, dash) in zip(forecasts.items(), _STYLES[-len(forecasts) :], strict=True):
        served = _served(result, lengths, result.blocks)
        most = max(most, *served)
        low, high = (_served(result, lengths, blocks) for blocks in result.blocks_range)
        if dash == "solid" and low != high:
            outline = [max(count, 0.01) for count in (*high, *reversed(low))]
            band = {"fill": "toself", "fillcolor": color, "opacity": 0.18, "mode": "none", "hoverinfo": "skip"}
            figure.add_scatter(x=[*lengths, *reversed(lengths)], y=outline, name="Range of the estimate", **band)
        figure.add_scatter(
            x=lengths,
            y=served,
            name=theme.plain(name, 60),
            mode="lines",
            line={"color": color, "dash": dash, "width": 2.5},
            hovertemplate="%{y:,.1f} requests of %{x:,} tokens<extra></extra>",
        )
    if goal is not None:
        marker = {"symbol": "x", "size": 12, "color": theme.INDIGO}
        hover = "Goal: %{y:,} requests of %{x:,} tokens<extra></extra>"
        figure.add_scatter(x=[goal[0]], y=[goal[1]], name="Goal", mode="markers", marker=marker, hovertemplate=hover)
    ticks = [2**power for power in range(8, 25) if lengths[0] <= 2**power <= max(limit, goal[0] if goal else 0)]
    counts = [count for count in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000) if count <= 2 * most]
    figure.update_xaxes(type="log", tickvals=ticks, ticktext=[_label(tick) for tick in ticks])
    return figure.update_yaxes(type="log", tickvals=counts, range=[-0.15, log10(most) + 0.25])
