from vdiag.reports.notebooks import bundled_notebooks, declared_parameters, read_notebook
from vdiag.reports.workspace import prepare_workspace


def inputs_of(path):
    return declared_parameters(read_notebook(path))["inputs"]


def test_every_notebook_is_copied_and_the_postmortem_gets_the_inputs(tmp_path):
    awkward = '/logs/it\'s "a"\\b\nc.log'
    opened = prepare_workspace(tmp_path, [awkward])
    assert {path.stem for path in tmp_path.iterdir()} == bundled_notebooks().keys()
    assert (opened.name, inputs_of(opened)) == ("postmortem.ipynb", [awkward])


def test_edits_survive_and_another_incident_gets_another_postmortem(tmp_path):
    first = prepare_workspace(tmp_path, ["/a.log"])
    first.write_text(first.read_text().replace("Postmortem:", "Our outage:"))
    (tmp_path / "startup.ipynb").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    second = prepare_workspace(tmp_path, ["/b.log"])

    assert (second.name, inputs_of(second)) == ("postmortem-2.ipynb", ["/b.log"])
    assert prepare_workspace(tmp_path, ["/a.log"]) == prepare_workspace(tmp_path, []) == first
    assert {path: path.read_bytes() for path in before} == before
