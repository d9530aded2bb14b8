"""A multimodal model's encoders, from the outer level of its config."""

from vdiag.knowledge import architectures
from vdiag.memory.config_keys import Keys
from vdiag.memory.geometry import Tower

_CONFORMER_MATRICES = 24  # in a layer, of hidden x hidden: two feed-forward blocks, attention and a convolution


def tower(outer: Keys, text_hidden: int) -> Tower | None:
    family = outer.text("model_type")
    keys = Keys(architectures.VISION_DEFAULTS.get(family, {}) | dict(outer.section("vision_config").values))
    hidden = keys.count("embed_dim", "vt_hidden_size", "mm_embed_dim", "hidden_size")
    hidden = hidden or (keys.count("width") if "layers" in keys else 0)
    layers = keys.count("depth", "vt_num_hidden_layers", "num_hidden_layers", "layers")
    embeds_only = "mm_embed_dim" in keys  # patches go straight to the language model
    if not (hidden and (layers or embeds_only)):
        return None
    patch = (keys.count("patch_size") or 14) * (keys.count("pooling_kernel_size", default=3) if embeds_only else 1)
    grid = (keys.count("image_size") // patch) ** 2
    media = architectures.MEDIA.get(family, architectures.Media(grid or 1024, 1))
    # Most towers join neighbouring patches, then project them through two layers. Some do that at several depths.
    joined = hidden * (4 if media.any_size else 1)
    taps = len(keys.items("deepstack_visual_indexes"))
    positions = keys.count("num_position_embeddings") or 2 * keys.count("position_embedding_size") or grid
    extra = (1 + taps) * joined * (joined + text_hidden) + (positions + 3 * patch**2) * hidden
    width_key = "intermediate_size"
    if family.startswith("glm4v"):  # there that key is the width of a gated projector
        width_key, extra = "out_hidden_size", extra + 3 * text_hidden * keys.count("intermediate_size")
    return Tower(
        layers=layers,
        hidden=hidden,
        ffn=keys.count("vt_intermediate_size", width_key) or round(keys.ratio("mlp_ratio", default=4) * hidden),
        image_tokens=media.image_tokens,
        patches_per_token=media.patches_per_token,
        pixels_per_token=patch**2 * media.patches_per_token if media.any_size else 0,
        video_tokens=media.video_tokens,
        video_frames=media.video_frames,
        gated=media.gated,
        rotary=media.any_size,
        extra=extra,
        taps=taps,
        whole_items=outer.section("text_config").get("use_bidirectional_attention") == "vision",
    )


def other_encoders(outer: Keys, text_hidden: int) -> int:
    """The parameters of an audio encoder, and of a vision encoder that is no transformer."""
    convolutional = architectures.CONVOLUTIONAL_TOWERS.get(outer.section("vision_config").text("architecture"), 0)
    return convolutional + _audio_parameters(outer, text_hidden)


def _audio_parameters(outer: Keys, text_hidden: int) -> int:
    keys = outer.section("audio_config", "encoder_config")
    keys = keys if keys.values else outer.section("audio_processor").section("config")
    hidden = keys.count("d_model", "hidden_size", "attention_dim", "hidden_dim", "audio_embed_dim")
    layers = keys.count("encoder_layers", "conf_num_hidden_layers", "num_hidden_layers", "num_blocks", "num_layers")
    if ffn := keys.count("encoder_ffn_dim", "intermediate_size"):  # as in Whisper
        return layers * hidden * (4 * hidden + 2 * ffn) + hidden * (4 * hidden + text_hidden)
    if ffn := keys.count("linear_units"):  # a conformer with gated feed-forward blocks
        return layers * hidden * (9 * hidden + 6 * ffn) + text_hidden * (hidden + text_hidden)
    return layers * _CONFORMER_MATRICES * hidden**2 + hidden * text_hidden


def has_unsized_encoder(outer: Keys) -> bool:
    vision = "vision_config" in outer and not outer.section("vision_config").text("architecture")
    return (vision and tower(outer, 1) is None) or ("audio_config" in outer and not _audio_parameters(outer, 1))
