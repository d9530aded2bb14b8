"""What took the place of a flag or a variable, and how its value carries over.

Each row follows the code that forwarded the old setting, or the deprecation notice, in the last release that had it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vdiag.knowledge.flags import table


@dataclass(frozen=True, slots=True)
class Replacement:
    """Nothing in `args` and `env` means that the setting is to be dropped."""

    note: str
    args: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)


# Old flag: (the JSON flag that holds it now, its key there)
_FOLDED = {
    "guided_decoding_backend": ("structured_outputs_config", "backend"),
    "guided_decoding_disable_any_whitespace": ("structured_outputs_config", "disable_any_whitespace"),
    "guided_decoding_disable_additional_properties": ("structured_outputs_config", "disable_additional_properties"),
    "speculative_model": ("speculative_config", "model"),
    "speculative_model_quantization": ("speculative_config", "quantization"),
    "speculative_max_model_len": ("speculative_config", "max_model_len"),
    "speculative_draft_tensor_parallel_size": ("speculative_config", "draft_tensor_parallel_size"),
    "num_speculative_tokens": ("speculative_config", "num_speculative_tokens"),
    "ngram_prompt_lookup_max": ("speculative_config", "prompt_lookup_max"),
    "ngram_prompt_lookup_min": ("speculative_config", "prompt_lookup_min"),
    "rope_scaling": ("hf_overrides", "rope_scaling"),
    "rope_theta": ("hf_overrides", "rope_theta"),
    "num_redundant_experts": ("eplb_config", "num_redundant_experts"),
    "eplb_window_size": ("eplb_config", "window_size"),
    "eplb_step_interval": ("eplb_config", "step_interval"),
    "eplb_log_balancedness": ("eplb_config", "log_balancedness"),
    "log_config_file": ("logging_config", "pylogging_config_file"),
}
# Old flag: new flag, with the same value
_RENAMED = {
    "override_pooler_config": "pooler_config",
    "cuda_graph_sizes": "cudagraph_capture_sizes",
    "max_context_len_to_capture": "max_seq_len_to_capture",
}
# Old switch: (new flag, the value that does the same)
_SWITCH_TO_VALUE = {
    "disable_mm_preprocessor_cache": ("mm_processor_cache_gb", 0),
    "enable_multimodal_encoder_data_parallel": ("mm_encoder_tp_mode", "data"),
    "worker_use_ray": ("distributed_executor_backend", "ray"),
}
_DROPPED = {
    "disable_log_requests": "requests are no longer logged unless --enable-log-requests is given",
    "swap_space": "the V1 engine recomputes preempted requests and never swaps",
    "preemption_mode": "the V1 engine always recomputes preempted requests",
    "enable_reasoning": "--reasoning-parser alone turns reasoning on",
    "guided_decoding_disable_fallback": "only the backend auto falls back to another",
    "device": "vLLM detects the platform itself",
    "use_v2_block_manager": "there is only one block manager",
    "num_scheduler_steps": "multi-step scheduling went with the V0 engine",
    "multi_step_stream_outputs": "multi-step scheduling went with the V0 engine",
    "max_seq_len_to_capture": "the V1 engine captures CUDA graphs by batch size, whatever the length",
}
# Variable: the flag that does its work, with the same value
_VARIABLE_FLAGS = {
    "VLLM_ATTENTION_BACKEND": "attention_backend",
    "VLLM_ALL2ALL_BACKEND": "all2all_backend",
    "VLLM_MM_INPUT_CACHE_GIB": "mm_processor_cache_gb",
    "VLLM_MM_HASHER_ALGORITHM": "mm_hasher_algorithm",
    "VLLM_PREFIX_CACHE_RETENTION_INTERVAL": "prefix_cache_retention_interval",
}
_FLASHINFER_MOE = {
    "throughput": "flashinfer_cutlass",
    "latency": "flashinfer_trtllm",
    "masked_gemm": "flashinfer_cutedsl",
}
# Variable: its value to the arguments that do its work
_VARIABLE_TRANSLATIONS: dict[str, Callable[[str], dict[str, Any]]] = {
    "VLLM_NVFP4_GEMM_BACKEND": lambda value: {"linear_backend": value.replace("-", "_")},
    "VLLM_FLASHINFER_MOE_BACKEND": lambda value: {"moe_backend": _FLASHINFER_MOE.get(value, "auto")},
    "VLLM_MXFP4_USE_MARLIN": lambda value: {"moe_backend": "marlin"} if value == "1" else {},
    "VLLM_USE_FBGEMM": lambda value: {"linear_backend": "fbgemm"} if value == "1" else {},
    "VLLM_USE_NVFP4_CT_EMULATIONS": lambda value: {"linear_backend": "emulation"} if value == "1" else {},
    "VLLM_FLASH_ATTN_VERSION": lambda value: {"attention_config": {"flash_attn_version": _number(value)}},
    "VLLM_USE_TRTLLM_ATTENTION": lambda value: {"attention_config": {"use_trtllm_attention": value == "1"}},
    "VLLM_TORCH_PROFILER_DIR": lambda value: {"profiler_config": {"profiler": "torch", "torch_profiler_dir": value}},
}


def replacement(name: str, version: str | None, value: Any = None) -> Replacement | None:
    """How a release that lacks this flag, older or newer, takes the same setting. None if nothing is known."""
    name = table.name_of(name)
    version = version or table.newest()
    if table.exists(name, version):
        return None
    is_newer_flag = table.lifetime(name, version)[1] is None
    found = _in_older(name, value, version) if is_newer_flag else _in_newer(name, value)
    usable = found is not None and all(table.exists(flag, version) is not False for flag in found.args)
    return found if usable else None


def _in_newer(name: str, value: Any) -> Replacement | None:
    if name == "task":
        return _task(str(value))
    if name == "speculative_model" and value == "[ngram]":
        return Replacement("it is now a key of --speculative-config", {"speculative_config": {"method": "ngram"}})
    if name in _FOLDED:
        holder, key = _FOLDED[name]
        return Replacement(f"it is now the key {key} of {table.flag_of(holder)}", {holder: {key: value}})
    if name == "cuda_graph_sizes" and isinstance(value, list) and len(value) == 1:  # one size meant the largest
        return Replacement("it is now --max-cudagraph-capture-size", {"max_cudagraph_capture_size": _number(value[0])})
    if name in _RENAMED:
        return Replacement(f"it is now {table.flag_of(_RENAMED[name])}", {_RENAMED[name]: value})
    if name in _SWITCH_TO_VALUE:
        flag, setting = _SWITCH_TO_VALUE[name]
        return Replacement(f"it is now {table.flag_of(flag)} {setting}", {} if value is False else {flag: setting})
    if name == "disable_log_requests" and value is False:
        return Replacement(_DROPPED[name], {"enable_log_requests": True})
    return Replacement(_DROPPED[name]) if name in _DROPPED else None


def _task(task: str) -> Replacement:
    note = "it was split into --runner and --convert"
    convert = {"embed": "embed", "embedding": "embed", "classify": "classify"}.get(task)
    if convert:
        return Replacement(note, {"runner": "pooling", "convert": convert})
    if task in ("score", "reward"):  # what these convert to depends on the model, and vLLM works it out
        return Replacement(note, {"runner": "pooling"})
    return Replacement(note, {"runner": "generate"} if task == "generate" else {})


def _in_older(name: str, value: Any, version: str) -> Replacement | None:
    for variable, flag in _VARIABLE_FLAGS.items():
        if flag == name and table.variable_exists(variable, version):
            text = str(value).upper() if name == "attention_backend" else str(value)
            return Replacement(f"this release reads {variable} instead", env={variable: text})
    if name == "language_model_only" and value is not False:
        return Replacement("limits of zero do the same", {"limit_mm_per_prompt": {"image": 0, "video": 0}})
    if name == "enable_log_requests":
        return Replacement("this release logs requests by default", {} if value else {"disable_log_requests": True})
    if name == "max_cudagraph_capture_size":
        return Replacement("this release calls it --cuda-graph-sizes", {"cuda_graph_sizes": [str(value)]})
    if name == "optimization_level":
        return Replacement("this release has compilation levels", {"compilation_config": value})
    if name in ("runner", "convert"):
        task = {"pooling": "embed", "none": "auto"}.get(value, value)
        return Replacement("this release has --task instead", {"task": task})
    for old, new in _RENAMED.items():
        if new == name:
            return Replacement(f"this release calls it {table.flag_of(old)}", {old: value})
    for old, (flag, setting) in _SWITCH_TO_VALUE.items():
        if flag == name and value == setting:
            return Replacement(f"this release has {table.flag_of(old)} instead", {old: True})
    olds = {key: old for old, (holder, key) in _FOLDED.items() if holder == name}
    if isinstance(value, dict) and value and value.keys() <= olds.keys():
        return Replacement("this release has a flag for each key", {olds[key]: part for key, part in value.items()})
    return None


def variable_replacement(name: str, version: str | None, value: str) -> Replacement | None:
    """The flags that do the work of a variable which this release no longer reads."""
    if table.variable_exists(name, version) is not False:
        return None
    if name == "VLLM_USE_V1":
        return Replacement("V1 is the only engine")
    if name in _VARIABLE_FLAGS:
        args = {_VARIABLE_FLAGS[name]: _number(value)}
    elif name in _VARIABLE_TRANSLATIONS:
        args = _VARIABLE_TRANSLATIONS[name](value)
    elif name.startswith("VLLM_USE_FLASHINFER_MOE_") and table.exists("moe_backend", version):
        return Replacement("--moe-backend chooses the kernel now")
    else:
        return None
    if not all(table.exists(flag, version) for flag in args):
        return None
    return Replacement(f"it is now {' and '.join(map(table.flag_of, args))}" if args else "it had no effect", args)


def _number(text: Any) -> Any:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 20 else text
