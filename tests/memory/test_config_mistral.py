"""The params.json files here are written for these tests, in the shapes of Mistral's models."""

import json

import pytest

from tests.memory.shapes import setup_of
from vdiag.facts.errors import InputError
from vdiag.memory import builtin
from vdiag.memory.forecast import forecast
from vdiag.memory.model import from_config
from vdiag.memory.sources import load_model

PARAMS = {"dim": 4096, "n_layers": 32, "head_dim": 128, "hidden_dim": 14336, "n_heads": 32, "n_kv_heads": 8}
PARAMS |= {"vocab_size": 32768, "max_position_embeddings": 32768}


def test_a_folder_with_only_params_json_gives_the_model_that_its_config_would(tmp_path):
    (tmp_path / "params.json").write_text(json.dumps(PARAMS))
    for path in (tmp_path, tmp_path / "params.json"):
        assert load_model(str(path), {}).geometry == builtin.by_name("mistral-7b-v0.3").geometry


def test_experts_are_read_from_their_section():
    params = PARAMS | {"vocab_size": 32000, "moe": {"num_experts": 8, "num_experts_per_tok": 2}}
    assert forecast(setup_of(params)).weights == forecast(setup_of("mixtral-8x7b")).weights


def test_a_list_of_windows_repeats_over_the_layers():
    geometry = from_config("m", PARAMS | {"sliding_window": [None, 4096, 4096, 4096]}).geometry
    assert (geometry.mixers, geometry.window) == ("FWWW" * 8, 4096)


def test_fp8_and_a_vision_encoder_are_read():
    vision = {"hidden_size": 1024, "num_hidden_layers": 24, "intermediate_size": 4096, "spatial_merge_size": 2}
    model = from_config("m", PARAMS | {"quantization": {"qformat_weight": "fp8_e4m3"}, "vision_encoder": vision})
    assert (model.quantization.names, model.geometry.tower.image_tokens) == (["fp8"], 3025)


def test_a_broken_file_is_refused_by_name():
    with pytest.raises(InputError, match=r"the config of m: .* not a whole number"):
        from_config("m", PARAMS | {"n_layers": "many", "sliding_window": [None, 8]})
