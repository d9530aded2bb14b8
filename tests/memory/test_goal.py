import pytest

from tests.memory.logs import SMALL_CACHE, situation_of
from tests.memory.shapes import setup_of
from vdiag.facts.units import GIB
from vdiag.memory.goal import seek
from vdiag.memory.situation import Situation


@pytest.fixture(scope="module")
def small_cache():
    return situation_of(SMALL_CACHE.read_text())


def test_five_full_contexts_cannot_fit_on_four_cards_but_do_on_eight(small_cache):
    goal = seek(small_cache, 262_144, 5)
    assert (goal.route, goal.needed / GIB) == (None, pytest.approx(55.3, abs=0.05))
    assert 3 < goal.best.users < 5
    assert goal.more_gpus.forecast.engine.gpus == 8


def test_one_full_context_takes_only_turning_video_off(small_cache):
    assert seek(small_cache, 262_144, 1).route.args == {"max_model_len": 262_144, "limit_mm_per_prompt": {"video": 0}}


def test_a_goal_that_already_fits_changes_only_the_length():
    assert seek(Situation(setup_of("qwen3-8b")), 8192, 10).route.args == {"max_model_len": 8192}


def test_fp8_is_chosen_only_when_free_levers_fall_short():
    on_h100 = Situation(setup_of("llama-3.1-8b"))
    cheap, dear = (seek(on_h100, 131_072 - 16 * 1024, users).route for users in (4, 7))
    assert "kv_cache_dtype" not in cheap.args
    assert (dear.args["kv_cache_dtype"], "enforce_eager" in dear.args) == ("fp8", False)


def test_a_latent_cache_is_spread_over_the_ranks_that_copy_it():
    route = seek(Situation(setup_of("deepseek-r1", "h200", "0.24.0", tensor_parallel_size=8)), 131_072, 20).route
    assert route.args["decode_context_parallel_size"] == 8


def test_more_users_than_sequences_raises_the_cap():
    assert seek(Situation(setup_of("qwen2.5-0.5b", "4090")), 1024, 500).route.args["max_num_seqs"] == 500


def test_replicas_serve_users_where_the_model_cannot_be_split_further():
    more = seek(Situation(setup_of("qwen2.5-0.5b", "t4")), 32768, 150).more_gpus
    assert more.users >= 150
    assert more.forecast.engine.tp <= 2 < more.forecast.engine.gpus


def test_no_number_of_gpus_gives_a_context_beyond_the_models():
    goal = seek(Situation(setup_of("qwen3-8b")), 262_144, 1)
    assert (goal.route, goal.more_gpus) == (None, None)
