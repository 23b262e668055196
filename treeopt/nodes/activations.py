"""Nodes that apply a function and own no parameters."""

from treeopt.core.node import NodeImpl
from treeopt.core.variables import VariableWrapper
from treeopt.core.view import NodeView
from treeopt.engine import Tensor, at, softmax
from treeopt.fields import Function, Integer


class ApplyNode(NodeImpl):
    """Applies `fn` to its input tensor. The shape is inferred, unless `shape_fn` maps it."""

    fn: Function
    shape_fn: Function = None

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        output = self.fn(in_vw.variable)
        shape_fn = self.shape_fn
        shape = network.verified_shape(output, shape_fn(in_vw.shape)) if shape_fn else None
        return network.create_vw("default", variable=output, shape=shape)


class ActivationNode(NodeImpl):
    """The base of nodes that keep their input's shape. A subclass writes `activation`."""

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_output(self, network: NodeView, in_vw: VariableWrapper) -> VariableWrapper:
        output = self.activation(network, at.cast(in_vw.variable, network.dtype))
        return network.create_vw("default", variable=output, shape=in_vw.shape)


class ReLUNode(ActivationNode):
    """max(x, 0), with slope 0 at 0."""

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        return at.switch(x <= 0, 0, x)  # in this order NaN passes through, and is noticed


class TanhNode(ActivationNode):
    """The hyperbolic tangent."""

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        return at.tanh(x)


class SigmoidNode(ActivationNode):
    """1 / (1 + exp(-x))."""

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        return at.sigmoid(x)


class SoftmaxNode(ActivationNode):
    """Probabilities along `axis`."""

    axis: Integer = -1

    def activation(self, network: NodeView, x: Tensor) -> Tensor:
        return softmax(x, axis=range(x.ndim)[self.axis])
