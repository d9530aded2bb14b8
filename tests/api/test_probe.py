import json

import pytest

from tests.stand_in.machines import card, environment, plug_in


@pytest.fixture
def python(monkeypatch, tmp_path):
    plug_in(monkeypatch, tmp_path, card("PRO2000", "busy", 9000, cuda=1), card("GB300", "hot", cuda=0))
    return environment(tmp_path / "venv", {"vllm": "0.17.1", "torch": "2.9.0"}, ["torch==2.10.0"])


def test_the_summary_says_what_is_wrong_and_what_was_not_probed(cli, python, tmp_path):
    code, summary, _ = cli("probe", "--python", python, "-o", tmp_path / "out/machine.json")
    assert code == 0
    for part in ("CUDA calls it 0", "process 4242 (python3) holds 8.79 GiB", "throttled: hardware slowdown"):
        assert part in summary
    assert "vLLM requires torch==2.10.0, and 2.9.0 is installed" in summary
    assert "torch: torch is not installed" in summary
    assert json.loads((tmp_path / "out/machine.json").read_text())["vdiag_snapshot"] == 1


def test_json_is_the_snapshot_alone_and_can_be_anonymous(cli, python, monkeypatch):
    monkeypatch.setenv("HF_HOME", "/home/margaret/hub")
    _, output, _ = cli("probe", "--python", python, "--json", "--anonymize")
    assert "margaret" not in output
    snapshot = json.loads(output)
    assert snapshot["nvml"]["gpus"]["1"]["name"] == "NVIDIA GB300"
    assert (snapshot["nvml"]["driver"], snapshot["nvml"]["gpus"]["1"]["bus_id"]) == ("570.133.20", "00000000:2A:00.0")


@pytest.mark.parametrize(("option", "message"), [("--python", "no such program"), ("-o", "it is a folder")])
def test_bad_usage_gets_one_line(cli, tmp_path, option, message):
    code, output, error = cli("probe", option, tmp_path)
    assert (code, output, error.count("\n")) == (2, "", 1)
    assert message in error
