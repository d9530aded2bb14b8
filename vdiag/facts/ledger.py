"""Where one GPU's memory goes."""

from dataclasses import dataclass
from typing import Literal

from vdiag.facts.lines import Line

Basis = Literal["measured", "derived", "estimated"]
# "profiling_peak" is activations and non-torch memory together, for logs that do not split them.
Term = Literal["weights", "activations", "non_torch", "profiling_peak", "cuda_graphs", "kv_cache", "outside_budget"]


@dataclass(frozen=True, slots=True)
class Amount:
    size: int
    basis: Basis
    bounds: tuple[int, int] | None = None
    line: Line | None = None
    note: str = ""


@dataclass(frozen=True, slots=True)
class Ledger:
    terms: tuple[tuple[Term, Amount], ...] = ()
    total: Amount | None = None  # CUDA's
    utilization: float | None = None

    def get(self, term: Term) -> Amount | None:
        return next((amount for name, amount in self.terms if name == term), None)
