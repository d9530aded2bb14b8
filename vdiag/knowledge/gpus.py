"""GPUs by name, and what each compute capability can do.

gpus.csv lists the commoner card first where a name fits several. `needs` holds the words without which a name cannot
mean that card, and `also` the words that people add. `source` says how far a row is confirmed: "logs" (CUDA's total
was printed by real runs), "nvidia-smi" (only its total was seen) or "name plate".
"""

import csv
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vdiag.facts.units import GIB, MIB

Capability = tuple[int, int]

WORD = re.compile(r"[a-z0-9]+")  # nvidia_h100-80gb
MEMORY_LABEL = re.compile(r"\b(\d{1,3}) ?(?:gib|gb|g)\b")  # a100 40 gb
GLUED_WORDS = re.compile(r"\b(rtx|gtx|dgx)(?=\w)|(?<=\d)(ti|super|ada|d|nvl|pcie|sxm\d?)\b")  # rtx4070ti
MIG_SLICE = re.compile(r"\bmig.{0,2}\dg\.(\d{1,3})gb")  # h100 80gb hbm3 mig 3g.40gb
_MIG_SHARE = 0.975  # of the size in a slice's name
# Name-plate GiB, nearly all of which ROCm reports.
_AMD_SIZES = {"mi210": 64, "mi250": 64, "mi250x": 64, "mi300x": 192, "mi308x": 192, "mi325x": 256, "mi350x": 288}
_AMD_SIZES |= {"mi355x": 288, "r9700": 32, "w7900": 48, "xtx": 24}
_FILLER = frozenset({"nvidia", "geforce", "tesla", "gpu", "generation", "edition", "hgx", "dgx", "gen"})
_SAME_SIZE = 0.03  # drivers reserve different amounts, so one card's total varies by about this much


class GpuModel(NamedTuple):
    name: str
    capability: Capability
    cuda_total: int  # what --gpu-memory-utilization is a fraction of
    smi_total: int | None  # None where nvidia-smi reports none
    unified: bool  # the GPU shares the host's memory
    confirmed: bool  # cuda_total was seen in real logs, not worked out from the name plate


class Features(NamedTuple):
    """The formats are those with native matrix instructions. Others can still run through weight-only kernels."""

    generation: str
    shared_memory_per_block: int  # with opt-in
    bf16: bool
    fp8: bool
    fp4: bool


# Shared memory: arch_traits.h in NVIDIA's CCCL 13.1. Formats: what ptxas 13.0 accepts for each target.
_FEATURES: dict[Capability, Features] = {
    (6, 0): Features("Pascal", 49_152, bf16=False, fp8=False, fp4=False),
    (6, 1): Features("Pascal", 49_152, bf16=False, fp8=False, fp4=False),
    (7, 0): Features("Volta", 98_304, bf16=False, fp8=False, fp4=False),
    (7, 5): Features("Turing", 65_536, bf16=False, fp8=False, fp4=False),
    (8, 0): Features("Ampere", 166_912, bf16=True, fp8=False, fp4=False),
    (8, 6): Features("Ampere", 101_376, bf16=True, fp8=False, fp4=False),
    (8, 7): Features("Ampere", 166_912, bf16=True, fp8=False, fp4=False),
    (8, 9): Features("Ada", 101_376, bf16=True, fp8=True, fp4=False),
    (9, 0): Features("Hopper", 232_448, bf16=True, fp8=True, fp4=False),
    (10, 0): Features("Blackwell", 232_448, bf16=True, fp8=True, fp4=True),
    (10, 3): Features("Blackwell", 232_448, bf16=True, fp8=True, fp4=True),
    (11, 0): Features("Blackwell", 232_448, bf16=True, fp8=True, fp4=True),
    (12, 0): Features("Blackwell", 101_376, bf16=True, fp8=True, fp4=True),
    (12, 1): Features("Blackwell", 101_376, bf16=True, fp8=True, fp4=True),
}


class _Row(NamedTuple):
    gpu: GpuModel
    needs: tuple[frozenset[str], ...]  # any one of these sets
    words: frozenset[str]


def features(capability: Capability | None) -> Features | None:
    return None if capability is None else _FEATURES.get(capability)


def shared_memory_per_block(capability: Capability | None) -> int | None:
    known = features(capability)
    return None if known is None else known.shared_memory_per_block


