import pytest

from tests.memory.shapes import llama
from vdiag.facts.errors import InputError
from vdiag.memory.model import from_config

MOE = {"num_local_experts": 8, "num_experts_per_tok": 2, "n_shared_experts": 1, "first_k_dense_replace": 1}
INT4 = {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", "group_size": 32}}}


def quantized(settings, separate=False):
    config = llama(**MOE) if separate else llama(**MOE, quantization_config=settings)
    return from_config("m", config, settings if separate else None).quantization


def names(quantization, layer, *roles):
    return [format.name if (format := quantization.of(layer, role)) else None for role in roles]


@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "compressed-tensors", "config_groups": INT4, "ignore": ["re:.*self_attn.*", "re:.*shared_experts.*"]},
        {"quant_method": "awq", "bits": 4, "group_size": 128, "modules_to_not_convert": ["self_attn", "shared_expert", "mlp.gate"]},
        {"quant_method": "gptq", "bits": 4, "group_size": 128, "dynamic": {"-:.*attn.*": {}, "-:.*shared_expert.*": {}}},
        {"quant_method": "awq", "bits": 4, "modules_to_not_convert": ["model.layers.*.self_attn", "*.shared_experts*"]},
        {"quant_method": "auto-round", "bits": 4, "extra_config": {".*self_attn.*": {"bits": 16}, "model.layers.5.mlp.shared_expert.up_proj": {"bits": 16}}},
    ],
)  # fmt: skip
def test_each_formats_way_of_leaving_modules_out_is_understood(settings):
    assert names(quantized(settings), 5, "attn_in", "attn_out", "shared", "experts") == [None, None, None, "int4"]


def test_leaving_the_router_out_does_not_leave_out_gate_proj():
    settings = {"quant_method": "fp8", "modules_to_not_convert": ["gate", "model.layers.0.mlp.gate", "lm_head"]}
    assert names(quantized(settings), 0, "mlp_in", "head") == ["fp8", None]


def test_a_vision_towers_layer_is_not_the_language_models():
    settings = {"quant_method": "fp8", "ignore": ["vision_model.model.layers.5.self_attn.q_proj"]}
    assert names(quantized(settings), 5, "attn_in") == ["fp8"]


def test_leaving_out_layer_one_does_not_leave_out_layer_ten():
    settings = {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["model.layers.1.*"]}}
    quantization = quantized(settings, separate=True)
    assert names(quantization, 1, "experts") + names(quantization, 10, "experts") == [None, "nvfp4"]


def test_a_mixed_checkpoint_quantizes_only_what_it_lists():
    layers = {
        "model.layers.5.mlp.experts": {"quant_algo": "NVFP4"},
        "model.layers.5.self_attn.o_proj": {"quant_algo": "FP8"},
    }
    quantization = quantized({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers})
    assert names(quantization, 5, "attn_in", "attn_out", "experts") == [None, "fp8", "nvfp4"]


def test_scales_and_zero_points_count():
    awq, gptq = (quantized({"quant_method": method, "bits": 4, "group_size": 64}) for method in ("awq", "gptq"))
    assert (awq.of(5, "experts").bits, gptq.of(5, "experts").bits) == (4 + 20 / 64, 4 + 16 / 64)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "exl3"}, "does not model the quantization 'exl3'"),
        ({"quant_method": "fp8", "ignore": ["re:(.*)*x"]}, "too costly to match"),
        ({"quant_method": "fp8", "ignore": ["re:(["]}, "is invalid"),
    ],
)
def test_a_quantization_that_cannot_be_read_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        quantized(settings)


def test_gptq_can_give_some_modules_more_bits():
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128, "dynamic": {r"+:.*\.down_proj": {"bits": 8}}}
    quantization = from_config("m", llama(quantization_config=settings)).quantization
    assert (quantization.of(0, "mlp_in").name, quantization.of(0, "mlp_out").name) == ("int4", "int8")
