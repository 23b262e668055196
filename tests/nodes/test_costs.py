from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, classifier, labelled, layers
from treeopt.losses import (
    Huber,
    absolute_error,
    hinge,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    squared_error,
)

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(6, 3)) * [[1], [1], [1], [1], [200], [-200]]
LABELS, SOFT = RNG.integers(0, 3, 6), RNG.dirichlet(np.ones(3), 6)


def cost_of(loss, pred, target, **options):
    children = {
        "pred": tn.InputNode("x", shape=(None, *pred.shape[1:])),
        "target": tn.InputNode("y", shape=(None, *target.shape[1:]), dtype=target.dtype),
    }
    network = tn.TotalCostNode("cost", children, cost_function=loss, **options).network(
        dtype="float64"
    )
    data = {"x": pred, "y": target}
    return treeopt.evaluate(network, data, batch_size=4)["cost"], treeopt.gradients(network, data)[
        "x"
    ]


@pytest.mark.parametrize(
    ("loss", "target", "options", "reference"),
    [
        (softmax_cross_entropy, LABELS, {}, F.cross_entropy),
        (
            softmax_cross_entropy,
            LABELS[:, None] * 1.0,
            {},
            lambda z, y: F.cross_entropy(z, y[:, 0].long()),
        ),
        (softmax_cross_entropy, SOFT, {}, F.cross_entropy),
        (sigmoid_cross_entropy, SOFT, {}, F.binary_cross_entropy_with_logits),
        (squared_error, SOFT, {}, F.mse_loss),
        (absolute_error, SOFT, {}, F.l1_loss),
        (Huber(0.5), SOFT, {}, partial(F.huber_loss, delta=0.5)),
        (hinge, SOFT.round(), {}, lambda z, y: (1 - (2 * y - 1) * z).relu().mean()),
        (
            hinge,
            LABELS,
            {},
            lambda z, y: (1 + (z - 1e9 * F.one_hot(y, 3)).amax(1) - z[range(6), y]).relu().mean(),
        ),
        (
            softmax_cross_entropy,
            LABELS,
            {"label_smoothing": 0.2},
            partial(F.cross_entropy, label_smoothing=0.2),
        ),
        (
            softmax_cross_entropy,
            LABELS,
            {"class_weights": [1, 5, 2]},
            partial(F.cross_entropy, weight=torch.tensor([1, 5, 2]).double()),
        ),
        (
            sigmoid_cross_entropy,
            SOFT,
            {"label_smoothing": 0.2},
            lambda z, y: F.binary_cross_entropy_with_logits(z, 0.8 * y + 0.1),
        ),
        (squared_error, SOFT, {"reduction": "sum_per_example"}, lambda z, y: 3 * F.mse_loss(z, y)),
    ],
)
def test_costs_match_pytorch(loss, target, options, reference):
    logits = torch.tensor(LOGITS, requires_grad=True)
    expected = reference(logits, torch.tensor(target))
    expected.backward()
    cost, gradient = cost_of(loss, LOGITS, target, **options)
    assert cost == pytest.approx(expected.item(), rel=1e-12)
    np.testing.assert_allclose(gradient, logits.grad, atol=1e-12)


@pytest.mark.parametrize(
    "loss",
    [squared_error, lambda pred, target: (pred - target) ** 2, lambda p, t: (p.ravel() - t) ** 2],
)
@pytest.mark.parametrize("shapes", [((6, 1), (6,)), ((6,), (6, 1))])
def test_a_column_and_a_vector_are_aligned(loss, shapes):
    cost, _ = cost_of(loss, SOFT[:, 0].reshape(shapes[0]), SOFT[:, 1].reshape(shapes[1]))
    assert cost == pytest.approx(np.mean((SOFT[:, 0] - SOFT[:, 1]) ** 2))


def test_a_final_softmax_is_not_applied_twice():
    plain, squashed = (
        classifier(model=[*layers(), *end]).network() for end in ([], [tn.SoftmaxNode("p")])
    )
    assert_same(treeopt.gradients(plain, labelled()), treeopt.gradients(squashed, labelled()), 1e-6)
    [cost] = squashed.function(["p", "y"], ["cost"])([[0.5, 0.25, 0.25]], [1])
    assert cost == pytest.approx(np.log(4))


