"""What `vdiag record` saw of a launch, beside its log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True, slots=True)
class MemorySample:
    seconds: float  # since the launch
    gpus: Mapping[int, int] = field(default_factory=dict)  # in use by anyone, by nvidia-smi's index
    process: int | None = None  # resident in the command's processes; pages that they share count in each
    host_available: int | None = None


@dataclass(frozen=True, slots=True)
class Ending:
    code: int  # as a shell gives it: 128 + N for signal N
    seconds: float
    signal: str | None = None  # the one that ended it: "SIGKILL"
    stopped_by: str | None = None  # the first signal that asked it to stop


@dataclass(frozen=True, slots=True)
class Recording:
    command: str
    started: datetime  # the recording machine's local time, as in the log
    samples: tuple[MemorySample, ...] = ()
    gpu_totals: Mapping[int, int] = field(default_factory=dict)
    host_memory: int | None = None
    ending: Ending | None = None  # None while the command runs, and when the recorder was killed
