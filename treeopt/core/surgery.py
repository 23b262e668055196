"""Carrying values over to a network that was rebuilt with a change."""

from treeopt.core.graph import Graph
from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.inits import ArrayInit


def carry_over(old: Graph, new: Graph) -> None:
    """Copy each value whose node has the same name and class, and whose shape is the same.

    The state that an optimizer keeps for a parameter goes only where that parameter goes.
    """
    previous = {vw.name: vw for vw in old.shared_variables()}

    def counterpart(vw: VariableWrapper, name: str) -> VariableWrapper | None:
        found = previous.get(name)
        if found is None or found.variable.type != vw.variable.type:
            return None
        if _is_given_anew(vw, old.tree[found.owner], new.tree[vw.owner]):
            return None
        return found if type(old.tree[found.owner]) is type(new.tree[vw.owner]) else None

    survives = {vw.name: counterpart(vw, vw.name) is not None for vw in new.parameters()}
    for vw in new.shared_variables():
        parameter, _, key = vw.key.rpartition("/")
        # A treeano-style optimizer's new group starts from the state of the one it left.
        source = counterpart(vw, vw.name) or (parameter and counterpart(vw, f"{vw.owner}:{key}"))
        if source and survives.get(parameter, True):
            vw.value = source.value
    for vw, source in zip(new.own_state, old.own_state, strict=True):
        vw.value = source.value


def _is_given_anew(vw: VariableWrapper, before: NodeImpl, now: NodeImpl) -> bool:
    """Whether the change itself supplies an array for this variable."""
    old, new = (node.hyperparameters.get("inits", ()) for node in (before, now))
    old, new = (inits if isinstance(inits, tuple) else (inits,) for inits in (old, new))
    return any(isinstance(i, ArrayInit) and i.key == vw.key and i not in old for i in new)
