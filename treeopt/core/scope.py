"""Runs nodes' `compute_output`: once for the whole tree, and again where a subtree is reused."""

from collections import ChainMap
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from treeopt import engine
from treeopt.core import masks
from treeopt.core.lookup import Query
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView, Outputs
from treeopt.errors import TreeError
from treeopt.fields import one_of

if TYPE_CHECKING:
    from treeopt.core.graph import Graph


MAX_APPLICATIONS = 50_000  # CallNodes that call each other can double the count at each level


class Scope:
    """One application of a subtree: its outputs, and its noise."""

    def __init__(self, graph: "Graph", key: engine.Tensor, path: tuple[str, ...] = ()) -> None:
        self.graph, self.key, self.path = graph, key, path
        self.outputs: ChainMap[str, Outputs] = ChainMap()

    def nested(self, caller: str, key: engine.Tensor | None = None) -> "Scope":
        """A scope that sees this one's outputs, and draws other noise."""
        scope = Scope(self.graph, self.key if key is None else key, (*self.path, caller))
        scope.outputs = self.outputs.new_child()
        return scope

    def run(self, root: NodeImpl, incoming: VariableWrapper | None = None) -> VariableWrapper:
        """Compute a subtree, with `incoming` in place of the data that enters it."""
        tree = self.graph.tree
        names = tree.computed_within(root)
        entry = None if incoming is None else tree.entry_of(root)
        for name in names:
            node = tree[name]
            if name == entry and incoming is not None:
                mask = self._masked(node, incoming, name) if incoming.mask is None else incoming
                self.outputs[name] = {"default": mask}
            elif incoming is None or name not in self.outputs or not self.graph.is_input(name):
                sources = [
                    self._masked(
                        node, incoming if entering and incoming else self._output(source), source
                    )
                    for source, entering in tree.arguments_of(node, root)
                ]
                self.outputs[name] = self._compute(node, sources)
        return self._output(root.name)

    def _output(self, name: str | None) -> VariableWrapper:
        return self.outputs[name or ""]["default"]

    def _masked(self, node: NodeImpl, data: VariableWrapper, source: str | None) -> VariableWrapper:
        """Data gets a subtree's mask where it comes in from outside, or from an input node."""
        tree = self.graph.tree
        setter = tree.mask_setter(node)
        if setter is None:
            return data
        inside = source is not None and tree.is_within(source, setter.name)
        if inside and tree.sources[source or ""]:
            return data
        mask = self._output(setter.hyperparameters["mask"])
        masked = masks.attached(data, mask) if data.variable is not mask.variable else None
        if masked is not None:
            self.graph.lookup.mark_used(setter.name, "mask")
        return masked or data

    def _compute(self, node: NodeImpl, sources: list[VariableWrapper]) -> Outputs:
        """A node that asks for the mode is computed in both, and its outputs are joined."""
        self.graph.applications += 1
        if self.graph.applications > MAX_APPLICATIONS:
            raise TreeError(f"{node}: a network may apply nodes at most {MAX_APPLICATIONS:,} times")
        view = NodeView(self.graph, node, self, sources)
        training = _run(view)
        if not view.asked_for_mode:
            return training
        self.graph.has_modes = True
        deterministic = _run(NodeView(self.graph, node, self, sources, deterministic=True))
        with view.active():
            both = [key for key in training if key in deterministic]
            joined = {key: self._join(deterministic[key], training[key]) for key in both}
        return deterministic | training | joined

    def _join(self, deterministic: VariableWrapper, training: VariableWrapper) -> VariableWrapper:
        if deterministic.variable.type != training.variable.type:
            raise TreeError(
                f"{training.key!r} is {training.variable.type} in training, but "
                f"{deterministic.variable.type} when deterministic"
            )
        joined = self.graph.mode.join(deterministic.variable, training.variable)
        return replace(training, variable=engine.Declare(training.shape)(joined))


def _wants_bfloat16(view: NodeView) -> bool:
    kinds = one_of("float32", "bfloat16") if view.dtype == "float32" else one_of("float64")
    query = Query(view.name, view.name, ("product_precision",), default=view.dtype, kind=kinds)
    return bool(view.graph.tuning.find(query) == "bfloat16")


def _run(view: NodeView) -> Outputs:
    with view.active(), engine.products_in_bfloat16(partial(_wants_bfloat16, view)):
        result = view.node.compute_output(view, *view.sources)
        if "default" in view.outputs:
            return view.outputs
        result = view.shared.get("default") if result is None else result
        if isinstance(result, VariableWrapper):
            view.copy_vw("default", result)
        elif engine.is_tensor(result):
            view.create_vw("default", variable=result)
        else:
            raise TreeError('compute_output must create the variable "default", or return a tensor')
    return view.outputs
