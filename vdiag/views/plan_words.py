"""The sentences of a plan, which the terminal and the notebook share."""

from collections.abc import Iterator

from vdiag.facts.ledger import Amount
from vdiag.facts.units import GIB, size_text
from vdiag.memory.answer import Answer
from vdiag.memory.forecast import Forecast
from vdiag.memory.goal import Goal, Route
from vdiag.memory.levers import Lever

_SOURCES = {
    "headers": "its config and safetensors headers",
    "config": "its config",
    "table": "the built-in table",
    "log": "the log alone",
}


def verdict(answer: Answer) -> str:
    if answer.goal is not None and answer.goal.route is None:
        return "Cannot be done"
    if answer.forecast.marginal and answer.problem == answer.forecast.problem:
        return "Probably fits" if answer.fits else "Probably does not fit"
    if answer.fits:
        return "Fits with a shorter context" if is_cut(answer.forecast) else "Fits"
    return "Does not fit" if answer.question.refusal is None else "Will not start"


def subject(answer: Answer) -> str:
    setup, engine = answer.question.situation.setup, answer.forecast.engine
    ranks = (f"{name} {count}" for name, count in (("PP", engine.pp), ("DP", engine.dp)) if count > 1)
    return " · ".join([setup.model.name, setup.gpu.name, f"vLLM {answer.question.version}", f"TP {engine.tp}", *ranks])


def source_note(answer: Answer) -> str:
    return f"The model's geometry is from {_SOURCES[answer.question.situation.setup.model.source]}."


def summary(answer: Answer) -> str:
    result = answer.forecast
    if answer.problem is not None:
        return sentence(answer.problem)
    held = (
        ""
        if result.max_concurrency is None
        else f": {requests(result.max_concurrency)} of {result.max_model_len:,} tokens"
    )
    close = " The low end of its range would be too small." if result.marginal else ""
    cut = f" vLLM cuts the context from {result.engine.length:,} to fit." if is_cut(result) else ""
    return f"Each GPU has {size_text(result.kv_cache.size)} of KV cache{held}.{cut}{close}"


def is_cut(result: Forecast) -> bool:
    return result.max_model_len < result.engine.length


def sentence(clause: str) -> str:
    return f"{clause}." if clause.startswith("vLLM") else f"{clause[:1].upper()}{clause[1:]}."


def requests(count: float) -> str:
    shown = int(count * 10) / 10 if count < 100 else int(count)  # down, so that 4.98 never reads as five
    return f"{shown:,g} request{'' if shown == 1 else 's'}"


def range_text(amount: Amount) -> str:
    return "" if amount.bounds is None else f"{amount.bounds[0] / GIB:,.2f} to {amount.bounds[1] / GIB:,.2f}"


def token_cost(result: Forecast) -> str:
    """Empty when it is not known."""
    if result.layout is None:
        return ""
    mean = "" if all(group.kind == "full" for group in result.layout.groups) else ", as a mean over a full request"
    full = size_text(result.layout.bytes_for(result.max_model_len))
    return f"{result.kv_bytes_per_token:,} B per token per GPU{mean}; {full} for {result.max_model_len:,} tokens"


def gain_text(lever: Lever) -> str:
    parts = []
    if lever.gain is not None:
        spread = f": {range_text(lever.gain)}" if lever.gain.bounds else ""
        parts.append(f"+{lever.gain.size / GIB:,.2f} GiB ({lever.gain.basis}{spread})")
    if lever.factor is not None:
        parts.append(f"{lever.factor:,.2f}x the tokens")
    elif lever.concurrency:
        parts.append(f"{requests(lever.concurrency)} of full length")
    return ", ".join(parts) or "not known without the model's config"


def outcome_text(lever: Lever, now: Forecast) -> str:
    """Empty unless this lever alone makes a launch fit."""
    return f"then it {'probably ' * lever.marginal}fits" if lever.fits and not now.fits else ""


def goal_sentences(answer: Answer, goal: Goal) -> Iterator[str]:
    wanted = f"{goal.users:,} x {goal.context:,} tokens"
    if goal.best is None:
        yield "No memory flag helps: a longer context needs RoPE scaling that the model's makers support."
        return
    if goal.route is not None:
        yield f"{wanted} fit on these GPUs {_with_flags(answer, goal.route)}.{_margin(goal.route, goal)}"
        return
    yield f"{wanted} need {size_text(goal.needed)} of KV cache on each GPU with the flags as given."
    best = goal.best
    if best.forecast.kv_cache.size <= 0:
        yield "Even with every lever pulled, nothing is left for the cache."
    else:
        pool = size_text(best.forecast.kv_cache.size)
        yield f"With every lever pulled it has {pool}, which holds {requests(best.users)} of that length."
    if goal.more_gpus is None:
        yield "Nor would 64 of these GPUs do it."
    else:
        more = goal.more_gpus
        yield f"{more.forecast.engine.gpus} of these GPUs would do it {_with_flags(answer, more)}.{_margin(more, goal)}"


def _with_flags(answer: Answer, route: Route) -> str:
    return f"with {answer.question.flags(route.args)}"


def _margin(route: Route, goal: Goal) -> str:
    if route.users_for_sure >= goal.users:
        return ""
    return f" It is close: the low end of the range holds {requests(route.users_for_sure)}."


def way_out(answer: Answer) -> tuple[str, str] | None:
    """For a launch that does not fit: what to do first, and its command."""
    question, goal = answer.question, answer.goal
    if answer.fits or question.refusal or (goal is None and answer.forecast.fits):
        return None
    if goal is not None:
        route = goal.more_gpus
        return None if route is None else (f"On {route.forecast.engine.gpus} GPUs", question.command(route.args))
    enough = [lever for lever in answer.levers if lever.fits]
    if lever := min(enough, key=lambda lever: lever.price + 5 * lever.marginal, default=None):
        return lever.summary, question.command(lever.set)
    if split := answer.smallest_split:
        return f"It takes {split.tp * split.pp} of these GPUs to hold it, with a short context", question.command(
            split.args
        )
    return None
