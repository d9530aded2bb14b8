"""What a config.json leaves unsaid, by `model_type`: the defaults of transformers, and what the model's code fixes."""

from typing import Any, NamedTuple

_LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
}
_GEMMA = {"tie_word_embeddings": True, "head_dim": 256, "vocab_size": 256000}
_GEMMA3 = _GEMMA | {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
}
_QWEN2 = {"use_sliding_window": False}
_TIED = {"tie_word_embeddings": True}
_MULTIMODAL_ROPE = {"rope_parameters": {"mrope_section": [24, 20, 20]}}
_GATED_ATTENTION = {"attn_output_gate": True}

# A multimodal config lists only the text settings that differ from these.
NESTED_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": _LLAMA | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072},
}

DEFAULTS: dict[str, dict[str, Any]] = {
    "afmoe": _GATED_ATTENTION,
    "bloom": _TIED,
    "cohere": _TIED,
    "cohere2": _TIED | {"sliding_window_pattern": 4},
    "deepseek_v4": {"expert_dtype": "fp4"},
    "ernie4_5": _TIED,
    "ernie4_5_moe": _TIED,
    "falcon": _TIED | {"multi_query": True},
    "falcon_mamba": _TIED,
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "gemma3n_text": _TIED,
    "gemma4_text": _TIED,
    "gemma4_unified_text": _TIED,
    "gpt2": _TIED,
    "gpt_bigcode": _TIED | {"multi_query": True},
    "lfm2": _TIED,
    "lfm2_moe": _TIED,
    "llama4_text": {"nope_layer_interval": 4},
    "mamba": _TIED,
    "minicpm": _TIED,
    "opt": _TIED,
    "qwen2": _QWEN2,
    "qwen2_5_vl": _QWEN2,
    "qwen2_moe": _QWEN2,
    "qwen2_vl": _QWEN2,
    "qwen3": _QWEN2,
    "qwen3_5_moe_text": _GATED_ATTENTION,
    "qwen3_5_text": _GATED_ATTENTION,
    "qwen3_next": _GATED_ATTENTION,
    "qwen3_vl_moe_text": _MULTIMODAL_ROPE,
    "qwen3_vl_text": _MULTIMODAL_ROPE,
    "qwen4_exp_text": _GATED_ATTENTION,
    "smollm3": _TIED,
    "starcoder2": _TIED,
}

