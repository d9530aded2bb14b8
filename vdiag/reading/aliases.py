"""Aliases that several inputs share, so that a host has one name throughout a batch."""

from typing import NamedTuple


class Aliases(NamedTuple):
    """Each maps what is private to what stands for it."""

    users: dict[str, str]
    hosts: dict[str, str]
    addresses: dict[str, str]


_adopted = [Aliases({}, {}, {})]


def adopt(aliases: Aliases | None) -> None:
    """Have each new Anonymizer start from these. Only for a process that serves one input at a time."""
    _adopted[0] = aliases or Aliases({}, {}, {})


def adopted() -> Aliases:
    """A copy, for the caller to add to."""
    return Aliases(*map(dict, _adopted[0]))
