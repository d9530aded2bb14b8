"""Files, folders and standard input to documents."""

import os
import re
import sys
from collections.abc import Callable, Sequence

from vdiag.facts.errors import InputError
from vdiag.facts.lines import Line
from vdiag.reading.document import Document, ScanPlan
from vdiag.reading.redact import redact
from vdiag.reading.sources import Source, expand, reason

__all__ = ["Document", "ScanPlan", "Source", "expand", "read", "read_sources", "read_text"]

_COLOUR = re.compile(r"[\x1b\ufffd]?\[[0-9;]{1,20}m")


def read(inputs: Sequence[str | os.PathLike[str]], plan: Callable[[], ScanPlan] | None = None) -> list[Document]:
    return read_sources(expand(inputs).sources, plan)


def read_sources(sources: Sequence[Source], plan: Callable[[], ScanPlan] | None = None) -> list[Document]:
    documents = []
    for source in sources:
        try:
            data = source.path.read_bytes() if source.path else sys.stdin.buffer.read()
        except OSError as error:
            raise InputError(f"{source.name}: {reason(error)}") from None
        if not data.strip():
            raise InputError(f"{source.name}: the input is empty")
        documents.append(read_text(data.decode("utf-8-sig", "replace"), source.name))
    return documents


def read_text(text: str, name: str) -> Document:
    rows = enumerate(redact(_COLOUR.sub("", text)).split("\n"), 1)
    return Document(name, tuple(Line(name, n, part.rstrip()) for n, row in rows for part in row.rstrip().split("\r")))
