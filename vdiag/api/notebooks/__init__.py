"""What stands behind each notebook: a module of the same name, with a `NOTEBOOK`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from vdiag.views.controls import Chosen
from vdiag.views.sections import Block

State = TypeVar("State")


@dataclass(frozen=True, slots=True)
class Request:
    inputs: tuple[str, ...]  # pasted and uploaded evidence arrives as files too
    anonymize: bool
    options: Mapping[str, Any]  # the notebook's other parameters, defaults filled in


@dataclass(frozen=True, slots=True)
class Notebook(Generic[State]):
    load: Callable[[Request], State]  # all the reading, once for each choice of evidence; may raise InputError
    sections: Mapping[str, Callable[[State, Chosen], Iterable[Block]]]  # a name is kept for good
    example: tuple[str, ...]  # in data/; used when there are no inputs
    options: Mapping[str, Any] = field(default_factory=dict)  # the other parameters and their defaults
    instead_of_inputs: tuple[str, ...] = ()  # options that, when set, are evidence enough: no example is used
    slots: tuple[str, ...] = ("Evidence",)  # the choosers; where there are several, each holds one input
