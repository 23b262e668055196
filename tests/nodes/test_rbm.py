import itertools

import numpy as np
import pytest
import torch

import treeopt
import treeopt.nodes as tn
from tests.trees import chain, classifier, fit

STATES = torch.tensor(list(itertools.product([0.0, 1.0], repeat=3))).double()


def exact_cost(data, weight, bias, visible_bias, kind):
    """The negative log-likelihood, by summing the energy over all hidden states."""
    own = -data @ visible_bias if kind == "binary" else ((data - visible_bias) ** 2).sum(1) / 2
    free_energy = own - ((data @ weight + bias) @ STATES.T).logsumexp(1)
    drive = STATES @ weight.T
    if kind == "binary":
        visible = torch.nn.functional.softplus(drive + visible_bias).sum(1)
    else:
        visible = drive @ visible_bias + (drive**2).sum(1) / 2
    return free_energy.mean() + (STATES @ bias + visible).logsumexp(0), free_energy


@pytest.mark.parametrize("kind", ["binary", "gaussian"])
@pytest.mark.parametrize("settings", [{"cd_steps": 25}, {"persistent": True, "num_chains": 40_000}])
def test_the_gradient_estimate_agrees_with_the_exact_one(kind, settings):
    rng = np.random.default_rng(0)
    rbm = tn.RBMNode("rbm", num_units=3, visible_units=kind, **settings)
    tree = chain(rbm, tn.ContrastiveDivergenceNode("cost", reference="rbm"), shape=(None, 4))
    network, data = tree.network(dtype="float64"), {"x": 1.0 * (rng.random((40_000, 4)) < 0.8)}
    values = {k: rng.normal(0, 0.5, v.shape) for k, v in network.get_values("parameter").items()}
    network.set_values(values)
    advance_chains = network.function(None, [], include_updates=True)
    for _ in range(25):
        advance_chains()

    tensors = {name: torch.tensor(value, requires_grad=True) for name, value in values.items()}
    cost, free_energy = exact_cost(torch.tensor(data["x"]), *tensors.values(), kind)
    cost.backward()
    np.testing.assert_allclose(
        treeopt.predict(network, data, ("rbm", "free_energy")), free_energy.detach()
    )
    estimate = treeopt.gradients(network, data)
    for name, tensor in tensors.items():
        np.testing.assert_allclose(estimate[name], tensor.grad, atol=0.02)


def test_free_energy_stays_finite():
    network = chain(tn.RBMNode("rbm", num_units=2, inits=treeopt.inits.ConstantInit(50))).network()
    gradients = treeopt.gradients(network, {"x": np.ones((1, 5))}, ("rbm", "free_energy"), [1])
    assert treeopt.predict(network, {"x": np.ones((1, 5))}, ("rbm", "free_energy")) == -850
    assert (gradients["rbm:weight"] == -1).all()


def test_a_pretrained_stack_fine_tunes(digits):
    train, test = digits
    model = [
        tn.InputNode("x", shape=(None, 64)),
        tn.RBMNode("rbm1"),
        tn.RBMNode("rbm2", persistent=True),
        tn.DenseNode("logits", num_units=10),
    ]
    network = classifier(tn.AdamNode, model, num_units=100, learning_rate=0.01).network()

    def reconstruction_errors():
        pairs = [
            [treeopt.predict(network, test, (name, key)) for key in ("visible", "reconstruction")]
            for name in ("rbm1", "rbm2")
        ]
        return np.array([np.mean((a - b) ** 2) / a.var() for a, b in pairs])

    assert (reconstruction_errors() > 1).all()
    histories = treeopt.pretrain(
        network, {"x": train["x"]}, epochs=30, batch_size=32, progress=False
    )
    assert list(histories) == ["rbm1", "rbm2"]
    assert (reconstruction_errors() < 0.3).all()
    assert network.get_values()["network:step"] == 0
    fit(network, train, epochs=30)
    assert treeopt.evaluate(network, test, "accuracy")["accuracy"] > 0.95
