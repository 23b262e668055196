"""The workloads in treeopt, through `fit` with its defaults."""

import treeopt
import treeopt.nodes as tn
from benchmarks.workloads import Arrays, Workload
from treeopt import losses

OPTIMIZERS = {"adam": tn.AdamNode, "sgd": tn.SGDNode, "esgd": tn.EquilibratedSGDNode}


def dense_layers(sizes: tuple[int, ...], activation: type) -> list[treeopt.NodeImpl]:
    layers: list[treeopt.NodeImpl] = []
    for layer, units in enumerate(sizes):
        layers += [tn.DenseNode(f"fc{layer}", num_units=units), activation(f"activation{layer}")]
    return layers[:-1]


def tree_of(workload: Workload, optimizer: type | None = None) -> treeopt.NodeImpl:
    optimizer, (features, *sizes) = optimizer or OPTIMIZERS[workload.optimizer], workload.sizes
    x = tn.InputNode("x", shape=(None, features))
    if workload.model == "autoencoder":
        layers = [x, *dense_layers(sizes, tn.SigmoidNode)]
        target = tn.ReferenceNode("target", reference="x")
        return treeopt.supervised(
            layers,
            losses.sigmoid_cross_entropy,
            optimizer,
            target=target,
            reduction="sum_per_example",
        )
    layers = [x, *dense_layers(sizes, tn.ReLUNode)]
    return treeopt.supervised(layers, losses.softmax_cross_entropy, optimizer)


class Contestant:
    def __init__(self, workload: Workload, weights: Arrays, variant: str) -> None:
        self.batch_size = workload.batch_size
        self.network = tree_of(workload).network()
        self.network.set_values(weights)

    def train(self, data: Arrays, epochs: int, shuffle: bool) -> float:
        history = treeopt.fit(
            self.network, data, epochs=epochs, batch_size=self.batch_size, shuffle=shuffle
        )
        return history["cost"][-1]
