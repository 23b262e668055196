"""Making a subtree recurrent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from treeopt import engine
from treeopt.core.masks import blanked, fitted
from treeopt.core.node import INCOMING, NodeImpl
from treeopt.core.scope import Scope
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.errors import TreeError
from treeopt.fields import Count, Flag, Name


class Loop:
    """One pass over a sequence, batch first. At masked steps the states stand still."""

    def __init__(self, sequence: VariableWrapper, reverse: bool) -> None:
        self._source, self._reverse = sequence, reverse
        self._sequences: dict[Tensor, Tensor] = {}
        self.index = self._slice(at.arange(sequence.variable.shape[1]))
        self.valid = None
        """Whether each example's current step counts, as a vector; None if all do."""
        if sequence.mask is not None:
            steps = at.zeros(sequence.variable.shape[:2], "bool")
            self.valid = self.current(at.fill(steps, fitted(sequence.mask, 2)))

    def _slice(self, time_first: Tensor) -> Tensor:
        one = at.TensorType(time_first.dtype, time_first.type.shape[1:])("step")
        self._sequences[one] = time_first
        return one

    def current(self, sequence: Tensor) -> Tensor:
        """The variable that stands for a sequence's current step."""
        return self._slice(sequence.swapaxes(0, 1))

    def run(
        self, states: dict[Tensor, tuple[Tensor, Tensor]], results: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The final states, and the results with time first."""
        if self.valid is not None:
            states = {
                state: (first, at.switch(fitted(self.valid, state.ndim), following, state))
                for state, (first, following) in states.items()
            }
        return engine.scan(self._sequences, states, results, self._reverse)

    def batch_first(self, series: Tensor) -> Tensor:
        """A result as a sequence like the input, with zeros at its masked steps."""
        return blanked(series.swapaxes(0, 1), fitted(self._source.mask, series.ndim))


class ScanNode(NodeImpl):
    """Applies its child to each step of a sequence. `RecurrentStateNode`s in it carry state on.

    From outside, each node in it gives its outputs at all steps. With `return_sequences=False`
    the scan's own output is that of the last valid step.
    """

    takes: ClassVar[Any] = "one"
    applies_children = True
    private_keys = ("reverse", "return_sequences")
    reverse: Flag = False
    return_sequences: Flag = True

    def sources(self, tree: Tree) -> Sequence[str | None]:
        return [INCOMING]

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        return [node.name for child in self.children for node in child.walk()]

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        if in_vw.ndim < 2:
            raise TreeError(f"its input must be (batch, time, ...), not {in_vw.shape}")
        loop, [child] = Loop(in_vw, self.reverse), self.children
        step = loop.current(in_vw.variable)
        scope = network.scope.nested(self.name, engine.key_at(network.scope.key, loop.index))
        output = scope.run(
            child, VariableWrapper(self.name, "step", step, mask=fitted(loop.valid, step.ndim))
        )

        tree = network.graph.tree
        holders = [
            n
            for n in child.walk()
            if isinstance(n, RecurrentStateNode) and tree.applier_of(n.name) is self
        ]
        states = dict(holder.carried(network, scope, in_vw) for holder in holders)
        if not self.return_sequences:
            states[output.variable.type()] = (
                _zeros(in_vw, output.shape, output.dtype),
                output.variable,
            )
        inner = [vw for outputs in scope.outputs.maps[0].values() for vw in outputs.values()]
        finals, series = loop.run(states, [vw.variable for vw in inner])

        published: dict[str, dict[str, VariableWrapper]] = {}
        for vw, values in zip(inner, series, strict=True):
            published.setdefault(vw.owner, {})[vw.key] = _over_time(vw, values, loop, in_vw)
        for holder, final, (first, _) in zip(holders, finals, states.values(), strict=False):
            for key, variable in (("initial_state", first), ("final_state", final)):
                published[holder.name][key] = VariableWrapper(holder.name, key, variable)
        network.scope.outputs.update(published)
        if self.return_sequences:
            return published[child.name]["default"]
        return network.create_vw("default", variable=finals[-1], shape=output.shape, mask=None)


def _over_time(
    vw: VariableWrapper, series: Tensor, loop: Loop, sequence: VariableWrapper
) -> VariableWrapper:
    """An inner variable as it is seen from outside. One with no batch axis has time first."""
    if vw.shape[:1] != sequence.shape[:1]:
        return replace(vw, variable=series, mask=None)
    variable = engine.Declare((*sequence.shape[:2], *vw.shape[1:]))(loop.batch_first(series))
    return replace(vw, variable=variable, mask=fitted(sequence.mask, variable.ndim))


def _zeros(batch: VariableWrapper, shape: engine.Shape, dtype: str) -> Tensor:
    if None in shape[1:] or not shape:
        raise TreeError(f"a state needs a batch axis and known lengths after it, not {shape}")
    return at.zeros((batch.variable.shape[0], *shape[1:]), dtype)


def initial_state(
    network: NodeView, source: str | None, batch: VariableWrapper, width: int
) -> Tensor:
    """The output of the node `source`, or zeros."""
    shape = (batch.shape[0], width)
    if source is None:
        return engine.Declare(shape)(_zeros(batch, shape, network.dtype))
    given = network[source].get_vw()
    if not engine.shapes_agree(given.shape, shape):
        raise TreeError(
            f"its initial state, {source!r}, must have shape {shape}, not {given.shape}"
        )
    return engine.Declare(shape)(at.cast(given.variable, network.dtype))


def initial_state_source(node: NodeImpl, tree: Tree) -> list[str]:
    return [tree.named_by(node, "initial_state")] if tree.sets(node, "initial_state") else []


class RecurrentStateNode(NodeImpl):
    """Within a `ScanNode`: what the node `next_state` gave at the step before.

    It starts from the output of the node `initial_state`, or from zeros. From outside, it also
    has the variables "initial_state" and "final_state".
    """

    input_keys = ()
    next_state: Name
    num_units: Count
    initial_state: Name = None  # type: ignore[assignment]

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        scan = tree.applier_of(self.name)
        if scan is None or not tree.is_within(tree.named_by(self, "next_state"), scan.name):
            raise TreeError(f"{self} and its 'next_state' must be inside one ScanNode")
        return initial_state_source(self, tree)

    def compute_output(self, network: NodeView) -> VariableWrapper:
        scan = network.graph.tree.applier_of(self.name)
        batch = network[network.graph.tree.sources[scan.name if scan else ""][0]].get_vw().shape[0]
        state = at.TensorType(network.dtype, (batch, self.num_units))(self.name)
        return network.create_vw("default", variable=state, shape=state.type.shape)

    def carried(
        self, network: NodeView, scope: Scope, sequence: VariableWrapper
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Its variable, with the first and the next value."""
        with NodeView(network.graph, self, scope).active() as view:
            state, following = view.get_vw(), view[self.next_state].get_vw()
            if not engine.shapes_agree(state.shape, following.shape):
                raise TreeError(f"it has shape {state.shape}, but its next state {following.shape}")
            first = initial_state(view, self.initial_state, sequence, self.num_units)
        return engine.undeclared(state.variable), (first, following.variable)