def cuda_total_from_smi(smi_total: int) -> int:
    """nvidia-smi's total less the driver's usual reserve, which is 460 MiB on a 16 GB card and 730 MiB on a B200."""
    return smi_total - 430 * MIB - round(0.0018 * smi_total)


def known_gpus() -> list[GpuModel]:
    return [row.gpu for row in _rows()]


def matches(name: str) -> list[GpuModel]:
    """Every card that the name can mean, the likeliest first."""
    if name.rstrip().endswith(("...", "…")):
        start = "".join(WORD.findall(name.lower()))
        return [gpu for gpu in known_gpus() if start and "".join(WORD.findall(gpu.name.lower())).startswith(start)]
    words = _words(name)
    fitting = [row for row in _rows() if words <= row.words and any(needed <= words for needed in row.needs)]
    as_printed = [row for row in fitting if WORD.findall(row.gpu.name.lower()) == WORD.findall(name.lower())]
    return [row.gpu for row in as_printed or fitting]


def identify(name: str, smi_total: int | None = None) -> GpuModel | None:
    """The card of this name, or None when it is unknown or could be cards that differ.

    nvidia-smi's total, where known, settles a name that is cut short or is shared by two sizes.
    """
    found = matches(name)
    if smi_total is not None:
        found = [gpu for gpu in found if _same_size(gpu.smi_total or smi_total, smi_total)] or found
    alike = all(g.capability == found[0].capability and _same_size(g.cuda_total, found[0].cuda_total) for g in found)
    return found[0] if found and alike else None


def roughly(name: str) -> GpuModel | None:
    """A MIG slice or an AMD card, for planning alone: its size is near, and an AMD card's capability is a stand-in."""
    if part := MIG_SLICE.search(name.lower()):
        capability, gib = capability_of(name[: part.start()]), _MIG_SHARE * int(part[1])
    else:
        capability, gib = (8, 9), max((_AMD_SIZES.get(word, 0) for word in _words(name)), default=0)
    if capability is None or not gib:
        return None
    return GpuModel(name, capability, round(gib * GIB), None, unified=False, confirmed=False)


def capability_of(name: str) -> Capability | None:
    """Also for a name such as "A100", which leaves the size open."""
    capabilities = {gpu.capability for gpu in matches(name)}
    return capabilities.pop() if len(capabilities) == 1 else None


def near_matches(name: str, count: int = 4) -> list[GpuModel]:
    from difflib import SequenceMatcher

    words = _words(name)

    def likeness(row: _Row) -> float:
        pairs = ((word, key) for word in words for needed in row.needs for key in needed if len(key) > 1)
        best = max((SequenceMatcher(None, word[:20], key).ratio() for word, key in pairs), default=0.0)
        return best + 0.1 * len(words & row.words)

    return [row.gpu for row in sorted(_rows(), key=likeness, reverse=True)[:count]]


def _same_size(one: int, other: int) -> bool:
    return abs(one - other) <= _SAME_SIZE * other


def _words(name: str) -> frozenset[str]:
    text = MEMORY_LABEL.sub(r"\1gb", " ".join(WORD.findall(name.lower())))
    return frozenset(GLUED_WORDS.sub(r" \1\2 ", text).split()) - _FILLER


@cache
def _rows() -> tuple[_Row, ...]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return tuple(_row(cells) for cells in csv.DictReader(file))


def _row(cells: dict[str, str]) -> _Row:
    major, minor = cells["capability"].split(".")
    smi_total = int(cells["smi_mib"]) * MIB if cells["smi_mib"] else None
    cuda_total = round(float(cells["cuda_gib"]) * GIB) if cells["cuda_gib"] else cuda_total_from_smi(smi_total or 0)
    gpu = GpuModel(
        name=cells["name"],
        capability=(int(major), int(minor)),
        cuda_total=cuda_total,
        smi_total=smi_total,
        unified=smi_total is None,
        confirmed=cells["source"] == "logs",
    )
    needs = tuple(_words(choice) for choice in cells["needs"].split("|"))
    generation = _FEATURES[gpu.capability].generation
    return _Row(gpu, needs, _words(f"{gpu.name} {cells['needs']} {cells['also']} {generation}"))
