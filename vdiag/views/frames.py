"""A verdict's lines, phases and ledger as DataFrames."""

import pandas as pd

from vdiag.facts.finding import Verdict
from vdiag.facts.ledger import Ledger
from vdiag.facts.units import GIB

_LINE_COLUMNS = ["run", "file", "line", "time", "process", "rank", "level", "phase", "message"]
_PHASE_COLUMNS = ["run", "process", "phase", "start", "end", "seconds", "first_line", "last_line"]
_LEDGER_COLUMNS = ["term", "gib", "basis", "low_gib", "high_gib", "line", "note"]


def lines_frame(verdict: Verdict) -> pd.DataFrame:
    """One row for each log line that was kept. Runs count from 1."""
    rows = [
        (number, *each.line[:2], each.time, each.process, each.rank, each.level, each.phase, each.message)
        for number, judged in enumerate(verdict.runs, 1)
        if judged.run is not None
        for each in judged.run.records
    ]
    frame = pd.DataFrame(rows, columns=_LINE_COLUMNS)
    return frame.astype({"line": "Int64", "rank": "Int64", "time": "datetime64[us]"})


def phases_frame(verdict: Verdict) -> pd.DataFrame:
    """One row for each stretch that a process spent in a phase."""
    rows = [
        (number, span.process, span.phase, span.start, span.end, None, span.first.number, span.last.number)
        for number, judged in enumerate(verdict.runs, 1)
        if judged.run is not None
        for span in judged.run.spans
    ]
    frame = pd.DataFrame(rows, columns=_PHASE_COLUMNS).astype(
        {"start": "datetime64[us]", "end": "datetime64[us]", "first_line": "Int64", "last_line": "Int64"}
    )
    frame["seconds"] = (frame["end"] - frame["start"]).dt.total_seconds()
    return frame


def ledger_frame(ledger: Ledger) -> pd.DataFrame:
    """One row for each term of one GPU's memory. The total is not a row, so that the column can be summed."""
    rows = []
    for term, amount in ledger.terms:
        low, high = (None, None) if amount.bounds is None else (bound / GIB for bound in amount.bounds)
        line = None if amount.line is None else amount.line.number
        rows.append((term, amount.size / GIB, amount.basis, low, high, line, amount.note))
    frame = pd.DataFrame(rows, columns=_LEDGER_COLUMNS)
    return frame.astype({"gib": float, "low_gib": float, "high_gib": float, "line": "Int64"})
