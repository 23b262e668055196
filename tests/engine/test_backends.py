"""Random trees train alike on JAX and on Aesara's Python linker."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import treeopt
import treeopt.nodes as tn
from tests.trees import assert_same, fit

widths = st.integers(1, 5)
plain = [tn.ReLUNode, tn.TanhNode, tn.SigmoidNode, tn.SoftmaxNode, tn.AddBiasNode, tn.DropoutNode]
layer_kinds = st.one_of(
    st.sampled_from(plain).map(lambda cls: (cls, {})),
    widths.map(lambda n: (tn.DenseNode, {"num_units": n, "learning_rate": 0.01 * n})),
    widths.map(lambda n: (tn.LinearMappingNode, {"output_dim": n})),
)


@settings(max_examples=12)
@given(
    blocks=st.lists(st.lists(layer_kinds, min_size=1, max_size=3), min_size=1, max_size=2),
    optimizer=st.sampled_from([tn.SGDNode, tn.AdamNode, tn.EquilibratedSGDNode]),
    loss=st.sampled_from([treeopt.losses.squared_error, treeopt.losses.sigmoid_cross_entropy]),
    shape=st.lists(widths, min_size=1, max_size=2),
    batch_size=st.integers(1, 7),
)
def test_random_trees(blocks, optimizer, loss, shape, batch_size):
    nested = [
        tn.SequentialNode(
            f"b{i}", [cls(f"n{i}.{j}", **keys) for j, (cls, keys) in enumerate(block)]
        )
        for i, block in enumerate(blocks)
    ]
    model = [tn.InputNode("x", shape=(None, *shape)), *nested, tn.DenseNode("out", num_units=2)]
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(6, *shape)), "y": rng.random((6, 2))}
    tree = treeopt.supervised(model, loss, optimizer)
    ours, reference = (tree.network(3, "float64", backend) for backend in ("jax", "python"))
    assert_same(*(fit(n, data, epochs=2, batch_size=batch_size) for n in (ours, reference)), 1e-8)
    assert_same(ours.get_values(), reference.get_values(), 1e-7)
