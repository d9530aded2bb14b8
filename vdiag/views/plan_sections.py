"""The memory notebook's sections, and a plan as HTML."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import wraps

from markupsafe import Markup

from vdiag.facts.errors import InputError
from vdiag.facts.units import GIB, size_text
from vdiag.memory.answer import Answer, Question, answer
from vdiag.memory.forecast import Forecast
from vdiag.memory.levers import Lever
from vdiag.views import html, theme
from vdiag.views import plan_controls as controls
from vdiag.views import plan_words as words
from vdiag.views.controls import Chosen
from vdiag.views.ledger_figure import ledger_figure, ledger_table
from vdiag.views.plan_figures import frontier_figure
from vdiag.views.sections import Block

Section = Callable[[Question, Chosen], Iterable[Block]]


def _needs_a_forecast(section: Section) -> Section:
    @wraps(section)
    def guarded(question: Question, chosen: Chosen) -> Iterator[Block]:
        question = controls.on_chosen_gpu(question, chosen, only_if_unknown=True)
        if question.situation.forecast() is None:
            yield html.note("This needs what the first section asks for.")
        else:
            yield from section(question, chosen)

    return guarded


def _as_given(question: Question) -> Answer:
    return answer(replace(question, context=None, users=None))


def _status(result: Answer) -> theme.Status:
    is_tight = result.forecast.marginal or words.is_cut(result.forecast)
    return "bad" if not result.fits else "warn" if is_tight else "good"


def _label(question: Question) -> str:
    measured = question.situation.measured
    return "As logged" if measured is not None and measured.setup == question.situation.setup else "As given"


def _banner(result: Answer, what_if: bool = False) -> Markup:
    forecast, setup = result.forecast, result.question.situation.setup
    tiles = [
        ("Model", setup.model.name),
        ("GPUs", f"{forecast.engine.gpus} x {setup.gpu.name}"),
        ("vLLM", result.question.version),
        ("Weights per GPU", size_text(forecast.weights.size)),
        ("KV cache per GPU", size_text(forecast.kv_cache.size)),
    ]
    if forecast.kv_tokens is not None:
        tiles.append(("KV cache tokens", f"{forecast.kv_tokens:,}"))
    title = f"{words.verdict(result)}{', with your changes' if what_if else ''}"
    return html.banner(title, html.paragraph(words.summary(result)), html.figures(tiles), status=_status(result))


def _way_out(result: Answer) -> Iterator[Markup]:
    if way_out := words.way_out(result):
        yield html.paragraph(f"{way_out[0]}:")
        yield html.command(way_out[1])


def _notes(result: Answer) -> Markup:
    return html.bullets([words.source_note(result), *result.notes])


def verdict_section(question: Question, chosen: Chosen) -> Iterator[Block]:
    if not question.situation.setup.gpu.cuda_total:
        yield controls.gpu_choice(question, chosen)
    question = controls.on_chosen_gpu(question, chosen, only_if_unknown=True)
    try:
        result = _as_given(question)
    except InputError as error:
        how = f"{words.sentence(str(error))} Here, set the parameters `model` and `gpu`, or add nvidia-smi's output."
        yield html.missing("There is too little to plan from.", how, "nvidia-smi > gpus.txt")
        return
    varied = controls.varied(question, result.forecast, chosen)
    if varied is not question and varied.situation.forecast() is not None:
        result = _as_given(varied)
    yield _banner(result, what_if=result.question.situation is not question.situation)
    yield from _way_out(result)
    if question.context or question.users:
        with suppress(InputError):  # the goal's own section says what it lacks
            yield next(_goal_blocks(answer(question)))
    yield html.folded("What this rests on", _notes(result))


@_needs_a_forecast
def ledger_section(question: Question, chosen: Chosen) -> Iterator[Block]:
    forecast = _as_given(question).forecast
    ledger, total = forecast.ledger, question.situation.setup.gpu.cuda_total
    others = [
        (amount.size, term) for term, amount in ledger.terms if term not in ("weights", "kv_cache", "outside_budget")
    ]
    size, term = max(others) if others else (0, ledger.terms[0][0])
    shares = f"Of {size_text(total)}, the weights take {size_text(forecast.weights.size)}"
    left = (
        f"{size_text(forecast.kv_cache.size)} is left for the KV cache"
        if forecast.kv_cache.size > 0
        else "no KV cache is left"
    )
    largest = f" The largest other part is {theme.TERM_NAMES[term]!r}: {size_text(size)}." if size else ""
    is_lopsided = size > max(forecast.kv_cache.size, 4 * GIB)
    yield html.answer(f"{shares} and {left}.{largest}", status="warn" if is_lopsided else "info")
    yield ledger_figure(ledger)
    yield ledger_table(ledger)
    if cost := words.token_cost(forecast):
        yield html.paragraph(f"The cache takes {cost}.")
    yield html.next_step("See which flag returns the most.")


def _lever_table(result: Answer) -> Markup:
    def row(lever: Lever) -> list[object]:
        tokens = None if lever.tokens is None else f"{lever.tokens:,}"
        gain = None if lever.gain is None else html.unbroken(f"+{lever.gain.size / GIB:,.2f}")
        spread = html.unbroken(words.range_text(lever.gain) or lever.gain.basis) if lever.gain else None
        factor = None if lever.factor is None else f"{lever.factor:,.2f}x"
        flag = html.tag("span", html.code(result.question.flags(lever.set)), class_="vd-unbroken")
        outcome = words.outcome_text(lever, result.forecast)
        return [
            flag,
            gain,
            spread,
            factor,
            tokens,
            f"{lever.cost} {words.sentence(outcome)}" if outcome else lever.cost,
        ]

    header = ["Flag", "GiB per GPU", "Range", "Capacity", "KV cache tokens", "Cost"]
    return html.table(header, map(row, result.levers), numeric=[1, 3, 4])


@_needs_a_forecast
def levers_section(question: Question, chosen: Chosen) -> Iterator[Block]:
    result = _as_given(question)
    if not result.levers:
        yield html.answer("No flag returns a useful amount of memory here.")
        return
    best = result.levers[0]
    yield html.answer(f"{best.summary}: {words.gain_text(best)}. {best.cost}")
    yield _lever_table(result)
    yield html.next_step("Each row is one change alone. Combine them below.")


def _frontier(forecasts: dict[str, Forecast], goal: tuple[int, int] | None = None) -> Block:
    if any(forecast.layout is None for forecast in forecasts.values()):
        return html.note(
            "The log does not show what a token costs. Set the parameter `model` to see what the cache holds."
        )
    return frontier_figure(forecasts, goal)


@_needs_a_forecast
def what_if_section(question: Question, chosen: Chosen) -> Iterator[Block]:
    given = _as_given(question)
    yield from controls.flag_controls(question, given.forecast, chosen)
    varied, lead = controls.varied(question, given.forecast, chosen), "With your changes"
    if varied is question and given.levers:
        varied = question.with_args(given.levers[0].set)
        lead = f"With the first lever, {question.flags(given.levers[0].set)}"
    try:
        result = _as_given(varied)
    except InputError as error:
        yield html.answer(words.sentence(str(error)), status="bad")
        return
    outcome = f"{words.verdict(result).lower()}. {words.summary(result)}"
    yield html.answer(
        f"{lead}, it {outcome}" if varied is not question else words.summary(result), status=_status(result)
    )
    pair = {_label(question): given.forecast, "What-if": result.forecast}
    yield ledger_figure({label: forecast.ledger for label, forecast in pair.items()})
    yield _frontier(pair)
    yield html.command(varied.command())
    yield html.next_step(
        "Any point below a curve fits; a flat part is --max-num-seqs. Or name your point, and get its flags."
    )


def _goal_blocks(result: Answer) -> Iterator[Markup]:
    goal = result.goal
    if goal is None:
        return
    first, *rest = words.goal_sentences(result, goal)
    if goal.route is None:
        first, rest = words.sentence(result.problem or ""), [first, *rest]
    yield html.answer(first, status="bad" if goal.route is None else "good")
    if rest:
        yield html.paragraph(" ".join(rest))
    if route := goal.route or goal.more_gpus:
        if route.changes:
            yield html.bullets(f"{change.summary}. {change.cost}" for change in route.changes)
        yield html.command(result.question.command(route.args))


@_needs_a_forecast
def goal_section(question: Question, chosen: Chosen) -> Iterator[Block]:
    given = _as_given(question).forecast
    context, users = controls.goal_values(question, given, chosen)
    yield from controls.goal_controls(given, context, users)
    try:
        result = answer(replace(question, context=context, users=users))
    except InputError as error:
        yield html.missing("The goal cannot be worked out.", words.sentence(str(error)))
        return
    if result.goal is None:
        return
    yield from _goal_blocks(result)
    reached = result.goal.route or result.goal.best
    name = "With these flags" if result.goal.route else "These GPUs, with every lever"
    yield _frontier({_label(question): given, **({name: reached.forecast} if reached else {})}, (context, users))
    yield html.next_step('Launch it, and compare the "GPU KV cache size" line. Its log makes the next plan exact.')


def plan_html(result: Answer) -> str:
    """Without figures, which need scripts that a plain cell does not load."""
    blocks = [_banner(result)]
    if result.goal is not None:
        blocks += _goal_blocks(result)
    else:
        blocks += [html.command(result.question.command())] if result.fits else _way_out(result)
    blocks += [ledger_table(result.forecast.ledger), *([_lever_table(result)] if result.levers else []), _notes(result)]
    return str(html.page(*blocks, styled=True))
