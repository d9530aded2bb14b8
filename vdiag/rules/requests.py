"""Causes in a server that stayed up: requests that it rejects, and a KV cache under pressure."""

import math

from vdiag.facts.finding import Fix
from vdiag.facts.traffic import LoadSample
from vdiag.parsers.vllm_log.failures import REJECTIONS
from vdiag.rules import memory_fixes
from vdiag.rules.case import Case
from vdiag.rules.rule import Hit, Reading, rule

FULL = 0.9  # of the KV cache; the scheduler stops admitting a little before 100%
PREEMPTED = "is preempted by"


def _pressed(case: Case) -> list[LoadSample]:
    samples = case.run.traffic.samples if case.run else ()
    return [sample for sample in samples if (sample.kv_usage or 0) >= FULL and (sample.waiting or sample.swapped)]


def _find_pressure(case: Case) -> Hit | None:
    if record := case.said(PREEMPTED):
        return Hit(record.line, record.message)
    samples = case.run.traffic.samples if case.run else ()
    pressed = _pressed(case) or [sample for sample in samples if sample.preemptions]
    worst = max(pressed, key=lambda sample: sample.waiting or 0, default=None)
    return Hit(worst.line, worst.line.text) if worst else None


@rule(
    "serving.kv_pressure",
    "The KV cache is full, and requests queue behind it",
    about="Requests were preempted, or the cache was at least 90% full while others waited. Either a full cache or a "
    "queue alone is not pressure: the first is good use, and the second is a limit on sequences or on prefill.",
    remedy="Enlarge the cache (--gpu-memory-utilization, --kv-cache-dtype fp8, more GPUs), or admit fewer requests with "
    "--max-num-seqs.",
    signs=[PREEMPTED],
    find=_find_pressure,
    settle="vllm:num_preemptions_total in /metrics, over a longer stretch.",
    references=["https://docs.vllm.ai/en/latest/configuration/optimization.html"],
)
def kv_pressure(case: Case, hit: Hit) -> Reading:
    pressed = _pressed(case)
    explanation = "Requests were preempted for lack of KV cache, and had to be computed again."
    cap = None
    if pressed:
        worst = max(pressed, key=lambda sample: sample.waiting or 0)
        total = len(case.run.traffic.samples) if case.run else 0
        explanation = (
            f"In {len(pressed):,} of {total:,} statistics lines the cache was at least {FULL:.0%} full with a queue. At "
            f"worst {worst.waiting or 0:,} requests waited while {worst.running or 0:,} ran, at {worst.kv_usage or 0:.0%}."
        )
        running = sorted(sample.running or 1 for sample in pressed)[len(pressed) // 2]
        cap = case.fix(
            f"Or admit only what fits, with --max-num-seqs {running}",
            set={"max_num_seqs": running},
            cost="The queue stays, but no work is repeated",
        )
    check = "KV cache usage stays under 90% at the same load"
    larger = [
        memory_fixes.lever_fix(case, name, check=check) for name in ("utilization", "kv_dtype", "tensor_parallel")
    ]
    general = Fix(
        "Enlarge the cache: raise --gpu-memory-utilization, use --kv-cache-dtype fp8, or add GPUs or replicas",
        check=check,
    )
    return Reading(
        explanation,
        [*(larger if any(larger) else [general]), cap],
        [*(sample.line for sample in pressed[:1]), case.memory.kv_tokens],
        "certain" if len(pressed) > 1 or PREEMPTED in hit.text else "likely",
    )


@rule(
    "serving.request_rejected",
    "The server is up, but rejects requests",
    about="A request was too long, or needs a chat template, a tool parser or a multimodal limit that the server was "
    "not started with. The traceback looks alarming, but the server goes on. Newer releases log only the status 400, "
    "and send the reason to the client.",
    remedy="Change the request, or start the server with the option that the message names.",
    signs=REJECTIONS,
)
def request_rejected(case: Case, hit: Hit) -> Reading:
    times = sum(1 for _ in case.all_said(hit.sign.literal))
    count = f" It is logged {times:,} times." if times > 1 else ""
    if limit := hit.number(
        r"context length (?:is (?:only )?|\()(\d{1,12})|model length of (\d{1,12})|limit of (\d{1,12})|max_model_len=?[a-z_=]{0,20}(\d{1,12})"
    ):
        asked = hit.number(
            r"requested (\d{1,12}) tokens|has (\d{1,12}) input|\(length (\d{1,12})\)|total of at least (\d{1,12})|Input (?:length|prompt) \((\d{1,12})"
        )
        longer = None
        if asked and asked > limit:
            length = math.ceil(asked / 1024) * 1024
            longer = case.fix(
                f"Or raise --max-model-len to {length} or more, if the model and the KV cache allow",
                set={"max_model_len": length},
            )
        shorter = Fix(f"Keep the prompt plus max_tokens within {limit:,} tokens, the server's --max-model-len")
        return Reading(
            f"A request needs more than the {limit:,} tokens that the server allows.{count}",
            [shorter, longer],
            [case.seen("max_model_len")],
        )
    if "chat template" in hit.text:
        template = case.fix("Or give it a template with --chat-template", set={"chat_template": "template.jinja"})
        return Reading(
            f"The model has no chat template, so it is probably a base model.{count}",
            [Fix("Serve its instruct version, or use /v1/completions"), template],
        )
    if "tool" in hit.sign.literal:
        tools = case.fix(
            "Start it with --enable-auto-tool-choice and the --tool-call-parser that the model's card gives; hermes suits Qwen and Hermes models",
            set={"enable_auto_tool_choice": True, "tool_call_parser": case.asked_for("tool_call_parser") or "hermes"},
        )
        return Reading(f"A request asks for tool calls, which the server was not started with.{count}", [tools])
    if most := hit.find(r"At most (\d{1,6}) (\w{1,20})\(s\)"):
        more = case.fix(
            "Allow more with --limit-mm-per-prompt",
            set={"limit_mm_per_prompt": {most[2]: max(2 * int(most[1]), 4)}},
            cost="More memory in the profile run",
        )
        return Reading(f"A request has more {most[2]} items than the {most[1]} allowed.{count}", [more])
    if "does not exist" in hit.text:
        served = case.setting("served_model_name") or case.model
        return Reading(
            f"A request names a model that this server does not serve{f' (it serves {served})' if served else ''}.{count}",
            [Fix("Send a name that /v1/models lists, or add the client's with --served-model-name")],
        )
    reason = (
        next(
            (
                failure
                for failure in case.run.failures
                if failure.type and failure.role == "handled" and failure.phase == "serving"
            ),
            None,
        )
        if case.run
        else None
    )
    message = (reason.text if reason else hit.text).partition("\n")[0][:300]
    return Reading(f"A request was refused: {message}{count}", evidence=[reason.record.line if reason else None])
