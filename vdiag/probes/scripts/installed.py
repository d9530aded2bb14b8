"""What is installed, from the packages' metadata alone. Nothing is imported."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import platform
import re
import sys
import sysconfig
from pathlib import Path
from typing import Any

SEPARATORS = re.compile(r"[-_.]+")  # flashinfer_python


def folders(package: str) -> list[str]:
    spec = importlib.util.find_spec(package)
    return list(spec.submodule_search_locations or []) if spec else []


def installed() -> dict[str, Any]:
    packages: dict[str, str] = {}
    requires: list[str] = []
    for distribution in importlib.metadata.distributions():
        try:
            metadata = distribution.metadata
            name, version = SEPARATORS.sub("-", metadata["Name"]).lower(), metadata["Version"]
        except (KeyError, OSError, TypeError, ValueError):  # the remains of a broken uninstall
            continue
        if name == "vllm" and name not in packages:
            requires = distribution.requires or []
        packages.setdefault(name, version)  # the first on the path is the one that gets imported
    return {
        "python": sys.executable,
        "python_version": platform.python_version(),
        "python_headers": Path(sysconfig.get_paths()["include"], "Python.h").is_file(),
        "packages": packages,
        "requires": requires,
        "vllm_folders": folders("vllm"),
        "nvidia_folders": folders("nvidia") + folders("triton"),
    }


if __name__ == "__main__":
    print("\nvdiag-probe", json.dumps(installed()))
