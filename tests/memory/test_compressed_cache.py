"""Release 0.35 is compared with vLLM's own planner in test_cache.py. The figures here follow the earlier sources."""

import pytest

from tests.memory.shapes import setup_of
from vdiag.memory.forecast import forecast

LATENT, INDEX, HEAVY = 37440, 8640, 1728  # the bytes of a page


def flash(version, **args):
    return forecast(setup_of("deepseek-v4-flash", "h200", version, tensor_parallel_size=4, **args))


@pytest.mark.parametrize(
    ("version", "size"),
    [
        ("0.21.0", 22 * (LATENT + INDEX + HEAVY)),
        ("0.24.0", 22 * LATENT + 21 * INDEX + 20 * HEAVY),
        ("0.27.0", 21 * (LATENT + INDEX) + 20 * HEAVY),
    ],
)
def test_later_releases_pack_a_block_more_tightly(version, size):
    assert flash(version).layout.block_bytes == (size,)


def test_earlier_releases_print_more_concurrency_than_the_blocks_hold():
    early, late = flash("0.24.0", max_model_len=32768), flash("0.27.0", max_model_len=32768)
    assert early.max_concurrency > 1.05 * early.requests_at(32768)
    assert late.max_concurrency == late.requests_at(32768)


def test_pipeline_stages_share_the_layers_and_fp8_is_no_lever():
    result = flash("0.35.0", pipeline_parallel_size=2)
    assert sum(result.layout.block_bytes) == pytest.approx(flash("0.35.0").layout.block_bytes[0], rel=0.05)
    assert result.engine.kv_dtype == "fp8_ds_mla"
