"""The real command, around small programs that stand in for a server."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import vdiag
from tests.stand_in.machines import card, describe, plug_in
from vdiag.facts.units import MIB
from vdiag.parsers.stored import read_stored
from vdiag.probes import cgroup
from vdiag.reading.sources import expand

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's signals and terminals")

COUNTS_SIGNALS = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, frame: got.append(number))
print("up", flush=True)
while not got:
    time.sleep(0.02)
time.sleep(1)
print("got", len(got))
sys.exit(7)
"""
ECHOES = "import sys\nfor line in sys.stdin: print(line.strip(), flush=True)"


def recorder(folder, program, *options):
    return [sys.executable, "-m", "vdiag", "record", "-o", folder, *options, "--", sys.executable, "-c", program]


@contextmanager
def running(folder, program):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(recorder(folder, program), text=True, bufsize=1, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def stored(folder):
    return read_stored(expand([folder]).sources)


def echo(process, word):
    print(word, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_output_passes_untouched_and_is_saved_redacted(tmp_path):
    program = r"""
import os, time
os.write(1, b"\x1b[1;36mkey: --api-key sk-split")
time.sleep(0.2)
os.write(1, b"-in-two\x1b[0m\n\xff 10%\r 20%\r\nbare " + os.environ["HF_TOKEN"].encode() + b"\nno newline")
os.write(2, b"to stderr\n")
raise SystemExit(3)
"""
    env = {**os.environ, "HF_TOKEN": "plain-words-only"}
    done = subprocess.run(recorder(tmp_path, program), capture_output=True, env=env)
    assert done.returncode == 3
    assert (
        done.stdout
        == b"\x1b[1;36mkey: --api-key sk-split-in-two\x1b[0m\n\xff 10%\r 20%\r\nbare plain-words-only\nno newline"
    )
    assert done.stderr.startswith(b"to stderr\n")
    log = (tmp_path / "server.log").read_bytes().decode()
    assert log.replace("to stderr\n", "") == "key: --api-key REDACTED\n\ufffd 10%\r 20%\r\nbare REDACTED\nno newline\n"
    assert not any("plain-words-only" in path.read_text() for path in tmp_path.iterdir())


def test_a_failure_gets_its_verdict_on_standard_error(tmp_path):
    done = subprocess.run(
        recorder(tmp_path, "raise OSError(98, 'Address already in use')"), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "host.port_in_use" in done.stderr


def test_a_silent_kill_is_recorded_and_the_folder_can_be_diagnosed(tmp_path):
    recorded = vdiag.record([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"], output=tmp_path)
    ending = stored(tmp_path).recording.ending
    assert (recorded.exit_code, ending.code, ending.signal, ending.stopped_by) == (137, 137, "SIGKILL", None)
    assert vdiag.diagnose(tmp_path).outcome == "failed"


def test_the_oom_killer_is_seen_in_the_cgroup(monkeypatch, tmp_path):
    monkeypatch.setattr(cgroup, "oom_kills", lambda: 4 + (tmp_path / "struck").exists())
    vdiag.record(["sh", "-c", f"sleep 0.5; touch {tmp_path}/struck; exit 1"], output=tmp_path / "run")
    assert [event.kind for event in stored(tmp_path / "run").events] == ["oom_kill", "exit"]
    assert vdiag.diagnose(tmp_path / "run").cause == "host.oom_killed"


@pytest.mark.parametrize(("number", "send"), [("SIGTERM", os.kill), ("SIGINT", os.kill), ("SIGINT", os.killpg)])
def test_a_signal_reaches_the_command_once(tmp_path, number, send):
    with running(tmp_path, COUNTS_SIGNALS) as process:
        assert process.stdout.readline() == "up\n"
        send(process.pid, signal.Signals[number])
        assert (process.stdout.read(), process.wait()) == ("got 1\n", 7)
    assert stored(tmp_path).recording.ending.stopped_by == number
    assert (tmp_path / "server.log").read_text() == "up\ngot 1\n"


def test_the_server_outlives_a_killed_recorder_and_is_still_logged(tmp_path):
    with running(tmp_path, ECHOES) as process:
        assert echo(process, "before") == "before"
        process.kill()
        process.wait()
        assert echo(process, "after") == "after"
        wait_for(lambda: (tmp_path / "server.log").read_text() == "before\nafter\n")
    found = stored(tmp_path)
    assert found.recording.ending is None
    assert "no ending was recorded" in found.notes[0]


def test_the_server_outlives_a_killed_relay_and_sampler(tmp_path):
    with running(tmp_path, ECHOES) as process:
        assert echo(process, "before") == "before"
        wait_for(lambda: len(psutil.Process(process.pid).children()) == 3)
        for helper in psutil.Process(process.pid).children():
            if ECHOES not in helper.cmdline():
                helper.kill()
                # A process that is being killed can still take a line with it.
                wait_for(lambda helper=helper: is_gone(helper))
        assert echo(process, "after") == "after"
        process.stdin.close()
        assert process.wait() == 0


def test_output_still_flows_when_the_log_cannot_grow(tmp_path):
    limited = ["sh", "-c", 'ulimit -f 100; exec "$@"', "sh", *recorder(tmp_path, "for n in range(50_000): print(n)")]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, [str(number) for number in range(50_000)])
    assert "the log is no longer being saved" in done.stderr


def test_a_process_left_behind_does_not_hold_the_recorder(tmp_path):
    with running(tmp_path, "import subprocess; subprocess.Popen(['sleep', '600']); raise SystemExit(5)") as process:
        assert process.wait(60) == 5


def test_a_terminal_stays_a_terminal(tmp_path):
    ours, theirs = os.openpty()
    program = "import sys; print(sys.stdout.isatty(), sys.stderr.isatty())"
    subprocess.run(recorder(tmp_path, program), stdout=theirs, stderr=theirs, check=True)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.startswith(b"True True\r\n")
    assert (tmp_path / "server.log").read_bytes() == b"True True\n"


def test_gpu_memory_is_followed_beside_a_hung_gpu(monkeypatch, tmp_path):
    plug_in(monkeypatch, tmp_path, card("H100"), card("H100"))
    describe(tmp_path / "loaded.txt", card("H100", "hang"), card("H100", "busy", 60000))
    samples = tmp_path / "run/memory.jsonl"
    wait = "n=0; until grep -qs '\"1\": {}' {} || [ $((n+=1)) -gt 300 ]; do sleep 0.1; done"
    steps = [wait.format(0, samples), f"mv {tmp_path}/loaded.txt $STAND_IN_MACHINE", wait.format(60000 * MIB, samples)]
    vdiag.record(["sh", "-c", "; ".join(steps)], output=tmp_path / "run")
    recording = stored(tmp_path / "run").recording
    used = [sample.gpus[1] for sample in recording.samples if 1 in sample.gpus]
    assert (used[0], used[-1], recording.gpu_totals[1]) == (0, 60000 * MIB, 81559 * MIB)
    assert recording.samples[-1].process > 0


def test_a_fault_in_the_probe_does_not_stop_the_launch(monkeypatch, tmp_path, capfd):
    monkeypatch.setattr("vdiag.api.record.take_snapshot", lambda *arguments: 1 / 0)
    assert vdiag.record("WORD=started sh -c 'echo $WORD'", output=tmp_path).exit_code == 0
    assert capfd.readouterr() == ("started\n", "vdiag: the machine was not probed: division by zero\n")


def test_an_earlier_recording_is_kept_aside(tmp_path):
    for word in ("first", "second"):
        vdiag.record(["echo", word], output=tmp_path)
    assert [(tmp_path / name).read_text() for name in (".earlier/1/server.log", "server.log")] == [
        "first\n",
        "second\n",
    ]
    assert stored(tmp_path).command == "echo second"


def test_anonymize_gives_a_user_one_alias_in_every_file(tmp_path):
    vdiag.record(["echo", "/home/margaret/model"], output=tmp_path, anonymize=True)
    logged = (tmp_path / "server.log").read_text().strip()
    assert "margaret" not in logged
    assert json.loads((tmp_path / "recording.json").read_text())["command"] == f"echo {logged}"


@pytest.mark.parametrize(
    ("folder", "words", "message"),
    [
        ("new", [], "name the command"),
        ("new", ["no-such-program"], "no such program"),
        ("server.log", ["true"], "it is a file"),
        (".", ["true"], "a server.log that vdiag did not write"),
    ],
)
def test_bad_usage_gets_one_line_and_loses_nothing(cli, tmp_path, folder, words, message):
    (tmp_path / "server.log").write_text("mine")
    code, _, error = cli("record", "-o", tmp_path / folder, "--", *words)
    assert (code, error.count("\n")) == (2, 1)
    assert message in error
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("server.log", "mine")]
