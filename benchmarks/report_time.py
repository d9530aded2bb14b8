"""Time `vdiag report` beside an empty notebook that imports pandas and plotly, through papermill and nbconvert.

    python benchmarks/report_time.py [LOG] [--rounds N]

The empty notebook goes both ways: through the two commands, and through both libraries in one process.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from vdiag.knowledge.bundled import bundled

ONE_PROCESS = """
import nbconvert, papermill
executed = papermill.execute_notebook("empty.ipynb", "done.ipynb", kernel_name="python3", progress_bar=False)
open("done.html", "w").write(nbconvert.HTMLExporter().from_notebook_node(executed)[0])
"""


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(commands: list[list[str]], folder: str) -> tuple[float, float]:
    """Seconds on the clock, and seconds of CPU, which a busy machine disturbs less."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    started, cpu = time.perf_counter(), cpu_seconds()
    for command in commands:
        done = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
    return time.perf_counter() - started, cpu_seconds() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", nargs="?", type=Path, default=bundled("data") / "small-kv-cache.log")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    ways = {
        "empty, one process": [["-c", ONE_PROCESS]],
        "empty, two commands": [
            ["-m", "papermill", "-k", "python3", "empty.ipynb", "done.ipynb"],
            ["-m", "nbconvert", "--to", "html", "done.ipynb"],
        ],
        "vdiag report": [["-m", "vdiag", "report", str(arguments.log.resolve()), "-o", "report.html"]],
    }
    with tempfile.TemporaryDirectory() as folder:
        cell = nbformat.v4.new_code_cell("import pandas, plotly.graph_objects")
        empty = nbformat.v4.new_notebook(cells=[cell], metadata={"language_info": {"name": "python"}})
        nbformat.write(empty, Path(folder, "empty.ipynb"))
        # The ways take turns, so that a change in the machine's load meets them all. The first round warms caches.
        rounds = [{name: measure(way, folder) for name, way in ways.items()} for _ in range(arguments.rounds + 1)][1:]
        size = Path(folder, "report.html").stat().st_size
    medians = {name: [statistics.median(each[name][kind] for each in rounds) for kind in (0, 1)] for name in ways}
    print(f"{'':22}{'clock':>8}{'CPU':>8}   report / this")
    for name, (clock, cpu) in medians.items():
        print(f"{name:22}{clock:7.2f}s{cpu:7.2f}s   {medians['vdiag report'][0] / clock:.2f}")
    print(f"The report has {size / 1e6:.2f} MB.")


if __name__ == "__main__":
    main()
