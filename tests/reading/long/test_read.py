"""The long way, with its limits and chunks made small so that a few hundred kilobytes take it."""

import os
import sys
import tracemalloc
from collections import Counter

import pytest

from tests.reading import forms
from tests.reading.forms import saved
from tests.reading.serving import OUT_OF_MEMORY, START_UP, access, crash, header, serving, statistics, traceback
from vdiag.facts.errors import InputError
from vdiag.parsers.traffic import parse_traffic
from vdiag.reading import inputs
from vdiag.reading.document import ScanPlan
from vdiag.reading.long import chunks, helper, read
from vdiag.reading.long.scan import scan
from vdiag.reading.long.survey import Surveyor

PLAN = ScanPlan(frozenset({"is preempted by", 'a "quoted" <word>', "Running:"}), frozenset({"vLLM API server version"}))
FAILING = "500 Internal Server Error"


@pytest.fixture
def read_long(read_bytes, monkeypatch):
    def run(data, chunk_bytes=32_000):
        with monkeypatch.context() as patch:
            for module in (inputs, read):
                patch.setattr(module, "WHOLE_BYTES", 1_000)
            patch.setattr(chunks, "BLOCK_BYTES", chunk_bytes)
            document = read_bytes(data, lambda: PLAN)
        assert "is long" in document.notes[0]
        return document

    return run


def totals(document):
    counts = Counter()
    for responses in parse_traffic(document).responses:
        counts[responses.status] += responses.count
    return counts


def has_in_order(document, wanted):
    return "\n".join(wanted) in "\n".join(line.text for line in document.lines)


CRASHED = [*START_UP, *serving(range(80)), *crash(80), *serving(range(81, 140), FAILING)]


@pytest.mark.parametrize("chunk_bytes", [7_001, 32_000, 170_000, 1_000_000])
def test_the_long_way_gives_a_selection_of_the_short_way_s_lines(chunk_bytes, read_bytes, read_long):
    short, long = read_bytes(saved(CRASHED)), read_long(saved(CRASHED), chunk_bytes)
    assert set(long.lines) < set(short.lines)
    assert [line.number for line in long.lines] == sorted({line.number for line in long.lines})
    assert has_in_order(long, START_UP)
    assert has_in_order(long, crash(80))
    assert totals(long) == totals(short) == {200: 1_600, 500: 1_180}


@pytest.mark.parametrize(
    "form",
    [
        "cri",
        "colour",
        "crlf",
        "utf-16",
        "gzip",
        "coloured docker json-file",
        "google array, newest first",
        "cloudwatch csv",
    ],
)
def test_a_long_log_is_read_in_other_forms_too(form, read_long):
    quoted = header(40) + 'This is a "quoted" <word>'
    document = read_long(forms.FORMS[form]([*CRASHED[:1_000], quoted, *CRASHED[1_000:]]))
    assert has_in_order(document, crash(80))
    assert has_in_order(document, [quoted])
    assert totals(document) == {200: 1_600, 500: 1_180}


def test_a_coloured_status_is_counted(read_long):
    line = 'INFO:     10.0.0.7:1 - "\x1b[1mGET /health HTTP/1.1\x1b[0m" \x1b[31m404 Not Found\x1b[0m'
    assert totals(read_long(saved(START_UP + [line] * 3_000))) == {404: 3_000}


def test_an_error_among_internal_server_errors_is_found(read_long):
    lines = [*serving(range(100), FAILING), "AssertionError", *serving(range(100), FAILING)]
    assert (2_101, "AssertionError") in [(line.number, line.text) for line in read_long(saved(lines)).lines]


def test_a_new_exception_among_many_of_a_known_kind_is_kept_with_its_traceback(read_long):
    rejected = [line for tick in range(150) for line in traceback(tick, f"ValueError: The prompt has {tick} tokens")]
    fault = traceback(151, "KeyError: 'layers.0'")
    document = read_long(saved([*rejected, *fault, *rejected]))
    assert has_in_order(document, fault)
    assert len(document.lines) < len(rejected)


def test_the_last_of_a_message_is_kept_beside_the_first(read_long):
    lines = [line for tick in range(200) for line in (header(tick) + f"Group {tick} is preempted by", *serving([tick]))]
    texts = [line.text for line in read_long(saved(lines + serving(range(200, 300)))).lines]
    assert lines[0] in texts
    assert header(199) + "Group 199 is preempted by" in texts


