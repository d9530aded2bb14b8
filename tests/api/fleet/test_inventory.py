import os
import shutil
from pathlib import Path

import pytest

from tests.api.fleet.logs import write
from vdiag import InputError
from vdiag.api.fleet.inventory import find_entries
from vdiag.api.fleet.store import opened

RECORDING = Path(__file__).parents[2] / "stored/format-1/recording"


def names(*inputs, output=None):
    return [entry.name for entry in find_entries(inputs, output)]


def test_each_file_at_any_depth_is_an_entry_unless_it_is_hidden(tmp_path):
    write(tmp_path, {"b.log": "x", "a/deep/c": "x", ".git/config": "x", "a/.swap": "x"})
    assert names(tmp_path) == ["a/deep/c", "b.log"]


def test_a_recorded_folder_is_one_entry_and_its_subfolders_are_others(tmp_path):
    shutil.copytree(RECORDING, tmp_path / "run")
    write(tmp_path, {"run/dmesg.txt": "x", "run/more/other.log": "x", "fake/recording.json": "{}", "fake/a.log": "x"})
    entries = {entry.name: entry for entry in find_entries([tmp_path])}

    assert list(entries) == ["fake/a.log", "fake/recording.json", "run", "run/more/other.log"]
    assert entries["run"].members == ("dmesg.txt", "memory.jsonl", "recording.json", "server.log", "snapshot.json")
    assert names(tmp_path / "run") == ["more/other.log", "run"]


def test_links_are_followed_but_count_nothing_twice_and_never_loop(tmp_path):
    logs = write(tmp_path / "logs", {"run5.log": "x"})
    outside = write(tmp_path / "outside", {"far.log": "x"})
    for name, target in {"latest.log": "run5.log", "self": ".", "up": "..", "mount": outside}.items():
        (logs / name).symlink_to(target)
    (outside / "back").symlink_to(logs)

    assert names(logs) == ["mount/far.log", "run5.log"]


def test_what_cannot_be_opened_is_an_entry_with_its_reason(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "broken").symlink_to("absent")
    write(tmp_path, {"report.html": "RuntimeError: quoted"})

    assert {entry.name: entry.problem for entry in find_entries([tmp_path])} == {
        "broken": "no such file or directory",
        "pipe": "a pipe, socket or device, not a file",
        "report.html": "a web page or notebook, not a log",
    }


def test_names_that_print_alike_are_kept_apart(tmp_path):
    write(tmp_path, {"x/a\n.log": "x", "x/a\t.log": "x", "x/a?.log (2)": "x", "y/s.log": "x", "z/s.log": "x"})

    assert len(set(names(tmp_path / "x"))) == 3
    assert names(tmp_path / "y/s.log", tmp_path / "z/s.log") == ["s.log", "s.log (2)"]


def test_no_batchs_output_is_read_back_wherever_it_lies(tmp_path):
    write(tmp_path, {"a.log": "x", "reports/mine.log": "x", "out/notes.txt": "x"})
    for folder in (tmp_path, tmp_path / "yesterday"):
        with opened(folder) as store:
            store.write("diagnoses/a.json", "{}")
            store.write("summary.csv", "file")

    assert names(tmp_path, output=tmp_path / "out") == ["a.log", "reports/mine.log"]
    assert names(tmp_path, output=tmp_path) == ["a.log", "out/notes.txt", "reports/mine.log"]


@pytest.mark.parametrize(("name", "words"), [("absent", "no such file"), (".", "holds no file")])
def test_a_folder_with_nothing_to_read_is_refused(tmp_path, name, words):
    with pytest.raises(InputError, match=words):
        names(tmp_path / name)
