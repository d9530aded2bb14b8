"""collect_env, package lists, the kernel's log and supervisors, written for the tests in each program's format."""

import pytest

from vdiag.facts.lines import Line
from vdiag.facts.machine import Machine
from vdiag.facts.units import GIB, KIB, MIB
from vdiag.parsers.machine import parse_machine

PLAIN_REPORT = """\
Collecting environment information...
PyTorch version: 2.4.0+cu121
CUDA used to build PyTorch: 12.1

GCC version: (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0
Python platform: Linux-5.15.153.1-microsoft-standard-WSL2-x86_64-with-glibc2.35
Is CUDA available: True
CUDA runtime version: Could not collect
GPU models and configuration: GPU 0: NVIDIA GeForce RTX 3090
Nvidia driver version: 535.104.05

CPU:
Architecture:                       x86_64

Versions of relevant libraries:
[pip3] flashinfer_python==0.2.5+cu124
[conda] transformers              4.44.2                   pypi_0    pypi
vLLM Version: 0.6.1.post2@9ba0817ff1eb514f51cc6de9cb8e16c98d6ee44f
GPU Topology:
GPU0\tCPU Affinity\tNUMA Affinity
GPU0\t X \t0-15\t0

NCCL_P2P_DISABLE=1
CUDA_MODULE_LOADING=LAZY

CUDA_VISIBLE_DEVICES=1 vllm serve org/model
"""


def parse(text):
    return parse_machine([Line("paste", number, row) for number, row in enumerate(text.split("\n"), 1)])


def values(mapping):
    return {name: seen.value for name, seen in mapping.items()}


def test_collect_env_gives_versions_tools_and_variables_but_not_the_command_below():
    found = parse(PLAIN_REPORT)
    machine = found.machine
    assert values(machine.packages) == {
        "torch": "2.4.0+cu121",
        "vllm": "0.6.1.post2",
        "flashinfer-python": "0.2.5+cu124",
        "transformers": "4.44.2",
    }
    assert values(machine.env) == {"NCCL_P2P_DISABLE": "1", "CUDA_MODULE_LOADING": "LAZY"}
    assert values(machine.tools) == {"gcc": "11.4.0", "nvcc": None}
    assert ([gpu.name for gpu in machine.gpus], machine.driver.value) == (["NVIDIA GeForce RTX 3090"], "535.104.05")
    assert "WSL2" in machine.platform.value
    assert len(found.claimed) == len([row for row in PLAIN_REPORT.split("\n") if row]) - 1


def test_collect_env_without_a_gpu_lists_none():
    machine = parse(
        "Is CUDA available            : False\nGPU models and configuration : Could not collect\nNvidia driver version        : Could not collect"
    ).machine
    assert (machine.gpus, machine.driver, machine.cuda_available.value) == ((), None, False)


