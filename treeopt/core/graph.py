"""The symbolic graph of a tree: its inputs, each node's outputs, and the shared variables."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from treeopt import engine
from treeopt.core.costs import Cost
from treeopt.core.history import Position
from treeopt.core.inputs import Input
from treeopt.core.lookup import Lookup, Query
from treeopt.core.node import NodeImpl
from treeopt.core.tree import Tree
from treeopt.core.tuning import Tuning
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView, Outputs
from treeopt.errors import TreeError, TreeoptError
from treeopt.fields import FLAG

NETWORK = "network"
"""Stands as the owner in the names of the variables that belong to no node."""


@contextmanager
def blaming(node: NodeImpl) -> Iterator[None]:
    """Name the node in any error that its code raises."""
    try:
        yield
    except TreeoptError as error:
        if not getattr(error, "names_node", False) and repr(node.name) not in str(error):
            error.args = (f"{node}: {error}",)
        vars(error)["names_node"] = True
        raise
    except Exception as error:
        raise TreeError(f"{node} failed: {type(error).__name__}: {error}") from error


class Graph:
    """Built once, in dependency order. It holds both the training and the deterministic form."""

    def __init__(self, tree: Tree, seed: int, dtype: str) -> None:
        self.tree, self.seed, self.dtype = tree, seed, dtype
        self.inputs: dict[engine.Tensor, Input] = {}
        self.outputs: dict[str, Outputs] = {}
        self.shared: dict[str, Outputs] = defaultdict(dict)
        self.costs: dict[str, Cost] = {}
        self.mode = engine.ModeSwitch()
        self.has_modes = False
        self.shape_of = engine.ShapeProbe()

        self.own_state: list[VariableWrapper] = []
        self.step = self._own("step", np.zeros((), "int64"))
        self.key = self._own("random_key", engine.derive_key(seed, "training"))
        self.position = self._own("position", np.zeros(len(Position._fields), "int64"))
        # Calls without updates draw from this key instead. No training step depends on it.
        self.side_key = engine.create_shared(engine.derive_key(seed, "sampling"), "side_key")
        self.lookup = Lookup(tree)
        self.tuning = Tuning(self.lookup, self.step, dtype)

        with engine.default_float(dtype):
            for name in tree.order:
                sources = [self.outputs[source]["default"] for source in tree.sources[name]]
                self.outputs[name] = self._compute(tree[name], sources)

    def _own(self, key: str, value: np.ndarray) -> engine.Tensor:
        variable = engine.create_shared(value, f"{NETWORK}:{key}")
        self.own_state.append(VariableWrapper(NETWORK, key, variable, frozenset({"progress"})))
        return variable

    def _compute(self, node: NodeImpl, sources: list[VariableWrapper]) -> Outputs:
        """A node that asks for the mode is computed in both, and its outputs are joined."""
        with blaming(node):
            view = NodeView(self, node, outputs={}, sources=sources)
            training = _run(view)
            if not view.asked_for_mode:
                return training
            self.has_modes = True
            deterministic = _run(NodeView(self, node, {}, sources, deterministic=True))
            both = [key for key in training if key in deterministic]
            joined = {key: self._join(deterministic[key], training[key]) for key in both}
            return deterministic | training | joined

    def _join(self, deterministic: VariableWrapper, training: VariableWrapper) -> VariableWrapper:
        if deterministic.variable.type != training.variable.type:
            raise TreeError(
                f"{training.key!r} is {training.variable.type} in training, but "
                f"{deterministic.variable.type} when deterministic"
            )
        joined = self.mode.join(deterministic.variable, training.variable)
        return replace(training, variable=engine.Declare(training.shape)(joined))

    def inputs_in_order(self) -> list[Input]:
        by_name = {i.name: i for i in self.inputs.values()}
        return [by_name[node.name] for node in self.tree if node.name in by_name]

    def shared_variables(self) -> list[VariableWrapper]:
        """All of the nodes' shared variables, in tree order."""
        return [vw for node in self.tree for vw in self.shared[node.name].values()]

    def parameters(self) -> list[VariableWrapper]:
        return [vw for vw in self.shared_variables() if "parameter" in vw.tags]

    def trainable_parameters(self) -> list[VariableWrapper]:
        return [vw for vw in self.parameters() if self.is_trainable(vw.owner)]

    def flag(self, name: str, key: str, default: bool | None) -> Any:
        """A switch, such as `trainable`, that any node may set for its subtree."""
        return self.tuning.find(Query(name, name, (key,), default=default, kind=FLAG))

    def is_trainable(self, name: str) -> bool:
        return bool(self.flag(name, "trainable", True))


def _run(view: NodeView) -> Outputs:
    result = view.node.compute_output(view, *view.sources)
    if "default" not in view.outputs:
        result = view.shared.get("default") if result is None else result
        if isinstance(result, VariableWrapper):
            view.copy_vw("default", result)
        elif engine.is_tensor(result):
            view.create_vw("default", variable=result)
        else:
            raise TreeError('compute_output must create the variable "default", or return a tensor')
    return view.outputs
