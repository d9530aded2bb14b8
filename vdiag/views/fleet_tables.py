"""The tables of the fleet page. Its bars are plain HTML: plotly.js would take the room of ten thousand inputs."""

from collections.abc import Sequence
from urllib.parse import quote

from markupsafe import Markup, escape

from vdiag.facts.fleet import Fleet, Row
from vdiag.views import html
from vdiag.views.fleet_summary import OUTCOME_NAMES
from vdiag.views.theme import OUTCOME_STATUS, STATUS_COLORS, Status

LISTED_BYTES = 6_400_000  # for the rows of all lists of inputs together
_ROW_MARKUP = 170  # bytes of tags in a row
_LONGEST_CELL = 160


def outcome_status(row: Row) -> Status:
    if row.outcome == "error":
        return "unknown"
    return "warn" if row.outcome == "ready" and row.cause else OUTCOME_STATUS[row.outcome]


def bar(share: float, status: Status, text: str) -> Markup:
    """A share of the whole width, with its figure beside it."""
    box = "display:inline-block;height:10px;border-radius:2px"
    fill = html.tag("i", style=f"{box};display:block;width:{share:.1%};background:{STATUS_COLORS[status]}")
    track = html.tag("span", fill, style=f"{box};width:min(140px,14vw);margin-right:8px;background:var(--vd-rule)")
    return html.tag("span", track, text, class_="vd-unbroken")


def short(text: str | None) -> str | None:
    """The end of a path says the most."""
    return text if text is None or len(text) <= _LONGEST_CELL else f"…{text[-_LONGEST_CELL:]}"


def links(fleet: Fleet, row: Row) -> Markup:
    """Each opens a new tab, or it would take the place of JupyterLab."""
    targets = (("postmortem", row.report), ("diagnosis", row.diagnosis))
    made = (html.tag("a", text, href=quote(fleet.base + target), target="_blank") for text, target in targets if target)
    return Markup(", ").join(made)


def _outcome(row: Row) -> str:
    name = OUTCOME_NAMES.get(row.outcome, row.outcome)
    return f"{name}; {row.failed_runs} of {row.runs} runs failed" if row.runs > 1 and row.failed_runs else name


def _cells(row: Row) -> dict[str, str | None]:
    return {
        "Input": short(row.file),
        "Outcome": _outcome(row),
        "vLLM": short(row.vllm_version),
        "GPU": short(row.gpu),
        "Model": short(row.model),
        "Host": short(row.host),
        "Advice": short(row.advice),
    }


def _weight(fleet: Fleet, row: Row) -> int:
    text = escape("".join(filter(None, _cells(row).values())))
    targets = "".join(fleet.base + target for target in (row.report, row.diagnosis) if target)
    return _ROW_MARKUP + len(text.encode(errors="replace")) + len(quote(targets))


def most_listed(fleet: Fleet, lists: Sequence[Sequence[Row]]) -> int:
    """How many inputs of each list the page has room for. The longest lists give way first."""
    room = LISTED_BYTES
    longest = max(map(len, lists), default=0)
    for place in range(longest):
        room -= sum(_weight(fleet, rows[place]) for rows in lists if place < len(rows))
        if room < 0:
            return place
    return longest


def input_list(fleet: Fleet, rows: Sequence[Row], most: int) -> Markup:
    """Folded in pages, so that thousands draw at once. A browser's search still finds what is folded."""
    listed = rows[:most]
    pages = [listed[start : start + html.MAX_ROWS] for start in range(0, len(listed), html.MAX_ROWS)]
    tables = [_input_table(fleet, page) for page in pages]
    if len(pages) > 1:
        spans = (f"{short(page[0].file)} to {short(page[-1].file)}" for page in pages)
        tables = [html.tag("div", *map(html.folded, spans, tables), style="margin-left:18px")]
    if len(listed) < len(rows):
        tables.append(html.note(f"{len(rows) - len(listed):,} more are left out here for size. summary.csv has all."))
    return html.folded(html.counted(len(rows), "input"), *tables, open_=len(rows) <= 3)


def _input_table(fleet: Fleet, rows: Sequence[Row]) -> Markup:
    cells = [{**_cells(row), "Open": links(fleet, row)} for row in rows]
    header = [name for name in cells[0] if any(each[name] for each in cells)]
    return html.table(header, ([each[name] for name in header] for each in cells))
