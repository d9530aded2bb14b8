"""Which of a failed run's findings is the root cause. All causal ordering is here.

1. Only faults count: not wrappers, unless they quote the fault, and not errors that the program survived.
2. The first exception chain that a rule can read wins. Within a chain, a specific sign beats a generic one.
3. What other ranks say when one fails (NCCL errors, timeouts, signals) yields to any other fault.
4. A finding that explains the winner replaces it. That is the only way in for an early warning or a host event,
   unless the log holds no fault at all.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from vdiag.facts.run import Failure
from vdiag.rules.case import Case
from vdiag.rules.catalogue import cause_rules
from vdiag.rules.rule import Hit, Reading, Rule, Sign

MAX_FAULTS_READ = 60
MAX_MESSAGE = 12_000  # characters of one exception that are searched


class Candidate(NamedTuple):
    rule: Rule
    hit: Hit
    reading: Reading


def root_cause(case: Case) -> tuple[Candidate | None, list[Candidate]]:
    """The root cause, if a rule knows it, and the findings that it replaced or that accompany it."""
    failures = [failure for failure in case.run.failures if failure.role != "handled"] if case.run else []
    read = [(failure, _read_failure(case, failure)) for failure in failures[:MAX_FAULTS_READ]]
    winner = _from_faults(read)
    if winner is None and not case.faults:
        winner = _from_plain_lines(case)
    others = list(_from_context(case, with_warnings=bool(failures)))
    if winner is None and not case.faults and others:
        winner = next(
            (other for other in others if not any(other.rule.id in o.rule.explains for o in others)), others[0]
        )
    others += [candidate for _, candidates in read for candidate in candidates]
    seen = set()
    while winner is not None and winner.rule.id not in seen:
        seen.add(winner.rule.id)
        deeper = next((other for other in others if winner.rule.id in other.rule.explains), None)
        if deeper is None or deeper.rule.id in seen:
            break
        reading = replace(deeper.reading, evidence=[*deeper.reading.evidence, winner.hit.line])
        winner = deeper._replace(reading=reading)
    beside = [
        other
        for other in others
        if other.hit.failure is None and other.hit.sign.confidence == "certain" and not other.hit.sign.early
    ]
    return winner, [other for other in beside if winner is None or other.rule is not winner.rule]


def _from_faults(read: list[tuple[Failure, list[Candidate]]]) -> Candidate | None:
    chains: dict[int, list[Candidate]] = {}
    for failure, candidates in read:
        chains.setdefault(failure.chain, []).extend(candidates)
    # A bare error line is too little to stand in the way of an exception that a rule can read.
    unread = {
        failure.chain for failure, _ in read if failure.role == "fault" and failure.frames and not chains[failure.chain]
    }
    consequence, after_unread = None, False
    for chain, candidates in chains.items():
        best = min(candidates, key=_weakness, default=None)
        if best is None:
            after_unread |= consequence is None and chain in unread
        elif best.hit.sign.weight == "consequence":
            consequence = consequence or (None if after_unread else best)
        elif not after_unread:
            return best
        elif best.hit.sign.weight == "specific":
            return _doubted(best, "An exception that vdiag cannot read comes before it; see the traceback.")
    if consequence and unread:
        return _doubted(consequence, "An exception that vdiag cannot read follows it; see the traceback.")
    return consequence


def _weakness(candidate: Candidate) -> tuple[bool, bool]:
    return candidate.hit.sign.weight == "generic", candidate.hit.sign.confidence != "certain"


def _doubted(candidate: Candidate, reason: str) -> Candidate:
    if (candidate.reading.confidence or candidate.hit.sign.confidence) != "certain":
        return candidate
    return candidate._replace(reading=replace(candidate.reading, confidence="likely", settle=reason))


def _read_failure(case: Case, failure: Failure) -> list[Candidate]:
    text = failure.text[:MAX_MESSAGE]
    candidates = []
    for rule in cause_rules():
        for sign in (sign for sign in rule.signs if sign.is_in(text)):
            line = next((line for line in failure.lines if sign.literal in line.text), failure.record.line)
            hit = Hit(line, text, sign, failure)
            if reading := rule.read(case, hit):
                candidates.append(Candidate(rule, hit, reading))
                break
    return candidates


def _from_plain_lines(case: Case) -> Candidate | None:
    """An error message pasted without its exception's name, or printed by native code."""
    survived = (
        {line for failure in case.run.failures if failure.role == "handled" for line in failure.lines}
        if case.run
        else set()
    )
    found = [
        candidate
        for rule in cause_rules()
        for sign in rule.signs
        if sign.weight != "generic" and not sign.early and len(sign.literal) > 12
        for candidate in _read_lines(case, rule, sign, ("",))
        if candidate.hit.line not in survived
    ]
    return min(found, key=lambda found: (found.hit.sign.weight != "specific", found.hit.line.number or 0), default=None)


def _from_context(case: Case, with_warnings: bool) -> Iterator[Candidate]:
    for rule in cause_rules():
        hit = rule.find(case) if rule.find else None
        if hit and (reading := rule.read(case, hit)):
            yield Candidate(rule, hit, reading)
        for sign in rule.signs if with_warnings else ():
            if sign.early:
                yield from _read_lines(case, rule, sign, ("", "INFO", "WARNING", "ERROR"))


def _read_lines(case: Case, rule: Rule, sign: Sign, levels: tuple[str, ...]) -> Iterator[Candidate]:
    for record in case.all_said(sign.literal):
        if record.level in levels and sign.is_in(record.message):
            hit = Hit(record.line, record.message, sign)
            if reading := rule.read(case, hit):
                yield Candidate(rule, hit, reading)
            return
