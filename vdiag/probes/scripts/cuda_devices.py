"""CUDA's own list of devices, from the driver library that torch calls. None of these calls opens a context."""

from __future__ import annotations

import ctypes
import json
import sys
import uuid
from typing import Any

INTEGRATED, SHARED_MEMORY_OPT_IN, MAJOR, MINOR = 18, 97, 75, 76  # CUdevice_attribute


def devices() -> dict[str, Any]:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return {"problem": "no CUDA driver: libcuda.so.1 was not found"}
    code = cuda.cuInit(0)
    if code:
        text = ctypes.c_char_p()
        cuda.cuGetErrorString(code, ctypes.byref(text))
        return {"error": code, "problem": f"cuInit gave error {code}: {(text.value or b'unknown').decode()}"}
    version = _number(cuda.cuDriverGetVersion)
    handles = [_number(cuda.cuDeviceGet, index) for index in range(_number(cuda.cuDeviceGetCount) or 0)]
    return {
        "version": version and f"{version // 1000}.{version % 1000 // 10}",
        "devices": [_device(cuda, handle, handles) for handle in handles],
    }


def _number(query: Any, *arguments: Any, kind: Any = ctypes.c_int) -> int | None:
    answer = kind()
    return None if query(ctypes.byref(answer), *arguments) else answer.value


def _device(cuda: ctypes.CDLL, handle: int | None, handles: list[int | None]) -> dict[str, Any]:
    identity, name = ctypes.create_string_buffer(16), ctypes.create_string_buffer(256)
    failed = cuda.cuDeviceGetUuid(identity, handle)  # for a MIG slice, this version names the parent GPU
    cuda.cuDeviceGetName(name, len(name), handle)
    return {
        "uuid": None if failed else f"GPU-{uuid.UUID(bytes=identity.raw)}",
        "name": name.value.decode(errors="replace"),
        "capability": [_number(cuda.cuDeviceGetAttribute, part, handle) for part in (MAJOR, MINOR)],
        "total": _number(cuda.cuDeviceTotalMem_v2, handle, kind=ctypes.c_size_t),
        "integrated": bool(_number(cuda.cuDeviceGetAttribute, INTEGRATED, handle)),
        "shared_memory_per_block": _number(cuda.cuDeviceGetAttribute, SHARED_MEMORY_OPT_IN, handle),
        "peers": [
            index
            for index, other in enumerate(handles)
            if other != handle and _number(cuda.cuDeviceCanAccessPeer, handle, other)
        ],
    }


if __name__ == "__main__":
    print("\nvdiag-probe", json.dumps(devices()))