def test_a_long_crash_loop_keeps_its_first_and_last_runs_and_says_so(read_long):
    runs = [[*START_UP, *crash(tick, f"KeyError: {tick}")] for tick in range(150)]
    document = read_long(saved([line for run in runs for line in run] + START_UP[:2]))
    assert has_in_order(document, runs[0])
    assert has_in_order(document, runs[-2] + runs[-1] + START_UP[:2])
    assert not has_in_order(document, ["KeyError: 40"])
    assert "were passed over" in document.notes[1]


def test_each_run_keeps_its_own_first_fault(read_long):
    lines = [*CRASHED, *CRASHED, *START_UP, *serving(range(200, 280)), *crash(280), *serving(range(281, 340), FAILING)]
    faults = [line.number for line in read_long(saved(lines)).lines if OUT_OF_MEMORY in line.text]
    assert faults == [number for number, line in enumerate(lines, 1) if OUT_OF_MEMORY in line]


def test_thinning_keeps_the_peaks_and_the_moment_of_kv_pressure(read_long):
    lines = [statistics(tick) for tick in range(12_000)]
    lines[3_001] = statistics(3_001, running=250)
    lines[7_001] = statistics(7_001, usage=100.0)
    lines[7_002] = statistics(7_002, waiting=2, usage=98.0)
    lines[7_003] = statistics(7_003, waiting=90)
    samples = parse_traffic(read_long(saved(lines))).samples
    assert len(samples) < 2_000
    assert {3_002, 7_002, 7_003, 7_004, 12_000} <= {sample.line.number for sample in samples}


def test_a_window_does_not_open_inside_a_prompt(read_long):
    prefix = header(50, "DEBUG")
    answer = [
        prefix + "Model output: dear doctor",
        *[prefix + "my lab results"] * 80,
        prefix + "an Error in my lab results",
    ]
    document = read_long(saved([*serving(range(100)), *answer, *serving(range(100))]))
    assert has_in_order(document, [prefix + "Model output: REDACTED"])
    assert not has_in_order(document, ["lab results"])


def test_an_endless_line_is_shortened_and_the_next_lines_keep_their_numbers(read_long):
    document = read_long(saved([START_UP[0], "x" * 3_000_000, "KeyError: 'a'"]), 500_000)
    assert document.lines[-1][1:3] == (3, "KeyError: 'a'")
    assert "was not read" in document.notes[1]


def test_a_fault_at_the_end_of_an_endless_progress_bar_is_found(read_long):
    bar = "\rmodel.safetensors:  12%|#   | 1.2G/9.9G [00:11<01:22, 99MB/s]"
    document = read_long(saved([START_UP[0], bar * 50_000 + "OSError: No space left on device", access()]), 500_000)
    assert (2, "OSError: No space left on device") in [(line.number, line.text) for line in document.lines]


def test_one_huge_json_value_is_refused_with_a_way_out(read_long, monkeypatch):
    monkeypatch.setattr(read, "JSON_BYTES", 100_000)
    with pytest.raises(InputError, match="jq -c"):
        read_long(forms.FORMS["json array"](CRASHED))


def test_memory_does_not_grow_with_the_log(monkeypatch):
    monkeypatch.setattr(helper, "_may_fork", lambda: False)  # how many chunks wait for it depends on the moment
    block = saved([*START_UP, *serving(range(200)), *crash(200)])

    def peak(blocks):
        tracemalloc.start()
        scan("server.log", (block for _ in range(blocks)), PLAN)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(90) < peak(30) + 1_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="the second core is used on Linux only")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("dies", [False, True])
def test_a_second_process_changes_nothing_even_if_it_dies(dies, read_long, monkeypatch):
    alone = read_long(saved(CRASHED), 9_000)
    parent, survey, in_parent = os.getpid(), Surveyor.__call__, []

    def watched(self, data, offset):
        in_parent.append(offset)
        if dies and os.getpid() != parent and len(in_parent) > 3:
            os._exit(1)
        return survey(self, data, offset)

    monkeypatch.setattr(Surveyor, "__call__", watched)
    monkeypatch.setattr(helper, "_may_fork", lambda: True)
    monkeypatch.setattr(helper, "_ALONE_BYTES", 0)
    assert read_long(saved(CRASHED), 9_000) == alone
    assert 0 not in in_parent[:1]
