"""Secrets that only a command's structure reveals, such as a key on the line after its flag."""

import ast
import re

from vdiag.parsers.launch.layout import Layout
from vdiag.parsers.launch.python import PythonLaunch
from vdiag.parsers.launch.words import Splice, Word, spliced
from vdiag.reading.redact import PLACEHOLDER

SECRET_FLAGS = ("api_key", "hf_token")
SECRET_NAME = re.compile(r"(?:TOKEN|_KEY|SECRET|PASSWORD|PASSWD|CREDENTIALS)$")  # HF_TOKEN, VLLM_API_KEY

_SHORTEST_ELSEWHERE = 8  # a shorter secret could be part of another word


def without_secrets(text: str, layout: Layout) -> str:
    found: list[tuple[Word, str]] = [
        (word, secret)
        for option in layout.options
        if option.name in SECRET_FLAGS and option.state == "read" and option.texts
        for word, secret in zip(option.words[-len(option.texts) :], option.texts, strict=True)
    ]
    found += [(item.word, item.value) for item in layout.variables if item.value and SECRET_NAME.search(item.name)]
    found = [(word, secret) for word, secret in found if secret and secret != PLACEHOLDER]
    splices = {
        word.start: Splice(word.start, word.end, word.write(word.value.removesuffix(secret) + PLACEHOLDER))
        for word, secret in found
        if word.movable and not _is_reference(text[word.start : word.end], secret)
    }
    text = spliced(text, list(splices.values()))
    for _, secret in found:
        if len(secret) >= _SHORTEST_ELSEWHERE:
            text = text.replace(secret, PLACEHOLDER)
    return text


def python_without_secrets(source: PythonLaunch) -> str:
    nodes = [keyword.value for keyword in source.call.keywords if keyword.arg in SECRET_FLAGS]
    nodes += [statement.value for name, statement in source.env_statements.items() if SECRET_NAME.search(name)]
    literals = (node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    text = spliced(source.text, [Splice(*source.span(node), f'"{PLACEHOLDER}"') for node in literals])
    for secret in (source.args.get(name) for name in SECRET_FLAGS):
        if isinstance(secret, str) and len(secret) >= _SHORTEST_ELSEWHERE:
            text = text.replace(secret, PLACEHOLDER)
    return text


def _is_reference(written: str, secret: str) -> bool:
    """`--api-key "$KEY"` stays as it is; the line that sets KEY loses the secret."""
    return "$" in written and secret not in written
