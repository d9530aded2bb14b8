"""Mistral's params.json in the terms of a config.json."""

from collections.abc import Mapping
from typing import Any

from vdiag.memory.config_keys import MOST_LAYERS, Keys

_NAMES = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
    "tied_embeddings": "tie_word_embeddings",
    "expert_hidden_dim": "moe_intermediate_size",
}
_USUAL_LENGTH = 128_000  # vLLM's, for a file that states none


def is_params(config: Mapping[str, Any]) -> bool:
    return {"dim", "n_layers", "hidden_dim"} <= config.keys() and "hidden_size" not in config


def as_config(params: Mapping[str, Any]) -> dict[str, Any]:
    keys = Keys(params)
    text = {_NAMES.get(name, name): value for name, value in {**params, **keys.section("moe").values}.items()}
    text["model_type"] = "deepseek_v3" if "kv_lora_rank" in keys else "mixtral" if "moe" in keys else "mistral"
    text["max_position_embeddings"] = keys.count("max_position_embeddings", "max_seq_len") or _USUAL_LENGTH
    if windows := keys.items("sliding_window"):  # a pattern that repeats, with null for a full layer
        kinds = ["sliding_attention" if window else "full_attention" for window in windows]
        text["layer_types"] = [kinds[layer % len(kinds)] for layer in range(min(keys.count("n_layers"), MOST_LAYERS))]
        text["sliding_window"] = next(filter(None, windows), None)

    config = {
        "architectures": ["MistralForCausalLM"],
        "text_config": text,
        "quantization_config": keys.get("quantization_config") or _quantization(keys.section("quantization")),
    }
    if "vision_encoder" in keys:
        config |= {
            "architectures": ["PixtralForConditionalGeneration"],
            "model_type": "mistral3" if keys.section("vision_encoder").count("spatial_merge_size") > 1 else "pixtral",
            "vision_config": keys.get("vision_encoder"),
        }
    if audio := keys.section("multimodal").section("whisper_model_args").section("encoder_args").values:
        config["audio_config"] = {_NAMES.get(name, name): value for name, value in audio.items()}
    return config


def _quantization(keys: Keys) -> Mapping[str, Any]:
    return {"quant_method": "fp8"} if keys.text("qformat_weight").startswith("fp8") else keys.values
