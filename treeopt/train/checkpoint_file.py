"""The checkpoint format: one safetensors file, whose metadata holds a JSON record."""

import glob
import json
import os
import secrets
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from treeopt.errors import CheckpointError

FORMAT_VERSION = 1
_EXTRA = "extra "  # variables' names hold a colon, and these never do


@dataclass(frozen=True)
class Checkpoint:
    record: dict[str, Any]
    values: dict[str, np.ndarray]


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(ascii((name, array.dtype.name, array.shape)).encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view("uint8").data, checksum)
    return f"{checksum:08x}"


def _packed(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON data, with each array moved to `arrays`, and dicts as pairs so that any key survives."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name := f"{_EXTRA}{len(arrays)}"] = np.asarray(value, value.dtype.name, order="C")
        return {"array": name}
    if isinstance(value, Mapping):
        return {
            "dict": [[_packed(key, arrays), _packed(item, arrays)] for key, item in value.items()]
        }
    if isinstance(value, list | tuple):
        items = [_packed(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise CheckpointError(f"a callback's state or an event holds a {type(value).__name__}")


def _unpacked(data: Any, arrays: dict[str, np.ndarray]) -> Any:
    match data:
        case list():
            return [_unpacked(item, arrays) for item in data]
        case {"tuple": list(items)}:
            return tuple(_unpacked(items, arrays))
        case {"array": str(name)}:
            return arrays.pop(name)
        case dict():
            return {_unpacked(key, arrays): _unpacked(item, arrays) for key, item in data["dict"]}
    return data


def write(path: Path, checkpoint: Checkpoint) -> None:
    """Replace the file in one step, so that a crash or a full disk leaves the old one whole."""
    arrays = {name: np.asarray(value, order="C") for name, value in checkpoint.values.items()}
    record = checkpoint.record | {"history": _packed(checkpoint.record["history"], arrays)}
    text = json.dumps(record, default=float)
    metadata = {"format": "treeopt", "format_version": str(FORMAT_VERSION), "record": text}
    metadata["checksum"] = _checksum(text, arrays)
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for abandoned in path.parent.glob(f".{glob.escape(path.name)}.????????.draft"):
            abandoned.unlink(missing_ok=True)
        with draft.open("xb") as file:
            file.write(safetensors.numpy.save(arrays, metadata))
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    except (OSError, SafetensorError, UnicodeError) as error:
        raise CheckpointError(
            f"could not write {path}, so any earlier file is as it was: {error}"
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def check_writable(path: Path) -> None:
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CheckpointError(f"{path} cannot be written, since {folder} is no writable folder")


def read(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["checksum"] != _checksum(metadata["record"], arrays):
            raise ValueError("its content does not match its checksum")
        record = json.loads(metadata["record"])
        record["history"] = _unpacked(record["history"], arrays)
    except OSError as error:
        raise CheckpointError(f"could not read {path}: {error}") from error
    except (
        SafetensorError,
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
    ) as error:
        raise CheckpointError(f"{path} is cut short, damaged or no checkpoint: {error}") from error
    return Checkpoint(record, arrays)


def _check_format(path: Path, metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != "treeopt":
        raise CheckpointError(f"{path} is a safetensors file, but treeopt did not write it")
    version = int(metadata["format_version"])
    if version > FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, but this treeopt reads up to {FORMAT_VERSION}: "
            "upgrade treeopt"
        )
    if version < 1:
        raise ValueError(f"it claims format version {version}")
