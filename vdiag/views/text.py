"""A verdict for the terminal: one screen, with commands that can be copied whole."""

import re
import textwrap
from collections.abc import Iterator

from vdiag.facts.finding import Finding, Fix, Verdict
from vdiag.facts.lines import Line
from vdiag.parsers.vllm_log.records import split_record
from vdiag.views import wording

LABEL = 8  # columns
FULL_ADVICE = 2  # further advice gets its title only
FIGURE = re.compile(r"\d[\d,.]{1,20}\d")  # 15.48   118,784
CUT = " ... "
BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "1;31", "1;32", "1;33", "36"
OUTCOME_STYLES = {"failed": RED, "stalled": RED, "ready": GREEN, "incomplete": YELLOW}
ROLES = {"root_cause": "Root cause", "contributing": "Also", "advice": "Advice"}


def _excerpt(text: str, room: int, about: str) -> str:
    """The start of a long line, unless the figures that the explanation quotes stand further on."""
    if len(text) <= room:
        return text
    quoted = {figure.replace(",", "") for figure in FIGURE.findall(about)}
    ends = [figure.end() for figure in FIGURE.finditer(text[:4000]) if figure[0].replace(",", "") in quoted]
    head = room // 4
    shown = room - head - 2 * len(CUT)
    best = max(ends, key=lambda end: sum(end - shown < other <= end for other in ends), default=0) + len(" bytes")
    if best <= room - len(CUT):
        return text[: room - len(CUT)] + CUT.rstrip()
    return text[:head] + CUT + text[best - shown : best] + (CUT.rstrip() if best < len(text) else "")


class Page:
    """Wraps and colours text. Log text is never interpreted."""

    def __init__(self, width: int = 100, colour: bool = False) -> None:
        self.width, self.colour = max(width, 40), colour

    def styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour and text else text

    def wrapped(self, text: str, indent: int) -> list[str]:
        pad = " " * indent
        return textwrap.wrap(
            text, self.width, initial_indent=pad, subsequent_indent=pad, break_on_hyphens=False, break_long_words=False
        )

    def labelled(self, label: str, text: str) -> list[str]:
        lines = self.wrapped(text, max(LABEL, len(label) + 1))
        return [self.styled(label, BOLD) + lines[0][len(label) :], *lines[1:]] if lines else []

    def evidence(self, line: Line, several_files: bool, about: str = "") -> str:
        place = wording.place(line, several_files).rjust(6)
        text = " ".join((split_record(line).message or line.text).split())
        return f"{self.styled(place, DIM)}  {_excerpt(text, max(self.width - len(place) - 2, 20), about)}"

    def fix(self, fix: Fix) -> Iterator[str]:
        yield from self.labelled("Fix", fix.summary)
        # Unwrapped and unindented where it has several lines, so that it can be pasted as it is.
        command = (fix.command or "").splitlines()
        yield from (("" if len(command) > 1 else " " * LABEL) + self.styled(line, CYAN) for line in command)
        yield from self.labelled("Cost", fix.cost)
        yield from self.labelled("Check", fix.check)

    def finding(self, finding: Finding, several_files: bool, most_evidence: int = 6) -> Iterator[str]:
        heading = f"{ROLES[finding.role]} ({finding.confidence})"
        yield f"{self.styled(heading, BOLD)}  {self.styled(finding.title, BOLD)}  {self.styled(finding.id, DIM)}"
        yield from self.wrapped(finding.explanation, 2)
        yield from (
            self.evidence(line, several_files, finding.explanation) for line in finding.evidence[:most_evidence]
        )
        if finding.fixes:
            yield from self.fix(finding.fixes[0])
        for other in finding.fixes[1:4]:
            summary = other.summary.removeprefix("Or, ").removeprefix("Or ")
            yield from self.labelled("Or", summary[:1].upper() + summary[1:])
            if other.command and len(other.command) <= self.width - LABEL and "\n" not in other.command:
                yield " " * LABEL + self.styled(other.command, CYAN)
        yield from self.labelled("Settle", finding.settle)
        asides = (f"{aside.text} ({wording.place(aside.line, several_files)})" for aside in finding.ignore)
        yield from self.labelled("Ignore", "; ".join(asides))


def verdict_text(verdict: Verdict, width: int = 100, colour: bool = False) -> str:
    page, run = Page(width, colour), verdict.lead
    several_files = wording.has_several_files(run)
    status = page.styled(
        wording.status(run), YELLOW if run.outcome == "ready" and run.findings else OUTCOME_STYLES[run.outcome]
    )
    lines = [f"{status}    {wording.subject(run)}".rstrip(), *page.wrapped(wording.other_runs(verdict), 0)]
    if run.root_cause is None and (run.outcome != "ready" or not run.findings):
        lines += ["", *page.wrapped(wording.without_cause(run), 0)]
    in_full = 1 if run.root_cause else FULL_ADVICE
    for finding in run.findings[:in_full]:
        lines += ["", *page.finding(finding, several_files, 6 if finding.role == "root_cause" else 3)]
    lines.append("")
    for finding in run.findings[in_full:]:
        where = f", {wording.place(finding.evidence[0], True)}" if finding.evidence else ""
        lines += page.labelled("Also", f"{finding.title} ({finding.id}{where})")
    if run.outcome == "ready" or (run.cause or "").startswith("memory."):
        lines += page.labelled("Memory", wording.ledger_sentence(run.ledger))
    if run.not_checked and run.root_cause and run.root_cause.confidence == "certain":
        needs = ", ".join(dict.fromkeys(check.needs.partition(",")[0] for check in run.not_checked))
        lines += page.labelled("Not checked", f"other causes, for lack of: {needs}")
    else:
        lines += page.labelled("Not checked", wording.unchecked(run))
    for note in verdict.incident.notes[:5]:
        lines += page.labelled("Note", note)
    return "\n".join(lines).rstrip()
