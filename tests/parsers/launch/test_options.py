import pytest

from vdiag.facts.errors import InputError
from vdiag.parsers.launch import parse_command, parse_flags


@pytest.mark.parametrize(
    ("argv", "args"),
    [
        ("--max-model-len 32k", {"max_model_len": 32_000}),
        ("--max_model_len=32K", {"max_model_len": 32_768}),
        ("--max-model-len 25.6k", {"max_model_len": 25_600}),
        ("--max-model-len auto", {"max_model_len": -1}),
        ("--max-model-len -1", {"max_model_len": -1}),
        ("--kv-cache-memory 64M", {"kv_cache_memory_bytes": 64 * 2**20}),
        ("--gpu-memory-util .8 -tp 2 -pp=4", {"gpu_memory_utilization": 0.8, "tensor_parallel_size": 2, "pipeline_parallel_size": 4}),
        ("--no-enable-prefix-caching", {"enable_prefix_caching": False}),
        ("--disable-prefix-caching", {"enable_prefix_caching": False}),
        ("--enable-chunked-prefill=False", {"enable_chunked_prefill": False}),
        ("--disable-log-requests", {"disable_log_requests": True}),
        ("-O3", {"optimization_level": 3}),
        ('-O {"level":3}', {"compilation_config": {"level": 3}}),
        ("-cc.mode=3 -cc.pass_config.fuse true", {"compilation_config": {"mode": 3, "pass_config": {"fuse": True}}}),
        ("-cc.custom_ops+ a,b", {"compilation_config": {"custom_ops": ["a", "b"]}}),
        ("--limit-mm-per-prompt image=5,video=0", {"limit_mm_per_prompt": {"image": 5, "video": 0}}),
        ('--kv-transfer-config {"bytes":80m,"name":"1k"}', {"kv_transfer_config": {"bytes": 80_000_000, "name": "1k"}}),
        ("--served-model-name a b --port 1 --port 2", {"served_model_name": ["a", "b"], "port": 2}),
        ("--middleware a --middleware b", {"middleware": ["a", "b"]}),
        ("vllm serve org/m --enforce-eager", {"model": "org/m", "enforce_eager": True}),
        ("--enforce-eager org/m", {"model": "org/m", "enforce_eager": True}),
        ("--of-a-fork 3", {"of_a_fork": 3}),
    ],
)  # fmt: skip
def test_every_spelling_gives_vllms_own_name_and_type(argv, args):
    assert parse_flags(argv.split()) == args


@pytest.mark.parametrize(
    ("argv", "named"),
    [
        ("--max-model-len lots", "--max-model-len lots"),
        ("--gpu-memory-utilization nan", "nan"),
        ("--port", "--port needs a value"),
        ("--port 1 2", "'2'"),
        ("--hf-overrides {a:1}", "{a:1}"),
    ],
)
def test_given_flags_that_cannot_be_read_are_named(argv, named):
    with pytest.raises(InputError) as error:
        parse_flags(argv.split())
    assert named in str(error.value)


def test_a_value_that_cannot_be_read_is_left_out_of_a_launch():
    launch = parse_command("vllm serve m -tp $GPUS --max-model-len lots --port 1")
    assert launch.args == {"model": "m", "port": 1}
    assert launch.unread == {"tensor_parallel_size", "max_model_len"}


def test_words_that_a_shell_has_split_keep_their_spaces():
    launch = parse_command(["A=x y", "vllm", "serve", "/my models/m", "--hf-overrides", '{"a": "$b"}'])
    assert launch.args == {"model": "/my models/m", "hf_overrides": {"a": "$b"}}
    assert launch.env == {"A": "x y"}


def test_flags_alone_stand_for_vllm_serve():
    assert parse_command("org/m -tp 2").text == "vllm serve org/m -tp 2"


@pytest.mark.parametrize("text", ["", "ls -l", "vllm bench serve --model m", "docker run --rm nginx"])
def test_a_command_that_does_not_start_vllm_is_refused(text):
    with pytest.raises(InputError, match="does not start vLLM"):
        parse_command(text)
