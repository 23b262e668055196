"""What every node must do. Optimizers are held to their own contract in tests/optim."""

import re

import numpy as np
import pytest
import treeopt.tensor as at

import treeopt
import treeopt.nodes as tn
from tests.nodes.examples import EXAMPLES
from tests.trees import central_difference, chain
from treeopt.engine import shapes_agree
from treeopt.registry import registered

TREES = [chain(node, shape=shape) for shape, node in EXAMPLES]
every_tree = pytest.mark.parametrize("tree", TREES, ids=lambda t: type(t.children[1]).__name__)


def test_every_layer_has_an_example():
    built_in = {
        cls
        for cls in registered(treeopt.NodeImpl)
        if cls.__module__.startswith("treeopt.") and cls.role == "layer"
    }
    is_base = re.compile("The base of").match
    assert {cls for cls in built_in if not is_base(cls.__doc__)} == {
        type(node) for tree in TREES for node in tree.walk()
    }


@every_tree
def test_round_trip_and_float32(tree):
    assert treeopt.from_json(tree.to_json()) == tree
    variables = tree.network()["chain"].find_vws_in_subtree()
    assert "float64" not in {vw.dtype for vw in variables}


def derivatives(tree, backend):
    """A function of h: the output, a cost and its derivatives, at parameters moved by h."""
    network, rng = tree.network(dtype="float64", backend=backend), np.random.default_rng(0)
    x, output = network["x"].get_vw(), network["chain"].get_vw()
    parameters = network["chain"].find_vws_in_subtree(["parameter"])
    wrt = [x, *parameters]
    points = [0.5 * rng.normal(size=[n or 5 for n in vw.shape]) for vw in wrt]
    directions = [rng.normal(size=point.shape) for point in points]
    variables = [vw.variable for vw in wrt]

    cost = at.sin(output.variable + 1).sum()
    gradients = treeopt.grad(cost, variables, disconnected_inputs="ignore")
    slope = sum((g * d).sum() for g, d in zip(gradients, directions, strict=True))
    flat = at.concatenate([gradient.ravel() for gradient in gradients])
    products = treeopt.Rop([output.variable, flat], variables, directions, "ignore")
    function = network.function(["x"], [output, cost, flat, slope, *products], deterministic=False)

    def at_offset(h):
        value, *moved = (p + h * d for p, d in zip(points, directions, strict=True))
        network.set_values({vw.name: v for vw, v in zip(parameters, moved, strict=True)})
        with treeopt.train.evaluation.seeded(network, 0):
            return function(value)

    return at_offset, output.shape


@every_tree
def test_shape_derivatives_and_reference_backend(tree):
    at_offset, declared = derivatives(tree, "jax")
    output, _, _, slope, tangent, hessian_product = results = at_offset(0)
    assert shapes_agree(declared, output.shape)
    # Contrastive divergence holds its samples fixed on purpose; tests/nodes/test_rbm.py covers it.
    is_surrogate = any(isinstance(node, tn.ContrastiveDivergenceNode) for node in tree.walk())
    for derivative, of in [] if is_surrogate else [(tangent, 0), (slope, 1), (hessian_product, 2)]:
        expected = central_difference(lambda h, of=of: at_offset(h)[of])
        np.testing.assert_allclose(derivative, expected, atol=1e-6 * max(1, abs(expected).max()))
    for ours, reference in zip(results, derivatives(tree, "python")[0](0), strict=True):
        np.testing.assert_allclose(ours, reference, rtol=1e-9, atol=1e-10)
