"""Rules that take their direction from the gradient, and their step's length from elsewhere."""

from typing import Annotated, Any

from treeopt.engine import Tensor, at
from treeopt.fields import Decay, Fraction, NonNegative, Positive, Rate, tunable
from treeopt.optim.rule import Rule
from treeopt.optim.step import Step

Growth = Annotated[Any, tunable("a number of at least 1", lambda x: x >= 1)]


def _sign(x: Tensor) -> Tensor:
    """The sign, but NaN for infinity, so that a diverged gradient is not passed over."""
    return at.sgn(x) + 0 * x


class Rprop(Rule):
    """Steps that grow while the sign holds: iRprop⁻ (Igel and Hüsken, 2000). For full batches."""

    learning_rate: Rate = 0.01
    eta_minus: Fraction = 0.5
    eta_plus: Growth = 1.2
    min_step: NonNegative = 1e-6
    max_step: Positive = 50.0

    def delta(self, step: Step) -> Tensor:
        rate, sign = self.learning_rate, _sign(step.grad)
        agreement = sign * step.state("sign")
        factor = at.switch(
            agreement > 0, self.eta_plus, at.switch(agreement < 0, self.eta_minus, 1)
        )
        # Step sizes are kept as multiples of the rate, so that a change of rate reaches them.
        gain = step.state("gain", initial=1)
        limited = at.clip(gain * factor, self.min_step / rate, self.max_step / rate)
        gain = step.update("gain", at.switch(rate > 0, limited, gain))
        return -rate * gain * step.update("sign", at.switch(agreement < 0, 0, sign))


class Quickprop(Rule):
    """A secant step for each weight, with limited growth (Fahlman, 1988). For full batches."""

    learning_rate: Rate = 0.1
    max_growth: Positive = 1.75
    epsilon: Positive = 1e-6

    def delta(self, step: Step) -> Tensor:
        g, last = step.grad, step.state("delta")
        secant = abs(last) * (abs(g) / (abs(step.state("grad") - g) + self.epsilon))
        step.update("grad", g)
        # On a slope that never bends, growth alone would overflow.
        jump = -at.sgn(g) * at.minimum(secant, at.minimum(self.max_growth * abs(last), 1e30))
        descent = at.switch(at.sgn(g) * last <= 0, self.learning_rate * g, 0)
        return step.update("delta", jump - descent)


class Lion(Rule):
    """The sign of an interpolated momentum (Chen et al., 2023)."""

    learning_rate: Rate = 1e-4
    beta1: Decay = 0.9
    beta2: Decay = 0.99
    weight_decay: NonNegative = 0.0

    def delta(self, step: Step) -> Tensor:
        direction = at.sgn(self.beta1 * step.state("m") + (1 - self.beta1) * step.grad)
        step.mean("m", step.grad, self.beta2)
        return step.decayed(-self.learning_rate * direction, self.learning_rate * self.weight_decay)
