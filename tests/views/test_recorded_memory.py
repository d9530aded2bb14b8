from datetime import datetime

from tests.views.sections import Page, example, judged
from vdiag.facts.recording import Ending, MemorySample, Recording
from vdiag.facts.units import GIB
from vdiag.views.recorded_memory import recorded_memory, thinned
from vdiag.views.sections import as_html

SAMPLES = (MemorySample(0, {0: 0, 1: 0}, GIB), MemorySample(300, {0: 60 * GIB, 1: 88 * GIB}, 9 * GIB))


def shown(tmp_path, started):
    run = judged(tmp_path, example("small-kv-cache")).lead.run
    return Page(as_html(recorded_memory(Recording("vllm serve m", started, SAMPLES), run)))


def test_the_peak_is_named_and_the_phases_begin_where_the_log_does(tmp_path):
    page = shown(tmp_path, datetime(2026, 7, 2, 14, 19, 48))
    assert "peaked at 88.00 GiB, on GPU 1, after 300 s" in page.text
    assert page.figures[0]["layout"]["shapes"][0]["x0"] == 12


def test_phases_are_left_out_when_the_clocks_disagree(tmp_path):
    assert "shapes" not in shown(tmp_path, datetime(2026, 7, 2, 9, 19, 48)).figures[0]["layout"]


def test_a_kill_is_marked_on_both_figures():
    killed = Recording("vllm serve m", datetime(2026, 7, 2), SAMPLES, ending=Ending(137, 301, "SIGKILL"))
    marks = [figure["layout"]["annotations"][0] for figure in Page(as_html(recorded_memory(killed, None))).figures]
    assert [(mark["x"], mark["text"]) for mark in marks] == [(301, "SIGKILL")] * 2


def test_thinning_keeps_a_spike_of_one_sample():
    points = thinned([(second, 99 if second == 54_321 else 1) for second in range(100_000)])
    assert len(points) < 700
    assert {(0, 1), (54_321, 99), (99_999, 1)} <= set(points)
