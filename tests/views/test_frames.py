from tests.views.sections import example, judged
from vdiag.facts.finding import RunVerdict, Verdict
from vdiag.facts.ledger import Ledger
from vdiag.views.frames import ledger_frame, lines_frame, phases_frame


def test_the_frames_hold_the_logs_figures(tmp_path):
    verdict = judged(tmp_path, example("small-kv-cache"))
    lines, phases, ledger = (
        lines_frame(verdict),
        phases_frame(verdict),
        ledger_frame(verdict.lead.ledger).set_index("term"),
    )

    assert lines[lines.message.str.startswith("Available KV")][["process", "rank", "level"]].values.tolist() == [
        ["Worker_TP0", 0, "INFO"]
    ]
    assert phases[phases.process == "APIServer"].seconds.sum() == 393
    assert (round(ledger.gib["weights"], 2), ledger.basis["profiling_peak"]) == (60.92, "derived")
    assert 94.3 < ledger.gib.sum() < 95


def test_a_verdict_without_a_log_gives_empty_frames_with_their_columns():
    verdict = Verdict((RunVerdict(None, "incomplete"),))
    assert [frame.shape for frame in (lines_frame(verdict), phases_frame(verdict), ledger_frame(Ledger()))] == [
        (0, 9),
        (0, 8),
        (0, 7),
    ]
