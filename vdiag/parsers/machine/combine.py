"""Several accounts of one machine, joined."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar

from vdiag.facts.machine import Gpu, Machine, MigSlice
from vdiag.facts.units import GIB

SAME_MOMENT = GIB  # the forms differ by the driver's reserve in what they count as used

Facts = TypeVar("Facts", Gpu, Machine, MigSlice)


def merge(machines: Iterable[Machine]) -> Machine:
    """Join accounts field by field: a probe wins over any text, and otherwise the earlier account wins.

    GPUs are joined by UUID, else by bus id, else by index. A GPU that contradicts the winning account's GPU of the
    same index belongs to another host or container, and is left out.
    """
    merged = Machine()
    for machine in sorted(machines, key=lambda machine: not machine.probes):
        gpus = _join_gpus(merged.gpus, machine.gpus, closed=bool(merged.probes and merged.gpus))
        merged = replace(_filled(merged, machine), gpus=gpus)
    return merged


def _filled(first: Facts, second: Facts) -> Facts:
    changes: dict[str, Any] = {}
    for item in fields(first):
        own, other = getattr(first, item.name), getattr(second, item.name)
        if isinstance(own, Mapping) and other:
            changes[item.name] = {**other, **own}
        elif own is None or (own in ((), "") and other):
            changes[item.name] = other
    return replace(first, **changes)


def _join_gpus(known: tuple[Gpu, ...], others: tuple[Gpu, ...], closed: bool) -> tuple[Gpu, ...]:
    by_index = {gpu.index: gpu for gpu in known}
    by_identity = {key: gpu.index for gpu in known for key in (gpu.uuid, gpu.bus_id) if key}
    for other in others:
        index = by_identity.get(other.uuid or "", by_identity.get(other.bus_id or "", other.index))
        own = by_index.get(index)
        if own is None and not closed:
            by_index[index] = other
        elif own is not None and _can_be_one(own, other):
            by_index[index] = _joined(own, other)
    return tuple(by_index[index] for index in sorted(by_index))


def _can_be_one(first: Gpu, second: Gpu) -> bool:
    for own, other in ((first.uuid, second.uuid), (first.bus_id, second.bus_id)):
        if own and other:
            return own == other
    return _completes(first.name, second.name) or _completes(second.name, first.name)


def _completes(name: str, short: str) -> bool:
    cut = short.endswith("...") and name.startswith(short.removesuffix("...").strip())
    return cut or name == short or not short


def _joined(first: Gpu, second: Gpu) -> Gpu:
    gpu = _filled(first, second)
    used = (first.memory_used, second.memory_used)
    if used[0] is not None and used[1] is not None and abs(used[0] - used[1]) > SAME_MOMENT:
        gpu = replace(gpu, processes=first.processes)  # the other's are those of another moment
    if first.name.endswith("...") and _completes(second.name, first.name):
        gpu = replace(gpu, name=second.name)
    if second.name and not first.name:
        gpu = replace(gpu, line=second.line)
    states_memory = first if first.memory_total is not None else second if second.memory_total is not None else gpu
    memory_line = states_memory.memory_line or states_memory.line
    other_slices = {piece.index: piece for piece in second.mig_slices}
    slices = tuple(_filled(piece, other_slices.get(piece.index, piece)) for piece in gpu.mig_slices)
    return replace(gpu, memory_line=None if memory_line == gpu.line else memory_line, mig_slices=slices)
