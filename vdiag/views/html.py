"""The blocks that pages are built from. Every `str` is escaped; only a `Markup` that a block made passes as HTML."""

from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from urllib.parse import urlsplit

from markupsafe import Markup

from vdiag.facts.finding import Finding, Fix, Headline, RunVerdict, Verdict
from vdiag.facts.launch import Launch
from vdiag.facts.lines import Line
from vdiag.views.theme import OUTCOME_STATUS, Status
from vdiag.views.wording import DURING

MAX_LINE = 1200  # characters shown of a log line or a table cell
MAX_TEXT = 20_000  # of a paragraph
MAX_ROWS = 200
_MAX_COMPARED_WORDS = 600  # the comparison is quadratic

_ROLES = {"root_cause": "Root cause", "contributing": "Contributing", "advice": "Advice"}
_ROLE_STATUS: dict[str, Status] = {"root_cause": "bad", "contributing": "warn", "advice": "info"}


@cache
def asset(name: str) -> str:
    return files("vdiag.views").joinpath("assets", name).read_text(encoding="utf-8")


def clip(text: str, limit: int = MAX_LINE) -> str:
    if isinstance(text, Markup) or len(text) <= limit:
        return text
    return f"{text[:limit]} … [{len(text) - limit:,} more characters]"


def shortened(line: Line, limit: int) -> Line:
    return line if len(line.text) <= limit else line._replace(text=line.text[:limit] + " …")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join(parts: Iterable[str]) -> Markup:
    return Markup().join(parts)


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """An element. `class_` and `data_line` become `class` and `data-line`; None and "" leave an attribute out."""
    written = join(
        Markup(' {}="{}"').format(key.rstrip("_").replace("_", "-"), value)
        for key, value in attributes.items()
        if value is not None and value != ""
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, join(children))


def page(*blocks: str, styled: bool = False) -> Markup:
    """The outermost element. Its classes keep Jupyter's MathJax from reading a log's dollar signs."""
    body = tag("div", *blocks, class_="vd tex2jax_ignore mathjax_ignore")
    return tag("style", Markup(asset("blocks.css"))) + body if styled else body


def paragraph(*parts: str) -> Markup:
    return tag("p", *(clip(part, MAX_TEXT) for part in parts))


def note(*parts: str) -> Markup:
    return tag("p", *(clip(part, MAX_TEXT) for part in parts), class_="vd-note")


def heading(text: str) -> Markup:
    return tag("h3", clip(text))


def code(text: str) -> Markup:
    return tag("code", clip(text))


def advice(text: str) -> Markup:
    """vdiag's own words, in which `backticks` mark what to type. Not for text from a log."""
    parts = clip(text, MAX_TEXT).split("`")
    return join(code(part) if at % 2 else part for at, part in enumerate(parts)) if len(parts) % 2 else join([text])


def unbroken(text: str) -> Markup:
    return tag("span", clip(text, 60), class_="vd-unbroken")


def badge(text: str, status: Status = "unknown") -> Markup:
    return tag("span", text, class_=f"vd-badge vd-{status}")


def swatch(color: str, text: str) -> Markup:
    """A name beside the colour that it has in the figures."""
    return tag("span", tag("i", style=f"background:{color}"), text, class_="vd-swatch")


def link(target: str, text: str = "") -> Markup:
    """A link to a web page or a relative path. Any other target stays text."""
    try:
        scheme = urlsplit(target).scheme
    except ValueError:
        scheme = "invalid"
    if scheme not in ("", "http", "https"):
        return tag("span", text or target)
    return tag("a", text or target, href=target, rel="noreferrer", target="_blank" if scheme else None)


def answer(*sentence: str, status: Status = "info") -> Markup:
    """The sentence that answers a section's question."""
    return tag("p", *(clip(part, MAX_TEXT) for part in sentence), class_=f"vd-answer vd-{status}")


def next_step(*sentence: str) -> Markup:
    return tag("p", tag("b", "Next "), *sentence, class_="vd-next")


