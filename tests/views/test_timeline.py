from tests.views.sections import example, judged
from vdiag.views.timeline import timeline_figure


def traces(tmp_path, text):
    run = judged(tmp_path, text).lead
    figure = timeline_figure(run.run, run.failure)
    return figure, {trace.name: trace for trace in figure.data}


def test_the_failure_is_marked_on_its_rank_at_its_time(tmp_path):
    figure, named = traces(tmp_path, example("no-kernel-image"))
    assert named["Failure"].x == (221,)  # 07:45:12 to 07:48:53
    assert "6" in figure.layout.yaxis.ticktext[named["Failure"].y[0]]


def test_only_workers_are_shown_as_loading_weights(tmp_path):
    figure, named = traces(tmp_path, example("small-kv-cache"))
    weights, rows = named["Weights"], figure.layout.yaxis.ticktext
    assert {rows[row] for row, label in zip(weights.y, weights.text, strict=True) if label} == {
        f"Worker_TP{rank}" for rank in range(4)
    }


def test_days_of_serving_do_not_squeeze_the_start_up(tmp_path):
    crash = (
        "(EngineCore pid=412) ERROR 07-08 14:20:00 [core.py:1] RuntimeError: CUDA error: unspecified launch failure\n"
    )
    figure, named = traces(tmp_path, example("small-kv-cache") + crash)
    assert 393 < named["Failure"].x[0] < figure.layout.xaxis.range[1] < 500
    assert "6.0 days" in figure.layout.xaxis.title.text


def test_an_errors_text_cannot_become_markup_in_its_hover(tmp_path):
    _, named = traces(tmp_path, example("illegal-memory-access").replace("Triton Error", "<a href='x'>$y$</a>"))
    assert "&lt;a href='x'&gt;&#36;y&#36;" in named["Failure"].hovertext[0]
