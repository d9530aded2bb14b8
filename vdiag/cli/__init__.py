"""The `vdiag` command. Each verb is a module here with one click command, `command`."""

import gc
import sys
from importlib import import_module
from typing import NoReturn

import click

from vdiag.facts.errors import InputError
from vdiag.facts.release import VERSION

VERBS = ("diagnose", "report", "lab", "plan", "preflight", "probe", "record", "compare", "batch", "explain")
INTERRUPTED = 130


class Verbs(click.Group):
    """Imports only the verb that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"vdiag.cli.{cmd_name}").command if cmd_name in VERBS else None


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 110})
@click.version_option(VERSION, message="vdiag %(version)s")
def root() -> None:
    """Why a vLLM launch failed, what to change, and whether the next one will work."""


def _refuse(message: str) -> NoReturn:
    from vdiag.reading.redact import redact  # a message can echo an argument, and that can hold a password

    print(f"vdiag: {' '.join(redact(message).split())}", file=sys.stderr)
    sys.exit(2)


def main(arguments: list[str] | None = None) -> NoReturn:
    if arguments is None:
        # Loading the rules makes many objects and no garbage, and collecting meanwhile costs a tenth of a verdict.
        gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a log can hold characters that the terminal's encoding lacks
    try:
        sys.exit(root.main(arguments, prog_name="vdiag", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        _refuse(f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'vdiag'} --help`.")
    except InputError as error:
        _refuse(str(error))
    except click.Abort:
        sys.exit(INTERRUPTED)
