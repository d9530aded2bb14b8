import pytest
from nbformat.v4 import new_code_cell, new_notebook

from vdiag import InputError
from vdiag.reports.notebooks import checked_parameters, find_notebook, read_notebook

SOURCE = '%load_ext autoreload\ninputs = []\nanonymize = False\nversion: str = ""\nusers = 8  # at once\nsize = None'
NOTEBOOK = new_notebook(cells=[new_code_cell(SOURCE, metadata={"tags": ["parameters"]})])


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("version", "0.10", "0.10"),
        ("users", "12", 12),
        ("anonymize", "false", False),
        ("anonymize", "True", True),
        ("inputs", "a.log", ["a.log"]),
        ("inputs", "2026", ["2026"]),
        ("inputs", '["a", "b"]', ["a", "b"]),
        ("size", "2.5", 2.5),
        ("size", "H100", "H100"),
    ],
)
def test_a_text_value_takes_the_type_of_the_default(name, text, value):
    assert repr(checked_parameters(NOTEBOOK, {name: text})) == repr({name: value})


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"user": "3"}, "no parameter 'user': it has inputs"),
        ({"users": "many"}, "a number"),
        ({"anonymize": "maybe"}, "true or false"),
    ],
)
def test_a_parameter_that_would_be_ignored_or_misread_is_refused(given, reason):
    with pytest.raises(InputError, match=reason):
        checked_parameters(NOTEBOOK, given)


def test_a_notebook_without_parameters_cannot_promise_to_anonymize():
    with pytest.raises(InputError, match='a cell tagged "parameters"'):
        checked_parameters(new_notebook(), {"anonymize": True})


def test_an_unknown_name_lists_the_bundled_notebooks():
    with pytest.raises(InputError, match="postmortem"):
        find_notebook("postmortum")


@pytest.mark.parametrize("content", [b"", b"[]", b'{"cells": 3, "nbformat": 4}', b"\xff\x00", b"INFO a log"])
def test_a_file_that_is_no_notebook_is_refused(tmp_path, content):
    (path := tmp_path / "mine.ipynb").write_bytes(content)
    with pytest.raises(InputError, match="is not a Jupyter notebook"):
        read_notebook(path)


def test_a_notebook_saved_on_windows_reads_the_same(tmp_path):
    original = find_notebook("postmortem")
    (path := tmp_path / "mine.ipynb").write_bytes(b"\xef\xbb\xbf" + original.read_bytes().replace(b"\n", b"\r\n"))
    assert read_notebook(path) == read_notebook(original)
