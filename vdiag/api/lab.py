"""`vdiag.lab`: JupyterLab, on the user's own copies of the notebooks."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from vdiag.facts.errors import InputError
from vdiag.reading.inputs import expand
from vdiag.reports.handover import hand_over
from vdiag.reports.workspace import prepare_workspace

FOLDER = "vdiag-notebooks"


def _own_kernel(scratch: Path) -> dict[str, str]:
    """An environment in which the notebooks' kernel, python3, is the Python that has vdiag."""
    spec = {
        "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": "Python 3 (vdiag)",
        "language": "python",
    }
    (folder := scratch / "kernels" / "python3").mkdir(parents=True)
    (folder / "kernel.json").write_text(json.dumps(spec), encoding="utf-8")
    return {**os.environ, "JUPYTER_PATH": os.pathsep.join(filter(None, [str(scratch), os.getenv("JUPYTER_PATH")]))}


def _serve(command: Sequence[str], environment: dict[str, str]) -> int:
    with subprocess.Popen(command, env=environment) as server:
        if threading.current_thread() is not threading.main_thread():
            return server.wait()
        # A terminal sends Ctrl-C to JupyterLab too, which asks before it stops.
        on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        on_terminate = signal.signal(signal.SIGTERM, lambda *_: server.terminate())
        try:
            return server.wait()
        finally:
            signal.signal(signal.SIGINT, on_interrupt)
            signal.signal(signal.SIGTERM, on_terminate)


def lab(*inputs: str | os.PathLike[str]) -> None:
    """Copy the notebooks to ./vdiag-notebooks, and serve JupyterLab on the postmortem until it is stopped."""
    folder = Path.cwd() if Path.cwd().name == FOLDER else Path.cwd() / FOLDER
    with tempfile.TemporaryDirectory(prefix="vdiag-") as scratch:
        names = hand_over(inputs, Path(scratch))
        if names:
            expand(names)  # a missing file is refused here, and not in the browser
        postmortem = prepare_workspace(folder, [str(Path(name).absolute()) for name in names])
        command = [sys.executable, "-P", "-m", "jupyterlab", "--ip=127.0.0.1", f"--ServerApp.root_dir={folder}"]
        # vdiag works offline, and JupyterLab would ask the web for news, updates and extensions.
        command += [
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
            f"--LabApp.default_url=/lab/tree/{postmortem.name}",
        ]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--allow-root")  # the only user in most GPU containers
        code = _serve([*command, str(postmortem)], _own_kernel(Path(scratch)))
    if code > 0:
        raise InputError(f"JupyterLab stopped with exit code {code}; its own messages above say why")