@pytest.mark.parametrize(
    "text",
    [
        "$ pip list | grep vllm\nvllm                 0.9.1",
        "Package    Version\n---------- -------\nvllm       0.9.1   /src/vllm",
        "torch==2.7.0\nuvloop==0.21.0\nvllm==0.9.1",
        "Name: vllm\nVersion: 0.9.1\nSummary: x",
    ],
)
def test_package_lists_are_read(text):
    assert parse(text).machine.packages["vllm"].value == "0.9.1"


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ("Filesystem Size Used Avail Use% Mounted on\nshm  64M  0  64M  0% /dev/shm", "shm_size", 64 * MIB),
        ("shm 65536 0 65536 0% /dev/shm", "shm_size", 64 * MIB),
        ("Filesystem Inodes IUsed IFree IUse% Mounted on\nshm 8000000 1 7999999 1% /dev/shm", "shm_size", None),
        ("shm on /dev/shm type tmpfs (rw,nosuid,size=65536k,inode64)", "shm_size", 64 * MIB),
        ('"IpcMode": "private",\n"ShmSize": 67108864,', "shm_size", 64 * MIB),
        ('"IpcMode": "host",\n"ShmSize": 67108864,', "shm_size", None),
        ("Mem:  62Gi  3Gi  50Gi  1Mi  9Gi  58Gi", "host_memory", 62 * GIB),
        ("$ free -g\nMem:  62  3  50  0  9  58", "host_available", 58 * GIB),
        ("Mem:  62  3  50  0  9  58", "host_memory", None),
        ("MemTotal:       1000 kB", "host_memory", 1000 * KIB),
        ("Restart Count: 1\nLimits:\n  memory: 24Gi\nRequests:\n  memory: 64Gi", "memory_limit", 24 * GIB),
        ("Restart Count: 1\nLimits:\n  memory: 24G", "memory_limit", 24 * 10**9),
    ],
)
def test_sizes_are_read_in_their_own_units(text, field, expected):
    assert getattr(parse(text).machine, field) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[  812.000001] NVRM: Xid (PCI:0000:9b:00): 79, pid=1, GPU has fallen off the bus.", ("xid", 79, "00000000:9B:00.0")),
        ("NVRM: Xid (PCI:<address>): 13, Graphics Exception", ("xid", 13, "")),
        ("NVRM: Xid (0000:01:00): 31, Ch 00000003", ("xid", 31, "00000000:01:00.0")),
        ("May  1 10:00:00 node kernel: NVRM: GPU 0000:41:00.0: GPU has fallen off the bus.", ("xid", 79, "00000000:41:00.0")),
        ("Out of memory: Killed process 77 (VLLM::Worker) total-vm:90kB, anon-rss:8kB", ("oom_kill", None, "VLLM::Worker")),
        ("      Reason:       OOMKilled", ("oom_kill", None, "")),
        ("      Exit Code:    137", ("exit", 137, "")),
        ('          "exitCode": 1,', ("exit", 1, "")),
        ("vllm-7d9c-x2   0/1   OOMKilled   3 (40s ago)   9m", ("oom_kill", None, "")),
        ("  Warning  Unhealthy  2m (x30 over 7m)  kubelet  Startup probe failed: Get: refused", ("probe_failed", None, "startup")),
        ("5m  Normal  Killing  pod/vllm-0  Container vllm failed liveness probe, will be restarted", ("stopped", None, "liveness probe")),
        ("  Warning  Evicted  1m  kubelet  The node was low on resource: memory.", ("evicted", None, "memory")),
        ("vllm-1 exited with code 137", ("exit", 137, "")),
        ('4f1c  vllm/vllm-openai  "python3"  9 minutes ago  Exited (139) 2 minutes ago  vllm', ("exit", 139, "")),
        ('            "OOMKilled": true,', ("oom_kill", None, "")),
        ("vllm.service: Main process exited, code=killed, status=9/KILL", ("exit", 137, "")),
        ("vllm.service: Main process exited, code=exited, status=1/FAILURE", ("exit", 1, "")),
        ("   Main PID: 912 (code=killed, signal=TERM)", ("exit", 143, "")),
        ("vllm.service: Failed with result 'oom-kill'.", ("oom_kill", None, "")),
        ("vllm.service: start operation timed out. Terminating.", ("stopped", None, "start timeout")),
        ("slurmstepd: error: *** JOB 42 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***", ("stopped", None, "time limit")),
        ("slurmstepd: error: *** STEP 42.0 ON n1 CANCELLED AT 2026-01-01T10:00:00 ***", ("stopped", None, "cancelled")),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=42.0.", ("oom_kill", None, "")),
        ("42.batch  batch  8  OUT_OF_ME+  0:125", ("oom_kill", None, "")),
        ("42  vllm  gpu  8  TIMEOUT  0:0", ("stopped", None, "time limit")),
        ("srun: error: n1: task 0: Killed", ("exit", 137, "")),
    ],
)  # fmt: skip
def test_each_report_of_an_ending_is_an_event(text, expected):
    found = parse(text)
    assert [(event.kind, event.code, event.subject) for event in found.events] == [expected]
    assert len(found.claimed) == 1


def test_one_oom_kill_told_in_three_lines_is_one_event():
    found = parse(
        "[9.000000] memory: usage 8388608kB, limit 8388608kB, failcnt 9\n"
        "[9.000001] oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),task=python3,pid=7,uid=0\n"
        "[9.000002] Memory cgroup out of memory: Killed process 7 (python3) total-vm:99kB, anon-rss:5kB, shmem-rss:3kB"
    )
    assert [(event.in_cgroup, event.size, event.line.number) for event in found.events] == [(True, 8 * KIB, 3)]
    assert found.machine.memory_limit == 8 * GIB


@pytest.mark.parametrize(
    "prose",
    [
        "I checked dmesg and there is no Xid 79, and NVRM: says nothing",
        "The pod was not OOMKilled, I think. Reason: unknown",
        "it exited with code 137",
        "Yesterday the container exited with code 137 twice",
        "Maybe the Startup probe failed: who knows",
        "It worked with\nvllm==0.8.5",
        "GPU 0: my old card\nPyTorch version: whichever is newest",
        "| name | 24000MiB / 48000MiB | notes |",
        "I have 2, NVIDIA cards, 24000 MiB each, and /dev/shm is 64M",
        '"OOMKilled": false,',
    ],
)
def test_prose_is_never_evidence(prose):
    found = parse(prose)
    assert (found.machine, found.events) == (Machine(), ())
