"""Written /metrics pages and statistics lines, in vLLM's formats, and a server that gives them out."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FOREIGN = "# HELP node_load1 1m load average.\n# TYPE node_load1 gauge\nnode_load1 0.4\n"


def page(running=0, waiting=0, usage=0.0, *, at=None, started=None, engine=0, **counters):
    """`counters` are named as in vLLM, without "vllm:" and "_total". `at` is seconds after noon."""
    labels = f'{{engine="{engine}",model_name="m"}}'
    counters = {"prompt_tokens": 0, "generation_tokens": 0, "num_preemptions": 0, **counters}
    lines = [] if at is None else [f"# 2026-03-01T12:{at // 60:02}:{at % 60:02}"]
    lines += [] if started is None else [f"process_start_time_seconds {started}"]
    gauges = {"num_requests_running": running, "num_requests_waiting": waiting, "kv_cache_usage_perc": usage}
    for name, value in gauges.items():
        lines += [f"# TYPE vllm:{name} gauge", f"vllm:{name}{labels} {float(value)}"]
    lines += [f"vllm:{name}_total{labels} {float(value)}" for name, value in counters.items()]
    return "\n".join(lines) + "\n"


def histogram(name, total, buckets):
    """`buckets` are cumulative, and end with "+Inf"."""
    lines = [f'vllm:{name}_bucket{{engine="0",le="{le}",model_name="m"}} {count}' for le, count in buckets.items()]
    parts = {"count": buckets["+Inf"], "sum": total}
    lines += [f'vllm:{name}_{part}{{engine="0",model_name="m"}} {value}' for part, value in parts.items()]
    return "\n".join(lines) + "\n"


def request_times(queue, prefill, decode, requests=100):
    spent = {"queue": queue, "prefill": prefill, "decode": decode}
    return "".join(
        histogram(f"request_{part}_time_seconds", total, {"+Inf": requests}) for part, total in spent.items()
    )


def statistics(*readings, extra="", hits=0):
    """A reading is (running, waiting, percent of the cache, prompt tokens/s, generated tokens/s)."""
    return "".join(
        f"(APIServer pid=1) INFO 03-01 12:{at // 6:02}:{at % 6}0 [loggers.py:271] Engine 000: Avg prompt throughput: {prompt:.1f} tokens/s, "
        f"Avg generation throughput: {generated:.1f} tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, {extra}"
        f"GPU KV cache usage: {usage:.1f}%, Prefix cache hit rate: {hits:.1f}%\n"
        for at, (running, waiting, usage, prompt, generated) in enumerate(readings)
    )


@contextmanager
def serving(answer):
    """A server on loopback. `answer(handler, number)` gives a page's text, or writes its own response."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers))
            if (text := answer(self, len(requests))) is not None:
                self.send_response(200)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client that gives up is expected
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
