"""Adam and its variants."""

from treeopt.engine import Tensor, at
from treeopt.fields import Decay, Positive, Rate
from treeopt.optim.rule import Rule
from treeopt.optim.step import Step


class Adam(Rule):
    """Bias-corrected adaptive moments (Kingma and Ba, 2015)."""

    prefix = "adam"
    learning_rate: Rate = 1e-3
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    epsilon: Positive = 1e-8

    @classmethod
    def keys_for(cls, field: str) -> tuple[str, ...]:
        prefixed, plain = super().keys_for(field)
        # The paper calls the rate alpha.
        return (
            (prefixed, "adam_alpha", plain)
            if prefixed == "adam_learning_rate"
            else (prefixed, plain)
        )

    def delta(self, step: Step) -> Tensor:
        m = step.debiased_mean("m", step.grad, self.beta1)
        v = step.debiased_mean("v", step.grad**2, self.beta2)
        return -self.learning_rate * m / (at.sqrt(v) + self.epsilon)
