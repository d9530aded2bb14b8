"""cuobjdump on real wheels, where VDIAG_VLLM_WHEELS names a folder of them, and a scripted one otherwise."""

import os
import zipfile
from pathlib import Path

import pytest

from vdiag.knowledge.kernels import coverage
from vdiag.probes import kernels
from vdiag.probes.install import cuda_runtime

HOPPER = (9, 0)
SCRIPTED = """#!/bin/sh
echo "$1" >> "$0.calls"
if [ "$1" = -ptx ]; then printf 'arch = sm_80\\n.visible .entry _ZN6marlin6MarlinIx(\\n'; exit; fi
printf 'arch = sm_100a\\n Function _Z21cutlass_3x_group_gemm:\\narch = sm_80\\n Function _ZN6marlin6MarlinIx:\\n'
exit {code}
"""


def scripted(monkeypatch, folder, gpus, codes=(0,)):
    tools = []
    for code in codes:
        tools.append(folder / f"cuobjdump-{code}")
        tools[-1].write_text(SCRIPTED.format(code=code))
        tools[-1].chmod(0o755)
    (folder / "_C.abi3.so").touch()
    monkeypatch.setattr(kernels, "find_cuobjdump", lambda folders: list(map(str, tools)))
    return kernels.probe_kernels({"vllm_folders": [str(folder)]}, gpus, 60)


def test_ptx_is_listed_before_a_kernel_is_called_missing(monkeypatch, tmp_path):
    groups = scripted(monkeypatch, tmp_path, [HOPPER])["groups"]
    assert groups["marlin"]["targets"] == ["compute_80", "sm_80"]
    assert (groups["fp8_moe"]["targets"], groups["fp8_moe"]["ptx_listed"]) == (["sm_100a"], True)


def test_ptx_is_not_listed_when_cubins_suffice(monkeypatch, tmp_path):
    scripted(monkeypatch, tmp_path, [(8, 6)])
    assert (tmp_path / "cuobjdump-0.calls").read_text() == "-res-usage\n"


def test_a_listing_that_broke_off_counts_for_nothing(monkeypatch, tmp_path):
    assert scripted(monkeypatch, tmp_path, [HOPPER], codes=[1]) == {"problem": "cuobjdump cannot read _C.abi3.so"}


def test_another_cuobjdump_is_tried(monkeypatch, tmp_path):
    assert "marlin" in scripted(monkeypatch, tmp_path, [HOPPER], codes=[1, 0])["groups"]


@pytest.mark.slow
@pytest.mark.parametrize(("version", "expected"), [("0.9.0", None), ("0.9.2", "cubin")])
def test_the_hopper_fp8_moe_kernels_are_missing_from_one_real_wheel_only(tmp_path, version, expected):
    wheel = next(Path(os.environ.get("VDIAG_VLLM_WHEELS", tmp_path)).glob(f"vllm-{version}-*x86_64.whl"), None)
    if wheel is None or not kernels.find_cuobjdump():
        pytest.skip(f"needs cuobjdump, and vLLM {version}'s wheel in VDIAG_VLLM_WHEELS")
    library = Path(zipfile.ZipFile(wheel).extract("vllm/_C.abi3.so", tmp_path))
    groups = kernels.probe_kernels({"vllm_folders": [str(library.parent)]}, [HOPPER], 300)["groups"]
    runtime = cuda_runtime(library)
    library.unlink()
    assert coverage(groups["fp8_moe"]["targets"], HOPPER) == expected
    assert (coverage(groups["core"]["targets"], HOPPER), runtime) == ("cubin", 12)
