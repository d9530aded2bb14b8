"""What must hold for any input. The examples are the same on every run."""

import json
import string
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import vdiag
from tests.reading import forms
from tests.reading.forms import LOG, saved
from tests.reading.serving import START_UP, crash, header, serving, statistics, traceback
from tests.reading.test_clean import UNTOUCHED
from tests.reading.test_redact import PROMPTS, SECRETS
from vdiag.facts.errors import InputError
from vdiag.reading import inputs
from vdiag.reading.long import chunks

seeded = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

COMMAND = "docker run --gpus all -e NCCL_DEBUG=INFO vllm/vllm-openai:v0.11.0 --model acme/large-70b -tp 2"
REJECTED = "ValueError: This model's maximum context length is 32768 tokens. However, you requested 40000 tokens."
LOGS = {
    "memory.weights_oom": LOG,
    "memory.runtime_oom": [*START_UP, *serving(range(3)), *crash(3)],
    "host.port_in_use": [*LOG[:2], *LOG[12:15], "OSError: [Errno 98] Address already in use"],
    None: [*START_UP, *serving(range(3))],
}
LONG_LOGS = {
    "memory.runtime_oom": [*START_UP, *serving(range(70)), *crash(70), *serving(range(71, 140), "500 Internal Server Error")],
    "unknown": [*START_UP, *serving(range(60)), *traceback(60, REJECTED), *crash(61, "KeyError: 7"), *serving(range(62, 99), "500 Oops")],
    "serving.kv_pressure": [*START_UP, *serving(range(70)), *(statistics(t, 9, t, 99.8) for t in range(70, 110)), *serving(range(110, 170))],
    "memory.weights_oom": [*START_UP, *serving(range(99)), *(line.replace("08:00:", "09:00:") for line in LOG)],
    None: [*START_UP, *serving(range(140))],
}  # fmt: skip
PIECES = sorted(
    {line for log in LOGS.values() for line in log}
    | {line for text in (*UNTOUCHED.values(), *SECRETS, *PROMPTS, COMMAND) for line in text.split("\n")}
    | {form(LOG).decode("utf-8", "replace")[:300] for form in forms.FORMS.values()}
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "server.log"


@pytest.fixture
def verdict(cli, path):
    def run(data):
        path.write_bytes(data)
        answer = json.loads(cli("diagnose", path, "--json")[1])
        return answer["cause"], answer["outcome"], answer["phase"], answer["facts"], len(answer["runs"])

    return run


@st.composite
def damaged_lines(draw):
    line = draw(st.sampled_from(PIECES)).encode()
    start, length = draw(st.integers(0, len(line))), draw(st.sampled_from([0, 1, 4, 999]))
    junk = draw(
        st.binary(max_size=4) | st.sampled_from([b"9" * 400, b"-", b".", b"'", b"[", b"\r", b"\\", "²".encode()])
    )
    return line[:start] + junk + line[start + length :]


@settings(seeded, max_examples=250)
@given(
    st.binary(max_size=200)
    | st.lists(damaged_lines() | st.sampled_from(PIECES).map(str.encode), max_size=12).map(b"\n".join)
)
def test_no_bytes_crash_a_parser(path, data):
    path.write_bytes(data)
    with suppress(InputError):
        assert vdiag.diagnose(path, anonymize=len(data) % 2 == 0).outcome in (
            "failed",
            "ready",
            "stalled",
            "incomplete",
        )


@seeded
@given(
    st.sampled_from(list(LOGS)), st.lists(st.sampled_from(sorted(forms.PREFIXES)), min_size=1, max_size=2, unique=True)
)
def test_wrapper_prefixes_never_change_the_verdict(verdict, cause, names):
    clean = verdict(saved(LOGS[cause]))
    assert clean[0] == cause
    assert verdict(forms.stacked(*(forms.SAME_NUMBERS[name] for name in names))(LOGS[cause])) == clean


@pytest.mark.parametrize("form", forms.FORMS)
def test_no_form_changes_the_verdict(verdict, form):
    assert verdict(forms.FORMS[form](LOG)) == verdict(saved(LOG))


@seeded
@given(st.sampled_from(list(LOGS)), st.floats(0.5, 1), st.booleans(), st.sampled_from([b"\n", b"\n\n", b"\nAgain:\n"]))
def test_a_repeated_paste_never_changes_the_verdict(verdict, cause, share, is_cut_first, between):
    whole = saved(LOGS[cause])
    copies = [whole, whole[: int(len(whole) * share)]]
    assert verdict(between.join(copies[::-1] if is_cut_first else copies)) == verdict(whole)


@settings(seeded, max_examples=15)
@given(st.sampled_from(list(LONG_LOGS)), st.integers(3_000, 200_000))
def test_the_long_way_agrees_with_the_short_wherever_chunks_end(verdict, monkeypatch, cause, chunk_bytes):
    data = saved(LONG_LOGS[cause])
    short = verdict(data)
    assert short[0] == cause
    with monkeypatch.context() as patch:
        patch.setattr(inputs, "WHOLE_BYTES", 1_000)
        patch.setattr(chunks, "BLOCK_BYTES", chunk_bytes)
        assert verdict(data) == short


@seeded
@given(
    key=st.text(string.ascii_letters + string.digits + "_-", max_size=30),
    prompt=st.tuples(st.text(max_size=20), st.text("'\"\\[]{}(),: \n", max_size=6)).map("".join),
    template=st.sampled_from(SECRETS),
    form=st.sampled_from(sorted(forms.FORMS)),
    flags=st.sampled_from([[], ["--json"], ["--markdown"], ["--anonymize"]]),
)
def test_a_planted_secret_or_prompt_reaches_no_output(cli, path, key, prompt, template, form, flags):
    key, prompt = f"PLANTED{key}7", f"{prompt} PLANTED {prompt}"
    lines = [
        f"{COMMAND} --api-key {key}",
        *template.replace("¤", key).split("\n"),
        *(line.replace("{'model_tag'", f"{{'api_key': [{key!r}], 'model_tag'") for line in LOG[:6]),
        f"{header(-3)}Received request c: prompt: {prompt!r}, params: SamplingParams(n=1)",
        *(line.replace("CUDA out of memory.", f"CUDA out of memory. prompt={prompt!r},") for line in LOG[6:]),
    ]
    path.write_bytes(forms.FORMS[form](lines))
    code, out, err = cli("diagnose", path, *flags)
    assert code == 1
    assert "REDACTED" in out
    assert "PLANTED" not in out + err
    assert not any("PLANTED" in line.text for line in inputs.read([path])[0].lines)
