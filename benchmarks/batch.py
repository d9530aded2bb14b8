"""Time `vdiag batch` beside one `vdiag diagnose` process for each log.

    python benchmarks/batch.py [LOG...] [--logs 1000] [--sample N] [--jobs N]

The folder is filled with copies of the given logs, by default the bundled examples. Both sides use the same number
of cores, and batch's time includes index.html. With --sample, only N processes run, and their time is scaled up.
"""

import argparse
import csv
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from vdiag.api.fleet.pool import usable_cores
from vdiag.knowledge.bundled import bundled

VDIAG = [sys.executable, "-m", "vdiag"]


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU in child processes."""

    def now() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), usage.ru_utime + usage.ru_stime

    before = now()
    work()
    after = now()
    return after[0] - before[0], after[1] - before[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("originals", nargs="*", type=Path, metavar="LOG")
    parser.add_argument("--logs", type=int, default=1000)
    parser.add_argument("--sample", type=int)
    parser.add_argument("--jobs", type=int, default=usable_cores())
    options = parser.parse_args()
    originals = options.originals or sorted(bundled("data").glob("*.log"))

    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch, "logs"), Path(scratch, "out")
        folder.mkdir()
        names = [f"{number:06}.log" for number in range(options.logs)]
        for name, original in zip(names, islice(cycle(originals), options.logs), strict=True):
            shutil.copyfile(original, folder / name)
        sample, alone = names[: options.sample], {}

        def diagnose(name: str) -> None:
            alone[name] = subprocess.run([*VDIAG, "diagnose", "--json", name], cwd=folder, capture_output=True).stdout

        batch = [*VDIAG, "batch", folder, "-o", out, "--jobs", str(options.jobs)]
        together = timed(lambda: subprocess.run(batch, check=True, capture_output=True))
        with ThreadPoolExecutor(options.jobs) as pool:
            apart = [seconds * len(names) / len(sample) for seconds in timed(lambda: list(pool.map(diagnose, sample)))]

        with (out / "summary.csv").open(encoding="utf-8") as file:
            saved = {row["file"]: row["diagnosis"] for row in csv.DictReader(file)}
        for name, printed in alone.items():
            if json.loads(printed or "null") != (json.loads((out / saved[name]).read_bytes()) if saved[name] else None):
                sys.exit(f"batch and diagnose disagree on a copy of {originals[names.index(name) % len(originals)]}")
        megabytes = sum((folder / name).stat().st_size for name in names) / 1e6
        index = (out / "index.html").stat().st_size / 1e6

    scaled = f", scaled from {len(sample)}" if len(sample) < len(names) else ""
    print(f"{len(names):,} logs, {megabytes:.0f} MB, {options.jobs} at once; index.html has {index:.1f} MB\n")
    print("| | Clock, s | CPU, s |\n|---|---|---|")
    print(f"| One process for each log{scaled} | {apart[0]:.1f} | {apart[1]:.1f} |")
    print(f"| `vdiag batch` | {together[0]:.1f} | {together[1]:.1f} |")
    print(f"| Times faster | {apart[0] / together[0]:.1f} | {apart[1] / together[1]:.1f} |")


if __name__ == "__main__":
    main()
