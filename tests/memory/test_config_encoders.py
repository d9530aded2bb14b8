import pytest

from tests.memory.shapes import llama
from vdiag.memory import builtin
from vdiag.memory.model import from_config


def multimodal(family, **sections):
    return from_config("m", {"model_type": family, "text_config": llama(hidden_size=3584), **sections})


def test_a_tower_saved_without_its_default_sizes_is_still_counted():
    tower = multimodal("qwen2_5_vl", vision_config={"in_chans": 3}).geometry.tower
    assert tower[:3] == builtin.by_name("qwen2.5-vl-7b").geometry.tower[:3]


def test_an_audio_encoder_is_counted():
    whisper_large = {"d_model": 1280, "encoder_layers": 32, "encoder_ffn_dim": 5120}
    model = multimodal("qwen2_audio", audio_config=whisper_large)
    assert model.geometry.other_encoders == pytest.approx(637e6, rel=0.01)
    assert not model.notes


@pytest.mark.parametrize("section", ["vision_config", "audio_config"])
def test_an_encoder_of_unknown_shape_is_said_to_be_left_out(section):
    assert "left out" in multimodal("new", **{section: {"stages": [1, 2]}}).notes[-1]
