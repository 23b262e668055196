"""A training script that tests run, kill and run again: `python -m ... checkpoint`."""

import sys

import treeopt
import treeopt.nodes as tn
from tests.trees import classifier, labelled, layers

EPOCHS = 40


def network():
    rate = treeopt.schedules.WarmUp(0.3, steps=50)
    tree = classifier(tn.EquilibratedSGDNode, layers(tn.DropoutNode("drop")), learning_rate=rate)
    built = tree.network(seed=3)
    built.update_hyperparameters("logits", learning_rate=0.2)
    return built


def train(built, path, *more, until_epoch=EPOCHS, rows=100, **options):
    callbacks = [treeopt.Rollback(minus_steps=2), treeopt.EarlyStopping(patience=99), *more]
    options = {"batch_size": 10, "checkpoint_every": 3, "progress": False} | options
    data = labelled(rows), labelled(30, seed=1)
    treeopt.fit(
        built, *data, until_epoch=until_epoch, callbacks=callbacks, checkpoint=path, **options
    )
    return built


class Announce(treeopt.Callback):
    every = 1

    def on_steps(self, run):
        print(flush=True)


if __name__ == "__main__":
    train(network(), sys.argv[1], Announce())
