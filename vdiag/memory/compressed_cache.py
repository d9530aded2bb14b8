"""The cache of compressed attention (DeepSeek-V4), whose groups pack pages of several sizes into one block."""

from collections import Counter
from typing import NamedTuple

from vdiag.knowledge import memory_defaults as since
from vdiag.memory.engine import Engine
from vdiag.memory.geometry import Compression, Geometry

_BLOCK = 256  # tokens, before compression
_WINDOW_BLOCK = 64
_LIGHT_STATE_BLOCK, _HEAVY_STATE_BLOCK = 4, 8
_ALIGNMENT = 576


class PackedGroup(NamedTuple):
    block: int  # tokens
    window: int  # 0: it keeps every token
    pages: Counter[int]  # how many there are of each size

    @property
    def size(self) -> int:
        return sum(page * count for page, count in self.pages.items())


def packed_groups(geometry: Geometry, compression: Compression, mixers: str, engine: Engine) -> list[PackedGroup]:
    """Of these layers. The compressed tokens come first, then the windows and the compressors' partial sums."""
    dim, index_dim = geometry.attention.dim, geometry.index.dim if geometry.index else 0
    token = dim + compression.rope_dim + 8  # FP8, but for the RoPE part, and its scales
    light, heavy = mixers.count("I"), mixers.count("F")
    entries = _BLOCK // compression.light
    latent_page, index_page = _aligned(entries * token), _aligned(entries * (index_dim + 4))
    compressed = Counter({latent_page: light, index_page: light})
    compressed[_aligned(max(1, _BLOCK // compression.heavy) * token)] += heavy

    def state_page(block: int, values: int) -> int:
        """A value and a score in float32. At first it was padded to a page of the compressed tokens."""
        page = _aligned(block * 2 * values * 4)
        larger = [size for size in compressed if size >= page]
        return min(larger) if larger and engine.release < since.PACKED_PAGES else page

    # A light compressor's windows overlap, which doubles both its state and its reach.
    light_pages = [state_page(_LIGHT_STATE_BLOCK, 2 * values) for values in (dim, index_dim)]
    kinds = [
        (len(mixers), _WINDOW_BLOCK, geometry.window, [_aligned(_WINDOW_BLOCK * token)]),
        (light, _LIGHT_STATE_BLOCK, 2 * compression.light, light_pages),
        (heavy, _HEAVY_STATE_BLOCK, compression.heavy, [state_page(_HEAVY_STATE_BLOCK, dim)]),
    ]
    size = _least_padding([layers for layers, *_ in kinds], least=max(light, 1))
    groups = [PackedGroup(_BLOCK, 0, +compressed)]
    for layers, block, window, pages in kinds:
        count = -(-layers // size)
        groups += [PackedGroup(block, window, Counter(pages * len(range(n, layers, count)))) for n in range(count)]
    return [group for group in groups if group.size]


def block_bytes(groups: list[PackedGroup], engine: Engine) -> int:
    if engine.release >= since.PACKED_PAGES:
        return max(group.size for group in groups)
    slots: Counter[int] = Counter()
    for group in groups:
        slots |= group.pages
    if engine.release < since.SLOTS_BY_PAGE_SIZE:
        return sum(slots.keys()) * max(slots.values())
    return sum(page * count for page, count in slots.items())


def _least_padding(counts: list[int], least: int) -> int:
    """The layers to a group that leave the fewest places empty; the most layers, in a tie."""
    return min(range(max(*counts, least), least - 1, -1), key=lambda size: sum(-count % size for count in counts))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
