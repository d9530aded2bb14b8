"""Launch commands: shell, containers, Compose, Kubernetes and Python."""

from vdiag.parsers.launch.given import parse_command, parse_flags
from vdiag.parsers.launch.search import LITERALS, find_launches

__all__ = ["LITERALS", "find_launches", "parse_command", "parse_flags"]
