import json
import subprocess
import sys

import pytest

from vdiag.knowledge.bundled import bundled

GOOD, BAD = (bundled("data") / f"upgrade-{name}.log" for name in ("before", "after"))


def test_the_likeliest_change_and_its_undoing_are_on_one_screen(cli):
    code, out, _ = cli("compare", GOOD, BAD)

    assert code == 0
    assert "The likeliest reason: --max-num-batched-tokens went from not set (2048) to 16384." in out
    assert "docker run" in out
    assert len(out.splitlines()) <= 40


def test_the_json_has_its_documented_keys(cli):
    result = json.loads(cli("compare", GOOD, BAD, "--json")[1])

    assert {"schema_version", "good", "bad", "changes", "undo", "not_compared", "unchanged", "notes"} <= result.keys()
    assert result["bad"].keys() == {"input", "run", "outcome", "cause", "facts"}
    assert result["changes"][0].keys() == {"topic", "name", "good", "bad", "relevance", "why"}
    evidence = result["changes"][0]["bad"]["evidence"]
    assert "16384" in BAD.read_text().split("\n")[evidence["line"] - 1]


@pytest.mark.parametrize(("text", "reason"), [(None, "no such file"), ("", "empty"), ("Dear diary\n", "no log line")])
def test_an_unusable_side_is_named_in_one_line(cli, tmp_path, text, reason):
    if text is not None:
        (tmp_path / "bad.log").write_text(text)
    code, out, error = cli("compare", GOOD, tmp_path / "bad.log")

    assert (code, out, error.count("\n")) == (2, "", 1)
    assert "bad.log" in error
    assert reason in error


def test_standard_input_serves_one_side_only(cli):
    assert cli("compare", "-", "-")[0] == 2


def test_it_loads_nothing_heavy():
    script = f"import sys, vdiag; repr(vdiag.compare({str(GOOD)!r}, {str(BAD)!r})); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    assert not {"pandas", "plotly", "IPython", "prometheus_client"} & set(loaded)
