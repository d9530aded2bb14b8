"""The GPUs as the driver sees them. NVML opens no CUDA context, so it is safe beside a live server."""

import ctypes
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import pynvml

from vdiag.probes.child import Section, report

# nvidia-smi's own words, which are the ones that people search for.
INIT_ERRORS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver: libnvidia-ml.so.1 was not found",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "Failed to initialize NVML: Driver/library version mismatch",
}
FAULTS = {pynvml.NVML_ERROR_GPU_IS_LOST: "GPU is lost", pynvml.NVML_ERROR_RESET_REQUIRED: "GPU requires reset"}
THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x60: "thermal",
    0x80: "power brake",
}  # nvmlClocksEventReason
PCIE_PATHS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}  # nvmlGpuTopologyLevel_t
SWITCH = "switch"


def main() -> None:
    """Report each field as it is read, and each GPU from its own thread: one hung card must not hide the others."""
    deadline = time.monotonic() + float(sys.argv[1])
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        reason = INIT_ERRORS.get(error.value, f"Failed to initialize NVML: {error}")
        report(error=reason, problem=reason)
        return
    cuda = optional(pynvml.nvmlSystemGetCudaDriverVersion)
    report(driver=optional(pynvml.nvmlSystemGetDriverVersion), cuda=cuda and f"{cuda // 1000}.{cuda % 1000 // 10}")
    report(gpus={index: {} for index in range(count)})
    read: dict[int, tuple[Any, Section]] = {}
    threads = [threading.Thread(target=_report_gpu, args=(index, read), daemon=True) for index in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    for index, thread in enumerate(threads):
        if thread.is_alive():
            report(gpus={index: {"hung": True}}, problem=f"GPU {index} gave no answer within {sys.argv[1]} s")
    report(links=_links(dict(read)))
    os._exit(0)  # a thread may still be stuck in the driver


def optional(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def memory(handle: Any) -> Section:
    """Version 1, all that old drivers have, counts the driver's reserve as used."""
    if info := optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2):
        return {"total": info.total, "used": info.used, "reserved": info.reserved}
    info = pynvml.nvmlDeviceGetMemoryInfo(handle)
    return {"total": info.total, "used": info.used}


def _report_gpu(index: int, read: dict[int, tuple[Any, Section]]) -> None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        denied = error.value == pynvml.NVML_ERROR_NO_PERMISSION
        report(gpus={index: {"unread": {"handle": str(error)}} if denied else {"fault": str(error)}})
        return
    fields: Section = {}
    for name, query in FIELDS.items():
        found: Section
        try:
            found = {name: query(handle)}
        except pynvml.NVMLError as error:
            found = {"fault": FAULTS[error.value]} if error.value in FAULTS else {"unread": {name: str(error)}}
        except (AttributeError, ValueError) as error:  # an older binding, or a name that is not UTF-8
            found = {"unread": {name: str(error)}}
        fields.update(found)
        report(gpus={index: found})
    read[index] = handle, fields


def _processes(handle: Any) -> list[Section]:
    computing = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    drawing = optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
    pids = {process.pid for process in computing}
    return [
        {
            "pid": process.pid,
            # A process can put its arguments, keys included, into its name.
            "name": (optional(pynvml.nvmlSystemGetProcessName, process.pid) or "").partition(" ")[0],
            "memory": process.usedGpuMemory,
            "compute": process.pid in pids,
        }
        for process in (*computing, *(process for process in drawing if process.pid not in pids))
    ]


def _remapped_rows(handle: Any) -> Section:
    corrected, uncorrected, pending, failed = pynvml.nvmlDeviceGetRemappedRows(handle)
    return {"corrected": corrected, "uncorrected": uncorrected, "pending": bool(pending), "failed": bool(failed)}


def _throttled(handle: Any) -> list[str]:
    bits = optional(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
    if bits is None:
        bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)  # its name before driver 535
    return [reason for mask, reason in THROTTLES.items() if bits & mask]


def _mig_slices(handle: Any) -> list[Section] | None:
    """None when MIG is off. The parent refuses memory queries in a container, so each slice is asked."""
    if pynvml.nvmlDeviceGetMigMode(handle)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return None
    places = range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    return [
        {
            "index": index,
            "profile": (optional(pynvml.nvmlDeviceGetName, piece) or "").partition(" MIG ")[2] or None,
            "uuid": optional(pynvml.nvmlDeviceGetUUID, piece),
            "memory": optional(memory, piece),
        }
        for index in places
        if (piece := optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, index))
    ]


def _fabric_ready(handle: Any) -> bool | None:
    info = pynvml.c_nvmlGpuFabricInfo_t()
    pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
    state = info.state & 0xFF  # one byte in nvml.h, whatever the binding declares
    if state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return None
    return bool(state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED and info.status == pynvml.NVML_SUCCESS)


def _nvlink_peers(handle: Any) -> Iterator[str]:
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not optional(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            continue
        if optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            yield SWITCH
        elif remote := optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
            yield remote.busId


def _links(read: dict[int, tuple[Any, Section]]) -> Section:
    links = {}
    for first, second in combinations(sorted(read), 2):
        (handle, own), (other_handle, other) = read[first], read[second]
        own_links, other_links = own.get("nvlinks", {}), other.get("nvlinks", {})
        lanes = own_links.get(other.get("bus_id"), 0) + min(own_links.get(SWITCH, 0), other_links.get(SWITCH, 0))
        path = PCIE_PATHS.get(optional(pynvml.nvmlDeviceGetTopologyCommonAncestor, handle, other_handle))
        if lanes or path:
            links[f"{first}-{second}"] = f"NV{lanes}" if lanes else path
    return links


FIELDS: dict[str, Callable[[Any], Any]] = {
    "name": pynvml.nvmlDeviceGetName,
    "uuid": pynvml.nvmlDeviceGetUUID,
    "bus_id": lambda handle: pynvml.nvmlDeviceGetPciInfo(handle).busId,
    "capability": lambda handle: list(pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
    "memory": memory,
    "processes": _processes,
    "exclusive": lambda handle: pynvml.nvmlDeviceGetComputeMode(handle) != pynvml.NVML_COMPUTEMODE_DEFAULT,
    "uncorrected_ecc_errors": lambda handle: pynvml.nvmlDeviceGetTotalEccErrors(
        handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    ),
    "remapped_rows": _remapped_rows,
    "throttled": _throttled,
    "mig": _mig_slices,
    "fabric_ready": _fabric_ready,
    "nvlinks": lambda handle: dict(Counter(_nvlink_peers(handle))),
}