def missing(what: str, how: str, shell: str = "") -> Markup:
    """Evidence that a section lacks, and how to collect it."""
    parts = (paragraph(tag("b", what), " ", how), command(shell) if shell else "")
    return tag("div", *parts, class_="vd-missing")


def _changed_words(text: str, before: str) -> list[int]:
    """The positions of the words that are new, if `text` is an edit of `before` and not another command."""
    words = text.split()
    if not before or len(words) > _MAX_COMPARED_WORDS:
        return []
    matcher = SequenceMatcher(None, before.split()[:_MAX_COMPARED_WORDS], words, autojunk=False)
    kept = {at for _, start, size in matcher.get_matching_blocks() for at in range(start, start + size)}
    return [at for at in range(len(words)) if at not in kept] if matcher.ratio() >= 0.5 else []


def command(text: str, before: str = "") -> Markup:
    """Something to paste, never cut. Where scripts run it has a button, and what differs from `before` is marked."""
    changed = " ".join(map(str, _changed_words(text, before)))
    return tag("div", tag("pre", tag("code", text, data_changed=changed)), class_="vd-command")


def folded(summary: str, *blocks: str, open_: bool = False) -> Markup:
    return tag("details", tag("summary", clip(summary)), *blocks, open="open" if open_ else None)


def bullets(items: Iterable[str]) -> Markup:
    return tag("ul", *(tag("li", clip(item, MAX_TEXT)) for item in items))


def figures(pairs: Iterable[tuple[str, str]]) -> Markup:
    """A row of labelled values: (label, value)."""
    tiles = (tag("div", tag("dt", label), tag("dd", clip(value, 200))) for label, value in pairs)
    return tag("dl", *tiles, class_="vd-figures")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[int] = ()) -> Markup:
    """`numeric` lists the columns to align right. None is shown as a dash."""

    def row(kind: str, cells: Sequence[object]) -> Markup:
        texts = ("–" if cell is None else cell if isinstance(cell, str) else str(cell) for cell in cells)  # noqa: RUF001
        made = (tag(kind, clip(text), class_="vd-number" if at in numeric else "") for at, text in enumerate(texts))
        return tag("tr", *made)

    every = list(rows)
    body = tag("tbody", *(row("td", cells) for cells in every[:MAX_ROWS]))
    more = note(f"{len(every) - MAX_ROWS:,} more rows are not shown.") if len(every) > MAX_ROWS else ""
    return tag("div", tag("table", tag("thead", row("th", header)), body), more, class_="vd-table")


def line_number(line: Line) -> Markup:
    """A line's number. On a page with a log explorer, a click shows the line there."""
    if line.number is None:
        return tag("span", "·", class_="vd-at", title=line.file)
    where = f"{line.file}:{line.number}"
    return tag("span", str(line.number), class_="vd-at", title=where, data_file=line.file, data_line=line.number)


def gutter(lines: Iterable[Line]) -> str:
    """The style that aligns these lines' numbers."""
    return f"--vd-gutter:{max((len(str(line.number)) for line in lines), default=0) + 1}ch"


def log_lines(lines: Iterable[Line], marked: Iterable[Line] = (), gaps: bool = False) -> Markup:
    """Numbered lines of evidence. Files are named where there are several, and `gaps` shows where lines are skipped."""
    shown, highlighted = list(lines)[:MAX_ROWS], set(marked)
    paths = {line.file for line in shown}
    several_files, names_differ = len(paths) > 1, len({PurePath(path).name for path in paths}) == len(paths)
    rows: list[Markup] = []
    for before, line in zip([None, *shown], shown, strict=False):
        if several_files and (before is None or before.file != line.file):
            rows.append(tag("div", PurePath(line.file).name if names_differ else line.file, class_="vd-gap"))
        elif gaps and before and before.number and line.number and line.number > before.number + 1:
            rows.append(tag("div", "⋯", class_="vd-gap"))
        kind = "vd-line vd-marked" if line in highlighted else "vd-line"
        rows.append(tag("div", line_number(line), tag("code", clip(line.text)), class_=kind))
    return tag("div", *rows, class_="vd-log", style=gutter(shown)) if rows else Markup()


