"""A comparison for the terminal and as JSON, and the words that the notebook shares with them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from vdiag.facts.comparison import Comparison, Relevance, Row, Side, Value
from vdiag.facts.release import VERSION
from vdiag.views import theme, wording
from vdiag.views.json_form import line_json
from vdiag.views.text import BOLD, DIM, OUTCOME_STYLES, Page

SCHEMA_VERSION = 1
HEADINGS: dict[Relevance, str] = {
    "likely": "Most likely to explain it",
    "possible": "Could explain it",
    "effect": "What was measured",
    "unlikely": "Other changes",
}
_MEASURES: dict[tuple[str, str], str] = {
    **{("memory", term): name for term, name in theme.TERM_NAMES.items()},
    **{("time", phase): f"{name} phase" for phase, name in theme.PHASE_NAMES.items()},
}
_MOST_ROWS = 20  # under one heading
_MOST_NAMES = 10
_WIDEST_LABEL = 40


def label(row: Row) -> str:
    if (row.topic, row.name) in _MEASURES:
        return _MEASURES[row.topic, row.name]
    return f"{row.label} (default)" if row.topic == "default" else row.label


def state(side: Side) -> str:
    run = side.judged
    status = wording.status(run) if run.first or run.outcome != "incomplete" else "no log"
    return f"{status} (run {side.number} of {side.runs})" if side.runs > 1 else status


def summary(comparison: Comparison) -> str:
    changes = comparison.changes
    if not changes and not comparison.unchanged:
        return "Nothing could be compared: the two sides have no fact in common."
    if not any(row.relevance != "effect" for row in changes):
        where = "in what only one side shows, " if comparison.not_compared else ""
        return (
            "No version, setting or hardware differs among those that both sides show. The reason may lie "
            f"{where}in the load, in the model's files, or outside vLLM."
        )
    first = changes[0]
    if first.relevance not in ("likely", "possible") or first.good is None or first.bad is None:
        return "None of the changes is a known reason for this difference. The load or the model's files may differ."
    lead = "The likeliest reason" if first.relevance == "likely" else "A possible reason"
    return f"{lead}: {label(first)} went from {_short(first.good.text, 100)} to {_short(first.bad.text, 100)}."


def _short(text: str, limit: int) -> str:
    """Cut in the middle, since paths and versions differ at their ends."""
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return text if len(text) <= limit else f"{text[: limit // 2 - 2]}...{text[1 - limit // 2 :]}"


def comparison_text(comparison: Comparison, width: int = 100, colour: bool = False) -> str:
    page = Page(width, colour)
    lines = []
    for word, side in (("GOOD", comparison.good), ("BAD", comparison.bad)):
        status = page.styled(state(side), OUTCOME_STYLES[side.judged.outcome])
        lines.append(
            f"{page.styled(word.ljust(7), BOLD)} {side.name}  {status}  {wording.subject(side.judged)}".rstrip()
        )
    if cause := comparison.bad.judged.root_cause:
        lines += page.labelled("Cause", f"{cause.title} ({cause.id}, {cause.confidence})")
    lines += ["", *page.wrapped(summary(comparison), 0)]
    for relevance, heading in HEADINGS.items():
        if rows := [row for row in comparison.changes if row.relevance == relevance]:
            lines += ["", page.styled(heading, BOLD), *_rows(page, rows)]
    lines += ["", *page.fix(comparison.undo), ""] if comparison.undo else [""]
    if same := comparison.unchanged:
        lines += page.labelled("Same", f"{len(same):,} others that both sides show")
    for word, rows in (
        ("good", [row for row in comparison.not_compared if row.good]),
        ("bad", [row for row in comparison.not_compared if row.bad]),
    ):
        names = [_short(label(row), 40) for row in rows if row.topic != "time"]
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        if names:
            lines += page.labelled("Unknown", f"Only the {word} side shows: {', '.join(names[:_MOST_NAMES])}{more}")
    for note in comparison.notes[:6]:
        lines += page.labelled("Note", note)
    return "\n".join(lines).rstrip()


def _rows(page: Page, rows: Sequence[Row]) -> Iterator[str]:
    shown = rows[:_MOST_ROWS]
    column = min(max(len(label(row)) for row in shown), _WIDEST_LABEL)
    room = max(page.width - column - 8, 40)
    for row, following in zip(shown, [*shown[1:], None], strict=True):
        assert row.good is not None and row.bad is not None
        before = _short(row.good.text, max(room - len(row.bad.text), room // 2))
        after = _short(row.bad.text, room - len(before))
        yield f"  {_short(label(row), 80).ljust(column)}  {before} -> {page.styled(after, BOLD)}"
        if row.why and (following is None or following.why != row.why):
            yield from (page.styled(line, DIM) for line in page.wrapped(row.why, 6))
    if len(rows) > len(shown):
        yield f"  and {len(rows) - len(shown):,} more; --json has them all"


def _value_json(value: Value | None) -> dict[str, Any] | None:
    if value is None:
        return None
    return {"value": value.raw, "text": value.text, "evidence": value.line and line_json(value.line)}


def row_json(row: Row) -> dict[str, Any]:
    sides = {"topic": row.topic, "name": row.name, "good": _value_json(row.good), "bad": _value_json(row.bad)}
    return {**sides, "relevance": row.relevance, "why": row.why or None} if row.differs else sides


def _side_json(side: Side) -> dict[str, Any]:
    run = side.judged
    return {
        "input": side.name,
        "run": side.number,
        "outcome": run.outcome,
        "cause": run.cause,
        "facts": asdict(run.headline),
    }


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    """Format 1 is described in docs/compare.md."""
    return {
        "schema_version": SCHEMA_VERSION,
        "kind": "comparison",
        "vdiag_version": VERSION,
        "good": _side_json(comparison.good),
        "bad": _side_json(comparison.bad),
        "changes": [row_json(row) for row in comparison.changes],
        "undo": comparison.undo and asdict(comparison.undo),
        "not_compared": [row_json(row) for row in comparison.not_compared],
        "unchanged": [{"topic": row.topic, "name": row.name} for row in comparison.unchanged],
        "notes": list(comparison.notes),
    }
