"""Machines for the stand-in NVML and CUDA libraries, and installs of vLLM that hold metadata alone."""

import atexit
import shutil
import subprocess
import sys
import tempfile
import venv
from functools import cache
from pathlib import Path

import pytest

CARDS = {
    "H100": ("NVIDIA H100 80GB HBM3", 81559, 9, 0),
    "H200": ("NVIDIA H200", 143771, 9, 0),
    "A100": ("NVIDIA A100-SXM4-80GB", 81920, 8, 0),
    "4090": ("NVIDIA GeForce RTX 4090", 24564, 8, 9),
    "PRO2000": ("NVIDIA RTX PRO 2000 Blackwell", 16311, 12, 0),
    "GB300": ("NVIDIA GB300", 284208, 10, 3),
    "GB10": ("NVIDIA GB10", 122572, 12, 1),
}


def card(kind, traits="", used=0, cuda=None):
    return kind, traits, used, cuda


@cache
def libraries():
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in libraries need Linux and a C compiler")
    folder = Path(tempfile.mkdtemp(prefix="stand-in-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    shutil.copy(folder / "libnvidia-ml.so.1", folder / "libcuda.so.1")
    return folder


def describe(path, *cards):
    """Write the machine's file, and give the variables that make a process see that machine."""
    rows = []
    for index, (kind, traits, used, cuda) in enumerate(cards):
        name, total, major, minor = CARDS[kind]
        rows.append(f"{name}|{total}|{used}|{major}|{minor}|{index if cuda is None else cuda}|{traits}\n")
    draft = path.with_suffix(".new")
    draft.write_text("".join(rows))
    draft.replace(path)
    return {"LD_LIBRARY_PATH": str(libraries()), "STAND_IN_MACHINE": str(path)}


def plug_in(monkeypatch, folder, *cards, **settings):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    for name, value in {**describe(folder / "machine.txt", *cards), **settings}.items():
        monkeypatch.setenv(name, str(value))


def environment(folder, packages=None, requires=(), files=None):
    """A virtual environment with these packages' metadata and these files in it. Gives its Python."""
    venv.create(folder, symlinks=True)
    site = next(folder.glob("lib/python*/site-packages"))
    for name, version in (packages or {}).items():
        info = site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        wanted = "".join(f"Requires-Dist: {text}\n" for text in requires) if name == "vllm" else ""
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{wanted}")
    for name, content in (files or {}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(content)
    return str(folder / "bin" / "python")
