"""Rules that divide by a root mean square of the gradient."""

from treeopt.engine import Tensor, at
from treeopt.fields import Decay, Positive, Rate
from treeopt.optim.rule import Rule
from treeopt.optim.step import Step


class ADAGRAD(Rule):
    """Divides by the root of all squared gradients so far (Duchi, Hazan and Singer, 2011)."""

    learning_rate: Rate = 0.01
    epsilon: Positive = 1e-10

    def delta(self, step: Step) -> Tensor:
        squares = step.update("squares", step.state("squares") + step.grad**2)
        return -self.learning_rate * step.grad / (at.sqrt(squares) + self.epsilon)


class RMSProp(Rule):
    """Divides by the root of a running mean square (Tieleman and Hinton, 2012)."""

    learning_rate: Rate = 0.01
    rho: Decay = 0.9
    epsilon: Positive = 1e-8

    def delta(self, step: Step) -> Tensor:
        square = step.mean("square", step.grad**2, self.rho)
        return -self.learning_rate * step.grad / at.sqrt(square + self.epsilon)


class GravesRMSProp(Rule):
    """Divides by a running standard deviation, then adds momentum (Graves, 2013)."""

    learning_rate: Rate = 1e-4
    rho: Decay = 0.95
    momentum: Decay = 0.9
    epsilon: Positive = 1e-4

    def delta(self, step: Step) -> Tensor:
        variance = step.variance("variance", step.grad, self.rho)
        push = self.learning_rate * step.grad / at.sqrt(variance + self.epsilon)
        return step.update("velocity", self.momentum * step.state("velocity") - push)


class StdRMSPropWithMomentum(Rule):
    """The gradient's running mean over its running standard deviation."""

    prefix = "std_rmsprop"
    learning_rate: Rate = 0.01
    rho: Decay = 0.95
    momentum: Decay = 0.9
    epsilon: Positive = 1e-8

    def delta(self, step: Step) -> Tensor:
        m = step.mean("m", step.grad, self.momentum)
        variance = step.variance("variance", step.grad, self.rho)
        return -self.learning_rate * m / at.sqrt(variance + self.epsilon)


class ADADELTA(Rule):
    """Scales by the size of recent updates, and so needs no rate (Zeiler, 2012)."""

    rho: Decay = 0.95
    epsilon: Positive = 1e-6

    def delta(self, step: Step) -> Tensor:
        square = step.mean("square", step.grad**2, self.rho)
        ratio = (step.state("delta_square") + self.epsilon) / (square + self.epsilon)
        delta = -step.grad * at.sqrt(ratio)
        step.mean("delta_square", delta**2, self.rho)
        return delta


class SMORMS3(Rule):
    """RMSProp whose memory and rate follow the gradient's signal-to-noise ratio (Funk, 2015)."""

    learning_rate: Rate = 1e-3
    epsilon: Positive = 1e-16

    def delta(self, step: Step) -> Tensor:
        memory = step.state("memory", initial=1)
        decay = 1 - 1 / (memory + 1)
        mean, square = step.mean("mean", step.grad, decay), step.mean("square", step.grad**2, decay)
        signal = mean * (mean / (square + self.epsilon))
        step.update("memory", 1 + memory * (1 - signal))
        return (
            -step.grad * at.minimum(self.learning_rate, signal) / (at.sqrt(square) + self.epsilon)
        )
