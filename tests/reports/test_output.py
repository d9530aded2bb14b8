import os
from pathlib import Path

import pytest

from vdiag import InputError
from vdiag.reports.output import write_whole


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    (target := tmp_path / "out.html").write_text("old")

    def full_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_whole(target, "new")
    assert (target.read_text(), list(tmp_path.iterdir())) == ("old", [target])


def test_a_link_stays_a_link_and_a_private_file_stays_private(tmp_path):
    (real := tmp_path / "real").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_whole(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_missing_folders_are_made(tmp_path):
    write_whole(tmp_path / "a" / "b" / "out.html", "é")
    assert (tmp_path / "a" / "b" / "out.html").read_bytes() == "é".encode()


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_whole(pipe, "page")
    assert (os.read(reader, 10), pipe.is_fifo()) == (b"page", True)
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "reason"), [(".", "it is a folder"), ("file/out.html", "is not a folder"), ("x" * 300, "too long")]
)
def test_an_impossible_place_is_refused(tmp_path, name, reason):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=reason):
        write_whole(tmp_path / name, "page")