def _labelled(pairs: Iterable[tuple[str, str]]) -> Markup:
    rows = [tag("dt", label) + tag("dd", clip(text, MAX_TEXT)) for label, text in pairs if text]
    return tag("dl", *rows, class_="vd-labelled") if rows else Markup()


def fix_block(fix: Fix, label: str = "Fix", before: str = "") -> Markup:
    return tag(
        "div",
        paragraph(tag("b", f"{label} "), advice(fix.summary)),
        command(fix.command, before) if fix.command else "",
        _labelled([("Cost", advice(fix.cost)), ("Check", advice(fix.check))]),
        class_="vd-fix",
    )


def finding_card(finding: Finding, launch: Launch | None = None) -> Markup:
    """A whole finding: what it is, the best fix, the lines that prove it, and what to ignore."""
    before = launch.text if launch else ""
    best, others = finding.fixes[:1], finding.fixes[1:]
    status: Status = "unknown" if finding.id == "unknown" else _ROLE_STATUS[finding.role]
    asides = [join((clip(aside.text), " (line ", line_number(aside.line), ")")) for aside in finding.ignore]
    alternatives = f"{len(others)} other {'fix' if len(others) == 1 else 'fixes'}"
    return tag(
        "section",
        tag(
            "header",
            badge(_ROLES[finding.role], status),
            tag("span", finding.confidence, class_="vd-confidence"),
            tag("code", finding.id, class_="vd-id"),
        ),
        heading(finding.title),
        paragraph(finding.explanation),
        *(fix_block(fix, "Fix", before) for fix in best),
        folded(alternatives, *(fix_block(fix, "Or", before) for fix in others)) if others else "",
        log_lines(finding.evidence),
        _labelled(
            [
                ("To be sure", advice(finding.settle)),
                ("Ignore", Markup("<br>").join(asides)),
                ("See", Markup("<br>").join(link(url) for url in finding.references)),
            ]
        ),
        class_=f"vd-card vd-{status}",
    )


def headline_figures(facts: Headline) -> Markup:
    stated = [
        ("Model", facts.model, "{}"),
        ("vLLM", facts.vllm_version, "{}"),
        ("GPU", facts.gpu_name, "{}"),
        ("Tensor parallel", facts.tensor_parallel_size, "{}"),
        ("Context", facts.max_model_len, "{:,} tokens"),
        ("Utilization", facts.gpu_memory_utilization, "{:g}"),
    ]
    return figures((label, form.format(value)) for label, value, form in stated if value is not None)


def outcome_text(run: RunVerdict) -> str:
    during = f" {DURING[run.phase]}" if run.phase else ""
    if run.outcome == "ready":
        return "Started, with findings" if run.findings else "Started"
    if run.outcome == "incomplete":
        return f"The log ends{during}, with no outcome" if run.first else "There is no log to judge"
    return f"{run.outcome.capitalize()}{during}"


def banner(title: str, *blocks: str, status: Status) -> Markup:
    """What heads a page."""
    return tag("div", tag("p", title, class_="vd-outcome"), *blocks, class_=f"vd-banner vd-{status}")


def outcome_banner(run: RunVerdict) -> Markup:
    status = "warn" if run.outcome == "ready" and run.findings else OUTCOME_STATUS[run.outcome]
    return banner(outcome_text(run), headline_figures(run.headline), status=status)


def verdict_html(verdict: Verdict) -> str:
    """A verdict that stands alone, styles included."""
    run = verdict.lead
    position = next(at for at, each in enumerate(verdict.runs, 1) if each is run)
    which = note(f"This is run {position} of {len(verdict.runs)}.") if len(verdict.runs) > 1 else ""
    lacking = table(["Check", "Needs"], [(code(check.id), check.needs) for check in run.not_checked])
    unchecked = folded(f"Not checked: {len(run.not_checked)}", lacking) if run.not_checked else ""
    cards = (finding_card(finding, run.launch) for finding in run.findings)
    return str(page(outcome_banner(run), which, *cards, unchecked, styled=True))
