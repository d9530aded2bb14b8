"""A plan for the terminal."""

import textwrap
from collections.abc import Iterator

from vdiag.facts.ledger import Amount
from vdiag.facts.units import GIB
from vdiag.memory.answer import Answer
from vdiag.views import plan_words as words
from vdiag.views.theme import TERM_NAMES

_WIDTH = 116
_MARGIN = 10


def plan_text(answer: Answer) -> str:
    head = [
        f"{words.verdict(answer).upper()}   {words.subject(answer)}",
        *_wrapped("", words.summary(answer), margin=2),
    ]
    sections = (
        head,
        _goal(answer),
        _ledger(answer),
        _prints(answer),
        _levers(answer),
        _commands(answer),
        _notes(answer),
    )
    text = "\n\n".join(filter(None, ("\n".join(section) for section in sections)))
    # Names come from logs and configs, and must not reach the terminal as control sequences.
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


def _wrapped(label: str, text: str, margin: int = _MARGIN) -> list[str]:
    first, rest = label.ljust(margin), " " * margin
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False, break_long_words=False
    )


def _goal(answer: Answer) -> Iterator[str]:
    goal = answer.goal
    if goal is None:
        return
    route = goal.route or goal.more_gpus
    costs = [f"Cost: {' '.join(change.cost for change in route.changes)}"] if route and route.changes else []
    for number, sentence in enumerate([*words.goal_sentences(answer, goal), *costs]):
        yield from _wrapped("" if number else "Goal", sentence)


def _ledger(answer: Answer) -> Iterator[str]:
    ledger = answer.forecast.ledger
    before = answer.as_logged.ledger if answer.as_logged else None

    def row(name: str, amount: Amount, was: Amount | None) -> str:
        logged = "" if before is None else f"{(was.size if was else 0) / GIB:10,.2f}"
        source = f"line {amount.line.number}" if amount.line and amount.line.number else ""
        remarks = ", ".join(filter(None, [words.range_text(amount), source]))
        return f"  {name:<20}{logged}{amount.size / GIB:9,.2f}  {amount.basis:<10} {remarks}".rstrip()

    yield f"{'Per GPU, GiB':<22}{' as logged  what-if' if before else ''}".rstrip()
    terms = dict(ledger.terms)
    for term, name in TERM_NAMES.items():
        was = before.get(term) if before else None
        if term in terms or was is not None:
            yield row(name, terms.get(term, Amount(0, "derived")), was)
    if ledger.total is not None:
        yield row("GPU total", ledger.total, before.total if before else None)


def _prints(answer: Answer) -> Iterator[str]:
    result = answer.forecast
    if result.layout is None:
        return
    yield from _wrapped("Cache", words.token_cost(result))
    if result.blocks:
        low, high = (result.layout.printed_tokens(blocks, result.max_model_len) for blocks in result.blocks_range)
        spread = f" (estimated: {low:,} to {high:,})" if low < high else ""
        yield from _wrapped("", f"GPU KV cache size: {result.kv_tokens:,} tokens{spread}")
        concurrency = f"{result.max_model_len:,} tokens per request: {result.max_concurrency:,.2f}x"
        yield from _wrapped("", f"Maximum concurrency for {concurrency}")


def _levers(answer: Answer) -> Iterator[str]:
    for number, lever in enumerate(answer.levers):
        effect = "; ".join(filter(None, [words.gain_text(lever), words.outcome_text(lever, answer.forecast)]))
        label, flags = "" if number else "Levers", answer.question.flags(lever.set)
        yield f"{label:<{_MARGIN}}{flags:<36} {effect}"
        yield from _wrapped("", lever.cost, margin=_MARGIN + 4)


def _commands(answer: Answer) -> Iterator[str]:
    if way_out := words.way_out(answer):
        yield f"{way_out[0]}:"
        yield way_out[1]
    elif answer.fits:
        yield "Command:"
        yield answer.question.command()


def _notes(answer: Answer) -> Iterator[str]:
    for number, note in enumerate((words.source_note(answer), *answer.notes)):
        yield from _wrapped("" if number else "Notes", note)
