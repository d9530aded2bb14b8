import json
import socket
from pathlib import Path

import pytest

import vdiag
from tests.stand_in.machines import card, environment, plug_in
from vdiag.knowledge.bundled import bundled

SNAPSHOT = bundled("data") / "mixed-gpus.json"
SERVE = ["vllm", "serve", "Qwen/Qwen3-4B"]
CONFIG = {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "vocab_size": 32000,
    "max_position_embeddings": 4096,
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float"}}},
    },
}


@pytest.fixture
def station(monkeypatch, tmp_path):
    """A live machine with two unlike cards, and the `vllm` of an install on it."""
    plug_in(monkeypatch, tmp_path, card("PRO2000", cuda=1), card("GB300", cuda=0))
    python = environment(tmp_path / "venv", {"vllm": "0.17.1"})
    program = Path(python).with_name("vllm")
    program.write_text(f"#!{python}\nraise SystemExit('preflight must not run it')\n")
    program.chmod(0o755)
    return str(program)


def test_a_live_machine_is_probed_under_the_commands_own_python(cli, station):
    with socket.create_server(("127.0.0.1", 0)) as server:
        words = [station, *SERVE[1:], "--port", server.getsockname()[1]]
        code, output, _ = cli("preflight", "--json", "--", "CUDA_VISIBLE_DEVICES=1", *words)
    result = json.loads(output)
    assert (code, result["facts"]["vllm_version"]) == (1, "0.17.1")
    failures = [(finding["id"], finding["confidence"]) for finding in result["findings"] if finding["role"] != "advice"]
    assert failures == [("device.wrong_gpu", "certain"), ("host.port_in_use", "certain")]
    assert {line["line"] for finding in result["findings"] for line in finding["evidence"]} == {None}
    assert cli("preflight", "--", result["corrected"]["command"])[0] == 0


def test_the_shells_own_variables_count(station, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert vdiag.preflight([station, *SERVE[1:]]).cause == "device.wrong_gpu"


def test_a_folder_is_missing_only_on_the_machine_that_would_run_it(station):
    command = f"CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1 {station} serve /no/such/model"
    assert vdiag.preflight(command).cause == "model.not_found"
    assert vdiag.preflight(command, machine=SNAPSHOT).cause is None


@pytest.mark.parametrize(
    "launch", ["vllm serve {}/m", "docker run --gpus all -v {}:/w vllm/vllm-openai:v0.9.0 --model /w/m"]
)
def test_a_models_own_config_tells_its_quantisation(tmp_path, launch):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "smi").write_text("GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-1)")
    result = vdiag.preflight(launch.format(tmp_path), machine=tmp_path / "smi", vllm_version="0.9.0")
    assert result.findings[0]["known_issue"] == "hopper-fp8-moe-missing"


def test_secrets_and_names_reach_no_output():
    command = "HF_TOKEN=hf_abcdefghijklmnopqrstuvwxyz012345 CUDA_VISIBLE_DEVICES=3 vllm serve /home/margaret/Qwen3-4B --api-key hunter2 --chat-template '<script>'"
    result = vdiag.preflight(command, machine=SNAPSHOT, anonymize=True)
    assert result.cause == "device.wrong_gpu"
    for output in (str(result), result.to_json(), result._repr_html_()):
        assert not any(secret in output for secret in ("hunter2", "hf_abc", "margaret"))
    assert "<script>" not in result._repr_html_()


def test_the_gpus_of_the_founding_incidents_foretell_them(shared):
    cases = shared / "cases" / "incidents"
    paste = next(cases.glob("002-*/input.txt"))
    command = next(row for row in paste.read_text().splitlines() if "vllm serve" in row).partition("$ ")[2]
    assert vdiag.preflight(command, machine=paste, vllm_version="0.17.1").cause == "device.wrong_gpu"
    command = "vllm serve /mnt/models/llama-4-maverick-17b-128e-fp8/ -tp 8 --kv-cache-dtype fp8 --max-model-len 65536"
    paste = next(cases.glob("004-*/input.txt"))
    assert vdiag.preflight(command, machine=paste).cause == "kernel.no_image"
    assert vdiag.preflight(command, machine=paste, vllm_version="0.9.2").findings == []
    command = next(cases.glob("000-*/input.txt")).read_text().strip().splitlines()[-1]
    spark = shared / "samples" / "nvidia-smi-table-gb10.txt"
    assert vdiag.preflight(command, machine=spark, vllm_version="0.22.0").cause == "kernel.shared_memory_exceeded"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the launch"),
        (["--machine", SNAPSHOT, "--", "ls", "-l"], "does not start vLLM"),
        (["--machine", "absent.txt", "--", *SERVE], "absent.txt"),
        (["--machine", bundled("data") / "mixed-gpus.sh", "--", *SERVE], "no snapshot, nvidia-smi or collect_env"),
        (["--machine", SNAPSHOT, "--vllm-version", "latest", "--", *SERVE], "is not a version"),
    ],
)
def test_bad_usage_gets_one_line(cli, arguments, message):
    code, output, error = cli("preflight", *arguments)
    assert (code, output, error.count("\n")) == (2, "", 1)
    assert message in error


def test_a_log_beside_the_machine_names_the_version():
    command = "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1 vllm serve Qwen/Qwen3-4B --swap-space 0"
    paste = bundled("data") / "wrong-gpu.log"
    result = vdiag.preflight(command, machine=paste)
    assert (result.cause, result.to_dict()["facts"]["vllm_version"]) == (None, "0.17.1")
    assert vdiag.preflight(command, machine=paste, vllm_version="0.35.0").cause == "config.bad_argument"
