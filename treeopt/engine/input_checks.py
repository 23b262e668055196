"""What a graph requires of its inputs, and which of their entries are only padding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import aesara.scalar as scalar
from aesara.graph.basic import Apply, Constant

from treeopt.engine.graph import Substitution, Tensor, is_shared, made_by
from treeopt.engine.markers import Bounded, source_of


class Masking(NamedTuple):
    """An input is read only where the input `mask` is not 0. That covers these of its axes."""

    mask: Tensor
    axes: tuple[int, ...]


@dataclass
class InputChecks:
    bounds: dict[Tensor, list[Bounded]] = field(default_factory=lambda: defaultdict(list))
    maskings: dict[Tensor, set[Masking]] = field(default_factory=lambda: defaultdict(set))

    def hoisted(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs without their bounds on inputs, which the caller must now check."""
        return Substitution(rewrite=self._note)(outputs)

    def _note(self, node: Apply) -> Tensor | None:
        if masked := _masked_input(node.outputs[0]):
            self.maskings[masked[0]].add(masked[1])
        if not isinstance(node.op, Bounded):
            return None
        source = source_of(node.inputs[0])
        while masked := _masked_input(source):
            source = masked[0]
        if not _is_input(source):
            return None
        if node.op not in self.bounds[source]:
            self.bounds[source].append(node.op)
        return node.inputs[0]


def _is_input(variable: Tensor) -> bool:
    return not (variable.owner or is_shared(variable) or isinstance(variable, Constant))


def _is_zero(variable: Tensor) -> bool:
    source = source_of(variable)
    return isinstance(source, Constant) and not source.data.any()


def _masked_input(variable: Tensor) -> tuple[Tensor, Masking] | None:
    """Recognizes `switch(mask != 0, x, 0)` on two inputs."""
    if not made_by(variable, scalar.Switch):
        return None
    condition, value, filling = variable.owner.inputs
    test, source = source_of(condition), source_of(value)
    if not (made_by(test, scalar.NEQ) and _is_zero(test.owner.inputs[1]) and _is_zero(filling)):
        return None
    mask = source_of(test.owner.inputs[0])
    source = inner[0] if (inner := _masked_input(source)) else source
    if not (_is_input(mask) and _is_input(source)):
        return None
    long_axes = [axis for axis, length in enumerate(source.type.shape) if length != 1]
    pairs = zip(value.type.shape, condition.type.shape, strict=True)
    covered = [mask_length != 1 for length, mask_length in pairs if length != 1]
    axes = tuple(axis for axis, is_covered in zip(long_axes, covered, strict=False) if is_covered)
    return source, Masking(mask, axes)
