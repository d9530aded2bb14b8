"""`vdiag plan`."""

from typing import Annotated

import typer


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL [-- VLLM_FLAGS]",
            help="A folder, a config.json, a hub id or a built-in name; then, after --, vLLM's own flags.",
        ),
    ] = None,
    gpu: Annotated[str | None, typer.Option(metavar="NAME", help='One card: h100, "A100 40GB", 4090.')] = None,
    from_log: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUT", help="Start from a real log. VLLM_FLAGS are then a what-if. Can be repeated."),
    ] = None,
    gpu_memory_gib: Annotated[
        float | None, typer.Option(metavar="N", help="CUDA's total for one card, in place of the table's.")
    ] = None,
    vllm_version: Annotated[
        str | None, typer.Option(metavar="V", help="[default: the log's, else the newest that vdiag knows]")
    ] = None,
    kv_cache_gib: Annotated[
        float | None, typer.Option(metavar="N", help="A measured KV cache per GPU, in place of the estimate.")
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="TOKENS", help="Find the cheapest flags for this context: 32768, 256K.")
    ] = None,
    users: Annotated[int | None, typer.Option(metavar="N", help="... for so many full requests at once.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace user names, host names and addresses.")
    ] = False,
) -> None:
    """Predict the weights, the KV cache and whether a launch fits. Exits with 1 when it does not."""
    from vdiag.api.plan import plan

    words = words or []
    first = words[0] if words else "-"
    is_variable = "=" in first and first.partition("=")[0].isidentifier()
    has_model = not (first.startswith("-") or is_variable or words[:2] == ["vllm", "serve"])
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
    print(result.to_json() if as_json else result)
    raise typer.Exit(0 if result.fits else 1)
