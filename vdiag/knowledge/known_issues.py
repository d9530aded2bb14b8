"""Upstream bugs and traps that a log can reveal. The table is known_issues.toml, which describes its own keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from vdiag.facts.finding import Confidence


@dataclass(frozen=True, slots=True)
class Workaround:
    summary: str
    set: Mapping[str, Any] = field(default_factory=dict)
    cap: Mapping[str, int] = field(default_factory=dict)
    env: Mapping[str, str | None] = field(default_factory=dict)
    install: tuple[str, ...] = ()
    command: str | None = None
    cost: str = ""
    check: str = ""


@dataclass(frozen=True, slots=True)
class KnownIssue:
    id: str
    title: str
    about: str
    signature: tuple[tuple[str, ...], ...]
    links: tuple[str, ...]
    causes: tuple[str, ...] = ()
    generic: bool = False
    affected: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    capabilities: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    batch_above: int | None = None
    moe: bool = False
    fixed_in: str = ""
    confidence: Confidence = "certain"
    settle: str = ""
    misleading: Mapping[str, str] = field(default_factory=dict)
    replaces_fixes: bool = False
    workarounds: tuple[Workaround, ...] = ()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


@cache
def known_issues() -> tuple[KnownIssue, ...]:
    import tomllib

    issues = []
    for id, row in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items():
        steps = [Workaround(**{key: _frozen(value) for key, value in step.items()}) for step in row.pop("try", ())]
        issues.append(KnownIssue(id, workarounds=tuple(steps), **{key: _frozen(value) for key, value in row.items()}))
    return tuple(issues)
