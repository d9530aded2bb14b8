"""This process's memory cgroup, version 1 or 2."""

from collections.abc import Iterator
from pathlib import Path

_UNLIMITED = 1 << 60  # version 1 writes a huge number for "no limit"


def memory_limit(root: Path = Path("/")) -> int | None:
    """The lowest limit on the way up, since each level binds those below it."""
    texts = (_read(folder / name) for folder in _folders(root) for name in ("memory.max", "memory.limit_in_bytes"))
    return min((int(text) for text in texts if text.isdecimal() and int(text) < _UNLIMITED), default=None)


def oom_kills(root: Path = Path("/")) -> int | None:
    """How many of the cgroup's processes the kernel has killed for lack of memory."""
    for folder in _folders(root):
        for row in (_read(folder / "memory.events") or _read(folder / "memory.oom_control")).splitlines():
            if row.startswith("oom_kill "):
                return int(row.split()[1])
    return None


def _folders(root: Path) -> Iterator[Path]:
    """Innermost first. A container sees only the top of the path that it is told."""
    for row in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = row.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / level for level in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
