import sys

import click

from vdiag.cli.options import ANONYMIZE, JSON
from vdiag.cli.terminal import show


@click.command()
@click.argument("words", nargs=-1, metavar="MODEL [-- VLLM_FLAGS]")
@click.option("--gpu", metavar="NAME", help='One card: h100, "A100 40GB", 4090.')
@click.option(
    "--from-log",
    multiple=True,
    metavar="INPUT",
    help="Start from a real log. VLLM_FLAGS are then a what-if. Can be repeated.",
)
@click.option("--gpu-memory-gib", type=float, metavar="N", help="CUDA's total for one card, in place of the table's.")
@click.option("--vllm-version", metavar="V", help="[default: the log's, else the newest that vdiag knows]")
@click.option("--kv-cache-gib", type=float, metavar="N", help="A measured KV cache per GPU, in place of the estimate.")
@click.option("--context", metavar="TOKENS", help="Find the cheapest flags for this context: 32768, 256K.")
@click.option("--users", type=int, metavar="N", help="... for so many full requests at once.")
@JSON
@ANONYMIZE
def command(
    words: tuple[str, ...],
    gpu: str | None,
    from_log: tuple[str, ...],
    gpu_memory_gib: float | None,
    vllm_version: str | None,
    kv_cache_gib: float | None,
    context: str | None,
    users: int | None,
    as_json: bool,
    anonymize: bool,
) -> None:
    """Predict the weights, the KV cache and whether a launch fits. Exits with 1 when it does not.

    MODEL is a folder, a config.json, a hub id or a built-in name. vLLM's own flags follow --.
    """
    from vdiag.api.plan import plan

    first = words[0] if words else "-"
    is_variable = "=" in first and first.partition("=")[0].isidentifier()
    has_model = not (first.startswith("-") or is_variable or words[:2] == ("vllm", "serve"))
    result = plan(
        first if has_model else None,
        gpu,
        flags=words[1:] if has_model else words,
        from_log=from_log or None,
        gpu_memory_gib=gpu_memory_gib,
        vllm_version=vllm_version,
        kv_cache_gib=kv_cache_gib,
        context=context,
        users=users,
        anonymize=anonymize,
    )
    show(result.to_json() if as_json else result)
    sys.exit(0 if result.fits else 1)
