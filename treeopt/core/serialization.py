"""Trees as JSON. Reading builds only registered classes, and imports nothing."""

import base64
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from treeopt.core.node import NodeImpl
from treeopt.core.tree import Tree
from treeopt.engine import at, is_elementwise
from treeopt.errors import TreeError, TreeoptError
from treeopt.fields import Spec
from treeopt.registry import look_up, name_of, register

for _name, _function in vars(at).items():
    if is_elementwise(_function):
        register(_function, f"treeopt.tensor.{_name}")


def encode(value: Any) -> Any:
    """A hyperparameter's value as JSON data. Each object has one key that tells its kind."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        data = base64.b64encode(value.tobytes()).decode()
        return {"array": data, "dtype": value.dtype.str, "shape": list(value.shape)}
    if isinstance(value, Spec):
        return {"spec": name_of(type(value)), "settings": _encode_all(value.settings())}
    if callable(value):
        return {"function": name_of(value)}
    raise TreeError(f"a {type(value).__name__} cannot be written as JSON")


def _encode_all(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: encode(value) for key, value in settings.items()}


def _decode(data: Any) -> Any:
    match data:
        case list():
            return tuple(map(_decode, data))
        case {"float": str(text)}:
            return float(text)
        case {"dict": list(pairs)}:
            return {_decode(key): _decode(item) for key, item in pairs}
        case {"array": str(text), "dtype": str(dtype), "shape": list(shape)}:
            return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)
        case {"spec": str(name), "settings": dict(settings)}:
            return _registered_class(name, Spec)(**_decode_all(settings))
        case {"function": str(name)}:
            return look_up(name)
        case {"unwritten": str(reason)}:
            raise TreeError(f"a setting was not saved, since {reason}: use treeopt.load_values")
        case dict():
            raise ValueError(f"an object with the keys {list(data)} is no known value")
    return data


def _decode_all(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _decode(value) for key, value in settings.items()}


def _registered_class(name: str, base: type) -> Any:
    found = look_up(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{name!r} is not a {base.__name__}")
    return found


def describe(root: NodeImpl, leniently: bool = False) -> list[dict[str, Any]]:
    """A tree as a flat list of JSON data, parents first, so that depth costs no recursion.

    With `leniently`, a value that has no JSON form is noted, and only refused when it is read.
    """
    entries = []
    for node in Tree(root):
        settings = {}
        for key, value in node.hyperparameters.items():
            try:
                settings[key] = encode(value)
            except TreeError as error:
                if not leniently:
                    raise TreeError(f"{node}: {error}") from None
                settings[key] = {"unwritten": str(error)}
        children = node.arranged([child.name for child in node.children])
        kind = name_of(type(node))
        entries.append(
            {"type": kind, "name": node.name, "children": children, "settings": settings}
        )
    return entries


def to_json(root: NodeImpl) -> str:
    return json.dumps(describe(root))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except TreeoptError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        OverflowError,
        SyntaxError,
    ) as error:
        raise TreeError(f"this JSON does not describe a tree: {error!r}") from error


def from_json(text: str | bytes) -> NodeImpl:
    """Read a tree that `node.to_json()` wrote. Functions in it must have been registered."""
    with _reading():
        return from_entries(json.loads(text))


@_reading()
def from_entries(entries: Any) -> NodeImpl:
    unclaimed: dict[str, NodeImpl] = {}
    for entry in reversed(entries):
        names = entry["children"]
        if isinstance(names, dict):
            children: Any = {role: unclaimed.pop(name) for role, name in names.items()}
        else:
            children = [unclaimed.pop(name) for name in names]
        cls = _registered_class(entry["type"], NodeImpl)
        node = cls.restore(entry["name"], children, _decode_all(entry["settings"]))
        if unclaimed.setdefault(node.name, node) is not node:
            raise ValueError(f"two nodes are named {node.name!r}")
    if len(unclaimed) != 1:
        raise ValueError(f"it has {len(unclaimed)} roots")
    return Tree(*unclaimed.values()).root
