"""`python -m treeopt.demo`: trains one network with Adam and with equilibrated SGD."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import treeopt
import treeopt.nodes as tn

# Each data set's loader, batch size and number of epochs.
RUNS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "digits": (treeopt.datasets.digits, 32, 40),
    "fashion-mnist": (treeopt.datasets.fashion_mnist, 128, 10),
    "mnist": (treeopt.datasets.mnist, 128, 10),
}
OPTIMIZERS = {"Adam": tn.AdamNode, "ESGD": tn.EquilibratedSGDNode}


def classifier(features: int) -> list[treeopt.NodeImpl]:
    return [
        tn.InputNode("x", shape=(None, features)),
        tn.DenseNode("fc1", num_units=256),
        tn.ReLUNode("relu1"),
        tn.DenseNode("fc2", num_units=128),
        tn.ReLUNode("relu2"),
        tn.DenseNode("logits", num_units=10),
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m treeopt.demo", description=__doc__)
    parser.add_argument("dataset", nargs="?", choices=RUNS, default="digits")
    parser.add_argument("--folder", help="where the four MNIST or Fashion-MNIST files are")
    options = parser.parse_args(arguments)
    if options.folder and options.dataset == "digits":
        parser.error("the digits ship with treeopt, so --folder needs another data set")
    load, batch_size, epochs = RUNS[options.dataset]
    try:
        train, test = load(options.folder) if options.folder else load()
    except treeopt.TreeoptError as error:
        parser.exit(1, f"{error}\n")

    layers = classifier(train["x"].shape[1])
    for name, optimizer in OPTIMIZERS.items():
        started = time.perf_counter()
        network = treeopt.supervised(
            layers, treeopt.losses.softmax_cross_entropy, optimizer
        ).network()
        treeopt.fit(
            network, train, epochs=epochs, batch_size=batch_size, progress=sys.stderr.isatty()
        )
        accuracy = treeopt.evaluate(network, test, ["accuracy"])["accuracy"]
        seconds = time.perf_counter() - started
        print(f"{name}: held-out accuracy {accuracy:.2%} ({epochs} epochs, {seconds:.1f} s)")


if __name__ == "__main__":
    main()
