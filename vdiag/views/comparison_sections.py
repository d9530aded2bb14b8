"""The sections of the compare notebook."""

from collections.abc import Iterator, Sequence

from plotly.graph_objects import Figure

from vdiag.facts.comparison import MEASURED, Comparison, Row, Topic
from vdiag.facts.run import PHASES
from vdiag.facts.units import size_text
from vdiag.views import html, theme
from vdiag.views.comparison_html import lead, side_by_side
from vdiag.views.comparison_text import label
from vdiag.views.controls import Chosen
from vdiag.views.ledger_figure import ledger_figure
from vdiag.views.sections import Block

RECORD = "vdiag record -o run -- vllm serve ..."
_MOST_NAMED = 5


def verdict_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    yield from lead(comparison)


def cause_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    bad, before = comparison.bad.judged, {finding.id for finding in comparison.good.judged.findings}
    new = [finding for finding in bad.findings if finding.id not in before or finding.role == "root_cause"]
    if bad.first is None and not bad.findings:
        yield html.missing("The bad side has no log.", "Record the launch, and give its folder:", RECORD)
    elif not new:
        yield html.answer(f"{html.outcome_text(bad)}. vdiag finds nothing in it that the good run lacks.")
        yield html.next_step("If it is slow, open it in the serving notebook, or in startup if it starts slowly.")
    else:
        yield html.answer(f"{html.outcome_text(bad)}.", status="bad" if bad.cause else "warn")
        yield from (html.finding_card(finding, bad.launch) for finding in new[:3])
        yield html.next_step("These fixes keep the changes. The postmortem notebook has the whole story of this run.")


def _of(comparison: Comparison, *topics: Topic) -> list[Row]:
    return [row for row in comparison.rows if row.topic in topics]


def _names(rows: Sequence[Row]) -> str:
    more = f" and {len(rows) - _MOST_NAMED} more" if len(rows) > _MOST_NAMED else ""
    return ", ".join(html.clip(label(row), 60) for row in rows[:_MOST_NAMED]) + more


def _listed(rows: Sequence[Row], lacking: Block, step: str) -> Iterator[Block]:
    changes = [row for row in rows if row.differs]
    same = [row for row in rows if not row.differs and not row.is_one_sided]
    if not changes and not same:
        yield lacking
        return
    if changes:
        yield html.answer(f"Changed: {_names(changes)}.", status="warn")
        yield side_by_side(changes)
    else:
        yield html.answer(f"Not in the {html.counted(len(same), 'item')} that both sides show.")
    if same:
        yield html.folded(f"Unchanged: {len(same):,}", side_by_side(same))
    if changes:
        yield html.next_step(step)


def software_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    lacking = html.missing(
        "No version is known on both sides.", "Add this to each side's folder:", "vdiag probe -o probe.json"
    )
    step = "Run the bad command on the good versions. If it then works, the software is the reason."
    yield from _listed(_of(comparison, "version", "backend"), lacking, step)


def settings_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    how = "Give each log from its first line, with its launch command above it, or record the launch:"
    lacking = html.missing("No setting is known on both sides.", how, RECORD)
    step = "Take back one change at a time, from the top. To keep an old default, give it as a flag."
    yield from _listed(_of(comparison, "flag", "default", "setting", "variable"), lacking, step)


def hardware_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    how = "Add nvidia-smi's output to each side, or better a snapshot:"
    lacking = html.missing("No hardware is known on both sides.", how, "vdiag probe -o probe.json")
    step = "The devices notebook checks a machine against a command."
    yield from _listed(_of(comparison, "hardware"), lacking, step)


def _shift(row: Row) -> float:
    return float(row.bad.raw - row.good.raw) if row.good and row.bad else 0.0


def memory_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    rows = _of(comparison, "memory")
    order = [*theme.TERM_NAMES, "kv_cache_tokens", "max_concurrency"]
    rows.sort(key=lambda row: order.index(row.name))
    if all(row.is_one_sided for row in rows):
        how = "vLLM logs them as it loads the weights and sizes the cache, so each run must get that far."
        yield html.missing("No memory figure is known on both sides.", how)
        if not rows:
            return
    elif terms := [row for row in rows if row.differs and row.name in theme.TERM_NAMES]:
        shifts = (f"{label(row)} {'+' if _shift(row) > 0 else '-'}{size_text(abs(_shift(row)))}" for row in terms)
        yield html.answer(f"On each GPU of the bad run: {', '.join(shifts)}.", status="warn")
    else:
        yield html.answer("The terms that both sides show are the same, within 2% or 100 MiB.")
    ledgers = {"Good": comparison.good.judged.ledger, "Bad": comparison.bad.judged.ledger}
    if drawn := {name: ledger for name, ledger in ledgers.items() if ledger.terms}:
        yield ledger_figure(drawn)
    yield side_by_side(rows, numeric=True)
    yield html.next_step("The memory notebook shows what each flag would return to the cache.")


def phases_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    rows = sorted(_of(comparison, "time"), key=lambda row: [*PHASES, "total"].index(row.name))
    if all(row.is_one_sided for row in rows):
        yield html.missing("No phase is timed on both sides.", "Give each log from its first line, with vLLM's times.")
        return
    changed = [row for row in rows if row.differs and row.name != "total"]
    if changed:
        most = max(changed, key=lambda row: abs(_shift(row)))
        assert most.good is not None and most.bad is not None
        yield html.answer(
            f"The largest change: {label(most)}, from {most.good.text} to {most.bad.text}.", status="warn"
        )
    else:
        yield html.answer("No phase that both runs finished differs by more than a quarter and 10 s.")
    yield _phases_figure([row for row in rows if row.name != "total"])
    yield html.folded("The times", side_by_side(rows, numeric=True))
    yield html.next_step("A first start on a new release compiles anew. The startup notebook shows what would help.")


def _phases_figure(rows: Sequence[Row]) -> Figure:
    figure = theme.figure(x="Seconds", height=235, barmode="stack", bargap=0.38, showlegend=True)
    by_name = {row.name: row for row in rows}
    for phase in (phase for phase in PHASES if phase in by_name):
        values, color = (by_name[phase].good, by_name[phase].bad), theme.PHASE_COLORS[phase]
        figure.add_bar(
            x=[value and value.raw for value in values],
            y=["Good", "Bad"],
            orientation="h",
            name=theme.PHASE_NAMES[phase],
            marker_color=color,
            text=[theme.PHASE_NAMES[phase]] * 2,
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            textfont={"color": theme.ink_on(color)},
            hovertext=[f"{theme.PHASE_NAMES[phase]}: {value.text}" if value else "" for value in values],
            hoverinfo="text",
        )
    figure.update_yaxes(autorange="reversed", showgrid=False, fixedrange=True)
    return figure.update_layout(uniformtext={"minsize": 10, "mode": "hide"})


def not_compared_section(comparison: Comparison, chosen: Chosen) -> Iterator[Block]:
    rows = [row for row in comparison.not_compared if row.topic not in MEASURED]
    compared = {row.topic for row in comparison.rows if not row.is_one_sided}
    blind = [words for topic, words in (("variable", "variables"), ("hardware", "hardware")) if topic not in compared]
    known = (
        f"{html.counted(len(rows), 'item')} that only one side shows."
        if rows
        else "No version, setting or hardware is known on one side only."
    )
    yield html.answer(known, f" No {' or '.join(blind)} could be compared." if blind else "", status="unknown")
    if rows:
        yield side_by_side(rows)
    yield html.next_step("A recorded launch keeps its command, variables, packages and hardware beside the log:")
    yield html.command(RECORD)
