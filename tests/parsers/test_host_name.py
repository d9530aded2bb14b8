import pytest

from vdiag.parsers.host_name import host_name


@pytest.mark.parametrize(
    "text",
    [
        '{\n "vdiag_snapshot": 1,\n "host": {\n  "name": "gpu-1",',
        "Node:             gpu-1/10.0.0.2",
        "  Normal  Scheduled  2m  default-scheduler  Successfully assigned models/vllm-0 to gpu-1",
        "May 17 08:09:19 gpu-1 vllm[812]: INFO 05-17 08:09:19 [core.py:1] Starting",
        "2026-05-17T08:09:19+0000 gpu-1 python3[812]: Traceback (most recent call last):",
        "May 17 08:09:19 gpu-1 kernel: NVRM: Xid (PCI:0000:9b:00): 79",
        '{"MESSAGE": "x", "_HOSTNAME": "gpu-1"}',
        "slurmstepd: error: *** JOB 42 ON gpu-1 CANCELLED AT 2026-05-17T08:09:19 ***",
        "srun: error: gpu-1: task 0: Killed",
        "(Worker pid=9) gpu-1:812:812 [0] NCCL INFO Bootstrap: Using eth0",
        "gpu-1:812:900 [3] transport/p2p.cc:275 NCCL WARN Cuda failure",
        "[gpu-1:812  :0:812] Caught signal 11 (Segmentation fault)",
        "HOSTNAME=gpu-1",
        "  host      : gpu-1",
        "Linux gpu-1 6.8.0-45-generic #45-Ubuntu SMP x86_64",
        "(venv) alice@gpu-1:~/work$ vllm serve m",
        "[alice@gpu-1 ~]$ vllm serve m",
    ],
)
def test_a_host_is_found_where_tools_name_their_own(text):
    assert host_name(["an earlier line", text]) == "gpu-1"


@pytest.mark.parametrize(
    "text",
    [
        "The client socket has failed to connect to [gpu-2]:29500",
        "Starting vLLM API server on http://gpu-2:8000",
        "2026-05-17 08:09:19,123 INFO worker[12]: started",
        "INFO 05-17 08:09:19 loader.py:12] Selected kernel: marlin",
        "INFO 05-17 08:09:19 Selected kernel: marlin",
        "Node:             <none>",
        "localhost:812:812 [0] NCCL INFO Bootstrap",
        "write to alice@example.org: it is broken",
    ],
)
def test_a_host_that_is_only_mentioned_is_not_taken(text):
    assert host_name([text]) is None


def test_a_pods_node_beats_the_name_that_the_pod_gives_itself():
    assert host_name(["vllm-0:1:1 [0] NCCL INFO Init", "Node:  gpu-1/10.0.0.2"]) == "gpu-1"
