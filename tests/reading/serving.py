"""Serving logs of any length, written for these tests in vLLM 0.11's formats."""

from datetime import timedelta

from tests.reading.forms import LOG, START

START_UP = [*LOG[:5], "(APIServer pid=1) INFO:     Application startup complete."]
OUT_OF_MEMORY = LOG[10].partition("] ")[2]


def header(tick, level="INFO", process="APIServer pid=1", place="loggers.py:127"):
    return f"({process}) {level} {START + timedelta(seconds=60 + 10 * tick):%m-%d %H:%M:%S} [{place}] "


def access(status="200 OK", port=41234):
    return f'(APIServer pid=1) INFO:     10.0.0.7:{port} - "POST /v1/chat/completions HTTP/1.1" {status}'


def statistics(tick, running=3, waiting=0, usage=20.0):
    return (
        f"{header(tick)}Engine 000: Avg prompt throughput: {tick * 7 % 900}.0 tokens/s, Avg generation throughput: 80.1 tokens/s,"
        f" Running: {running} reqs, Waiting: {waiting} reqs, GPU KV cache usage: {usage}%, Prefix cache hit rate: 12.0%"
    )


def serving(ticks, status="200 OK"):
    return [line for tick in ticks for line in (*(access(status, 40_000 + n) for n in range(20)), statistics(tick))]


def traceback(tick, exception, *, intro="Error in chat completion.", process="APIServer pid=1", frames=12):
    body = [
        text
        for number in range(frames)
        for text in (
            f'  File "/opt/venv/vllm/v1/worker/gpu_worker.py", line {number + 1}, in execute_model',
            "    step()",
        )
    ]
    prefix = header(tick, "ERROR", process, "core.py:710")
    return [prefix + text for text in (intro, "Traceback (most recent call last):", *body, exception)]


def crash(tick, exception=OUT_OF_MEMORY):
    return traceback(
        tick, exception, intro="EngineCore encountered a fatal error.", process="EngineCore_DP0 pid=77", frames=60
    )
