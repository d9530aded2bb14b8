"""A file or a pipe, as blocks of UTF-8: unpacked and decoded, and never held whole."""

import codecs
import stat
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from io import BufferedIOBase, RawIOBase
from itertools import chain
from typing import Any, BinaryIO

from vdiag.facts.errors import InputError
from vdiag.reading.limits import COMPRESSION_LAYERS, KIB, UNPACKED_BYTES, UNPACKED_RATIO
from vdiag.reading.progress import Progress
from vdiag.reading.sources import Source, reason

BLOCK_BYTES = 512 * KIB
_SNIFFED_BYTES = 8 * KIB

_PACKINGS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\x00": "xz"} | {
    b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)
}
_PACKINGS[b"\x50\x2a\x4d\x18"] = "zstd"  # pzstd begins with a frame to skip
_MARKS = (  # UTF-32's mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive; unpack it and name the folder",
    b"7z\xbc\xaf": "a 7z archive; unpack it and name the folder",
    b"\x89PNG": "a picture; vdiag needs the log as text",
    b"\xff\xd8\xff": "a picture; vdiag needs the log as text",
    b"%PDF-": "a PDF file; vdiag needs the log as text",
    b"LPKSHHRH": "a binary journal; save it as text with `journalctl --file`",
    b"\x7fELF": "a binary file, not text",
    b"GGUF\x03": "a model's weights, not text",
}
_NEVER_IN_TEXT = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])


def blocks_of(source: Source, notes: list[str]) -> Generator[bytes, None, None]:
    """The input's text, without NUL bytes. A damaged archive gives what can be saved, and a note."""
    try:
        with _opened(source) as file, Progress(source) as progress:
            blocks = _read(file, progress)
            for layer in range(COMPRESSION_LAYERS + 1):
                head, blocks = _peek(blocks)
                packing = next((name for magic, name in _PACKINGS.items() if head.startswith(magic)), None)
                if packing is None:
                    break
                if layer == COMPRESSION_LAYERS:
                    raise InputError(f"{source.name}: compressed more than {COMPRESSION_LAYERS} times over")
                blocks = _unpacked(blocks, packing, source.name, progress, notes)
            yield from _decoded(head, blocks, source.name)
    except OSError as error:
        raise InputError(f"{source.name}: {reason(error)}") from None


def _opened(source: Source) -> AbstractContextManager[BinaryIO]:
    if source.path is None:
        if sys.stdin is None or sys.stdin.closed:
            raise InputError("stdin: standard input is closed")
        if hasattr(sys.stdin, "buffer"):
            return nullcontext(sys.stdin.buffer)
        from io import BytesIO

        return BytesIO(sys.stdin.read().encode("utf-8", "replace"))  # a notebook's or a test's stand-in
    mode = source.path.stat().st_mode
    if stat.S_ISBLK(mode) or (stat.S_ISCHR(mode) and source.path.name not in ("stdin", "tty", "null")):
        raise InputError(f"{source.name}: a device, not a file")
    return source.path.open("rb")


def _read(file: BinaryIO, progress: Progress) -> Iterator[bytes]:
    while block := file.read(BLOCK_BYTES):
        progress.advance(len(block))
        yield block


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    while len(head) < _SNIFFED_BYTES and (block := next(blocks, b"")):
        head += block
    return head[:_SNIFFED_BYTES], chain([head] if head else [], blocks)


class _AsFile(RawIOBase):
    """The unpackers read from files."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _unpacked(
    blocks: Iterator[bytes], packing: str, name: str, progress: Progress, notes: list[str]
) -> Iterator[bytes]:
    pieces, errors = _unpacker(blocks, packing)
    total = 0
    pending = bytearray()
    try:
        for piece in pieces:
            total += len(piece)
            pending += piece
            if len(pending) >= BLOCK_BYTES:
                yield bytes(pending)
                pending.clear()
            if total > max(UNPACKED_BYTES, UNPACKED_RATIO * progress.done):
                notes.append(
                    f"{name}: only the first {total / 1e9:.1f} GB were read, because it unpacks to more than"
                    f" {UNPACKED_RATIO} times its size; unpack it and pipe it in to have all of it read."
                )
                break
    except InputError:
        raise
    except errors:
        if not total:
            raise InputError(f"{name}: the {packing} data is damaged or cut off, and none of it can be read") from None
        notes.append(f"{name}: the {packing} data is damaged or cut off; only its first {total:,} bytes were read.")
    if pending:
        yield bytes(pending)


def _unpacker(blocks: Iterator[bytes], packing: str) -> tuple[Iterator[bytes], tuple[type[Exception], ...]]:
    """The unpacked pieces, and the errors by which the library reports damage."""
    if packing == "zstd":
        import zstandard

        return _zstd_pieces(blocks), (zstandard.ZstdError, EOFError)
    file: Any = _AsFile(blocks)
    if packing == "gzip":
        import gzip
        import zlib

        return _pieces(lambda: gzip.GzipFile(fileobj=file)), (OSError, EOFError, zlib.error)
    if packing == "xz":
        import lzma

        return _pieces(lambda: lzma.LZMAFile(file)), (lzma.LZMAError, EOFError)
    import bz2

    return _pieces(lambda: bz2.BZ2File(file)), (OSError, EOFError)


def _pieces(opener: Callable[[], BufferedIOBase]) -> Iterator[bytes]:
    # read1 hands over each piece as it comes, where read would lose what it had gathered before an error.
    with opener() as file:
        while piece := file.read1(BLOCK_BYTES):
            yield piece


def _zstd_pieces(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Frame by frame, since zstandard's own reader takes a cut-off frame for a whole one."""
    import zstandard

    frame = None
    step = 1 * KIB  # at most 32 MiB come of this
    for block in blocks:
        for start in range(0, len(block), step):
            data = block[start : start + step]
            while data:
                frame = frame or zstandard.ZstdDecompressor().decompressobj()
                piece = frame.decompress(data)
                yield from (piece[at : at + BLOCK_BYTES] for at in range(0, len(piece), BLOCK_BYTES))
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame is not None:
        raise EOFError


def _decoded(head: bytes, blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{name}: {description}")
    if head[257:262] == b"ustar":
        raise InputError(f"{name}: a tar archive; unpack it and name the folder")
    if encoding := _wide_encoding(head):
        blocks = (text.encode("utf-8") for text in codecs.iterdecode(blocks, encoding, "replace"))
    # A log that was rotated by truncation, or cut by a power loss, holds runs of NUL.
    blocks = (block.translate(None, b"\0") if b"\0" in block else block for block in blocks)
    text, blocks = _peek(filter(None, blocks))
    is_weights = head[4:10] == b'\0\0\0\0{"' and head[:2] != b"\0\0"
    controls = len(text) - len(text.translate(None, _NEVER_IN_TEXT))
    if is_weights or controls > max(2, len(text) / 25) or (encoding and _is_noise(text)):
        raise InputError(f"{name}: a binary file, not text")
    return blocks


def _is_noise(text: bytes) -> bool:
    """Any bytes decode as UTF-16, but a log comes out as mostly ASCII."""
    return len(text) > 64 and len(text.decode("ascii", "ignore")) < len(text) / 20


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, ASCII in UTF-16 shows as a NUL in every other byte.
    even, odd, pairs = head[::2].count(0), head[1::2].count(0), len(head) // 2
    if pairs >= 2 and min(even, odd) <= pairs / 20 and max(even, odd) > pairs / 2:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
