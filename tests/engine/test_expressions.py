"""Aesara expressions: JAX against the Python linker, and derivatives against differences."""

import aesara
import numpy as np
import pytest
import treeopt.tensor as at
from aesara.compile.builders import OpFromGraph
from aesara.gradient import disconnected_grad, grad_clip, zero_grad
from aesara.ifelse import ifelse
from aesara.tensor import nlinalg, slinalg
from treeopt.tensor import special

import treeopt
from tests.trees import central_difference
from treeopt.engine import Random, hessian_product

ROWS = np.array([2, 0, 2])
KEY = treeopt.shared(np.array([1, 2], "uint32"))


def inlined(x):
    inner = x.type()
    return OpFromGraph([inner], [at.sin(inner) * inner])(x)


def gram(x):
    return at.dot(x, x.T) + at.eye(3, dtype=x.dtype)


def fixed(x):
    return at.arange(x.shape[1]).astype(x.dtype)


EXPRESSIONS = {
    "literal": lambda x: x * 0.1 + 1 / 3,
    "by_shape": lambda x: x / x.shape[0] * at.arange(x.shape[1]),
    "square": lambda x: x**2 + x**3,
    "power": lambda x: abs(x) ** 1.5 + 0.9**x,
    "variance": lambda x: (x - x.mean(0)) / at.sqrt(x.var(0) + 0.1) + x.std(),
    "trigonometry": lambda x: at.arctan(x) + at.cos(x) + at.arcsinh(x) + at.arctan2(x, x + 3),
    "exponentials": lambda x: at.exp2(x) + at.expm1(x) + at.log10(x**2 + 1) + at.log2(x**2 + 1),
    "special": lambda x: at.erf(x) + at.gammaln(x**2 + 1) + at.softplus(x) + at.sigmoid(x),
    "clip": lambda x: at.clip(x, -0.5, 0.5) * at.maximum(x, 0.2) * at.minimum(x, x[::-1] + 0.1),
    "switch": lambda x: at.switch(x > 0, x**2, at.tanh(x)) * at.sgn(x),
    "bool_sum": lambda x: x * ((x > 0) + (x > 1)) * (x > 0).sum(),
    "softmax": lambda x: special.softmax(x, axis=-1) * special.softmax(x, axis=0),
    "log_softmax": lambda x: special.log_softmax(x, axis=1) ** 2,
    "cross_entropy": lambda x: -special.log_softmax(x, axis=1)[at.arange(x.shape[0]), ROWS],
    "log_of_softmax": lambda x: at.log(special.softmax(x, axis=1)[at.arange(3), ROWS]),
    "logsumexp": lambda x: at.logsumexp(x, axis=1) * at.logsumexp(x),
    "max": lambda x: x.max(1) * x.min() * x.max(0)[:3] * x.argmax(1),
    "prod": lambda x: x.prod(0) + x.prod(),
    "prod_with_zeros": lambda x: (x - np.where(np.eye(3, 4), x_value(x.dtype), 0)).prod(1),
    "cumulative": lambda x: x.cumsum(1) * x.cumprod(0),
    "sort": lambda x: at.sort(x, axis=1) ** 2 * at.argsort(x, axis=1),
    "top_k": lambda x: at.topk(x, 2, axis=1, sorted=False).sum(1) ** 2,
    "concatenate": lambda x: at.concatenate([x**2, fixed(x)[None], at.sin(x)]),
    "stack": lambda x: at.stack([x[0] ** 2, fixed(x), at.ones(x.shape[1:], x.dtype)]),
    "with_a_draw": lambda x: at.concatenate([x**2, Random(KEY, "a", x.dtype).normal(x.shape)]),
    "set_subtensor": lambda x: at.set_subtensor((x**2)[1], fixed(x)),
    "inc_subtensor": lambda x: at.inc_subtensor(at.sin(x)[ROWS], x**2),
    "set_masked": lambda x: at.set_subtensor((x**3)[x[:, 0] > 0], 0),
    "slices": lambda x: x[1:, ::-2] * x[: x.shape[0] - 1, None, 0],
    "reshape": lambda x: x.reshape((x.shape[1], -1)).T.flatten() ** 2,
    "tile": lambda x: at.tile(x, (2, 1)) * at.repeat(x, 2, axis=0) * at.roll(x, 1, 1)[0],
    "triangle": lambda x: at.tril(x) * at.diag(x[0]).sum(0) * at.diagonal(x[:, :3]).sum(),
    "products": lambda x: at.dot(x, x.T) @ x[:, 0] + at.outer(x[0], x[1]).sum(),
    "matmul": lambda x: at.matmul(at.stack([x, x**2]), x.T) + at.matmul(x, x[0]),
    "batched_dot": lambda x: at.batched_dot(x[:, :, None], x[:, None, :]),
    "linear_algebra": lambda x: nlinalg.matrix_inverse(gram(x)) * nlinalg.det(gram(x)),
    "solve": lambda x: slinalg.solve(gram(x), x),
    "partial_shape": lambda x: at.specify_shape(x, (None, 4)) ** 2,
    "undeclared_broadcast": lambda x: at.sin(x) * x[: x.shape[0] - 2],
    "ifelse": lambda x: ifelse(x.sum() > 0, x**2, at.sin(x)),
    "inlined": inlined,
    "branch": lambda x: treeopt.branch(x.sum() < 99, [at.sin(x) * x], [x])[0],
}


