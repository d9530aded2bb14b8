"""A model's config and safetensors headers from the Hugging Face hub, through its client, cache, token and settings."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from vdiag.facts.errors import InputError
from vdiag.memory import folder
from vdiag.memory.folder import ModelFiles
from vdiag.memory.headers import StoredTensor

_TIMEOUT = 10  # seconds


def read_hub(repo: str, revision: str | None) -> ModelFiles:
    with _quiet():
        failure = _why_unavailable(repo, revision)
        config_path = _file(repo, folder.CONFIG, revision, cached_only=failure is not None)
        if config_path is None:
            if params := _file(repo, folder.PARAMS, revision, cached_only=failure != _no_config(repo)):
                return ModelFiles(folder.read_json(params), {}, [])
            raise InputError(failure or f"the hub did not deliver {folder.CONFIG} of {repo}")
        config = folder.read_json(config_path)
        quant_config = folder.quant_config_of(config, lambda name: _file(repo, name, revision, failure is not None))
        tensors: list[StoredTensor] = []
        with suppress(InputError):  # a download that is under way
            tensors = folder.local_tensors(config_path.parent)
        if not tensors and failure is None:
            tensors = _remote_tensors(repo, revision)
    notes = () if tensors else ("The weights are worked out from the config: no safetensors headers could be read.",)
    return ModelFiles(config, quant_config, tensors, notes)


def _why_unavailable(repo: str, revision: str | None) -> str | None:
    """One request without retries, so that a machine with no network gets its answer at once."""
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repo, folder.CONFIG, revision=revision), timeout=_TIMEOUT)
    except errors.HFValidationError:
        raise InputError(f"{repo} is neither a path that exists nor a hub id such as Qwen/Qwen3-8B") from None
    except errors.OfflineModeIsEnabled:
        return f"{repo} is not in the hub's cache, and HF_HUB_OFFLINE is set"
    except errors.GatedRepoError:
        return f"{repo} is gated: accept its terms on the hub, then set HF_TOKEN or run `hf auth login`"
    except errors.RepositoryNotFoundError:
        return f"the hub has no model {repo}, or it is private and needs HF_TOKEN; nor is there such a folder"
    except errors.RevisionNotFoundError:
        return f"{repo} has no revision {revision}"
    except errors.EntryNotFoundError:
        return _no_config(repo)
    except errors.HfHubHTTPError as error:
        status = getattr(error.response, "status_code", 0)
        return f"the hub answered {status} for {repo}" + {401: "; check HF_TOKEN", 429: "; try later"}.get(status, "")
    except Exception as error:  # the transport's own errors differ between releases of the client
        return f"cannot reach the hub for {repo} ({type(error).__name__}); name a folder or a config.json instead"
    return None


def _no_config(repo: str) -> str:
    return f"{repo} has no {folder.CONFIG} on the hub"


def _file(repo: str, name: str, revision: str | None, cached_only: bool) -> Path | None:
    try:
        path = hub.hf_hub_download(repo, name, revision=revision, local_files_only=cached_only, etag_timeout=_TIMEOUT)
    except PermissionError as error:
        raise InputError(f"cannot write to the hub's cache at {error.filename}; set HF_HOME") from None
    except Exception:  # missing or out of reach: the caller knows whether it can do without
        return None
    return Path(path)


def _remote_tensors(repo: str, revision: str | None) -> list[StoredTensor]:
    """Only the first bytes of each file are fetched. Empty unless every header arrives."""

    def header(name: str) -> list[StoredTensor]:
        tensors = hub.parse_safetensors_file_metadata(repo, name, revision=revision).tensors
        return [
            StoredTensor(key, each.dtype, each.data_offsets[1] - each.data_offsets[0]) for key, each in tensors.items()
        ]

    try:
        index = _file(repo, folder.INDEX, revision, cached_only=False)
        names = folder.shard_names(index) if index else [folder.SINGLE_FILE]
        with ThreadPoolExecutor(8) as pool:
            return [tensor for tensors in pool.map(header, names) for tensor in tensors]
    except Exception:  # the config alone still gives a plan, and a note says so
        return []


@contextmanager
def _quiet() -> Iterator[None]:
    """The client logs retries and draws progress bars, where a failure is to be one line."""
    logger = logging.getLogger("huggingface_hub")
    level, had_bars = logger.level, not are_progress_bars_disabled()
    logger.setLevel(logging.CRITICAL)
    if had_bars:
        disable_progress_bars()
    try:
        yield
    finally:
        logger.setLevel(level)
        if had_bars:
            enable_progress_bars()
