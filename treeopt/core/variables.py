"""A variable together with what the tree knows about it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treeopt.engine import Shape, Tensor, is_shared, read
from treeopt.errors import DataError, TreeError


@dataclass(eq=False)
class VariableWrapper:
    """An Aesara variable that a node created, named `node:key`."""

    owner: str
    key: str
    variable: Tensor = field(repr=False)
    tags: frozenset[str] = frozenset()
    mask: Tensor | None = field(default=None, repr=False)
    """Where the data is valid: booleans that broadcast against `variable`."""

    @property
    def name(self) -> str:
        return f"{self.owner}:{self.key}"

    @property
    def shape(self) -> Shape:
        return tuple(self.variable.type.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, leaving out axes of unknown length."""
        return math.prod(length for length in self.shape if length is not None)

    @property
    def dtype(self) -> str:
        return str(self.variable.dtype)

    @property
    def is_shared(self) -> bool:
        return is_shared(self.variable)

    @property
    def is_weight(self) -> bool:
        """Whether weight decay applies: not to biases, nor to normalization's parameters."""
        untagged_matrix = self.ndim > 1 and not self.tags & {"bias", "normalization"}
        return "weight" in self.tags or untagged_matrix

    @property
    def value(self) -> np.ndarray:
        """A copy of a shared variable's current value. Assign to this to set it."""
        if not self.is_shared:
            raise TreeError(f"{self.name!r} is not shared, so it has no value: compile a function")
        return read(self.variable)

    @value.setter
    def value(self, value: Any) -> None:
        self.variable.set_value(self.checked(value), borrow=True)

    def checked(self, value: Any) -> np.ndarray:
        """`value` as a new array that this variable can hold."""
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise DataError(f"{self.name!r} takes numbers, not {array.dtype.name}")
        if array.shape != self.shape:
            raise DataError(f"{self.name!r} has shape {self.shape}, not {array.shape}")
        with np.errstate(all="ignore"):
            converted = np.array(array, self.dtype)
        kept = (
            np.isfinite(converted) == np.isfinite(array)
            if converted.dtype.kind == "f"
            else converted == array
        )
        if not kept.all():
            raise DataError(f"{self.name!r} holds {self.dtype}, which cannot keep these values")
        return converted
