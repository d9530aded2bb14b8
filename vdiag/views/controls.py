"""Controls that a section can offer. JupyterLab shows them as widgets; a report shows the section without them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Chosen = Mapping[str, Any]  # what the user has set, by the control's name; empty in a report


@dataclass(frozen=True, slots=True)
class Choice:
    name: str
    label: str
    value: Any
    options: tuple[tuple[str, Any], ...]  # (label, value)


@dataclass(frozen=True, slots=True)
class Slider:
    """Whole numbers when its value, bounds and step all are."""

    name: str
    label: str
    value: float
    low: float
    high: float
    step: float = 1


@dataclass(frozen=True, slots=True)
class Toggle:
    name: str
    label: str
    value: bool


@dataclass(frozen=True, slots=True)
class TextBox:
    name: str
    label: str
    value: str
    placeholder: str = ""


Control = Choice | Slider | Toggle | TextBox
