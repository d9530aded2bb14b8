"""Write a file whole or not at all, and keep a folder to one writer."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from vdiag.facts.errors import InputError


def check_writable(path: Path) -> None:
    """Refuse before long work what `write_whole` would refuse after it."""
    try:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if path.exists() and not path.is_file():
            return
        folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: {folder} is not a folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: no permission in {folder}")


def write_whole(path: Path, text: str) -> None:
    """Replace the file in one step, making its folder if need be."""
    check_writable(path)
    content = text.encode(errors="replace")
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must be written to, never replaced
            path.write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".vdiag-{secrets.token_hex(6)}.tmp")
        try:
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def lock_folder(descriptor: int, refusal: str) -> None:
    """Hold an open folder until its descriptor is closed, or refuse when another process holds it."""
    import fcntl  # which Windows lacks

    with suppress(OSError):  # some network file systems have no locks
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(refusal) from None
