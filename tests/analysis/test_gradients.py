import numpy as np
import pytest
import torch

import treeopt
from tests.trees import assert_same, classifier, labelled

DATA = labelled()


@pytest.mark.parametrize("error", [None, np.random.default_rng(0).normal(size=(20, 3))])
def test_gradients_match_pytorch(error):
    network = classifier().network(dtype="float64")
    values = network.get_values("parameter") | {"x": DATA["x"].astype("float64")}
    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in values.items()}
    w1, b1, w2, b2, x = tensors.values()
    logits = torch.tanh(x @ w1 + b1) @ w2 + b2
    if error is None:
        torch.nn.functional.cross_entropy(logits, torch.tensor(DATA["y"]).long()).backward()
        ours = treeopt.gradients(network, DATA)
    else:
        logits.backward(torch.tensor(error))
        ours = treeopt.gradients(network, {"x": DATA["x"]}, of="logits", error=error)
    assert_same(ours, {name: tensor.grad for name, tensor in tensors.items()}, 1e-12)


@pytest.mark.parametrize("error", [None, np.ones((1, 3)), np.ones((20, 2))])
def test_an_error_must_have_the_outputs_shape(error):
    with pytest.raises(treeopt.TreeoptError, match="error.*shape"):
        treeopt.gradients(classifier().network(), DATA, of="logits", error=error)
