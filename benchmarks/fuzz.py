"""Fuzz the reader, the parsers and the rules with atheris. Only InputError may come out.

    pip install atheris
    python benchmarks/fuzz.py CORPUS_FOLDER -max_total_time=600 -max_len=4000 -timeout=10

Seed the folder with short logs, commands and machine output. Add what it finds to tests/hard_input/test_finds.py.
"""

import pkgutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["vdiag"]):
    import vdiag
    from vdiag.facts.errors import InputError

    for layer in ("reading", "parsers", "commands", "rules"):  # they load lazily, which would escape instrumentation
        for module in pkgutil.walk_packages(import_module(f"vdiag.{layer}").__path__, f"vdiag.{layer}."):
            import_module(module.name)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")

        def diagnose(data: bytes) -> None:
            path.write_bytes(data)
            with suppress(InputError):
                str(vdiag.diagnose(path, anonymize=len(data) % 4 == 0))

        atheris.Setup(sys.argv, diagnose)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
