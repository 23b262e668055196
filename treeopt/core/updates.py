"""Builds one training step: the gradients, then every node's deltas from root to leaves."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from treeopt import engine
from treeopt.core.deltas import UpdateDeltas
from treeopt.core.graph import Graph, blaming
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor
from treeopt.errors import TreeError, suggest


def optimizer_names(graph: Graph, chosen: bool | str | Sequence[str]) -> frozenset[str]:
    """The optimizers that `chosen` means: all of them for True."""
    names = [node.name for node in graph.tree if node.role == "optimizer"]
    if isinstance(chosen, bool):
        return frozenset(names)
    chosen = [chosen] if isinstance(chosen, str) else chosen
    for name in set(chosen).difference(names):
        raise TreeError(f"{name!r} is not among the optimizers, {names}.{suggest(name, names)}")
    return frozenset(chosen)


def cost_node(graph: Graph, optimizer: NodeImpl) -> NodeImpl | None:
    """An optimizer's own cost or, if it has none, that of the nearest one around it."""
    optimizers = (node for node in graph.tree.lineage(optimizer.name) if node.role == "optimizer")
    return next(filter(None, (node.child("cost") for node in optimizers)), None)


@dataclass
class Backward:
    """One backward pass, which all the optimizers of a cost share."""

    cost: Tensor
    gradients: dict[VariableWrapper, Tensor]


class Update:
    """One form of the training step: some optimizers, in one mode."""

    def __init__(
        self,
        graph: Graph,
        optimizers: Collection[str],
        deterministic: bool,
        replacements: Mapping[Tensor, Tensor] | None = None,
    ) -> None:
        self.graph, self.optimizers, self.deterministic = graph, optimizers, deterministic
        self.specialize = graph.mode.keeping(deterministic, replacements or {})
        self.owned: dict[str, list[VariableWrapper]] = defaultdict(list)
        """Each optimizer's parameters, frozen ones too."""
        for vw in graph.parameters():
            if optimizer := graph.tree.optimizer_of(vw.owner):
                self.owned[optimizer.name].append(vw)
        self._passes: dict[Tensor, Backward] = {}
        self.new_values = self._collect()
        """The next value of every shared variable that the step changes."""

    def moved_by(self, optimizer: str) -> list[VariableWrapper]:
        """The parameters that an optimizer steps now."""
        return [vw for vw in self.owned[optimizer] if self.graph.is_trainable(vw.owner)]

    def backward(self, optimizer: NodeImpl) -> Backward:
        cost = self._cost_of(optimizer)
        if cost not in self._passes:
            sharing = [
                node
                for node in self.graph.tree
                if node.name in self.optimizers
                and cost_node(self.graph, node)
                and self._cost_of(node) is cost
            ]
            parameters = [vw for node in sharing for vw in self.moved_by(node.name)]
            variables = [vw.variable for vw in parameters]
            [specialized] = self.specialize([cost])
            if variables and set(variables).isdisjoint(engine.leaves([cost])):
                raise TreeError("its cost depends on none of its parameters")
            gradients = engine.grad(specialized, variables, disconnected_inputs="ignore")
            self._passes[cost] = Backward(
                specialized, dict(zip(parameters, gradients, strict=True))
            )
        return self._passes[cost]

    def _cost_of(self, optimizer: NodeImpl) -> Tensor:
        node = cost_node(self.graph, optimizer)
        if node is None:
            raise TreeError(f"{optimizer} needs a child 'cost', or an optimizer around it with one")
        cost = self.graph.outputs[node.name]["default"]
        if cost.shape != () or not engine.is_float(cost.variable):
            raise TreeError(f"{optimizer}: its cost, {node}, must be a scalar, not {cost.shape}")
        return engine.undeclared(cost.variable)

    def view(self, node: NodeImpl) -> NodeView:
        view = NodeView(self.graph, node, deterministic=self.deterministic)
        view.update = self
        return view

    def _collect(self) -> dict[Tensor, Tensor]:
        graph, deltas = self.graph, UpdateDeltas()
        with engine.default_float(graph.dtype):
            for node in graph.tree:
                optimizer = graph.tree.optimizer_of(node.name)
                if (
                    node.role == "modifier"
                    or optimizer is None
                    or optimizer.name in self.optimizers
                ):
                    view = self.view(node)
                    with blaming(node):
                        node.mutate_update_deltas(view, deltas)
                    graph.has_modes |= view.asked_for_mode
            for vw in graph.parameters():
                if vw.variable in deltas and not graph.is_trainable(vw.owner):
                    del deltas[vw.variable]
            deltas.assign(graph.step, graph.step + 1)
            deltas.assign(graph.key, engine.next_key(graph.key))
            values = [_checked_value(deltas, variable) for variable in deltas]
        return dict(zip(deltas, self.specialize(values), strict=True))

    def served(self) -> dict[str, set[str]]:
        """For each optimizer and modifier, the nodes that own its parameters."""
        served = {name: {vw.owner for vw in owned} for name, owned in self.owned.items()}
        for node in self.graph.tree:
            if node.role == "modifier":
                served[node.name] = {
                    vw.owner for vw in self.view(node).find_vws_in_subtree("parameter")
                }
        return served


def _checked_value(deltas: UpdateDeltas, variable: Tensor) -> Tensor:
    try:
        value = deltas.new_value(variable)
    except ValueError as error:
        raise TreeError(f"the update of {variable.name!r} does not fit it: {error}") from None
    if not engine.shapes_agree(value.type.shape, variable.type.shape):
        raise TreeError(
            f"{variable.name!r} has shape {variable.type.shape}, but its update {value.type.shape}"
        )
    return engine.Declare(variable.type.shape)(value)
