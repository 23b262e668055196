"""Recurrent layers, with PyTorch's equations and order of gates."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from treeopt import engine
from treeopt.core.tree import Tree
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at
from treeopt.fields import Count, Flag, Function, Name
from treeopt.nodes.parts import create_bias, create_weight, require_sequence
from treeopt.nodes.scan import Loop, ScanNode, initial_state, initial_state_source

_Bias = Callable[[str], Tensor]


def _joint_product(x: Tensor, h: Tensor, weight: Tensor, recurrent: Tensor) -> Tensor:
    """One product in the loop is faster than two, or than storing the input's share beforehand."""
    return at.dot(at.concatenate([x, h], 1), at.concatenate([weight, recurrent]))


def _split(x: Tensor, parts: int, width: int) -> list[Tensor]:
    pieces = at.split(x, [width] * parts, parts, axis=1) if parts > 1 else [x]
    return [engine.Declare((x.type.shape[0], width))(piece) for piece in pieces]


class RecurrentNode(ScanNode):
    """The base of scans whose step is a formula.

    The variables "initial_state" and "final_state" hold all states side by side: h, then c for an
    LSTM, then the same for the backward direction. The key `initial_state` names a node to start
    from; the default is zeros.
    """

    takes = "nothing"
    gates: ClassVar[int]
    states: ClassVar[int] = 1
    num_units: Count
    bidirectional: Flag = False
    initial_state: Name = None  # type: ignore[assignment]

    def step(
        self, x: Tensor, states: list[Tensor], weight: Tensor, recurrent: Tensor, bias: _Bias
    ) -> list[Tensor]:
        """The next states, h first."""
        raise NotImplementedError

    def prerequisites(self, tree: Tree) -> Sequence[str]:
        return initial_state_source(self, tree)

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        units, directions = self.num_units, ["", "backward_"][: 1 + self.bidirectional]
        count = self.states * len(directions)
        first = initial_state(network, self.initial_state, in_vw, count * units)
        first = network.create_vw(
            "initial_state", variable=first, shape=first.type.shape, mask=None
        )
        firsts, outputs, finals = _split(first.variable, count, units), [], []
        for number, prefix in enumerate(directions):
            own = firsts[number * self.states :][: self.states]
            sequence, final = self._pass(network, in_vw, own, prefix)
            outputs.append(sequence if self.return_sequences else final[0])
            finals += final
        network.create_vw(
            "final_state", variable=at.concatenate(finals, 1), shape=first.shape, mask=None
        )
        shape = (*in_vw.shape[: 1 + self.return_sequences], units * len(directions))
        mask = in_vw.mask if self.return_sequences else None
        return network.create_vw(
            "default", variable=at.concatenate(outputs, -1), shape=shape, mask=mask
        )

    def _pass(
        self, network: NodeView, in_vw: VariableWrapper, firsts: list[Tensor], prefix: str
    ) -> tuple[Tensor, list[Tensor]]:
        def bias(name: str) -> Tensor:
            return create_bias(network, (width,), prefix + name)

        features, width = require_sequence(in_vw), self.gates * self.num_units
        weight = create_weight(network, (features, width), f"{prefix}weight")
        recurrent = create_weight(network, (self.num_units, width), f"{prefix}recurrent_weight")
        loop = Loop(in_vw, reverse=self.reverse != bool(prefix))
        x, states = loop.current(at.cast(in_vw.variable, network.dtype)), [f.type() for f in firsts]
        following = self.step(x, states, weight, recurrent, bias)
        carried = dict(zip(states, zip(firsts, following, strict=True), strict=True))
        finals, [series] = loop.run(carried, following[:1])
        return loop.batch_first(series), finals


class SimpleRecurrentNode(RecurrentNode):
    """h ← activation(x @ weight + h @ recurrent_weight + bias), with tanh by default."""

    gates = 1
    recurrent_activation: Function = None

    def step(
        self, x: Tensor, states: list[Tensor], weight: Tensor, recurrent: Tensor, bias: _Bias
    ) -> list[Tensor]:
        return [
            (self.recurrent_activation or at.tanh)(
                _joint_product(x, states[0], weight, recurrent) + bias("bias")
            )
        ]


class GRUNode(RecurrentNode):
    """A gated recurrent unit (Cho et al., 2014). Its gates are reset, update and candidate."""

    gates = 3

    def step(
        self, x: Tensor, states: list[Tensor], weight: Tensor, recurrent: Tensor, bias: _Bias
    ) -> list[Tensor]:
        drive, feedback = at.dot(x, weight) + bias("bias"), at.dot(states[0], recurrent)
        x_reset, x_update, x_new = _split(drive, 3, self.num_units)
        h_reset, h_update, h_new = _split(feedback + bias("recurrent_bias"), 3, self.num_units)
        candidate = at.tanh(x_new + at.sigmoid(x_reset + h_reset) * h_new)
        return [candidate + at.sigmoid(x_update + h_update) * (states[0] - candidate)]


class LSTMNode(RecurrentNode):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997).

    Its gates are input, forget, candidate and output.
    """

    gates, states = 4, 2

    def step(
        self, x: Tensor, states: list[Tensor], weight: Tensor, recurrent: Tensor, bias: _Bias
    ) -> list[Tensor]:
        gates = _joint_product(x, states[0], weight, recurrent) + bias("bias")
        admit, forget, candidate, emit = _split(gates, 4, self.num_units)
        cell = at.sigmoid(forget) * states[1] + at.sigmoid(admit) * at.tanh(candidate)
        return [at.sigmoid(emit) * at.tanh(cell), cell]
