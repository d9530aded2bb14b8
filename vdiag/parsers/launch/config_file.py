"""The YAML file that `vllm serve --config` reads."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from vdiag.knowledge import flags
from vdiag.parsers.launch.options import Option, read_options
from vdiag.parsers.launch.outline import KEY
from vdiag.parsers.launch.words import Word


def config_spans(texts: Sequence[str], whole_file: bool) -> Iterator[range]:
    """Runs of top-level keys that are mostly vLLM's flags."""
    start, known, total, stop = 0, 0, 0, 0
    for index, text in enumerate([*texts, "end"]):
        if key := KEY.match(text):
            is_known = flags.kind(flags.name_of(key[1])) is not None
            if is_known or (total and key[1].islower()):
                start = start if total else index
                known, total, stop = known + is_known, total + 1, index + 1
                continue
        elif not text.strip() or text.startswith("#"):
            continue
        elif total and text.startswith((" ", "- ")):
            stop = index + 1
            continue
        if known >= (1 if whole_file else 2) and known > 0.6 * total:
            yield range(start, stop)
        known = total = 0


def read_config(text: str) -> list[Option]:
    """The options that vLLM makes of it. They go before the command's own, which therefore win."""
    import yaml

    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            return []  # aliases can be nested into a document of any size
        settings = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        return []
    pairs = settings.items() if isinstance(settings, dict) else ()
    words = [Word(text, quoted=True) for key, value in pairs for text in _as_arguments(str(key), value)]
    return read_options(words)


def _as_arguments(key: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{key}"] if value else [f"--no-{key}"] if flags.kind(flags.name_of(key)) == "bool" else []
    if isinstance(value, list):
        return [f"--{key}", *map(str, value)] if value else []
    return [f"--{key}", json.dumps(value, default=str, skipkeys=True) if isinstance(value, dict) else str(value)]
