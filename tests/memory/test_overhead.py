import pytest

from tests.memory.shapes import setup_of
from vdiag.facts.units import GIB
from vdiag.memory.engine import resolve
from vdiag.memory.forecast import forecast
from vdiag.memory.overhead import encoder_tokens


def term(name, *model, **args):
    return dict(forecast(setup_of(*model, **args)).ledger.terms)[name].size / GIB


def test_a_pooling_model_has_no_sampler_to_profile():
    args = {"gpu_memory_utilization": 0.8, "max_model_len": 2048, "enforce_eager": True, "language_model_only": True}
    # A public log of an embedding model on a T4.
    assert term("kv_cache", "qwen3-vl-2b", "t4", "0.11.0", runner="pooling", **args) == pytest.approx(7.9, abs=0.3)
    assert term("kv_cache", "qwen3-vl-2b", "t4", "0.11.0", **args) < 7


def test_collectives_take_less_over_pcie_than_over_nvlink():
    on = {gpu: term("non_torch", "qwen3-8b", gpu, "0.13.0", tensor_parallel_size=2) for gpu in ("4090", "a100 sxm")}
    assert on["4090"] < 0.25 < on["a100 sxm"]


@pytest.mark.parametrize(("version", "counted"), [("0.6.4", True), ("0.7.3", False), ("0.8.5", True), ("0.9.1", False)])
def test_some_releases_charge_cudas_context_to_the_budget(version, counted):
    assert (term("non_torch", "qwen3-8b", "h100", version) > 0.5) == counted


def test_a_large_batch_on_experts_costs_what_a_real_start_shows():
    # Kimi-K2.6 on 16 H100, whose log shows the batch size.
    args = {"tensor_parallel_size": 8, "pipeline_parallel_size": 2, "gpu_memory_utilization": 0.92, "max_num_seqs": 64}
    cache = term("kv_cache", "kimi-k2.6", "h100", "0.15.1", max_num_batched_tokens=32768, **args)
    assert cache == pytest.approx(29.03, abs=1)


@pytest.mark.parametrize(
    ("version", "length", "tokens"),
    [("0.19.0", 128000, 114688), ("0.19.0", 30000, 16384), ("0.9.2", 128000, 98304), ("0.8.5", 32768, 16384)],
)
def test_the_profiled_video_has_as_many_whole_pairs_of_frames_as_fit(version, length, tokens):
    setup = setup_of("qwen2.5-vl-7b", "h100", version, max_model_len=length)
    assert encoder_tokens(setup, resolve(setup), setup.model.geometry.tower) == tokens


def test_the_old_engine_profiles_one_image_for_each_sequence():
    setup = setup_of("gemma-3-27b", "t4", "0.8.2", max_model_len=16384, max_num_seqs=16)
    assert encoder_tokens(setup, resolve(setup), setup.model.geometry.tower) == 16 * 256