def test_a_saturated_final_sigmoid_stays_finite():
    model = [tn.InputNode("x", shape=(None, 2)), tn.AddBiasNode("b"), tn.SigmoidNode("p")]
    network = treeopt.supervised(model, sigmoid_cross_entropy).network()
    data = {"x": [[200, -200]], "y": [[0, 0]]}
    assert treeopt.evaluate(network, data)["cost"] == 100
    assert treeopt.gradients(network, data)["x"].tolist() == [[0.5, 0]]


@pytest.mark.parametrize("loss", [squared_error, softmax_cross_entropy])
def test_a_target_is_not_broadcast_along_time(loss):
    model = [tn.InputNode("x", shape=(None, None, 2)), tn.AddBiasNode("b")]
    y = np.zeros((4, 1, 2) if loss is squared_error else (4, 1))
    with pytest.raises(treeopt.TreeoptError, match="'cost'.*differ in shape"):
        treeopt.evaluate(
            treeopt.supervised(model, loss).network(), {"x": np.ones((4, 5, 2)), "y": y}
        )


@pytest.mark.parametrize(
    ("ending", "loss"),
    [
        ([tn.SigmoidNode("p")], softmax_cross_entropy),
        ([tn.SoftmaxNode("p")], sigmoid_cross_entropy),
        ([tn.SoftmaxNode("p"), tn.SoftmaxNode("q")], softmax_cross_entropy),
        (
            [tn.SoftmaxNode("p"), tn.ApplyNode("a", fn=lambda p: (p + p) / 2 + 1e-8)],
            softmax_cross_entropy,
        ),
        ([tn.SigmoidNode("p"), tn.AddBiasNode("b")], sigmoid_cross_entropy),
        ([tn.SoftmaxNode("p", axis=0)], softmax_cross_entropy),
        ([tn.SoftmaxNode("p"), tn.DropoutNode("d")], softmax_cross_entropy),
        ([tn.SigmoidNode("p"), tn.DropoutNode("d", deterministic=False)], sigmoid_cross_entropy),
        ([tn.SigmoidNode("p"), tn.ApplyNode("a", fn=lambda p: p[:, 0])], sigmoid_cross_entropy),
    ],
)
def test_probabilities_are_never_taken_for_logits(ending, loss):
    with pytest.raises(treeopt.TreeError, match="'cost'.*takes logits"):
        treeopt.supervised([*layers(), *ending], loss).network()


def test_senseless_targets_are_refused():
    with pytest.raises(treeopt.TreeError, match="one class"):
        classifier(model=layers(classes=1)).network()
    with pytest.raises(treeopt.DataError, match="'y'.*from 0 to 1.*row 0"):
        cost_of(sigmoid_cross_entropy, LOGITS, -SOFT)


def test_computed_labels_are_checked_in_the_graph():
    shifted = [
        tn.InputNode("y", shape=(None,), dtype="int32"),
        tn.ApplyNode("a", fn=lambda y: y + 1),
    ]
    network = classifier(target=tn.SequentialNode("labels", shifted)).network()
    with pytest.raises(treeopt.GraphError, match="'cost'.*from 0 to 2"):
        treeopt.fit(network, labelled(), progress=False)
    assert network.get_values()["network:step"] == 0


@pytest.mark.parametrize(("reduction", "factor"), [("mean", 1), ("sum_per_example", 3)])
def test_a_weight_of_two_counts_an_example_twice(reduction, factor):
    children = {role: tn.InputNode(role, shape=(None, 3)) for role in ("pred", "target")}
    children["weight"] = tn.InputNode("w", shape=(None,))
    network = tn.TotalCostNode(
        "cost", children, cost_function=squared_error, reduction=reduction
    ).network()
    data = {"pred": SOFT, "target": SOFT[::-1], "w": np.array([0, 0, 2, 1, 3, 1])}
    expected = factor * np.mean(np.repeat((SOFT - SOFT[::-1]) ** 2, data["w"], axis=0))
    assert treeopt.evaluate(network, data, batch_size=2)["cost"] == pytest.approx(
        expected, rel=1e-6
    )
    with pytest.raises(treeopt.DataError, match="'w'.*at least 0.*row 2"):
        treeopt.evaluate(network, data | {"w": -data["w"]})
