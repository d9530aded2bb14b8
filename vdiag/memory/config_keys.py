"""Typed reading of a config.json, whose keys go by many names."""

from collections.abc import Mapping
from typing import Any

from vdiag.facts.errors import InputError

MOST_LAYERS = 2000
_LARGEST = 2**40


class Keys:
    """Each getter takes the names that families use for one setting, and reads the first that is present."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def get(self, *names: str) -> Any:
        return next((self.values[name] for name in names if name in self), None)

    def count(self, *names: str, default: int = 0) -> int:
        name = next((name for name in names if name in self), None)
        if name is None:
            return default
        value = self.values[name]
        if isinstance(value, list) and value and all(isinstance(item, int) for item in value):
            value = sum(value) // len(value)  # a width for each layer
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < _LARGEST or value % 1:
            raise InputError(f"{name} is {value!r:.40}, not a whole number")
        return int(value)

    def needed(self, *names: str) -> int:
        if value := self.count(*names):
            return value
        raise InputError(f"{names[0]} is {'missing' if self.get(*names) is None else 0}")

    def ratio(self, *names: str, default: float) -> float:
        value = self.get(*names)
        return float(value) if isinstance(value, int | float) and 0 < value < _LARGEST else default

    def items(self, *names: str) -> list[Any]:
        value = self.get(*names)
        return value if isinstance(value, list) else []

    def section(self, *names: str) -> "Keys":
        value = self.get(*names)
        return Keys(value if isinstance(value, Mapping) else {})

    def text(self, *names: str) -> str:
        value = self.get(*names)
        return value if isinstance(value, str) else ""
