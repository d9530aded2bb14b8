import os
import subprocess
import sys
from pathlib import Path

import pytest

from vdiag.knowledge.bundled import bundled

READY = bundled("data") / "small-kv-cache.log"


def diagnose_into(output):
    command = [sys.executable, "-m", "vdiag", "diagnose", READY]
    done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, check=False)
    return done.returncode, done.stderr


def test_a_reader_that_leaves_early_does_not_turn_ready_into_failed():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        assert diagnose_into(pipe) == (0, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_one_line():
    with Path("/dev/full").open("wb") as full:
        assert diagnose_into(full) == (2, "vdiag: cannot write to standard output: no space left on device\n")


def test_a_closed_standard_output_leaves_the_exit_code(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert cli("diagnose", READY)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["diagnos", READY], "Did you mean diagnose?"),
        ([READY], "put `diagnose` before it"),
        (["preflight", "vllm", "serve", "a/b", "-tp", "2"], "put `--` before"),
        (["plan", "a/b", "--gpu", "h100", "--max-model-len", "8192"], "put `--` before"),
        (["record", "-o", "run", "sh", "-c", "true"], "put `--` before"),
    ],
)
def test_a_slip_is_answered_with_what_to_type(cli, arguments, hint):
    code, output, error = cli(*arguments)
    assert (code, output, error.count("\n")) == (2, "", 1)
    assert hint in error
