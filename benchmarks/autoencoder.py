"""Four optimizers on a deep sigmoid autoencoder of Fashion-MNIST, each with one tuning budget."""

import time
from contextlib import suppress

import matplotlib.pyplot as plt
import numpy as np
from tabulate import tabulate

import treeopt
import treeopt.nodes as tn
from benchmarks.with_treeopt import tree_of
from benchmarks.workloads import WORKLOADS

WORKLOAD = WORKLOADS[3]
# Five rates each, half a decade apart, around the middle of that rule's range.
MIDDLES = {tn.SGDNode: 1e-1, tn.RMSPropNode: 1e-3, tn.AdamNode: 1e-3, tn.EquilibratedSGDNode: 3e-2}
TUNING_EPOCHS, EPOCHS = 2, 15


def train(network: treeopt.Network, data: dict[str, np.ndarray], epochs: int) -> float:
    history = treeopt.fit(
        network, data, epochs=epochs, batch_size=WORKLOAD.batch_size, progress=False
    )
    return history["cost"][-1]


def best_rate(network: treeopt.Network, data: dict[str, np.ndarray], middle: float) -> float:
    """Leaves the network as it began, compiled, and at the rate that trained best."""
    start, costs = network.get_values(), {}
    for rate in middle * np.logspace(-1, 1, 5):
        network.update_hyperparameters("optimizer", learning_rate=rate)
        with suppress(treeopt.DivergenceError):
            costs[rate] = train(network, data, TUNING_EPOCHS)
        network.set_values(start)
    print({f"{rate:.1g}": round(float(cost), 1) for rate, cost in costs.items()})
    best = min(costs, key=costs.__getitem__)
    network.update_hyperparameters("optimizer", learning_rate=best)
    return best


def main() -> None:
    data, test = treeopt.datasets.fashion_mnist()
    figure, (by_steps, by_seconds) = plt.subplots(
        1, 2, figsize=(9, 3.6), sharey=True, layout="constrained"
    )
    rows = []
    for optimizer, middle in MIDDLES.items():
        name, network = optimizer.rule.__name__, tree_of(WORKLOAD, optimizer).network()
        rate, started = best_rate(network, data, middle), time.perf_counter()
        curve = [(train(network, data, 1), time.perf_counter() - started) for _ in range(EPOCHS)]
        costs, seconds = zip(*curve, strict=True)
        steps = np.arange(1, EPOCHS + 1) * len(data["x"]) // WORKLOAD.batch_size
        by_steps.plot(steps, costs, label=f"{name}, rate {rate:.1g}")
        by_seconds.plot(seconds, costs)
        rows.append(
            [name, f"{rate:.1g}", costs[-1], treeopt.evaluate(network, test)["cost"], seconds[-1]]
        )
    by_steps.set(xlabel="steps", ylabel="training cross-entropy per image")
    by_seconds.set(xlabel="seconds")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig("docs/autoencoder.png", dpi=100)
    print(
        tabulate(
            rows,
            ["rule", "rate", "training cost", "test cost", "seconds"],
            "github",
            floatfmt=".4g",
        )
    )


if __name__ == "__main__":
    main()
