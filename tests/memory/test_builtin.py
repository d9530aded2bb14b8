import pytest

from vdiag.memory import builtin


@pytest.mark.parametrize(
    ("name", "layers", "formats"),
    [
        ("/models/nvidia/MiniMax-M2.7-NVFP4", 62, ["nvfp4"]),
        ("/app/models/minimax-m3-nvfp4", 60, ["mxfp8", "nvfp4"]),
        ("nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-NVFP4", 88, ["fp8", "nvfp4"]),
        ("deepseek-ai/DeepSeek-R1", 61, ["fp8_block"]),
        ("/mnt/models/llama-4-maverick-17b-128e-fp8/", 48, ["fp8"]),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-7B", 28, []),
        ("/cache/hub/models--Qwen--Qwen3-32B-AWQ/snapshots/0499c3ac", 64, ["awq"]),
        ("Qwen/Qwen2.5-7B-Instruct-GPTQ-Int8", 28, ["int8"]),
        (r"D:\models\Meta-Llama-3.1-70B-Instruct-AWQ-INT4", 80, ["awq"]),
    ],
)
def test_a_model_is_found_by_its_id_or_its_path(name, layers, formats):
    model = builtin.by_name(name)
    assert (model.geometry.layers, model.quantization.names) == (layers, formats)


@pytest.mark.parametrize(
    "name",
    [
        "deepseek-ai/DeepSeek-R1-0528-Qwen3-8B",
        "cerebras/MiniMax-M2-REAP-162B-A10B",
        "EAGLE3-LLaMA3.1-8B",
        "Qwen3-Embedding-8B",
        "/model",
        "",
    ],
)
def test_a_name_that_only_resembles_a_model_finds_none(name):
    assert builtin.by_name(name) is None


def test_every_name_in_the_table_finds_a_whole_geometry():
    for name in builtin.known_names():
        geometry = builtin.by_name(name).geometry
        assert len(geometry.ffns) == geometry.layers > 0, name
        assert ("E" in geometry.ffns, "S" in geometry.mixers) == (bool(geometry.experts), bool(geometry.state)), name


def test_a_logged_quantization_applies_where_the_name_has_none():
    assert builtin.by_name("Qwen3-32B", "awq_marlin").quantization.names == ["awq"]
    assert builtin.by_name("Qwen3-32B", "compressed-tensors").doubt >= 0.5
