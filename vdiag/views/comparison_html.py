"""A comparison's tables. They need no plotly, so a `Comparison` can show itself anywhere."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from vdiag.facts.comparison import Comparison, Relevance, Row, Side, Value
from vdiag.views import html, theme
from vdiag.views.comparison_text import label, state, summary

_STATUS: dict[Relevance, theme.Status] = {"likely": "bad", "possible": "warn", "effect": "info", "unlikely": "unknown"}


def _cell(value: Value | None, is_changed: bool = False) -> Markup:
    if value is None:
        return html.tag("i", "unknown")
    text = html.clip(value.text, 200)
    where = f"{value.line.file}:{value.line.number}" if value.line and value.line.number else None
    return html.tag("b" if is_changed else "span", text, title=where)


def _name(row: Row) -> Markup:
    is_typed = row.topic == "variable" or row.label.startswith("--")
    if not is_typed:
        return html.join([label(row)])
    return html.join([html.tag("code", html.unbroken(row.label)), " (default)" if row.topic == "default" else ""])


def side_by_side(rows: Sequence[Row], numeric: bool = False) -> Markup:
    """The rows in their order, with the changes in bold."""
    cells = [(_name(row), _cell(row.good, row.differs), _cell(row.bad, row.differs)) for row in rows]
    return html.table(["", "Good", "Bad"], cells, numeric=[1, 2] if numeric else [])


def ranked_table(rows: Sequence[Row]) -> Markup:
    cells = [
        (html.badge(row.relevance, _STATUS[row.relevance]), _name(row), _cell(row.good), _cell(row.bad, True), row.why)
        for row in rows
    ]
    return html.table(["Explains it", "Change", "Good", "Bad", "Why"], cells)


def _side_text(side: Side) -> str:
    return f"{side.name.rstrip('/').rpartition('/')[2]}: {state(side)}"


def lead(comparison: Comparison) -> Iterator[Markup]:
    """The verdict: the likeliest reason, the changes that could be it, and how to try."""
    suspects = [row for row in comparison.changes if row.relevance in ("likely", "possible")]
    sides = html.figures([("Good", _side_text(comparison.good)), ("Bad", _side_text(comparison.bad))])
    count = sum(row.relevance != "effect" for row in comparison.changes)
    title = html.counted(count, "change").capitalize() if count else "No change shows"
    title += f", of which {len(suspects):,} could explain it" if 0 < len(suspects) < count else ""
    status = _STATUS[suspects[0].relevance] if suspects else "unknown"
    yield html.banner(title, sides, status=status)
    yield html.answer(summary(comparison), status=status)
    if suspects:
        yield ranked_table(suspects)
        for word, values in (("good", [row.good for row in suspects]), ("bad", [row.bad for row in suspects])):
            if lines := dict.fromkeys(value.line for value in values if value and value.line):
                yield html.folded(f"Where the {word} run says so", html.log_lines(lines))
    if comparison.undo:
        launch = comparison.bad.judged.launch
        yield html.fix_block(comparison.undo, "Try", launch.text if launch else "")
    yield from (html.note(note) for note in comparison.notes[:8])


def comparison_html(comparison: Comparison) -> str:
    rest = [row for row in comparison.changes if row.relevance in ("effect", "unlikely")]
    folds = (
        html.folded(f"{title}: {len(rows)}", side_by_side(rows))
        for title, rows in (("Other differences", rest), ("Not compared", comparison.not_compared))
        if rows
    )
    return str(html.page(*lead(comparison), *folds, styled=True))
