"""What each vLLM release accepts, as read from its wheel into table.json.

Every question takes the version as vLLM prints it. Without a usable one, it is answered for the newest release that
has the flag, or with None where only the version could tell.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, Literal

from vdiag.knowledge.versions import Release, release

TABLE_FILE = Path(__file__).with_name("table.json")

Kind = Literal[
    "switch",  # --x alone
    "bool",  # --x or --no-x
    "bool_word",  # --x or --x=False
    "optional",  # --x or --x VALUE
    "int",
    "size",  # also 32k, 32K
    "length",  # also auto
    "float",
    "str",
    "json",
    "pairs",  # image=1,video=0
    "list",  # --x A B
    "append",  # --x A --x B
]
SWITCHES: tuple[Kind, ...] = ("switch", "bool", "bool_word")


@cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(TABLE_FILE.read_text(encoding="utf-8"))
    return table


@cache
def _numbers(version: str | None) -> Release | None:
    return release(version)


def _at(history: dict[str, Any], version: str | None) -> Any:
    """The value in that release. One that the table lacks counts as the release before it, or as the oldest."""
    wanted = _numbers(version)
    if wanted is None:
        return next((value for value in reversed(history.values()) if value is not None), None)
    wanted = max(wanted, _numbers(_table()["releases"][0]) or ())
    return next((value for since, value in reversed(history.items()) if (_numbers(since) or ()) <= wanted), None)


def _presence(history: dict[str, Any], version: str | None) -> bool | None:
    if _numbers(version) is not None:
        return _at(history, version) is not None
    always = _table()["releases"][0] in history and None not in history.values()
    return True if always else None if history else False


def releases() -> list[str]:
    """Those that were read, oldest first."""
    return list(_table()["releases"])


def newest() -> str:
    return releases()[-1]


def is_covered(version: str | None) -> bool:
    """Whether this very release was read. A nightly, a vendor's build or a newer release may differ from the table."""
    numbers = _numbers(version)
    if version is None or numbers is None or any(mark in version for mark in ("dev", "rc", "nv")):
        return False
    return ".".join(map(str, numbers[:3])) in _table()["releases"]


def name_of(flag: str) -> str:
    """`--max-model-len` and `max_model_len` are one name."""
    return flag.lstrip("-").replace("-", "_")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def exists(name: str, version: str | None) -> bool | None:
    """None when the version is unknown and only some releases have the flag."""
    return _presence(_table()["kinds"].get(name_of(name), {}), version)


def variable_exists(name: str, version: str | None) -> bool | None:
    """Whether vLLM's own list holds this variable. None for a name that is not vLLM's, or as in `exists`."""
    return _presence(_table()["variables"].get(name, {}), version) if name.startswith("VLLM_") else None


def lifetime(name: str, version: str | None = None) -> tuple[str | None, str | None]:
    """For a flag or variable that the version lacks: (the later release that adds it, the earlier that removed it)."""
    history = _table()["variables"].get(name) or _table()["kinds"].get(name_of(name), {})
    wanted = _numbers(version or newest()) or _numbers(newest()) or ()
    added = (since for since, value in history.items() if value is not None and (_numbers(since) or ()) > wanted)
    removed = (
        since for since, value in reversed(history.items()) if value is None and (_numbers(since) or ()) <= wanted
    )
    return next(added, None), next(removed, None)


def kind(name: str, version: str | None = None) -> Kind | None:
    """How the flag takes its value, in that release or else the last that had it. None if no release had it."""
    history = _table()["kinds"].get(name, {})
    found: Kind | None = _at(history, version) or _at(history, None)
    return found


def default(name: str, version: str | None) -> Any:
    """The parser's default. None also where vLLM works the value out later."""
    return (_at(_table()["defaults"].get(name_of(name), {}), version) or [None])[0]


def is_default(name: str, value: Any, version: str | None) -> bool:
    """Without a version, the default of any release counts."""
    history = _table()["defaults"].get(name, {})
    return [value] in (history.values() if _numbers(version) is None else [_at(history, version)])


@cache
def names(version: str | None = None) -> tuple[str, ...]:
    """The flags of a release, or of all releases."""
    return tuple(name for name, history in _table()["kinds"].items() if _at(history, version) is not None)


@cache
def variables(version: str | None = None) -> tuple[str, ...]:
    return tuple(name for name, history in _table()["variables"].items() if _at(history, version) is not None)


def alias(spelling: str, version: str | None = None) -> str | None:
    """The name behind another spelling, such as -tp."""
    name: str | None = _at(_table()["aliases"].get(spelling, {}), version)
    return name


@cache
def choices(name: str, version: str | None) -> tuple[str, ...]:
    """The values that vLLM itself provides. Plugins can add more unless `choices_are_enforced`."""
    prefix = f"{name}="
    rows = _table()["choices"].items()
    return tuple(key.removeprefix(prefix) for key, history in rows if key.startswith(prefix) and _at(history, version))


def choice_since(name: str, value: str, version: str | None) -> str | None:
    """The later release that adds a value which this one lacks."""
    history = _table()["choices"].get(f"{name}={value}", {})
    wanted = _numbers(version)
    return next((since for since, has in history.items() if has and wanted and (_numbers(since) or ()) > wanted), None)


def choices_are_enforced(name: str, version: str | None) -> bool:
    return bool(_presence(_table()["enforced"].get(name, {}), version))


def is_server_only(name: str) -> bool:
    """A flag of the HTTP server, which `LLM(...)` does not take."""
    return bool(_at(_table()["server_only"].get(name, {}), None))


def has_trait(
    trait: Literal["dotted_json", "enable_disable_pairs", "serve_takes_model_flag"], version: str | None
) -> bool:
    """Whether the parser takes `--x.key value`, `--disable-x` for `--enable-x`, or `vllm serve --model M`."""
    return bool(_at(_table()["traits"][trait], version))
