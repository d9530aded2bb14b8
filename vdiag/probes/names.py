"""Take names out of what is shared: this machine's own, and any in a record's texts."""

import getpass
import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any

from vdiag.reading.anonymize import Anonymizer


def local_anonymizer(*texts: str) -> Anonymizer:
    """One that knows this user and this host. Made from the same texts, two give the same aliases."""
    user = "root"
    with suppress(KeyError, OSError):  # a container's user can have no name
        user = getpass.getuser()
    anonymizer = Anonymizer()
    anonymizer.know(users=[user], hosts=[platform.node()])
    anonymizer.learn(texts)
    return anonymizer


def with_texts(data: Any, change: Callable[[str], str]) -> Any:
    """The same JSON data or records, with each text value changed. Keys stay."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {key: with_texts(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        items = [with_texts(value, change) for value in data]
        return data._make(items) if hasattr(data, "_make") else type(data)(items)
    if is_dataclass(data) and not isinstance(data, type):
        return replace(data, **{item.name: with_texts(getattr(data, item.name), change) for item in fields(data)})
    return data
