"""printed_by_vllm.jsonl is recorded: the figures of vLLM's own KV planner, release by release.

Each model was built on torch's meta device, with vLLM told that the card is an H100, and given a pool of `gib`.
`parameter_mib` is the size of the parameters and buffers that it created on one rank. A `model` that is not a name is a
config written for this test.
"""

import json
from pathlib import Path

import pytest

from tests.memory.shapes import setup_of
from vdiag.facts.errors import InputError
from vdiag.facts.units import GIB, MIB
from vdiag.memory.cache import stages
from vdiag.memory.forecast import GivenPool, forecast

CASES = [json.loads(line) for line in Path(__file__).with_name("printed_by_vllm.jsonl").read_text().splitlines()]


def name_of(case):
    model = case["model"] if isinstance(case["model"], str) else case["model"]["model_type"]
    return "-".join([model, *(f"{name}={value}" for name, value in case["args"].items())])[:90]


def given(gib, *model, **args):
    setup = setup_of(*model, **args)
    return forecast(setup, pool=GivenPool(setup, int(gib * GIB)))


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_tokens_are_those_that_vllms_own_planner_prints(case):
    ours = {
        version: given(case["gib"], case["model"], "h100", version, **case["args"]).kv_tokens
        for version in case["tokens"]
    }
    assert ours == case["tokens"]


@pytest.mark.parametrize("case", [case for case in CASES if "parameter_mib" in case], ids=name_of)
def test_weights_are_near_the_parameters_that_vllm_creates(case):
    # Ours also has the allocator's rounding and the copies made after loading.
    result = forecast(setup_of(case["model"], "h100", "0.35.0", **case["args"]))
    assert result.weights.size / MIB == pytest.approx(case["parameter_mib"], rel=0.035)


def test_an_fp8_cache_leaves_a_sparse_index_in_bf16():
    plain, fp8 = (
        given(3.37, "minimax-m3-nvfp4", "rtx pro 6000", "0.24.0", tensor_parallel_size=4, kv_cache_dtype=dtype)
        for dtype in ("auto", "fp8")
    )
    assert (plain.kv_bytes_per_token, fp8.kv_bytes_per_token) == (45_312, 29_952)


@pytest.mark.parametrize(
    ("gib", "model", "gpu", "version", "args", "printed"),
    [
        # From public logs of real GPUs.
        (19.53, "gemma-3-27b", "h100", "0.19.0", {"max_model_len": 8192}, 36_560),
        (40.61, "gemma-4-26b-a4b", "gb10", "0.20.0", {"max_model_len": 8192, "max_num_batched_tokens": 4096}, 177_440),
        (83.89, "gemma-4-26b-a4b", "gb10", "0.25.1", {"max_num_seqs": 32}, 3_875_400),
        (80.17, "qwen3.8-27b", "gb10", "0.25.1", {"speculative_config": {"method": "mtp", "num_speculative_tokens": 3}}, 1_191_213),
        (3.72, "nemotron-3-nano-30b-a3b-nvfp4", "5090", "0.20.1", {"max_model_len": 256000}, 1_206_303),
        (19.47, "glm-5.1-nvfp4", "rtx pro 6000", "0.20.2", {"tensor_parallel_size": 8, "decode_context_parallel_size": 2, "kv_cache_dtype": "fp8"}, 680_192),
        (69.8, "llama-3.1-8b", "h100", "0.19.0", {"pipeline_parallel_size": 4, "max_model_len": 8192}, 2_257_264),
    ],
)  # fmt: skip
def test_tokens_are_those_of_real_start_ups_given_their_pool(gib, model, gpu, version, args, printed):
    assert given(gib, model, gpu, version, **args).kv_tokens == pytest.approx(printed, rel=0.002)


def test_the_old_engine_keeps_every_token_of_a_sliding_layer():
    # A public log of 0.8.2 on eight T4s: 3.88 GiB, "# cuda blocks: 4097".
    result = given(3.876, "gemma-3-27b", "t4", "0.8.2", tensor_parallel_size=8, max_model_len=16384)
    assert (result.engine.v0, result.blocks) == (True, 4097)


def test_a_checkpoints_cache_dtype_counts_from_the_release_that_reads_it():
    before, after = (given(10, "minimax-m2.7-nvfp4", "b200", version) for version in ("0.13.0", "0.14.0"))
    assert before.kv_bytes_per_token == 2 * after.kv_bytes_per_token


def test_spare_layers_go_to_the_stages_before_the_last():
    assert [len(layers) for layers in stages(61, 2)] == [31, 30]
    assert [len(layers) for layers in stages(62, 4)] == [15, 16, 16, 15]


def test_a_cache_dtype_that_is_not_modelled_is_refused():
    with pytest.raises(InputError, match="does not model --kv-cache-dtype 'octave_k3v4'"):
        given(10, "qwen3-8b", kv_cache_dtype="octave_k3v4")


def test_gemma_4_12b_has_the_tokens_of_a_public_log():
    result = given(58.82, "gemma-4-12b", "gb10", "0.22.1", max_model_len=8192, language_model_only=True)
    assert result.kv_tokens == pytest.approx(451_414, rel=0.001)


def test_gemmas_assistant_drafts_without_a_cache_of_its_own():
    draft = {"method": "mtp", "model": "google/gemma-4-31B-it-assistant", "num_speculative_tokens": 4}
    alone, drafted = (given(20, "gemma-4-31b", "h100", "0.24.0", speculative_config=each) for each in (None, draft))
    assert drafted.kv_tokens == alone.kv_tokens


def test_nemotrons_state_takes_the_configs_float32_only_from_0_13():
    early, late = (given(20, "nemotron-3-nano-30b-a3b", "h100", version).engine for version in ("0.12.0", "0.13.0"))
    assert (early.state_bytes, late.state_bytes) == (2, 4)
