import pytest

from vdiag.reading.anonymize import Anonymizer


@pytest.mark.parametrize(
    ("text", "anonymous"),
    [
        (
            'File "/home/alice/venv/x.py" /tmp/torchinductor_alice/a',
            'File "/home/user1/venv/x.py" /tmp/torchinductor_user1/a',
        ),
        (r"C:\Users\alice.smith\models /scratch/alice.smith/hf", r"C:\Users\user1\models /scratch/user1/hf"),
        ("alice@dgx-07:~$ nvidia-smi", "user1@host1:~$ nvidia-smi"),
        ("[alice@dgx-07 work]$ cat dgx-07.log", "[user1@host1 work]$ cat host1.log"),
        ("root@dgx-07:/workspace# ls", "root@host1:/workspace# ls"),
        ("dgx-07:812:812 [0] NCCL INFO Using eth0:10.1.2.3<0>", "host1:812:812 [0] NCCL INFO Using eth0:192.0.2.1<0>"),
        ("--master-addr dgx-07.acme.io, then dgx-07 left", "--master-addr host1, then host1 left"),
        ("*** JOB 42 ON dgx-07 CANCELLED AT", "*** JOB 42 ON host1 CANCELLED AT"),
        ("Node:             dgx-07/10.1.2.3", "Node:             host1/192.0.2.1"),
        ("http://llm.acme.io:8000/v1 by alice@acme.io", "http://host1:8000/v1 by user1@example.com"),
        ("failed to connect to [dgx-07]:29500", "failed to connect to [host1]:29500"),
        ("https://s3.acme.io/a s3://models/b s3_region", "https://host1/a s3://models/b s3_region"),
        ("on ip-10-1-2-3.ec2.internal", "on host1"),
        ("tcp://10.1.2.3:29500, 10.1.2.4 and 10.1.2.3.", "tcp://192.0.2.1:29500, 192.0.2.2 and 192.0.2.1."),
        ("[fe80::1c2:3ff:fe04:506]:80 at 0c:42:a1:00:11:22", "[2001:db8::2]:80 at 02:00:00:00:00:01"),
        ("/home/max/a has max model len 8 and max_seq_len 8", "/home/user1/a has max model len 8 and max_seq_len 8"),
    ],
)
def test_names_and_addresses_are_replaced_and_a_second_pass_changes_nothing(text, anonymous):
    anonymize = Anonymizer()
    assert anonymize(text) == anonymous
    assert anonymize(anonymous) == anonymous


@pytest.mark.parametrize(
    "text",
    [
        "http://0.0.0.0:8000 http://127.0.0.1:8000 http://localhost:8000 [::1]:80 netmask 255.255.255.0",
        "[pip3] nvidia-cublas-cu12==12.4.5.8",
        "[conda] nvidia-cufft-cu12         11.2.1.3                 pypi_0    pypi",
        "nvidia_curand_cu12-10.3.5.147.whl libcudnn.so.9.1.0.70 Linux-5.15.153.1-microsoft vllm 0.8.5.post1",
        "cuDNN version: 9.1.0.70, vLLM 0.10.1.1, (v0.9.0.1)",
        "INFO 05-17 08:00:01 [core.py:77] c10::Error 00000000:9B:00.0 at::cuda",
        "see https://docs.vllm.ai/en/latest and https://huggingface.co/nvidia/model, ipc:///tmp/a",
        "/root/.cache/vllm /home/ubuntu/venv host='0.0.0.0' host=None",
        "/home/triton/a.py: triton.runtime.errors.OutOfResources [--master-addr MASTER_ADDR]",
        "Unable to use a pinned host buffer: host memory is short",
    ],
)
def test_versions_loopback_and_public_names_stay(text):
    assert Anonymizer()(text) == text


def test_a_name_that_one_text_reveals_is_replaced_in_the_others():
    texts = ["Permission denied for alice on dgx-07", "alice@dgx-07:~$ ls /home/bobby"]
    anonymize = Anonymizer()
    anonymize.learn(texts)
    assert list(map(anonymize, texts)) == ["Permission denied for user2 on host1", "user2@host1:~$ ls /home/user1"]


def test_names_can_be_told_outright():
    anonymize = Anonymizer()
    anonymize.know(users=["alice", "root"], hosts=["dgx-07"])
    assert anonymize("alice and root on dgx-07") == "user1 and root on host1"
