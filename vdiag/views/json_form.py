"""A verdict as JSON, and back. Format 1 is described in docs/contract.md, and must open in every later release."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, get_args

from vdiag.facts.errors import InputError
from vdiag.facts.finding import Aside, Confidence, Finding, Fix, Headline, NotChecked, Role, RunVerdict, Verdict
from vdiag.facts.incident import Incident
from vdiag.facts.ledger import Amount, Basis, Ledger, Term
from vdiag.facts.lines import Line
from vdiag.facts.release import VERSION
from vdiag.facts.run import PHASES, Outcome

SCHEMA_VERSION = 1
KIND = "diagnosis"
MAX_CITED = 2000  # characters of one line


def line_json(line: Line) -> dict[str, Any]:
    return {"file": line.file, "line": line.number, "text": line.text[:MAX_CITED]}


def finding_json(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.id,
        "role": finding.role,
        "confidence": finding.confidence,
        "title": finding.title,
        "explanation": finding.explanation,
        "evidence": [line_json(line) for line in finding.evidence],
        "fixes": [asdict(fix) for fix in finding.fixes],
        "references": list(finding.references),
        "settle": finding.settle or None,
        "ignore": [{"why": aside.text, **line_json(aside.line)} for aside in finding.ignore],
        "known_issue": finding.known_issue,
    }


def _amount_json(amount: Amount) -> dict[str, Any]:
    return {
        "bytes": amount.size,
        "basis": amount.basis,
        "range": amount.bounds and list(amount.bounds),
        "note": amount.note,
    }


def _run_json(run: RunVerdict) -> dict[str, Any]:
    ledger = run.ledger
    return {
        "outcome": run.outcome,
        "cause": run.cause,
        "phase": run.phase,
        "facts": asdict(run.headline),
        "findings": [finding_json(finding) for finding in run.findings],
        "not_checked": [asdict(check) for check in run.not_checked],
        "ledger": {
            "total": ledger.total and _amount_json(ledger.total),
            "utilization": ledger.utilization,
            "terms": {term: _amount_json(amount) for term, amount in ledger.terms},
        },
    }


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    runs = [
        {"file": run.first and run.first.file, "first_line": run.first and run.first.number, **_run_json(run)}
        for run in verdict.runs
    ]
    return {
        "schema_version": SCHEMA_VERSION,
        "kind": KIND,
        "vdiag_version": VERSION,
        **_run_json(verdict.last),
        "runs": runs,
        "notes": list(verdict.incident.notes),
    }


def verdict_from_json(data: Mapping[str, Any], name: str) -> Verdict:
    version = data.get("schema_version")
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InputError(
            f"{name}: this diagnosis has format {version}, and vdiag {VERSION} reads up to {SCHEMA_VERSION}; upgrade "
            "vdiag"
        )
    try:
        runs = tuple(map(_read_run, data["runs"]))
        if not runs:
            raise ValueError("no runs")
        return Verdict(runs, Incident(notes=tuple(map(str, data["notes"]))))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{name}: this diagnosis is damaged ({type(error).__name__}: {error})") from None


def _one_of(value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{value!r:.40} is not one of {', '.join(map(str, choices))}")
    return value


def _read_line(data: Mapping[str, Any]) -> Line:
    return Line(str(data["file"]), None if data["line"] is None else int(data["line"]), str(data["text"]))


def _read_amount(data: Mapping[str, Any]) -> Amount:
    bounds = (int(data["range"][0]), int(data["range"][1])) if data["range"] else None
    return Amount(int(data["bytes"]), _one_of(data["basis"], get_args(Basis)), bounds, note=str(data["note"]))


def _read_fix(data: Mapping[str, Any]) -> Fix:
    form = _one_of(data["form"], ("shell", "yaml", "python"))
    return Fix(
        str(data["summary"]), data["command"] and str(data["command"]), form, str(data["cost"]), str(data["check"])
    )


def _read_finding(data: Mapping[str, Any]) -> Finding:
    return Finding(
        id=str(data["id"]),
        role=_one_of(data["role"], get_args(Role)),
        confidence=_one_of(data["confidence"], get_args(Confidence)),
        title=str(data["title"]),
        explanation=str(data["explanation"]),
        evidence=tuple(map(_read_line, data["evidence"])),
        fixes=tuple(map(_read_fix, data["fixes"])),
        references=tuple(map(str, data["references"])),
        settle=str(data["settle"] or ""),
        ignore=tuple(Aside(str(aside["why"]), _read_line(aside)) for aside in data["ignore"]),
        known_issue=data["known_issue"],
    )


def _read_run(data: Mapping[str, Any]) -> RunVerdict:
    ledger = data["ledger"]
    terms = tuple((_one_of(term, get_args(Term)), _read_amount(amount)) for term, amount in ledger["terms"].items())
    return RunVerdict(
        first=None if data["file"] is None else Line(str(data["file"]), data["first_line"], ""),
        outcome=_one_of(data["outcome"], get_args(Outcome)),
        phase=_one_of(data["phase"], (*PHASES, None)),
        headline=Headline(**{field.name: data["facts"].get(field.name) for field in fields(Headline)}),
        findings=tuple(map(_read_finding, data["findings"])),
        not_checked=tuple(NotChecked(str(check["id"]), str(check["needs"])) for check in data["not_checked"]),
        ledger=Ledger(terms, ledger["total"] and _read_amount(ledger["total"]), ledger["utilization"]),
    )