_QWEN2_VISION = {"depth": 32, "embed_dim": 1280}
_QWEN2_5_VISION = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420}
_CLIP_LARGE = {"num_hidden_layers": 24, "hidden_size": 1024, "image_size": 336}
_SIGLIP = {"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304, "image_size": 448}

# By the outer `model_type`. transformers leaves these out when it saves a config, and the Phi models fix them in code.
VISION_DEFAULTS: dict[str, dict[str, Any]] = {
    "phi3_v": _CLIP_LARGE,
    "phi4mm": _SIGLIP,
    "qwen2_5_vl": _QWEN2_5_VISION,
    "qwen2_vl": _QWEN2_VISION,
}
CONVOLUTIONAL_TOWERS = {"mobilenetv5_300m_enc": 300_000_000}  # parameters, by the name that timm gives the network

TWO_MATRIX_FFN = frozenset(
    {
        *("apertus", "arcee", "bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj", "jais2", "mpt"),
        *("nemotron", "nemotron_h", "opt", "persimmon", "phi", "starcoder2"),
    }
)
LEARNED_POSITIONS = frozenset({"gpt2", "gpt_bigcode", "opt"})
NO_ROPE = LEARNED_POSITIONS | {"bloom", "falcon_mamba", "jamba", "kimi_linear", "mamba", "mamba2", "mpt", "nemotron_h"}

# Families whose layers were compared with those that vLLM builds. Others are read by their keys, and the plan says so.
_CHECKED = """
arcee cohere cohere2 cohere2_moe deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4
ernie4_5 ernie4_5_moe exaone exaone4 exaone_moe
falcon falcon_h1 flex_olmo gemma gemma2 gemma3 gemma3_text gemma4_text glm glm4 glm4_moe glm4_moe_lite glm4v_text
glm_moe_dsa gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granite_swa granitemoe granitemoe_swa granitemoehybrid
granitemoeshared hyperclovax internlm3 iquestcoder jais2 jamba kimi_k2 kimi_linear laguna lfm2 llama llama4_text
mamba2 mellum mimo_v2_flash minimax_m2 minimax_m3_vl ministral3 mistral mixtral nemotron_h olmo olmo2 olmo3
olmo_hybrid olmoe opt phi phi3 qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_moe qwen2_vl qwen2_vl_text qwen3
qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_vl_moe_text qwen3_vl_text seed_oss smollm3 stablelm
starcoder2 vaultgemma cwm hunyuan_v1_moe lfm2_moe phimoe glm5_next_text hy_v4 qwen2_5_omni_text
"""
CHECKED = frozenset(_CHECKED.split())

# Keys that mean a cache or a layer that the planner does not model, with what to call it.
UNMODELLED_KEYS = {
    "cross_attention_layers": "cross-attention",
    "is_encoder_decoder": "an encoder and a decoder",
    "hybrid_layer_ids": "shared attention blocks",
    "mb_per_layer": "shared state and attention layers",
    "zero_expert_num": "paired attention blocks",
    "total_ut_steps": "looped layers",
    "block_types": "recurrent blocks",
}
# Keys that mean a part which the plan leaves out, and says so.
OMITTED_KEYS = {"indexer_budget": "the cache of its sparse index", "ple_layer_ids": "its n-gram tables"}
UNMODELLED_FAMILIES = {"minicpm3": "latent attention that vLLM expands", "zaya": "convolutional attention"}
ENCODER_ONLY = frozenset({"bert", "distilbert", "modernbert", "mpnet", "nomic_bert", "roberta", "xlm-roberta"})


class Media(NamedTuple):
    """The largest inputs that a family's processor makes by default, which config.json does not say."""

    image_tokens: int
    patches_per_token: int
    video_tokens: int = 0
    video_frames: int = 0
    any_size: bool = False  # takes an image at its own size, with rotary positions
    gated: bool = False


_QWEN3_MEDIA = Media(16384, 4, 12288, 2, any_size=True)
_QWEN2_5_MEDIA = Media(16384, 4, 114688, 14, any_size=True, gated=True)
_GLM_MEDIA = Media(6144, 4, 30000, 600, any_size=True, gated=True)

# By the outer `model_type`. From the processors' limits and vLLM's dummy inputs.
MEDIA: dict[str, Media] = {
    "gemma3": Media(256, 16),
    "gemma4": Media(280, 9, 2496, 32, gated=True),
    "gemma4_unified": Media(280, 1, 2496, 32),
    "glm4v": _GLM_MEDIA,
    "glm4v_moe": _GLM_MEDIA,
    "glm5_next": _GLM_MEDIA,
    "internvl": Media(3328, 4),
    "internvl_chat": Media(3328, 4),
    "kimi_k25": Media(4225, 4, any_size=True),
    "kimi_k3": Media(4225, 4, any_size=True),
    "kimi_vl": Media(1024, 4, any_size=True),
    "llama4": Media(2448, 4),
    "minimax_m3_vl": Media(576, 4, 192000, 500, any_size=True),
    "mistral3": Media(3025, 4, any_size=True, gated=True),
    "pixtral": Media(4096, 1, any_size=True, gated=True),
    "qwen2_5_omni_thinker": _QWEN2_5_MEDIA,
    "qwen2_5_vl": _QWEN2_5_MEDIA,
    "qwen2_vl": Media(16384, 4, 114688, 14, any_size=True),
    "qwen3_5": _QWEN3_MEDIA,
    "qwen3_5_moe": _QWEN3_MEDIA,
    "qwen3_omni_moe_thinker": _QWEN3_MEDIA,
    "qwen3_vl": _QWEN3_MEDIA,
    "qwen3_vl_moe": _QWEN3_MEDIA,
    "qwen4_exp": _QWEN3_MEDIA,
}
