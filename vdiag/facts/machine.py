"""A machine, from a probe or from pasted nvidia-smi, collect_env, dmesg or kubectl output."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from vdiag.facts.lines import Line, Seen


@dataclass(frozen=True, slots=True)
class GpuProcess:
    pid: int
    name: str
    memory: int | None
    line: Line


@dataclass(frozen=True, slots=True)
class Gpu:
    index: int  # nvidia-smi's
    name: str  # the table cuts a long one short, with "..."
    line: Line
    memory_total: int | None = None  # nvidia-smi's, a little above CUDA's
    memory_used: int | None = None
    uuid: str | None = None
    bus_id: str | None = None
    capability: tuple[int, int] | None = None
    cuda_index: int | None = None  # CUDA's own number for it, known only from a probe
    mig_enabled: bool | None = None
    uncorrected_ecc_errors: int | None = None
    processes: tuple[GpuProcess, ...] = ()


@dataclass(frozen=True, slots=True)
class Machine:
    gpus: tuple[Gpu, ...] = ()
    driver: Seen[str] | None = None
    driver_cuda: Seen[str] | None = None  # the newest CUDA that the driver supports
    torch_cuda: Seen[str] | None = None  # the CUDA that torch was built for
    cuda_available: Seen[bool] | None = None
    packages: Mapping[str, Seen[str]] = field(default_factory=dict)  # by normalised name: "flashinfer-python"
    env: Mapping[str, Seen[str]] = field(default_factory=dict)
    links: Mapping[tuple[int, int], str] = field(default_factory=dict)  # as `topo -m` names them: "NV18", "SYS"
    host_memory: int | None = None
    memory_limit: int | None = None  # the cgroup's
    shm_size: int | None = None


@dataclass(frozen=True, slots=True)
class HostEvent:
    """Something that the kernel, the container runtime or a recording saw happen to the process or its GPU."""

    kind: Literal["xid", "oom_kill", "exit", "probe_failed", "evicted"]
    line: Line
    code: int | None = None  # the Xid, or the exit code (128 + N for signal N)
    subject: str = ""  # the bus id, the killed process, or the probe: "startup", "liveness", "readiness"
    size: int | None = None  # the killed process's resident memory
