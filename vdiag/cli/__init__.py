"""The `vdiag` command. Each verb is a module here with one typer function, `command`."""

import os
import sys
from importlib import import_module

import typer

from vdiag.facts.errors import InputError
from vdiag.facts.release import VERSION

VERBS: tuple[str, ...] = (
    "diagnose",
    "report",
    "plan",
    "probe",
    "preflight",
    "record",
    "compare",
    "batch",
    "explain",
    "lab",
)


def _root(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Print vdiag's version.")
) -> None:
    """Why a vLLM launch failed, what to change, and whether the next one will work."""
    if context.invoked_subcommand is None:
        print(f"vdiag {VERSION}" if version else context.get_help())
        raise typer.Exit(0 if version else 2)


def build(verbs: tuple[str, ...] = VERBS) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for verb in verbs:
        module = import_module(f"vdiag.cli.{verb}")
        app.command(verb, cls=getattr(module, "Parser", None))(module.command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    named = tuple(verb for verb in VERBS if verb in arguments[:1])
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a log can hold characters that the terminal's encoding lacks
    try:
        build(named or VERBS)(arguments, prog_name="vdiag")
    except InputError as error:
        print(f"vdiag: {' '.join(str(error).split())}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
