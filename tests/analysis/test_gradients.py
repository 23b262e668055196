import numpy as np
import pytest
import torch

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, classifier, labelled, layers, stepper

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


@pytest.mark.parametrize("optimizer", [tn.AdamNode, tn.EquilibratedSGDNode])
def test_applying_the_gradients_is_a_step(optimizer):
    applied, stepped = (classifier(optimizer).network(dtype="float64") for _ in range(2))
    step = stepper(stepped)
    for _ in range(3):
        treeopt.apply_gradients(applied, treeopt.gradients(applied, DATA), DATA)
        step(*DATA.values())
    assert_same(applied.get_values(), stepped.get_values(), 1e-12)


def test_omitted_parameters_stand_still_and_no_cost_is_needed():
    network = tn.AdamWNode("adam", {"subtree": tn.SequentialNode("model", layers())}).network()
    before = network.get_values()
    treeopt.apply_gradients(network, {"fc1:bias": np.ones(6), "x": "ignored"})
    changed = [
        name for name, value in network.get_values().items() if (value != before[name]).any()
    ]
    assert [name for name in changed if "fc1:bias" not in name] == [
        "network:step",
        "network:random_key",
    ]
    np.testing.assert_allclose(network.get_values()["fc1:bias"], -1e-3, rtol=1e-4)
    with pytest.raises(treeopt.TreeError, match="'adam' needs a child 'cost'"):
        treeopt.fit(network, DATA)


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ({"fc1:bias": np.ones(6)}, "pass `data`"),
        ({"fc1:bais": np.ones(6)}, "Did you mean 'fc1:bias'"),
        ({"x": 0}, "no gradient"),
    ],
)
def test_gradients_that_cannot_be_applied(gradients, message):
    with pytest.raises(treeopt.TreeoptError, match=message):
        treeopt.apply_gradients(classifier(tn.EquilibratedSGDNode).network(), gradients)
