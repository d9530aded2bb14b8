"""torch's build, and a tiny kernel on each GPU whose UUID is an argument. The caller hides every other GPU."""

from __future__ import annotations

import importlib.util
import json
import sys
from typing import Any


def report(**facts: Any) -> None:
    print("\nvdiag-probe", json.dumps(facts), flush=True)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:300]


def tiny_kernel(torch: Any, device: str) -> str:
    try:
        total = (torch.arange(1024, device=device) * 2).sum().item()
    except Exception as error:
        return first_line(error)
    return "ok" if total == 1023 * 1024 else f"a wrong result: {total} for {1023 * 1024}"


def main(uuids: list[str]) -> None:
    if importlib.util.find_spec("torch") is None:
        report(problem=f"torch is not installed for {sys.executable}")
        return
    try:
        import torch
    except Exception as error:
        report(error=first_line(error), problem=f"torch cannot be imported: {first_line(error)}")
        return
    # torch.cuda.get_arch_list() gives nothing when no GPU is visible.
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    report(version=torch.__version__, cuda=torch.version.cuda, hip=torch.version.hip, arches=(flags or "").split())
    for index, uuid in enumerate(uuids if torch.version.cuda else []):
        report(kernel={uuid: "it did not finish"})
        report(kernel={uuid: tiny_kernel(torch, f"cuda:{index}")})


if __name__ == "__main__":
    main(sys.argv[1:])
