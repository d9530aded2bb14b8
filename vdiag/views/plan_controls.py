"""The memory notebook's controls, and the what-if that they describe."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from vdiag.knowledge import gpus
from vdiag.memory.answer import Question
from vdiag.memory.engine import AUTO_LENGTH, modality_count
from vdiag.memory.forecast import Forecast
from vdiag.memory.levers import text_only_args
from vdiag.views.controls import Choice, Chosen, Control, Slider, Toggle

_USUAL_CONTEXT, _USUAL_USERS = 32768, 8
_LONGEST_OFFERED = 2**20


def _numbers(name: str, label: str, value: int, others: Iterable[int]) -> Choice:
    return Choice(name, label, value, tuple((_shown(number), number) for number in sorted({value, *others})))


def _shown(number: int) -> str:
    return "auto" if number == AUTO_LENGTH else f"{number:,}"


def _lengths(now: Forecast) -> list[int]:
    limit = min(now.context_limit, max(_LONGEST_OFFERED, now.max_model_len))
    return [limit, now.max_model_len, *(2**power for power in range(10, 25) if 2**power < limit)]


def gpu_choice(question: Question, chosen: Chosen) -> Choice:
    card = question.situation.setup.gpu
    own = (f"{card.name}, as given" if card.cuda_total else "Choose one", "")
    return Choice("gpu", "GPU", chosen.get("gpu", ""), (own, *((gpu.name, gpu.name) for gpu in gpus.known_gpus())))


def on_chosen_gpu(question: Question, chosen: Chosen, only_if_unknown: bool = False) -> Question:
    situation = question.situation
    card = gpus.identify(chosen.get("gpu") or "")
    if card is None or card == situation.setup.gpu or (only_if_unknown and situation.setup.gpu.cuda_total):
        return question
    return replace(question, situation=situation.on_gpu(card))


def _as_it_is(question: Question, now: Forecast) -> dict[str, Any]:
    """Each control's value before anyone moves it. All but "inputs" are named as vLLM's arguments."""
    engine, setup = now.engine, question.situation.setup
    inputs = (
        "text" if modality_count(setup, "image") == 0 else "images" if modality_count(setup, "video") == 0 else "all"
    )
    return {
        "gpu_memory_utilization": engine.utilization,
        "max_model_len": AUTO_LENGTH if setup.args.get("max_model_len") == AUTO_LENGTH else now.max_model_len,
        "max_num_seqs": engine.sequences,
        "max_num_batched_tokens": engine.batched_tokens,
        "tensor_parallel_size": engine.tp,
        "kv_cache_dtype": engine.kv_dtype,
        "enforce_eager": bool(setup.args.get("enforce_eager")),
        "inputs": inputs,
    }


def varied(question: Question, now: Forecast, chosen: Chosen) -> Question:
    """The same question, if no control has been moved."""
    moved = {name: chosen[name] for name, value in _as_it_is(question, now).items() if chosen.get(name, value) != value}
    if "gpu_memory_utilization" in moved:
        moved["gpu_memory_utilization"] = round(moved["gpu_memory_utilization"], 3)
    inputs = moved.pop("inputs", None)
    if inputs == "text":
        moved |= text_only_args(question.situation.setup.release)
    elif inputs == "images":
        moved["limit_mm_per_prompt"] = {"video": 0}
    question = on_chosen_gpu(question, chosen)
    return question.with_args(moved) if moved else question


def flag_controls(question: Question, now: Forecast, chosen: Chosen) -> Iterator[Control]:
    situation, usual = question.situation, _as_it_is(question, now)

    def value(name: str) -> Any:
        return chosen.get(name, usual[name])

    def numbers(name: str, label: str, others: Iterable[int]) -> Choice:
        return _numbers(name, label, value(name), [usual[name], *others])

    lowest = min(0.3, usual["gpu_memory_utilization"])
    yield Slider("gpu_memory_utilization", "Utilization", float(value("gpu_memory_utilization")), lowest, 1.0, 0.01)
    yield numbers("max_model_len", "Context, tokens", _lengths(now))
    yield numbers("max_num_seqs", "Sequences", (2**power for power in range(11)))
    yield numbers("max_num_batched_tokens", "Batched tokens", (2**power for power in range(10, 17)))
    yield numbers("tensor_parallel_size", "Tensor parallel", situation.valid_tp_sizes() or (1, 2, 4, 8))
    dtypes = dict.fromkeys([usual["kv_cache_dtype"], "bfloat16" if "8" in usual["kv_cache_dtype"] else "fp8"])
    yield Choice("kv_cache_dtype", "KV cache dtype", value("kv_cache_dtype"), tuple((name, name) for name in dtypes))
    if (situation.setup.model.geometry.tower or situation.profiled_input) and usual["inputs"] != "text":
        kinds = (("Text, images and video", "all"), ("Text and images", "images"), ("Text only", "text"))
        yield Choice("inputs", "Inputs", value("inputs"), kinds[usual["inputs"] == "images" :])
    yield gpu_choice(question, chosen)
    yield Toggle("enforce_eager", "No CUDA graphs", value("enforce_eager"))


def goal_values(question: Question, now: Forecast, chosen: Chosen) -> tuple[int, int]:
    context = chosen.get("context") or question.context or min(_USUAL_CONTEXT, now.context_limit)
    return context, chosen.get("users") or question.users or _USUAL_USERS


def goal_controls(now: Forecast, context: int, users: int) -> Iterator[Control]:
    yield _numbers("context", "Context, tokens", context, _lengths(now))
    yield Slider("users", "Users at once", users, 1, max(128, users))
