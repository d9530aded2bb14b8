from datetime import datetime, timedelta

from tests.reading.serving import access, statistics
from vdiag.parsers.traffic import MOST_SAMPLES, parse_traffic
from vdiag.reading.inputs import read_text


def traffic(*lines):
    return parse_traffic(read_text("\n".join(lines), "server.log"))


def test_a_v1_statistics_line_gives_every_figure():
    (sample,) = traffic(
        "(APIServer pid=1) INFO 06-26 07:03:10 [loggers.py:271] Engine 002: Avg prompt throughput: 12.5 tokens/s, Avg generation"
        " throughput: 80.1 tokens/s, Running: 3 reqs, Waiting: 9 reqs, Deferred: 1 reqs, Preemptions: 4, GPU KV cache usage: 99.2%,"
        " Prefix cache hit rate: 12.0%, External prefix cache hit rate: 50.0%"
    ).samples
    assert (sample.time, sample.engine) == (datetime(2000, 6, 26, 7, 3, 10), 2)
    assert (sample.prompt_tokens_per_s, sample.generation_tokens_per_s) == (12.5, 80.1)
    assert (sample.running, sample.waiting, sample.preemptions) == (3, 9, 4)
    assert (sample.kv_usage, sample.prefix_hit_rate) == (0.992, 0.12)


def test_v0_s_pending_is_the_queue_and_its_swap_space_is_not_the_cache():
    (sample,) = traffic(
        "INFO 03-17 15:30:00 metrics.py:455] Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 7.0 tokens/s,"
        " Running: 2 reqs, Swapped: 1 reqs, Pending: 5 reqs, GPU KV cache usage: 40.0%, CPU KV cache usage: 3.0%."
    ).samples
    assert (sample.waiting, sample.swapped, sample.kv_usage, sample.prefix_hit_rate) == (5, 1, 0.4, None)


def test_a_line_that_is_cut_off_leaves_the_rest_unknown():
    (sample,) = traffic(statistics(0).partition(" reqs, Waiting")[0]).samples
    assert (sample.running, sample.waiting, sample.kv_usage) == (3, None, None)


def test_access_lines_are_counted_by_status_between_other_lines():
    found = traffic(access(), statistics(0), access(), access("400 Bad Request"), access())
    assert [(each.status, each.count, each.line.number) for each in found.responses] == [
        (200, 1, 1),
        (200, 2, 3),
        (400, 1, 4),
    ]
    assert [each.time for each in found.responses] == [None, found.samples[0].time, found.samples[0].time]


def test_time_runs_on_into_the_new_year():
    before, after = (statistics(0).replace("05-17 08:01:01", time) for time in ("12-31 23:59:55", "01-01 00:00:05"))
    first, second = traffic(before, after).samples
    assert second.time - first.time == timedelta(seconds=10)


def test_long_series_are_thinned_with_their_peaks_and_totals():
    lines = [line for tick in range(5_000) for line in (statistics(tick, waiting=70 * (tick == 2_345)), access())]
    found = traffic(*lines)
    assert len(found.samples) <= MOST_SAMPLES
    assert max(sample.waiting for sample in found.samples) == 70
    assert len(found.responses) < sum(each.count for each in found.responses) == 5_000
