import base64

from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from vdiag.reports.page import MAX_BYTES, to_page
from vdiag.views.sections import FIGURE_TYPE

SECRET = "hf_" + "Zq7" * 12
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def shows(data):
    return new_code_cell("hidden_code()", outputs=[new_output("display_data", data=data)])


def page_of(tmp_path, *cells):
    return to_page(new_notebook(cells=list(cells)), tmp_path / "mine.ipynb")


def test_notes_and_outputs_are_kept_and_code_and_instructions_are_not(tmp_path):
    page = page_of(
        tmp_path,
        new_markdown_cell("# Tuesday's <outage>\n\nWe **rolled back**."),
        new_markdown_cell("Click here", metadata={"tags": ["lab-only"]}),
        new_code_cell(
            "hidden_code()",
            outputs=[new_output("stream", text="a < b"), new_output("stream", name="stderr", text="noise")],
        ),
        shows({"text/markdown": "*computed*", "text/plain": "<Markdown>"}),
        shows({"image/png": PIXEL, "text/plain": "<Figure>"}),
    )
    for kept in ("&lt;outage&gt;</title>", "<strong>rolled back</strong>", "a &lt; b", "<em>computed</em>", PIXEL):
        assert kept in page
    for dropped in ("hidden_code", "Click here", "noise"):
        assert dropped not in page


def test_pictures_in_notes_are_embedded(tmp_path):
    (tmp_path / "graph.png").write_bytes(base64.b64decode(PIXEL))
    pasted = new_markdown_cell("![b](attachment:b.png)", attachments={"b.png": {"image/png": PIXEL}})
    assert page_of(tmp_path, new_markdown_cell("![a](graph.png)"), pasted).count(PIXEL) == 2


def test_a_secret_that_the_users_own_cells_show_is_removed(tmp_path):
    text = f"HF_TOKEN={SECRET}"
    page = page_of(
        tmp_path,
        new_markdown_cell(text),
        new_code_cell(text, outputs=[new_output("stream", text=text)]),
        *(shows({kind: text}) for kind in ("text/html", "text/plain", "text/markdown")),
        shows({FIGURE_TYPE: {"data": [{"name": text}]}}),
    )
    assert SECRET not in page
    assert page.count("HF_TOKEN=") == 6


def test_plotly_is_embedded_only_where_there_is_a_figure(tmp_path):
    assert len(page_of(tmp_path, shows({"text/plain": "words"}))) < 100_000


def test_the_largest_outputs_give_way_to_keep_the_page_small(tmp_path):
    page = page_of(tmp_path, shows({"text/plain": "the verdict"}), shows({"image/png": "A" * MAX_BYTES}))
    assert len(page.encode()) < MAX_BYTES
    assert "the verdict" in page
    assert "left out here" in page
