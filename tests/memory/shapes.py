"""Small configs and safetensors files, written for these tests."""

import json
from math import prod

from vdiag.knowledge import gpus
from vdiag.knowledge.versions import release
from vdiag.memory import builtin
from vdiag.memory.engine import Setup
from vdiag.memory.model import from_config

WIDTHS = {"F32": 4, "I32": 4, "BF16": 2, "F16": 2, "U8": 1}


def llama(**changes):
    """The shape of Llama 3.1 8B."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072}
    return {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **sizes, **heads, **changes}


def llama_tensors(dtype="BF16"):
    yield "model.embed_tokens.weight", dtype, (128256, 4096)
    yield "lm_head.weight", dtype, (128256, 4096)
    rows = {"q_proj": 4096, "k_proj": 1024, "v_proj": 1024, "o_proj": 4096}
    for layer in range(32):
        for name, count in rows.items():
            yield f"model.layers.{layer}.self_attn.{name}.weight", dtype, (count, 4096)
        for name in ("gate_proj", "up_proj", "down_proj"):
            yield f"model.layers.{layer}.mlp.{name}.weight", dtype, (14336, 4096)


def header_bytes(tensors):
    """The start of a safetensors file, without the data."""
    entries, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, dtype, shape in tensors:
        end = offset + prod(shape) * WIDTHS[dtype]
        entries[name], offset = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}, end
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text


def setup_of(model, gpu="h100", version="0.19.0", env=None, **args):
    """`model` is a built-in name or a config."""
    known = builtin.by_name(model) if isinstance(model, str) else from_config("m", model)
    return Setup(known, gpus.matches(gpu)[0], release(version), args, env or {})
