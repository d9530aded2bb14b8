import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.memory.shapes import llama, setup_of
from vdiag.facts.errors import InputError
from vdiag.memory.config import geometry_of
from vdiag.memory.forecast import forecast
from vdiag.memory.model import from_config


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_hidden_layers": "many"}, "num_hidden_layers is 'many', not a whole number"),
        ({"num_hidden_layers": 10**9}, "which no model has"),
        ({"vocab_size": -1}, "vocab_size is -1"),
        ({"layer_types": ["full_attention"] * 3}, "lists the types of 3 layers, but has 32"),
    ],
)
def test_a_broken_config_is_refused_with_the_key_at_fault(changes, message):
    with pytest.raises(InputError, match=f"the config of m: .*{message}"):
        from_config("m", llama(**changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"compress_ratios": [0, 4, 128]},
        {"layer_types": ["holographic_attention"] * 32},
        {"layer_types": ["linear_attention"] * 32},
        {"ssm_cfg": {"layer": "Mamba3"}},
        {"is_encoder_decoder": True},
        {"num_key_value_heads": [8, 4] * 16},
        {"num_experts_per_tok": 8, "how_many_experts": 64},
    ],
)
def test_a_layout_that_is_not_modelled_is_never_taken_for_dense(changes):
    with pytest.raises(InputError, match="does not model this layout"):
        from_config("m", llama(**changes))


def test_an_unknown_family_is_planned_with_a_note():
    assert "does not know the model type 'novel'" in from_config("m", llama(model_type="novel")).notes[0]
    assert from_config("m", llama()).notes == ()


def test_a_nested_text_config_takes_its_familys_defaults():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 12}
    geometry = geometry_of({"model_type": "gemma3", "text_config": text | {"sliding_window": 1024}})
    assert (geometry.mixers, geometry.attention.kv_heads, geometry.tied) == ("WWWWWFWWWWWF", 4, True)


def test_a_window_that_is_switched_off_is_no_window():
    assert set(geometry_of(llama(sliding_window=4096, use_sliding_window=False)).mixers) == {"F"}
    assert set(geometry_of(llama(sliding_window=4096)).mixers) == {"W"}


@pytest.mark.parametrize(
    ("rope", "context", "default"),
    [
        ({"rope_type": "llama3", "factor": 8.0}, 32768, 0),
        ({"type": "linear", "factor": 2.0}, 65536, 0),
        ({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}, 131072, 0),
        ({"type": "longrope"}, 32768, 4096),
    ],
)
def test_rope_scaling_sets_the_context_as_in_vllm(rope, context, default):
    geometry = geometry_of(
        llama(max_position_embeddings=32768, original_max_position_embeddings=4096, rope_scaling=rope)
    )
    assert (geometry.context, geometry.default_length) == (context, default)


KEYS = [
    *llama(),
    *("head_dim", "layer_types", "sliding_window", "sliding_window_pattern", "kv_lora_rank", "qk_nope_head_dim"),
    *("num_experts", "moe_layer_freq", "ssm_state_size", "mamba_num_heads", "hybrid_override_pattern", "block_configs"),
    *("vision_config", "text_config", "quantization_config", "rope_scaling", "index_topk", "conv_L_cache"),
    *("num_kv_shared_layers", "attn_type_list", "per_layer_config", "hybrid_layer_pattern", "attention_chunk_size"),
]
SCALARS = st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.text("ME*-a", max_size=4)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.sampled_from(KEYS), SCALARS, max_size=3)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_any_config_gives_a_plan_or_one_clear_line(changes):
    try:
        assert forecast(setup_of(llama(**changes))).weights.size > 0
    except InputError as error:
        assert "\n" not in str(error)
