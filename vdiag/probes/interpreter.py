"""Find the Python that runs vLLM."""

import os
import shutil
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from vdiag.facts.errors import InputError

CONTAINER_TOOLS = ("docker", "docker-compose", "podman", "nerdctl", "apptainer", "singularity", "enroot", "kubectl")


def named_python(given: str | os.PathLike[str]) -> str:
    """Links are not followed: a virtual environment's Python is a link, and its place is what matters."""
    path = os.path.expanduser(given)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    found = shutil.which(path) or shutil.which(str(Path(path, "bin", "python")))
    if not path or found is None:
        raise InputError(f"--python {path}: no such program")
    return str(Path(found).absolute())


def python_for(words: Sequence[str] = ("vllm",), search_path: str | None = None) -> str | None:
    """The Python that a command starts vLLM with, if it shows."""
    for position, word in enumerate(words):
        name = Path(word).name
        runs_vllm = name.startswith("python") and any(later.startswith("vllm") for later in words[position + 1 :])
        if name == "vllm" or runs_vllm:
            program = shutil.which(word, path=search_path)
            return program if program is None or runs_vllm else _behind(Path(program), search_path)
    return None


def default_python() -> str:
    return python_for() or sys.executable


def _behind(entry_point: Path, search_path: str | None) -> str | None:
    try:
        with entry_point.open("rb") as file:
            first = file.readline(4096).decode(errors="replace")
    except OSError:
        return None
    words = first.removeprefix("#!").split() if first.startswith("#!") else []
    named = next((word for word in words if Path(word).name.startswith("python")), None)
    # pip writes a /bin/sh header when the path is long or has spaces, and then Python lies beside the script.
    return shutil.which(named or str(entry_point.resolve().with_name("python")), path=search_path)


def split_variables(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The VAR=VALUE words that lead a command, and the rest."""
    leading = list(takewhile(lambda word: "=" in word and word.partition("=")[0].isidentifier(), words))
    return {name: value for name, _, value in (word.partition("=") for word in leading)}, list(words[len(leading) :])


def starts_container(words: Sequence[str]) -> bool:
    """Then the packages of this host say nothing about the vLLM that will run."""
    return any(Path(word).name in CONTAINER_TOOLS for word in words[:4])
