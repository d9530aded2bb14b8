"""The `Environment=` and `ExecStart=` lines of a systemd unit."""

import re
from dataclasses import replace

from vdiag.parsers.launch.invocation import read_script
from vdiag.parsers.launch.layout import Layout
from vdiag.parsers.launch.shell import Script
from vdiag.parsers.launch.words import ASSIGNMENT, Passage, Splice, Variable, removal

EXEC_START = re.compile(r"^ExecStart=[-@+!:]{0,3}", re.MULTILINE)
ENVIRONMENT = re.compile(r"^Environment=(.*)", re.MULTILINE)  # Environment="A=1" B=2
DOUBLED = re.compile(r"%%|\$\$")


def read_unit(text: str) -> Layout | None:
    start = EXEC_START.search(text)
    if start is None:
        return read_script(Passage.whole(text))
    whole = Passage.whole(text)
    variables = []
    for line in ENVIRONMENT.finditer(text):
        words = [word for statement in Script(whole.inside(*line.span(1))).statements() for word in statement.words]
        for word in words:
            if name := ASSIGNMENT.match(word.value):
                gone = Splice(line.start(), line.end() + 1, "") if len(words) == 1 else removal(word, word)
                value = word.value[name.end() :]
                variables.append(Variable(name[1], value, replace(word, write=_quoted), name.group(), gone))
    command = whole.inside(start.end(), len(text), DOUBLED, lambda pair: pair[0], _escape)
    layout = read_script(command, {variable.name: variable.value or "" for variable in variables})
    if layout is not None and layout.container is None:
        layout.variables[:0] = variables
        layout.add_variable = lambda name, value: [
            Splice(start.start(), start.start(), f"Environment={_quoted(f'{name}={value}')}\n")
        ]
    return layout


def _escape(text: str) -> str:
    return text.replace("%", "%%").replace("$", "$$")


def _quoted(text: str) -> str:
    escaped = (char if char.isprintable() and char not in '\\"' else f"\\U{ord(char):08x}" for char in text)
    return '"' + "".join(escaped).replace("%", "%%") + '"'
