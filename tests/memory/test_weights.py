import pytest

from tests.memory.shapes import llama, setup_of
from vdiag.facts.units import GIB
from vdiag.memory.forecast import forecast

MTP = {"method": "mtp", "num_speculative_tokens": 1}


def weights_gib(*model, **args):
    return forecast(setup_of(*model, **args)).weights.size / GIB


@pytest.mark.parametrize(
    ("model", "gpu", "args", "logged"),
    [
        # "Model loading took", from public logs.
        ("Qwen2.5-7B-Instruct", "h100", {}, 14.2488),
        ("Qwen3-0.6B", "4090", {}, 1.12),
        ("Llama-3.1-8B-Instruct", "h100", {"dtype": "float32"}, 29.98),
        ("Llama-3.1-8B-Instruct", "h100", {"quantization": "fp8"}, 8.49),
        ("Llama-3.1-8B-Instruct", "h100", {"pipeline_parallel_size": 4}, 4.26),
        ("Qwen2.5-14B-Instruct-AWQ", "a5000", {}, 9.3795),
        ("Meta-Llama-3.1-8B-Instruct-quantized.w4a16", "h100", {}, 5.38),
        ("Llama-3.3-70B-Instruct-FP8-dynamic", "h100", {"tensor_parallel_size": 4}, 16.96),
        ("Mistral-Small-3.1-24B-Instruct-2503", "h100", {}, 44.76),
        ("Llama-4-Scout-17B-16E-Instruct", "h100", {"tensor_parallel_size": 4}, 53.12),
        ("gpt-oss-20b", "h100", {}, 13.64),
        ("MiniMax-M2.7", "b200", {"tensor_parallel_size": 2}, 107.32),
        ("MiniMax-M2.7", "a100", {"tensor_parallel_size": 4}, 54.58),
        ("DeepSeek-V3-0324", "b300", {"data_parallel_size": 8, "enable_expert_parallel": True}, 96.23),
        ("gemma-4-26B-A4B-it", "gb10", {"language_model_only": True}, 47.47),
        ("Qwen3.8-27B", "h100", {"speculative_config": MTP}, 51.89),
    ],
)
def test_weights_are_within_one_percent_of_what_vllm_logged(model, gpu, args, logged):
    assert weights_gib(model, gpu, **args) == pytest.approx(logged, rel=0.01)


def test_a_repacked_checkpoint_is_inside_the_range():
    low, high = forecast(setup_of("Qwen3-14B-AWQ", "4090", "0.32.0")).weights.bounds
    assert low < 9.44 * GIB < high  # a public log; 1.5% above the estimate


def test_the_first_releases_with_a_latent_cache_hold_its_projections_multiplied_out():
    assert weights_gib("DeepSeek-R1", "h200", "0.7.3", tensor_parallel_size=8) == pytest.approx(83.88, rel=0.01)


def test_offloaded_weights_leave_the_gpu():
    assert weights_gib(llama()) - weights_gib(llama(), cpu_offload_gb=4) == pytest.approx(4)


def test_lora_slots_are_counted_with_the_weights():
    # Per layer, rank x (inputs + outputs) of qkv, o, gate and up, down: 10240 + 8192 + 32768 + 18432.
    slots = 4 * 64 * 32 * 69632 * 2 / GIB
    extra = weights_gib(llama(), enable_lora=True, max_loras=4, max_lora_rank=64) - weights_gib(llama())
    assert extra == pytest.approx(slots)


def test_mxfp8_layers_of_a_mixed_checkpoint_took_16_bits_until_vllm_knew_them():
    # The log in data/small-kv-cache.log.
    then, now = (weights_gib("minimax-m3-nvfp4", "6000", v, tensor_parallel_size=4) for v in ("0.23.1", "0.25.0"))
    assert then == pytest.approx(60.92, rel=0.005)
    assert now == pytest.approx(232.93 / 4, rel=0.005)  # its checkpoint, split evenly


def test_sparse_attentions_workspace_is_logged_with_the_weights():
    args = {"tensor_parallel_size": 8, "max_model_len": 131072}
    plain, fp8 = (weights_gib("deepseek-v3.2", "h200", kv_cache_dtype=dtype, **args) for dtype in ("auto", "fp8"))
    assert fp8 - plain == pytest.approx(5 * 131072 * 576 * 2 / GIB)


def test_an_unread_eagle_head_is_dense_even_for_a_model_with_experts():
    eagle = {"method": "eagle3", "model": "someone/head", "num_speculative_tokens": 3}
    assert 0.2 < weights_gib("qwen3-235b-a22b", speculative_config=eagle) - weights_gib("qwen3-235b-a22b") < 1.5


def test_speculation_can_be_given_by_separate_flags():
    assert weights_gib("qwen3.5-27b", spec_method="mtp", spec_tokens=1) == weights_gib(
        "qwen3.5-27b", speculative_config=MTP
    )


def test_redundant_experts_add_to_each_rank():
    args = {"tensor_parallel_size": 8, "enable_expert_parallel": True}
    spare = weights_gib("deepseek-r1", eplb_config={"num_redundant_experts": 32}, **args)
    assert spare - weights_gib("deepseek-r1", **args) == pytest.approx(58 * 4 * 3 * 7168 * 2048 / GIB, rel=0.01)
