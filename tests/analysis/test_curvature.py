import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse.linalg import LinearOperator

import treeopt
import treeopt.nodes as tn
from tests.trees import central_difference, classifier, labelled, layers

DATA = labelled(25)


@pytest.fixture(scope="module")
def network():
    model = tn.SequentialNode("model", [*layers(tn.DropoutNode("drop")), tn.SoftmaxNode("p")])
    return classifier(model=tn.L2PenaltyNode("l2", model, l2_weight=0.01)).network(dtype="float64")


@pytest.fixture(scope="module")
def exact(network):
    """PyTorch's dense Hessian and Gauss-Newton matrix."""
    flat = torch.tensor(treeopt.flatten(network.get_values("parameter")))
    x, y = torch.tensor(DATA["x"]).double(), torch.tensor(DATA["y"]).long()
    is_weight = torch.tensor([1.0] * 30 + [0] * 6 + [1] * 18 + [0] * 3).double()

    def logits(w):
        w1, b1, w2, b2 = w.split([30, 6, 18, 3])
        return (torch.tanh(x @ w1.view(5, 6) + b1) @ w2.view(6, 3) + b2).ravel()

    def loss(z):
        return F.cross_entropy(z.view(-1, 3), y)

    hessian, jacobian = torch.autograd.functional.hessian, torch.autograd.functional.jacobian
    penalty, j = torch.diag(0.02 * is_weight), jacobian(logits, flat)
    whole = hessian(lambda w: loss(logits(w)), flat) + penalty
    return whole.numpy(), (j.T @ hessian(loss, logits(flat)) @ j + penalty).numpy()


@pytest.mark.parametrize("gauss_newton", [False, True])
def test_the_operator_is_the_matrix_for_any_batching(network, exact, gauss_newton):
    operator = treeopt.Hessian(network, DATA, batch_size=7, gauss_newton=gauss_newton)
    assert isinstance(operator, LinearOperator)
    np.testing.assert_allclose(operator @ np.eye(57), exact[gauss_newton], atol=1e-12)


def test_eigenvalues_and_traces_whole_and_by_layer(network, exact):
    operator, (matrix, _) = treeopt.Hessian(network, [DATA]), exact
    blocks = {"fc1": matrix[:36, :36], "logits": matrix[36:, 36:]}
    np.testing.assert_allclose(
        operator.eigenvalues(3), np.linalg.eigvalsh(matrix)[:-4:-1], rtol=1e-4
    )
    assert operator.trace() == pytest.approx(np.trace(matrix))
    assert operator.trace(samples=50) == pytest.approx(np.trace(matrix), rel=0.15)
    tops, traces = operator.layer_eigenvalues(12), operator.layer_traces()
    for name, block in blocks.items():
        np.testing.assert_allclose(tops[name], np.linalg.eigvalsh(block)[:-13:-1], rtol=1e-3)
        assert traces[name] == pytest.approx(np.trace(block))


def test_products_by_name(network, exact):
    start = network.get_values("parameter")
    direction = np.r_[np.random.default_rng(0).normal(size=30), np.zeros(27)]
    vectors = {"fc1:weight": direction[:30].reshape(5, 6)}

    def gradient_at(h):
        network.set_values(treeopt.unflatten(treeopt.flatten(start) + h * direction, start))
        return treeopt.flatten(treeopt.gradients(network, DATA), like=start)

    expected = central_difference(gradient_at)
    network.set_values(start)
    np.testing.assert_allclose(
        treeopt.flatten(treeopt.hvp(network, DATA, vectors)), expected, atol=1e-6
    )
    product = treeopt.gauss_newton_product(network, DATA, vectors)
    np.testing.assert_allclose(treeopt.flatten(product), exact[1] @ direction, atol=1e-12)
    with pytest.raises(treeopt.TreeoptError, match="'fc1:bias' has shape"):
        treeopt.hvp(network, DATA, {"fc1:bias": np.ones(2)})
