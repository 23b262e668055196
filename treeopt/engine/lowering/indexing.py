"""Reading and writing by index. JAX clamps an index that is out of range, so each is checked."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from aesara.graph.basic import Apply
from aesara.tensor import subtensor
from aesara.tensor.type_other import MakeSlice

from treeopt.engine.tracing import cast, is_concrete, lower, require


def _is_mask(index: Any) -> bool:
    return getattr(index, "dtype", None) == np.bool_


def _checked_indices(op: Any, node: Apply, x: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    indices = subtensor.indices_from_subtensor(arguments, getattr(op, "idx_list", None))
    axis = 0
    for index in indices:
        if index is None:
            continue
        if not isinstance(index, slice) and not _is_mask(index):
            length = np.int64(x.shape[axis])
            inside = ((index >= -length) & (index < length)).all()
            require(inside, node, f"an index is out of range for axis {axis}, of length {length}")
        axis += index.ndim if _is_mask(index) else 1
    return tuple(_plain(index) for index in indices)


def _plain(index: Any) -> Any:
    if isinstance(index, slice):
        bounds = (index.start, index.stop, index.step)
        return slice(*(None if bound is None else int(bound) for bound in bounds))
    if index is None or _is_mask(index):
        return index
    # An index as narrow as int8 would overflow when JAX adds the length to it.
    return int(index) if is_concrete(index) and np.ndim(index) == 0 else cast(index, "int64")


@lower.register
def _slice(op: MakeSlice, node: Apply, *bounds: Any) -> Any:
    return _plain(slice(*bounds))


@lower.register(subtensor.Subtensor)
@lower.register(subtensor.AdvancedSubtensor)
@lower.register(subtensor.AdvancedSubtensor1)
def _read(op: Any, node: Apply, x: Any, *arguments: Any) -> Any:
    return jnp.asarray(x)[_checked_indices(op, node, x, arguments)]


@lower.register(subtensor.IncSubtensor)
@lower.register(subtensor.AdvancedIncSubtensor)
@lower.register(subtensor.AdvancedIncSubtensor1)
def _write(op: Any, node: Apply, x: Any, y: Any, *arguments: Any) -> Any:
    indices = _checked_indices(op, node, x, arguments)
    x, y = jnp.asarray(x), cast(y, x.dtype)
    if len(indices) == 1 and _is_mask(indices[0]) and y.ndim <= x.ndim - indices[0].ndim:
        mask = jax.lax.broadcast_in_dim(indices[0], x.shape, range(indices[0].ndim))
        return jnp.where(mask, y if op.set_instead_of_inc else x + y, x)
    if op.set_instead_of_inc:
        return x.at[indices].set(y)
    if getattr(op, "ignore_duplicates", False):
        return x.at[indices].set(x[indices] + y)
    return x.at[indices].add(y)
