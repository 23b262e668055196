import numpy as np
import pytest

import treeopt
import treeopt.nodes as tn
from tests.nodes.examples import recurrent_cell
from tests.trees import chain, classifier, fit

X = np.random.default_rng(0).normal(size=(2, 6, 4))


def test_a_scanned_subtree_is_the_loop_that_it_describes():
    network = chain(
        tn.ScanNode("scan", recurrent_cell(), return_sequences=False), shape=(None, None, 4)
    ).network(dtype="float64")
    (weight, bias), state, inputs = network.get_values("parameter").values(), np.zeros((2, 3)), []
    for step in X.swapaxes(0, 1):
        inputs.append(np.c_[step, state] @ weight + bias)
        state = np.tanh(inputs[-1])
    last, final, inner = network.function(["x"], ["scan", ("previous", "final_state"), "dense"])(X)
    np.testing.assert_allclose([last, final], [state, state], atol=1e-12)
    np.testing.assert_allclose(inner, np.stack(inputs, 1), atol=1e-12)


def test_noise_is_fresh_at_each_step_and_each_call():
    scan = tn.ScanNode("scan", tn.DropoutNode("drop"))
    network = chain(scan, tn.CallNode("again", target="scan"), shape=(None, None, 50)).network()
    once, twice = network.function(["x"], ["scan", "again"], deterministic=False)(
        np.ones((1, 6, 50))
    )
    assert len(np.unique(once[0], axis=0)) == 6
    assert 0 < np.count_nonzero(twice) < np.count_nonzero(once)


@pytest.mark.parametrize("by_key", [False, True])
def test_one_step_at_a_time_equals_the_whole_sequence(by_key):
    lstm = tn.LSTMNode("lstm", num_units=3, **{"initial_state": "start"} if by_key else {})
    tree = tn.ContainerNode(
        "all", [chain(lstm, shape=(None, None, 4)), tn.InputNode("start", shape=(None, 6))]
    )
    network = tree.network(dtype="float64")
    advance = network.function(
        ["x", "start" if by_key else ("lstm", "initial_state")], ["lstm", ("lstm", "final_state")]
    )
    whole = treeopt.predict(network, {"x": X, "start": (state := np.zeros((2, 6)))}, "lstm")
    for t in range(6):
        output, state = advance(X[:, t : t + 1], state)
        np.testing.assert_allclose(output[:, 0], whole[:, t], atol=1e-12)


def transformer():
    attend = tn.SequentialNode(
        "attend",
        [tn.LayerNormalizationNode("norm"), tn.MultiHeadAttentionNode("heads", num_heads=2)],
    )
    return [
        tn.ImageToSequenceNode("rows"),
        tn.LinearMappingNode("project", output_dim=32),
        tn.PositionalEmbeddingNode("position", max_length=8),
        tn.ResidualNode("block", attend),
        tn.GELUNode("gelu"),
    ]


@pytest.mark.parametrize(
    "body",
    [
        [
            tn.Conv2DNode("conv", num_filters=16, filter_size=3),
            tn.BatchNormalizationNode("bn"),
            tn.ReLUNode("relu"),
            tn.MaxPool2DNode("pool"),
        ],
        [tn.ImageToSequenceNode("rows"), tn.LSTMNode("lstm", num_units=32, return_sequences=False)],
        transformer(),
    ],
    ids=["cnn", "lstm", "transformer"],
)
def test_esgd_trains(body):
    train, test = treeopt.datasets.digits(flat=False)
    model = [tn.InputNode("x", shape=(None, 1, 8, 8)), *body, tn.DenseNode("logits", num_units=10)]
    network = classifier(tn.EquilibratedSGDNode, model).network()
    fit(network, {k: v[:1408] for k, v in train.items()}, epochs=30, batch_size=32)
    assert treeopt.evaluate(network, test, "accuracy")["accuracy"] > 0.92
