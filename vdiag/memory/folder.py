"""A model's files on disk. Only JSON and safetensors headers are read; nothing is executed."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vdiag.facts.errors import InputError
from vdiag.memory.headers import StoredTensor, read_header

CONFIG = "config.json"
PARAMS = "params.json"  # Mistral's own format
INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
QUANT_CONFIGS = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
_LARGEST_JSON = 128 * 1024**2


class ModelFiles(NamedTuple):
    config: Mapping[str, Any]
    quant_config: Mapping[str, Any]
    tensors: list[StoredTensor]
    notes: tuple[str, ...] = ()


def read_json(path: Path) -> dict[str, Any]:
    """Also one that was saved with a byte-order mark, as UTF-16, or inside a Markdown fence."""
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_JSON)
        text = raw.decode(json.detect_encoding(raw)).strip()
        if text.startswith(("```", "~~~")):
            text = text.partition("\n")[2].rstrip("`~")
        value = json.loads(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        pointer = error.doc.startswith("version https://git-lfs")
        reason = (
            "it is a Git LFS pointer"
            if pointer
            else f"{error.msg} at line {error.lineno}"
            if error.doc
            else "it is empty"
        )
        raise InputError(f"{path} is not valid JSON: {reason}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is not valid JSON: it is not text, or is nested too deeply") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} is not a model's config: it holds no JSON object")
    return value


def read_folder(path: Path) -> ModelFiles:
    """`path` is a model's folder, or its config."""
    if path.suffix == ".gguf":
        raise InputError(f"vdiag does not read GGUF files such as {path.name}; name the original model's config.json")
    if not path.is_dir():
        if path.name != CONFIG:
            return ModelFiles(read_json(path), {}, [])
        path = path.parent
    if not (path / CONFIG).exists() and (path / PARAMS).exists():
        return ModelFiles(read_json(path / PARAMS), {}, [])
    if not (path / CONFIG).exists():
        snapshots = sorted(path.glob(f"snapshots/*/{CONFIG}"), key=lambda config: config.lstat().st_mtime)
        if not snapshots:
            raise InputError(f"{path} has no {CONFIG}")
        path = snapshots[-1].parent
    config = read_json(path / CONFIG)
    quant_config = quant_config_of(config, lambda name: path / name if (path / name).is_file() else None)
    try:
        return ModelFiles(config, quant_config, local_tensors(path))
    except InputError as error:
        return ModelFiles(config, quant_config, [], (f"The weights are worked out from the config, as {error}.",))


def quant_config_of(config: Mapping[str, Any], find: Callable[[str], Path | None]) -> dict[str, Any]:
    """The separate file that older checkpoints have in place of a `quantization_config`."""
    if config.get("quantization_config"):
        return {}
    path = next(filter(None, map(find, QUANT_CONFIGS)), None)
    return {} if path is None else read_json(path)


def shard_names(index: Path) -> list[str]:
    weight_map = read_json(index).get("weight_map")
    names = {name for name in weight_map.values() if isinstance(name, str)} if isinstance(weight_map, dict) else set()
    if not names or any(Path(name).is_absolute() or ".." in Path(name).parts for name in names):
        raise InputError(f"{INDEX} does not list files of this model")
    return sorted(names)


def local_tensors(folder: Path) -> list[StoredTensor]:
    """Empty where the folder has no weights. Some of them without the rest is an error."""
    present = sorted(
        path.name for path in folder.glob("*.safetensors") if not path.name.startswith(("consolidated", "adapter", "."))
    )
    if not present:
        return []
    names = shard_names(folder / INDEX) if (folder / INDEX).is_file() else present
    of_how_many = names[0].removesuffix(".safetensors").rpartition("-of-")[2]
    if not (folder / INDEX).is_file() and of_how_many.isdecimal() and len(names) < int(of_how_many):
        raise InputError(f"only {len(names)} of its {int(of_how_many)} safetensors files are there")
    tensors = []
    for name in names:
        try:
            tensors += read_header(folder / name)
        except OSError as error:
            raise InputError(f"{name} cannot be read ({error.strerror})") from None
        except ValueError as error:
            raise InputError(f"{name} cannot be read ({error})") from None
    return tensors
