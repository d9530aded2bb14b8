"""One GPU's memory, as a stacked bar and as a table."""

from collections.abc import Mapping

from markupsafe import Markup
from plotly.graph_objects import Figure

from vdiag.facts.ledger import Amount, Ledger, Term
from vdiag.facts.units import GIB, size_text
from vdiag.views import html, theme

_HATCHING = {"derived": "dots mark what is derived", "estimated": "stripes mark an estimate"}


def _range_text(amount: Amount) -> str:
    return "" if amount.bounds is None else f"{amount.bounds[0] / GIB:,.2f} to {amount.bounds[1] / GIB:,.2f} GiB"


def _base(ledger: Ledger, term: Term, amount: Amount) -> float | None:
    """What lies outside the budget is drawn at the GPU's end, so that a partial ledger shows its gap."""
    if term != "outside_budget" or ledger.total is None:
        return None
    before = sum(max(other.size, 0) for name, other in ledger.terms if name != term)
    return max(ledger.total.size - amount.size, before) / GIB


def ledger_figure(ledgers: Ledger | Mapping[str, Ledger]) -> Figure:
    """One bar for a ledger, or one for each of several under its label. A negative term is left to the table."""
    rows = {"": ledgers} if isinstance(ledgers, Ledger) else ledgers
    figure = theme.figure(x="GiB per GPU", height=125 + 55 * len(rows), barmode="stack", bargap=0.3)
    named = set()
    for row, ledger in enumerate(rows.values()):
        for term, amount in ledger.terms:
            if amount.size <= 0:
                continue
            color, name = theme.TERM_COLORS[term], theme.TERM_NAMES[term]
            hover = [f"<b>{name}</b> {size_text(amount.size)}, {amount.basis}", _range_text(amount)]
            hatching = {"shape": theme.BASIS_PATTERNS[amount.basis], "fillmode": "overlay", "fgopacity": 0.3}
            figure.add_bar(
                x=[amount.size / GIB],
                y=[row],
                base=_base(ledger, term, amount),
                width=0.62,
                orientation="h",
                name=name,
                legendgroup=term,
                showlegend=term not in named,
                marker={"color": color, "pattern": {**hatching, "fgcolor": "#FFFFFF"}},
                text=[f"{amount.size / GIB:,.1f}"],
                textposition="inside",
                insidetextanchor="middle",
                textangle=0,
                textfont={"color": theme.ink_on(color)},
                hovertext=["<br>".join(filter(None, hover))],
                hoverinfo="text",
            )
            named.add(term)
        if ledger.total is not None:
            _mark_capacity(figure, row, ledger.total.size)
    labels = [theme.plain(label, 40) for label in rows]
    figure.update_yaxes(tickvals=list(range(len(rows))), ticktext=labels, range=[len(rows) - 0.5, -0.75])
    figure.update_yaxes(showgrid=False, zeroline=False, fixedrange=True)
    return figure.update_layout(showlegend=True, uniformtext={"minsize": 10, "mode": "hide"})


def _mark_capacity(figure: Figure, row: int, total: int) -> None:
    edge = total / GIB
    figure.add_shape(type="line", x0=edge, x1=edge, y0=row - 0.42, y1=row + 0.42, line={"color": theme.INK, "width": 2})
    label = f"GPU: {size_text(total)}"
    figure.add_annotation(x=edge, y=row - 0.31, text=label, showarrow=False, xanchor="right", yanchor="bottom")


def ledger_table(ledger: Ledger) -> Markup:
    def row(name: str, amount: Amount) -> list[object]:
        remarks = "; ".join(filter(None, [_range_text(amount), amount.note]))
        line = html.line_number(amount.line) if amount.line else ""
        return [name, f"{amount.size / GIB:,.2f}", amount.basis, line, remarks]

    rows = [row(html.swatch(theme.TERM_COLORS[term], theme.TERM_NAMES[term]), amount) for term, amount in ledger.terms]
    if ledger.total is not None:
        rows.append(row(html.tag("b", "GPU total"), ledger.total))
    marks = [words for basis, words in _HATCHING.items() if any(amount.basis == basis for _, amount in ledger.terms)]
    key = html.note(f"In the figure, {' and '.join(marks)}.") if marks else ""
    return html.table(["Per GPU", "GiB", "Basis", "Line", "Note"], rows, numeric=[1, 3]) + key
