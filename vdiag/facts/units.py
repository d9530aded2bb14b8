"""Sizes: integer bytes inside, binary units outside."""

KIB = 1024
MIB = 1024**2
GIB = 1024**3

_UNITS = {"b": 1, "k": KIB, "m": MIB, "g": GIB, "t": 1024**4}


def to_bytes(number: str | float, unit: str) -> int:
    """Read a logged size. vLLM and torch mean binary units even where they write "GB"."""
    return round(float(str(number).replace(",", "")) * _UNITS[unit[0].lower()])


def in_gib(size: int | None, digits: int = 2) -> float | None:
    return None if size is None else round(size / GIB, digits)


def size_text(size: float) -> str:
    if abs(size) >= GIB / 2:
        return f"{size / GIB:,.2f} GiB"
    return f"{size / MIB:,.0f} MiB" if abs(size) >= MIB else f"{size:,.0f} B"
