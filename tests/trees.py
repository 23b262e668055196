"""Small trees and data that many tests share."""

import numpy as np

import treeopt
import treeopt.nodes as tn


def layers(*middle, features=5, classes=3, **fc1):
    return [
        tn.InputNode("x", shape=(None, features)),
        tn.DenseNode("fc1", **{"num_units": 6, **fc1}),
        tn.TanhNode("tanh"),
        *middle,
        tn.DenseNode("logits", num_units=classes),
    ]


def classifier(optimizer=tn.SGDNode, model=None, **hyperparameters):
    loss = treeopt.losses.softmax_cross_entropy
    return treeopt.supervised(model or layers(), loss, optimizer, **hyperparameters)


def labelled(rows=20, features=5, classes=3, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, features)).astype("float32")
    return {"x": x, "y": x[:, :classes].argmax(1).astype("int32")}


def chain(*nodes, shape=(None, 5), **hyperparameters):
    return tn.SequentialNode("chain", [tn.InputNode("x", shape=shape), *nodes], **hyperparameters)


def stepper(network):
    return network.function(["x", "y"], ["cost"], include_updates=True)


def fit(network, train, valid=None, **options):
    return treeopt.fit(network, train, valid, progress=False, **options)


def changes(network, data):
    """What one step adds to each parameter."""
    before = network.get_values("parameter")
    stepper(network)(data["x"], data["y"])
    return {name: value - before[name] for name, value in network.get_values("parameter").items()}


def assert_same(first, second, tolerance=0.0):
    assert list(first) == list(second)
    for name in first:
        np.testing.assert_allclose(first[name], second[name], tolerance, tolerance, err_msg=name)


def central_difference(function, step=1e-5):
    """The derivative at 0 of a function of one number."""
    return (np.asarray(function(step)) - np.asarray(function(-step))) / (2 * step)
