"""Choosing one of a file's runs."""

from collections.abc import Iterator

from vdiag.facts.finding import RunVerdict, Verdict
from vdiag.views import html, theme
from vdiag.views.controls import Choice, Chosen
from vdiag.views.sections import Block


def run_number(verdict: Verdict, run: RunVerdict) -> int:
    return next(number for number, each in enumerate(verdict.runs, 1) if each is run)


def picked(verdict: Verdict, chosen: Chosen, default: RunVerdict | None = None) -> RunVerdict:
    number: int | None = chosen.get("run")
    return (default or verdict.lead) if number is None else verdict.runs[number - 1]


def no_log() -> Block:
    return html.missing("There is no log.", "Add the server's own output, both stdout and stderr, to the evidence.")


def run_picker(verdict: Verdict, shown: RunVerdict) -> Iterator[Block]:
    """A control for JupyterLab and a table for everyone. Nothing when there is one run."""
    if len(verdict.runs) == 1:
        return
    numbered = list(enumerate(verdict.runs, 1))
    labels = ((f"{number}. {html.outcome_text(run)}: {run.cause or 'no cause'}", number) for number, run in numbered)
    yield Choice("run", "Run", run_number(verdict, shown), tuple(labels))
    rows = [
        (
            html.tag("b", f"{number}, shown") if run is shown else number,
            run.first and run.first.file,
            run.first and html.line_number(run.first),
            html.badge(run.outcome, theme.OUTCOME_STATUS[run.outcome]),
            run.phase and theme.PHASE_NAMES[run.phase],
            run.root_cause and run.root_cause.title,
        )
        for number, run in numbered
    ]
    failed = sum(run.outcome == "failed" for run in verdict.runs)
    summary = f"This is run {run_number(verdict, shown)} of {len(numbered)}, of which {failed or 'none'} failed"
    yield html.folded(summary, html.table(["Run", "File", "Line", "Outcome", "Phase", "Cause"], rows, numeric=[2]))
