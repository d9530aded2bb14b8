"""The samples of one page to a `Scrape`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from vdiag.facts.lines import Line, Seen
from vdiag.facts.metrics import EngineMetrics, Histogram, Scrape
from vdiag.parsers.metrics import names

# vLLM's own two, then those that Prometheus and Ray add when they gather several servers on one page.
_ENGINE_LABELS = ("model_name", "engine", "instance", "pod", "ReplicaId", "WorkerId")
_LARGEST = 2.0**63
_TIMES = (1e9, 1e10)  # seconds since 1970 that a sample can really have


class Sample(NamedTuple):
    name: str  # short
    labels: Mapping[str, str]
    value: float
    time: float | None
    line: Line


def read_scrape(lines: Sequence[Line], time: datetime | None) -> Scrape | None:
    """None for a page with no figure of a vLLM engine."""
    samples = [sample for line in lines for sample in _parsed(line)]
    by_engine: dict[tuple[tuple[str, str], ...], dict[str, list[Sample]]] = {}
    shared: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.name in (names.CACHE_CONFIG, names.RESPONSES, names.STARTED, names.CPU_SECONDS):
            shared.setdefault(sample.name, []).append(sample)
        else:
            labels = tuple((name, sample.labels[name]) for name in _ENGINE_LABELS if name in sample.labels)
            by_engine.setdefault(labels, {}).setdefault(sample.name, []).append(sample)
    engines = [_engine(labels, families) for labels, families in by_engine.items()]
    engines = [engine for engine in engines if engine.gauges or engine.counters or engine.latencies]
    if not engines:
        return None
    stated = next((each.time for each in samples if each.time and _TIMES[0] < each.time < _TIMES[1]), None)
    statuses: dict[str, list[Sample]] = {}
    for sample in shared.get(names.RESPONSES, ()):
        statuses.setdefault(sample.labels.get("status", "")[:1], []).append(sample)
    return Scrape(
        first=lines[0],
        engines=tuple(engines),
        time=datetime.fromtimestamp(stated, UTC).replace(tzinfo=None) if stated else time,
        started=next((sample.value for sample in shared.get(names.STARTED, ())), None),
        cpu_seconds=next((sample.value for sample in shared.get(names.CPU_SECONDS, ())), None),
        responses={f"{digit}xx": _added(found) for digit, found in statuses.items() if digit.isdecimal()},
        cache=_cache(shared[names.CACHE_CONFIG][0]) if names.CACHE_CONFIG in shared else {},
    )


def _parsed(line: Line) -> Iterator[Sample]:
    """A line at a time, so that a damaged one costs only itself, and each figure can cite its own."""
    try:
        found = [sample for family in text_string_to_metric_families(line.text.strip()) for sample in family.samples]
    except (ValueError, IndexError):
        return
    for sample in found:
        name = names.short_name(sample.name)
        label, meant = names.ONLY.get(name or "", ("", None))
        if name and 0 <= sample.value < _LARGEST and sample.labels.get(label) == meant:
            time = None if sample.timestamp is None else float(sample.timestamp)
            yield Sample(name, sample.labels, float(sample.value), time, line)


def _added(samples: Sequence[Sample]) -> Seen[float]:
    return Seen(sum(sample.value for sample in samples), max(samples, key=lambda sample: sample.value).line)


def _engine(labels: tuple[tuple[str, str], ...], families: Mapping[str, Sequence[Sample]]) -> EngineMetrics:
    def figure(spellings: Sequence[str]) -> Seen[float] | None:
        return next((_added(families[name]) for name in spellings if name in families), None)

    def histogram(spellings: Sequence[str]) -> Histogram | None:
        return next(filter(None, (_histogram(name, families) for name in spellings)), None)

    return EngineMetrics(
        labels,
        {key: seen for key, spellings in names.GAUGES.items() if (seen := figure(spellings))},
        {key: seen for key, spellings in names.COUNTERS.items() if (seen := figure(spellings))},
        {key: found for key, spellings in names.LATENCIES.items() if (found := histogram(spellings))},
    )


def _histogram(name: str, families: Mapping[str, Sequence[Sample]]) -> Histogram | None:
    if f"{name}_count" not in families or f"{name}_sum" not in families:
        return None
    buckets: dict[float, float] = {}
    for sample in families.get(f"{name}_bucket", ()):
        try:
            bound = float(sample.labels.get("le", ""))
        except ValueError:
            continue
        if 0 <= bound < _LARGEST or bound == math.inf:
            buckets[bound] = buckets.get(bound, 0) + sample.value
    total = _added(families[f"{name}_sum"])
    return Histogram(total.line, _added(families[f"{name}_count"]).value, total.value, buckets)


def _cache(sample: Sample) -> dict[str, Seen[int]]:
    def whole(label: str) -> int:
        text = sample.labels.get(label, "")
        return int(text) if text.isdecimal() and len(text) < 18 else 0

    stated = {
        "tokens": whole("kv_cache_size_tokens") or whole("num_gpu_blocks") * whole("block_size"),
        "fixed_bytes": whole("kv_cache_memory_bytes"),
    }
    return {name: Seen(value, sample.line) for name, value in stated.items() if value}