def x_value(dtype):
    return np.random.default_rng(0).normal(size=(3, 4)).astype(dtype)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_value_gradient_rop_and_hessian_product(name):
    x, value = at.dmatrix("x"), x_value("float64")
    direction = np.random.default_rng(1).normal(size=value.shape)
    y = EXPRESSIONS[name](x)
    cost = at.sin(y).sum()
    gradient = treeopt.grad(cost, x)
    outputs = [y, cost, gradient, treeopt.Rop(y, x, direction), treeopt.Rop(gradient, x, direction)]
    outputs += hessian_product([gradient], [x], [at.constant(direction)])
    compiled = treeopt.function([x], outputs)
    results = compiled(value)

    reference = treeopt.function([x], outputs, backend="python")(value)
    for ours, theirs in zip(results, reference, strict=True):
        assert ours.dtype == "float64"
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
    _, _, gradient, *products = results
    derivatives = [(gradient * direction).sum(), *products]
    for derivative, of in zip(derivatives, [1, 0, 2, 2], strict=True):
        expected = central_difference(lambda h, of=of: compiled(value + h * direction)[of], 1e-6)
        np.testing.assert_allclose(derivative, expected, atol=1e-6 * max(1, abs(expected).max()))


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_float32_stays_float32(name):
    x = at.fmatrix("x")
    y = EXPRESSIONS[name](x)
    assert y.dtype == treeopt.grad(y.sum(), x).dtype == "float32"


def test_rop_through_ops_that_edit_the_gradient():
    x, value, direction = at.dvector(), np.array([1.0, -2.0]), np.array([3.0, 5.0])
    outputs = [x * zero_grad(x), grad_clip(x**2, -1, 1), at.concatenate([x, disconnected_grad(x)])]
    results = treeopt.function([x], treeopt.Rop(outputs, x, direction))(value)
    for result, expected in zip(results, [[3, -10], [6, -20], [3, 5, 0, 0]], strict=True):
        np.testing.assert_allclose(result, expected)


def test_rop_of_outputs_that_feed_each_other():
    x = at.dscalar()
    square = x**2
    assert treeopt.function([x], treeopt.Rop([square, 3 * square], x, 1.0))(2) == [4, 12]


def test_rop_of_an_unrelated_output():
    x, other = at.dscalars(2)
    with pytest.raises(treeopt.TreeoptError, match="does not depend"):
        treeopt.Rop(other * 2, x, 1.0)
    assert treeopt.Rop(other * 2, x, 1.0, "ignore", "none") is None


def test_float64_literals_are_exact():
    x = at.dscalar()
    outputs = [x * 0.1, x * at.constant(0.1), x * at.sqrt(2)]
    assert treeopt.function([x], outputs)(1) == [0.1, 0.1, np.sqrt(2)]


def test_int64_does_not_wrap():
    n = at.lscalar()
    assert treeopt.function([n], n * 4)(2**31) == 2**33


@pytest.mark.parametrize(
    "expression",
    [
        lambda z: at.log(special.softmax(z, axis=-1)),
        lambda z: at.log(special.softmax(z, axis=-1)[at.arange(1), [1]]),
        lambda z: at.log(at.sigmoid(z)) + at.log(1 - at.sigmoid(z)),
        lambda z: at.logsumexp(z, axis=1),
        lambda z: at.log(1 + at.exp(z)),
    ],
)
def test_saturated_logs_are_finite_to_second_order(expression):
    z = at.fmatrix()
    cost = expression(z).sum()
    gradient = treeopt.grad(cost, z)
    results = treeopt.function([z], [cost, gradient, treeopt.Rop(gradient, z, z)])([[200, -200]])
    assert all(np.isfinite(result).all() for result in results)


def test_stabilizing_keeps_the_variable_that_is_differentiated():
    z = at.dscalar()
    p = at.sigmoid(z)
    assert treeopt.function([z], treeopt.grad(at.log(p), p))(0) == 2


def test_ties_share_the_gradient():
    x = at.dvector()
    gradients = [treeopt.grad(x.max(), x), treeopt.grad(at.maximum(x, 0).sum(), x)]
    np.testing.assert_array_equal(treeopt.function([x], gradients)([0, 0]), [[0.5, 0.5]] * 2)


def test_nan_is_not_simplified_away():
    x = at.dscalar()
    assert np.isnan(treeopt.function([x], [x - x, 0 * x])(np.nan)).all()


def test_increment_that_ignores_duplicates():
    x = at.dmatrix()
    y = at.inc_subtensor(x[[0, 0], [1, 1]], 1, ignore_duplicates=True)
    np.testing.assert_array_equal(treeopt.function([x], y)([[0, 0]]), [[0, 1]])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda x: x[x > 0], "AdvancedSubtensor has a shape that depends"),
        (lambda x: at.nonzero(x)[0], "Nonzero has no JAX form"),
        (lambda x: aesara.scan(lambda a: a * 2, x)[0], "has no JAX form"),
        (lambda x: x + at.random.RandomStream(0).normal(), "network.random"),
    ],
)
def test_what_cannot_compile_names_the_op(expression, message):
    x = at.dvector()
    with pytest.raises(treeopt.GraphError, match=message):
        treeopt.function([x], expression(x))([1.0, -1.0])
