"""A verdict as Markdown, ready to post as an issue."""

import re
from collections.abc import Iterator
from dataclasses import asdict

from vdiag.facts.finding import Finding, RunVerdict, Verdict
from vdiag.facts.release import VERSION
from vdiag.views import wording

MAX_LINE = 600
MAX_FRAMES = 12
SPECIAL = re.compile(r"([\\`*_\[\]<>|#~&$!])")
CODE = re.compile(r"(?<!`)(`[\w-][\w ./=-]{0,80}+`)(?!`)")  # `vllm collect-env`
BACKTICKS = re.compile(r"`{3,}")
LANGUAGES = {"shell": "sh", "yaml": "yaml", "python": "python"}


def escaped(text: str) -> str:
    """Text that stays text: no markup, no link, and no mention that notifies someone."""
    parts = CODE.split(" ".join(text.split()))  # a plain code span is inert, and stands at each odd place
    parts[::2] = [SPECIAL.sub(r"\\\1", part).replace("@", "@<!-- -->") for part in parts[::2]]
    return "".join(parts)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max((len(run) + 1 for run in BACKTICKS.findall(text)), default=3)
    return f"{fence}{language}\n{text}\n{fence}"


def _finding(finding: Finding, several_files: bool) -> Iterator[str]:
    role = finding.role.replace("_", " ").capitalize()
    yield f"### {role} ({finding.confidence}): {escaped(finding.title)}"
    yield f"`{finding.id}`. {escaped(finding.explanation)}"
    if finding.evidence:
        yield fenced(
            "\n".join(f"{wording.place(line, several_files):>6}  {line.text[:MAX_LINE]}" for line in finding.evidence)
        )
    for number, fix in enumerate(finding.fixes, 1):
        notes = [f" {label}: {escaped(text)}." for label, text in (("Cost", fix.cost), ("Check", fix.check)) if text]
        yield f"**Fix {number}.** {escaped(fix.summary.rstrip('.'))}.{''.join(notes)}"
        if fix.command:
            yield fenced(fix.command, LANGUAGES[fix.form])
    if finding.settle:
        yield f"**What would settle it:** {escaped(finding.settle)}"
    if finding.ignore:
        asides = (f"{aside.text} (line {wording.place(aside.line, several_files)})" for aside in finding.ignore)
        yield f"**Ignore:** {escaped('; '.join(asides))}."
    if finding.references:
        yield "References: " + ", ".join(
            f"<{link}>" if re.fullmatch(r"https://[^\s<>]{1,500}", link) else escaped(link)
            for link in finding.references
        )


def _details(run: RunVerdict) -> Iterator[str]:
    facts = [f"| {name} | {escaped(str(value))} |" for name, value in asdict(run.headline).items() if value is not None]
    if facts:
        yield "### Environment"
        yield "\n".join(["| Fact | Value |", "|---|---|", *facts])
    if memory := wording.ledger_sentence(run.ledger):
        yield f"{escaped(memory)}."
    if run.launch:
        yield "The command, rebuilt from the log:" if run.launch.form == "logged" else "The command:"
        yield fenced(run.launch.text)
    if run.failure and run.failure.frames:
        frames = [f'File "{frame.path}", in {frame.function}' for frame in run.failure.frames[-MAX_FRAMES:]]
        yield "<details><summary>The first real exception, with its innermost frames</summary>"
        yield fenced("\n".join([*frames, run.failure.text[: 4 * MAX_LINE]]))
        yield "</details>"


def verdict_markdown(verdict: Verdict) -> str:
    run = verdict.lead
    blocks = [f"## {wording.status(run)}", escaped(wording.subject(run)), escaped(wording.other_runs(verdict))]
    if run.root_cause is None:
        blocks.append(wording.without_cause(run))
    for finding in run.findings:
        blocks += _finding(finding, wording.has_several_files(run))
    blocks += _details(run)
    if run.not_checked:
        blocks.append(f"**Not checked:** {escaped(wording.unchecked(run))}.")
    blocks += [*map(escaped, verdict.incident.notes), f"Diagnosed by vdiag {VERSION}."]
    return "\n\n".join(block for block in blocks if block)
