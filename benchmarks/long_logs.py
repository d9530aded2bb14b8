"""Time `vdiag diagnose` on long logs beside grep and ripgrep, and take its peak memory.

    python benchmarks/long_logs.py GENERATOR [--megabytes 50 500 5000] [--rounds N] [--folder DIR]

GENERATOR is a script that writes a serving log when called as `GENERATOR OUT MEGABYTES`. The second kind of log,
nothing but repeated tracebacks, is written here. Each time is a median, with the file in the page cache.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

WORDS = "ERROR|WARNING|Traceback|Error"
DIAGNOSE = [sys.executable, "-m", "vdiag", "diagnose", "--json"]

PREFIX = "(EngineCore pid=77) ERROR 05-17 08:09:19 [core.py:1161] "
TRACEBACK = [
    "Traceback (most recent call last):",
    *['  File "/opt/venv/vllm/v1/worker/gpu_worker.py", line 820, in execute_model', "    output = step()"] * 12,
    "RuntimeError: CUDA error: an illegal memory access was encountered",
]


class Measure(NamedTuple):
    seconds: float
    processor_seconds: float  # on all cores together
    megabytes: float
    output: bytes


def measure(command: list[str], piped: Path | None = None) -> Measure:
    with ExitStack() as stack:
        start = time.perf_counter()
        cat = stack.enter_context(subprocess.Popen(["cat", piped], stdout=subprocess.PIPE)) if piped else None
        # Into a pipe, because grep stops at the first match when its output is /dev/null.
        child = stack.enter_context(subprocess.Popen(command, stdin=cat and cat.stdout, stdout=subprocess.PIPE))
        output = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
        seconds = time.perf_counter() - start
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Measure(seconds, usage.ru_utime + usage.ru_stime, megabytes, output)


def write_tracebacks(path: Path, megabytes: int) -> None:
    block = "".join(f"{PREFIX}{line}\n" for line in TRACEBACK * 300).encode()
    with path.open("wb") as log:
        while log.tell() < megabytes * 1e6:
            log.write(block)


def row(kind: str, log: Path, rounds: int) -> str:
    runs = {
        "grep": (["grep", "-cE", WORDS, str(log)], None),
        "rg": (["rg", "-c", WORDS, str(log)], None),
        "file": ([*DIAGNOSE, str(log)], None),
        "pipe": ([*DIAGNOSE, "-"], log),
    }
    if not shutil.which("rg"):
        del runs["rg"]
    # In turns, so that a busy moment does not fall on one program alone. The first round only warms the cache.
    taken = [{name: measure(*run) for name, run in runs.items()} for _ in range(rounds + 1)][1:]
    seconds = {name: statistics.median(each[name].seconds for each in taken) for name in runs}
    work = {name: statistics.median(each[name].processor_seconds for each in taken) for name in runs}
    peak = {name: max(each[name].megabytes for each in taken) for name in runs}
    causes = {json.loads(each[name].output)["cause"] for each in taken for name in ("file", "pipe")}
    cells = [
        f"{kind}, {log.stat().st_size / 1e6:,.0f} MB",
        *(f"{seconds[name]:.2f} s" if name in runs else "not installed" for name in ("grep", "rg", "file")),
        f"{seconds['file'] / seconds['grep']:.1f}",
        f"{work['grep']:.2f} s, {work['file']:.2f} s",
        f"{peak['file']:.0f} MB",
        f"{seconds['pipe']:.2f} s, {peak['pipe']:.0f} MB",
        ", ".join(f"`{cause}`" for cause in causes),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("generator", type=Path)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="where the logs are written; they are removed afterwards")
    options = parser.parse_args()

    print("| Log | grep | ripgrep | vdiag | Ratio | CPU time: grep, vdiag | Peak memory | From a pipe | Cause |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        log = Path(folder, "server.log")
        for megabytes in options.megabytes:
            subprocess.run([sys.executable, options.generator, log, str(megabytes)], check=True)
            print(row("Serving", log, options.rounds), flush=True)
            write_tracebacks(log, megabytes)
            print(row("Tracebacks", log, options.rounds), flush=True)


if __name__ == "__main__":
    main()
