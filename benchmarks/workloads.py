"""The workloads, described once for all frameworks, with their data and starting weights."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    name: str
    model: str
    sizes: tuple[int, ...]
    batch_size: int
    steps: int
    """Steps in an epoch."""
    optimizer: str = "adam"

    @property
    def learning_rate(self) -> float:
        return {"adam": 1e-3, "sgd": 0.1, "esgd": 0.01}[self.optimizer]

    def data(self) -> Arrays:
        """Random inputs, with labels that can be learned from them."""
        rng = np.random.default_rng(0)
        rows = self.steps * self.batch_size
        x = rng.random((rows, self.sizes[0]), "float32")
        if self.model == "autoencoder":
            return {"x": x**4}
        return {"x": x, "y": x[:, : self.sizes[-1]].argmax(1).astype("int32")}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each parameter's shape, by treeopt's name and in its layout."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            shapes |= {f"fc{layer}:weight": (inputs, outputs), f"fc{layer}:bias": (outputs,)}
        return shapes

    def weights(self) -> Arrays:
        rng = np.random.default_rng(1)

        def initial(shape: tuple[int, ...]) -> np.ndarray:
            if len(shape) == 1:
                return np.zeros(shape, "float32")
            return rng.normal(0, np.sqrt(2 / sum(shape)), shape).astype("float32")

        return {name: initial(shape) for name, shape in self.shapes().items()}


ESGD_DAMPING, ESGD_INTERVAL, ESGD_WARMUP = 0.01, 20, 10
_CODER = (784, 1000, 500, 250, 30, 250, 500, 1000, 784)

WORKLOADS = (
    Workload("mlp-small", "mlp", (64, 64, 10), 32, 4000),
    Workload("mlp-medium", "mlp", (784, 128, 10), 32, 1875),
    Workload("mlp-large", "mlp", (784, 512, 512, 10), 128, 400),
    Workload("autoencoder", "autoencoder", _CODER, 200, 100, "esgd"),
)
