import gzip
from datetime import datetime

import pytest

from tests.metrics_pages import FOREIGN, histogram, page, statistics
from vdiag.api.evidence import gather
from vdiag.parsers.metrics import long, parse_metrics
from vdiag.reading import inputs
from vdiag.reading.inputs import read_text


def parsed(text):
    return parse_metrics(read_text(text, "metrics.txt").lines)


def figures(engine):
    return {name: seen.value for name, seen in {**engine.gauges, **engine.counters}.items()}


def test_each_figure_cites_its_line():
    (scrape,) = parsed(page(3, 5, 0.25)).scrapes
    waiting = scrape.engines[0].gauges["waiting"]

    assert (waiting.value, waiting.line.number) == (5, 4)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ('vllm:gpu_cache_usage_perc{model_name="m"} 0.5', "kv_usage"),
        ('vllm:kv_cache_usage_perc{engine="0"} 0.5', "kv_usage"),
        ('vllm_kv_cache_usage_perc{engine="0"} 0.5', "kv_usage"),
        ('ray_vllm_kv_cache_usage_perc{WorkerId="a1"} 5e-1', "kv_usage"),
        ('vllm:gpu_prefix_cache_hits_total{engine="0"} 0.5', "prefix_hits"),
        ('vllm:prefix_cache_hits_total{engine="0"} 0.5', "prefix_hits"),
        ('vllm:gpu_prefix_cache_hit_rate{model_name="m"} 0.5', "prefix_hit_rate"),
        ('vllm:num_requests_swapped{model_name="a, \\"b\\" }"} 0.5', "swapped"),
    ],
)
def test_old_and_new_names_give_the_same_figure(line, name):
    assert figures(parsed(line).scrapes[0].engines[0]) == {name: 0.5}


def test_a_release_with_both_names_is_not_counted_twice():
    text = page(usage=0.4) + 'vllm:gpu_cache_usage_perc{engine="0",model_name="m"} 0.4\n'
    text += histogram("time_per_output_token_seconds", 2, {"+Inf": 10})
    text += histogram("inter_token_latency_seconds", 2, {"+Inf": 10})
    (engine,) = parsed(text).scrapes[0].engines

    assert (engine.gauges["kv_usage"].value, engine.latencies["next_token"].count) == (0.4, 10)


def test_reasons_to_finish_add_up_and_only_deferred_requests_count_as_deferred():
    text = """vllm:request_success_total{engine="0",finished_reason="stop"} 7.0
vllm:request_success_total{engine="0",finished_reason="length"} 2.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 11.0
vllm:num_requests_waiting_by_reason{engine="0",reason="deferred"} 1.0"""

    assert figures(parsed(text).scrapes[0].engines[0]) == {"finished": 9, "deferred": 1}


def test_engines_stay_apart_and_a_repeated_series_starts_a_page():
    scrapes = parsed(page(1) + page(2, engine=1) + page(3) + page(4, engine=1)).scrapes

    assert [[engine.gauges["running"].value for engine in each.engines] for each in scrapes] == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "stamp",
    [
        "# 2026-03-01T12:00:00",
        "# 2026-03-01T13:00:00+01:00",
        "2026-03-01T12:00:00+00:00",
        "# 1772366400",
        "Sun Mar  1 12:00:00 UTC 2026",
        "HTTP/1.1 200 OK\ndate: Sun, 01 Mar 2026 12:00:00 GMT\nserver: uvicorn\n",
    ],
)
def test_a_time_before_a_page_is_the_pages(stamp):
    assert [scrape.time for scrape in parsed(f"{stamp}\n{page()}").scrapes] == [datetime(2026, 3, 1, 12)]


def test_a_samples_own_timestamp_counts():
    assert parsed("vllm:num_requests_running 1 1772366400000").scrapes[0].time == datetime(2026, 3, 1, 12)


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1.0", "1e400", "1.2.3"])
def test_a_value_that_is_no_count_is_unknown_and_costs_nothing_else(value):
    text = f'vllm:num_requests_running {value}\nvllm:num_requests_waiting 2\nvllm:kv_cache_usage_perc{{engine="0'

    assert figures(parsed(text).scrapes[0].engines[0]) == {"waiting": 2}


def test_a_foreign_page_is_neither_a_scrape_nor_a_log():
    text = parsed(FOREIGN + "process_cpu_seconds_total 3.0\n")

    assert (text.scrapes, len(text.claimed)) == ((), 4)
    assert "none of vLLM's load figures" in text.notes[0]


def test_a_page_pasted_under_a_log_leaves_the_log_alone():
    text = parsed("retries 3\n" + statistics((1, 0, 5, 0, 10)) + page(1))

    assert min(line.number for line in text.claimed) == 3


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"Here it is:\n```\n{text}```\n".encode(),
        lambda text: "".join(f"    {line}\n" for line in text.splitlines()).encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, saved):
    (path := tmp_path / "metrics").write_bytes(saved(page(3, 5, 0.25, at=0) + page(4, 6, 0.5, at=10)))

    assert [(each.time.second, figures(each.engines[0])["waiting"]) for each in gather([path]).scrapes] == [
        (0, 5),
        (10, 6),
    ]


def test_a_long_file_keeps_whole_evenly_spaced_pages_and_its_last(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "WHOLE_LINES", 100)
    monkeypatch.setattr(long, "MOST_PAGES", 16)
    (path := tmp_path / "metrics").write_text("".join(page(at, at=at, generation_tokens=at) for at in range(100)))
    incident = gather([path])

    assert [figures(each.engines[0])["generation_tokens"] for each in incident.scrapes] == [*range(0, 100, 8), 99]
    assert all(
        figures(each.engines[0])["running"] == 60 * each.time.minute + each.time.second for each in incident.scrapes
    )
    assert "of 100 metrics pages, 14" in incident.notes[0]


def test_pages_inside_a_long_log_are_passed_over_and_not_misread(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "WHOLE_LINES", 100)
    (path := tmp_path / "server.log").write_text(statistics(*[(1, 0, 5, 0, 10)] * 200) + page(1))
    incident = gather([path])

    assert (incident.scrapes, len(incident.runs)) == ((), 1)
    assert any("metrics pages were passed over" in note for note in incident.notes)


def test_real_pages_have_every_figure(shared):
    paths = [*(shared / "samples").glob("*.prom"), *(shared / "real-vllm" / "server").glob("metrics-*")]
    scrapes = gather(paths).scrapes

    assert len(scrapes) == len(paths) > 0
    for scrape in scrapes:
        (engine,) = scrape.engines
        assert {"running", "waiting", "kv_usage", "preemptions", "prefix_hits", "finished"} <= figures(engine).keys()
        assert len(engine.latencies) == 5
        assert all(each.buckets[float("inf")] == each.count for each in engine.latencies.values())
        assert scrape.cache["tokens"].value > 1000
