import numpy as np
import pytest
from scipy import special

import treeopt
import treeopt.nodes as tn
from tests.trees import chain
from treeopt.inits import ConstantInit

X = np.random.default_rng(0).normal(size=(4, 3, 5))


@pytest.mark.parametrize(
    ("node", "formula"),
    [
        (tn.DenseNode("n", num_units=2), lambda x, w, b: x.reshape(4, 15) @ w + b),
        (tn.LinearMappingNode("n", output_dim=2), lambda x, w: x @ w),
        (tn.AddBiasNode("n", inits=ConstantInit(2)), lambda x, b: x + b),
        (tn.AddBiasNode("n", broadcastable_axes=(0, -1)), lambda x, b: x + b[:, None]),
        (tn.ReLUNode("n"), lambda x: np.maximum(x, 0)),
        (tn.TanhNode("n"), np.tanh),
        (tn.SigmoidNode("n"), special.expit),
        (tn.SoftmaxNode("n", axis=1), lambda x: special.softmax(x, 1)),
        (tn.DropoutNode("n"), lambda x: x),
        (tn.ApplyNode("n", fn=lambda x: x[:, 1:].sum(-1)), lambda x: x[:, 1:].sum(-1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_layers_compute_their_formulas(node, formula):
    network = chain(node, shape=(None, 3, 5)).network(dtype="float64")
    expected = formula(X, *network.get_values("parameter").values())
    np.testing.assert_allclose(treeopt.predict(network, {"x": X}, "n"), expected, rtol=1e-12)
    assert network["n"].get_vw().shape == (None, *expected.shape[1:])


def test_dropout_keeps_the_mean():
    network = chain(tn.DropoutNode("n", dropout_probability=0.2)).network()
    [output] = network.function(["x"], ["n"], deterministic=False)(np.ones((8000, 5)))
    assert set(np.unique(output)) == {0, 1.25}
    assert output.mean() == pytest.approx(1, abs=0.01)


def test_relu_has_no_slope_at_zero():
    network = chain(tn.ReLUNode("n"), shape=(None, 3)).network()
    gradients = treeopt.gradients(network, {"x": [[-1, 0, 1]]}, of="n", error=np.ones((1, 3)))
    assert gradients["x"].tolist() == [[0, 0, 1]]
