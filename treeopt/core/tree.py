"""A tree's nodes by name, and the order in which their outputs can be computed."""

import graphlib
from collections.abc import Iterator
from functools import cached_property

from treeopt.core.node import INCOMING, NodeImpl
from treeopt.errors import TreeError, suggest


class Tree:
    """An index over a root node. Iterating gives the nodes, each parent before its children."""

    def __init__(self, root: NodeImpl) -> None:
        self.root = root
        self.nodes: dict[str, NodeImpl] = {}
        self._parents: dict[str, NodeImpl] = {}
        for node in root.walk():
            if node.name in self.nodes:
                raise TreeError(
                    f"two nodes are named {node.name!r}: a {type(self[node.name]).__name__} and a "
                    f"{type(node).__name__}. To use an output again, add a ReferenceNode."
                )
            self.nodes[node.name] = node
            self._parents.update({child.name: node for child in node.children})

    def __iter__(self) -> Iterator[NodeImpl]:
        return iter(self.nodes.values())

    def __getitem__(self, name: str) -> NodeImpl:
        if not isinstance(name, str) or name not in self.nodes:
            raise TreeError(f"no node is named {name!r}.{suggest(name, self.nodes)}")
        return self.nodes[name]

    def lineage(self, name: str) -> Iterator[NodeImpl]:
        """The node, then each of its ancestors, nearest first."""
        node: NodeImpl | None = self[name]
        while node is not None:
            yield node
            node = self._parents.get(node.name)

    def is_within(self, name: str, ancestor: str) -> bool:
        return any(node.name == ancestor for node in self.lineage(name))

    def optimizer_of(self, name: str) -> NodeImpl | None:
        """The nearest optimizer at or above a node."""
        return next((node for node in self.lineage(name) if node.role == "optimizer"), None)

    def named_by(self, node: NodeImpl, key: str) -> str:
        """The node that `node` names under `key`, which it may inherit."""
        setters = (n for n in self.lineage(node.name) if key in n.hyperparameters)
        setter = next(setters, None)
        if setter is None:
            raise TreeError(f"{node} needs {key!r}.{suggest(key, node.hyperparameters)}")
        name = setter.hyperparameters[key]
        if not isinstance(name, str) or name not in self.nodes:
            others = self.nodes.keys() - {node.name}
            raise TreeError(f"{node}: no node is named {name!r}.{suggest(name, others)}")
        return name

    @cached_property
    def incoming(self) -> dict[str, str | None]:
        """For each node, the node whose output is passed to it, if any."""
        incoming: dict[str, str | None] = {self.root.name: None}
        for node in self:
            for child, source in zip(node.children, node.child_sources(), strict=True):
                incoming[child.name] = incoming[node.name] if source is INCOMING else source
        return incoming

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """For each node, the nodes whose outputs it is computed from."""
        return {node.name: [self._resolved(node, s) for s in node.sources(self)] for node in self}

    def _resolved(self, node: NodeImpl, source: str | None) -> str:
        source = self.incoming[node.name] if source is INCOMING else source
        if source is None:
            raise TreeError(
                f"{node} has no input. Put it in a SequentialNode, after an InputNode or a "
                "ReferenceNode."
            )
        return source

    @cached_property
    def order(self) -> list[str]:
        """Every node's name, each after its sources."""
        try:
            return list(graphlib.TopologicalSorter(self.sources).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1]))
            raise TreeError(f"these nodes depend on each other in a cycle: {cycle}") from None
