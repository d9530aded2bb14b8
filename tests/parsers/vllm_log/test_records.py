import pytest

from vdiag.facts.lines import Line
from vdiag.parsers.vllm_log.records import is_prose, name_processes, split_record, split_records


def split(text):
    return split_record(Line("a.log", 1, text))


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("INFO 03-17 15:26:45 api_server.py:912] hi", ("", None, None, "INFO", "api_server.py:912")),
        (
            "(Worker_DP0_TP3_EP3 pid=9) ERROR 05-17 08:09:19 [v1/x.py:2] hi",
            ("Worker_DP0_TP3_EP3", 9, 3, "ERROR", "v1/x.py:2"),
        ),
        ("(VllmWorker rank=6 pid=223) WARNING 05-27 22:32:47 [x.py:5] hi", ("VllmWorker", 223, 6, "WARNING", "x.py:5")),
        (
            "(EngineCore pid=1) (RayWorkerWrapper pid=7, ip=10.0.0.2) hi [repeated 3x across cluster]",
            ("RayWorkerWrapper", 7, None, "", ""),
        ),
        (
            "[rank2]:[E626 23:10:17.921 ProcessGroupNCCL.cpp:1896] hi",
            ("", None, 2, "ERROR", "ProcessGroupNCCL.cpp:1896"),
        ),
        ("(APIServer pid=1) INFO:     hi", ("APIServer", 1, None, "INFO", "")),
        ("2026-06-26 07:01:39,906 - INFO - autotuner.py:622 - hi", ("", None, None, "INFO", "autotuner.py:622")),
        ("<some wrapper> ERROR 05-17 08:09:19 [x.py:2] hi", ("", None, None, "ERROR", "x.py:2")),
    ],
)
def test_prefixes_are_split_off(text, parts):
    record = split(text)
    assert (record.process, record.pid, record.rank, record.level, record.location) == parts
    assert record.message == "hi"


def test_time_runs_on_over_new_year():
    first, second = split_records(
        [Line("a", 1, "INFO 12-31 23:59:58 [x.py:1] a"), Line("a", 2, "INFO 01-01 00:00:03 [x.py:1] b")]
    )
    assert (second.time - first.time).total_seconds() == 5


def test_an_impossible_date_is_no_time():
    assert split("INFO 13-45 25:00:00 [x.py:1] a").time is None


def test_a_process_has_one_name_and_no_two_share_one():
    texts = ["(Worker pid=5) a", "(Worker_TP0 pid=5) b", "(VllmWorkerProcess pid=7) c", "(VllmWorkerProcess pid=8) d"]
    names = [record.process for record in name_processes(map(split, texts))]
    assert names == ["Worker_TP0", "Worker_TP0", "VllmWorkerProcess pid 7", "VllmWorkerProcess pid 8"]


@pytest.mark.parametrize(
    ("text", "prose"),
    [
        ("I am seeing CUDA out of memory", True),
        ("[Bug]: no kernel image is available", True),
        ("Does it need a newer driver for this?", True),
        ("OSError: We couldn't connect to the hub", False),
        ("ValueError: I/O operation on closed file", False),
        ("2 Workers killed due to memory pressure (OOM) over the last time period", False),
    ],
)
def test_prose_is_told_from_output(text, prose):
    assert is_prose(split(text)) is prose
