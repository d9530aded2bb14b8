"""Inputs that fuzzing found to crash vdiag or to exhaust its memory, made small."""

import subprocess
import sys

import pytest

ARGUMENTS = "INFO 05-17 08:00:01 [utils.py:233] non-default args: "
ENGINE = "INFO 05-17 08:00:15 [core.py:77] Initializing a V1 LLM engine (v0.11.0) with config: model='acme/m', "

FINDS = {
    "a logged number too large for a float": (
        f"vllm serve acme/m --gpu-memory-utilization 0.9\n{ARGUMENTS}{{'model': 'acme/m', 'gpu_memory_utilization': {'9' * 400}}}"
    ),
    "a port far beyond the last": f"{ARGUMENTS}{{'port': 999999999999}}\nOSError: [Errno 98] Address already in use",
    "a trillion ranks": f"{ENGINE}tensor_parallel_size=999999999999\nRuntimeError: CUDA error: invalid device ordinal",
}

# In a child with little memory, so that a relapse fails the test and not the machine.
DIAGNOSE = """
import resource, sys, vdiag
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
print(vdiag.diagnose("-"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is Linux's")
@pytest.mark.parametrize("name", FINDS)
def test_what_fuzzing_found_gets_an_answer(name):
    done = subprocess.run([sys.executable, "-c", DIAGNOSE], input=FINDS[name].encode(), capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
