"""A machine in a few lines, for the terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from vdiag.facts.lines import value_of
from vdiag.facts.machine import Gpu, HostEvent, Machine
from vdiag.facts.units import GIB, size_text
from vdiag.knowledge.kernels import KERNEL_GROUPS, coverage

KEY_PACKAGES = ("vllm", "torch", "triton", "flashinfer-python", "transformers")
WIDTH, MARGIN = 118, 12


def machine_text(machine: Machine, xids: Sequence[HostEvent] = ()) -> str:
    sections = {
        "Driver": _driver(machine),
        "GPUs": _gpus(machine.gpus),
        "Links": _links(machine),
        "Install": _install(machine),
        "Kernels": _kernels(machine),
        "Host": _host(machine),
        "Variables": [f"{name}={seen.value}" for name, seen in machine.env.items()],
        "Xid": [event.line.text for event in xids[-5:]],
        "Not probed": [f"{probe.name}: {probe.problem}" for probe in machine.probes if probe.problem],
    }
    rows = []
    for label, texts in sections.items():
        for position, text in enumerate(texts):
            margin = ("" if position else label).ljust(MARGIN)
            rows.append(textwrap.fill(text, WIDTH, initial_indent=margin, subsequent_indent=" " * (MARGIN + 2)))
    return "\n".join(rows)


def _driver(machine: Machine) -> Iterator[str]:
    if machine.driver:
        supports = f", which supports CUDA {machine.driver_cuda.value}" if machine.driver_cuda else ""
        yield f"{machine.driver.value}{supports}"


def _gpus(gpus: Sequence[Gpu]) -> Iterator[str]:
    if not gpus:
        yield "none found"
    width = max((len(gpu.name) for gpu in gpus), default=0)
    for gpu in gpus:
        capability = "capability {}.{}".format(*gpu.capability) if gpu.capability else ""
        order = "" if gpu.cuda_index in (None, gpu.index) else f"CUDA calls it {gpu.cuda_index}"
        cells = (f"{gpu.index}", (gpu.name or "unreadable").ljust(width), capability.ljust(15), _memory(gpu), order)
        yield "  ".join(cell for cell in cells if cell.strip())
        yield from (f"     {remark}" for remark in remarks(gpu))


def _memory(gpu: Gpu) -> str:
    if gpu.memory_total is None:
        return ""
    used = "" if gpu.memory_used is None else f"{gpu.memory_used / GIB:.1f} of "
    return f"{used}{gpu.memory_total / GIB:.1f} GiB{' in use' if used else ''}"


def remarks(gpu: Gpu) -> Iterator[str]:
    """What is out of the ordinary about a GPU."""
    if gpu.unified:
        yield "it shares the host's memory"
    if gpu.fault:
        yield f"fault: {gpu.fault.value}"
    if gpu.uncorrected_ecc_errors:
        yield f"{gpu.uncorrected_ecc_errors} uncorrected ECC error(s)"
    if gpu.throttled:
        yield f"throttled: {', '.join(gpu.throttled)}"
    if value_of(gpu.fabric_ready) is False:
        yield "its NVLink fabric is not ready"
    if gpu.exclusive:
        yield "its compute mode admits at most one process"
    if gpu.mig_enabled:
        slices = (piece.profile or size_text(piece.memory_total or 0) for piece in gpu.mig_slices)
        yield f"MIG: {', '.join(slices) or 'on, with no slice'}"
    for process in gpu.processes:
        if process.compute:
            holds = "" if process.memory is None else f" holds {size_text(process.memory)}"
            yield f"process {process.pid} ({process.name or 'unnamed'}){holds}"
    if gpu.kernel_test and gpu.kernel_test.value != "ok":
        yield f"test kernel {'' if gpu.kernel_test.value.startswith('skipped') else 'failed: '}{gpu.kernel_test.value}"


def _links(machine: Machine) -> Iterator[str]:
    kinds = Counter(kind for (first, second), kind in machine.links.items() if first < second)
    if kinds:
        yield ", ".join(f"{kind} between {pairs} pair{'s' * (pairs > 1)}" for kind, pairs in kinds.most_common())
    closed = [f"{first}-{second}" for (first, second), can in machine.peer_access.items() if first < second and not can]
    if closed:
        yield f"no peer access: {', '.join(closed)}"


def _install(machine: Machine) -> Iterator[str]:
    versions = [f"{name} {machine.packages[name].value}" for name in KEY_PACKAGES if name in machine.packages]
    if versions:
        yield ", ".join(versions)
    builds = [f"vLLM needs CUDA {machine.vllm_cuda.value}"] if machine.vllm_cuda else []
    if machine.torch_cuda:
        arches = f" ({' '.join(machine.torch_arches.value)})" if machine.torch_arches else ""
        builds.append(f"torch is built for CUDA {machine.torch_cuda.value}{arches}")
    elif machine.cuda_available and not machine.cuda_available.value:
        builds.append(machine.cuda_available.line.text)
    if builds:
        yield "; ".join(builds)
    passed = [str(gpu.index) for gpu in machine.gpus if value_of(gpu.kernel_test) == "ok"]
    if passed:
        yield f"a test kernel ran on GPU {', '.join(passed)}"
    yield from (requirement.line.text for requirement in machine.unmet or () if requirement.installed)
    if absent := [requirement.name for requirement in machine.unmet or () if not requirement.installed]:
        more = f" and {len(absent) - 8} more" if len(absent) > 8 else ""
        yield f"required but not installed: {', '.join(absent[:8])}{more}"


def _kernels(machine: Machine) -> Iterator[str]:
    capabilities = sorted({gpu.capability for gpu in machine.gpus if gpu.capability}) if machine.kernels else []
    for capability in capabilities:
        chosen = [group for name, group in machine.kernels.items() if KERNEL_GROUPS[name].chosen_on(capability)]
        lacking = [group for group in chosen if coverage(group.targets, capability) is None]
        label = "capability {}.{}".format(*capability)
        for group in lacking:
            yield f"{label}: NO CODE for {KERNEL_GROUPS[group.name].title}; built for {' '.join(group.targets)}"
        if not lacking:
            yield f"{label}: code for all {len(chosen)} kernel groups that vdiag checks"


def _host(machine: Machine) -> Iterator[str]:
    sizes = {
        "RAM {}": machine.host_memory,
        "{} available": machine.host_available,
        "cgroup limit {}": machine.memory_limit,
        "/dev/shm {}": machine.shm_size,
        "{} free for the model cache": value_of(machine.cache_free),
    }
    if known := [wording.format(size_text(size)) for wording, size in sizes.items() if size is not None]:
        yield ", ".join(known)
    if machine.tools:
        yield ", ".join(f"{tool} {seen.value or 'not found'}" for tool, seen in sorted(machine.tools.items()))
