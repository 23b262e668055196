import numpy as np
import pytest

import treeopt
import treeopt.nodes as tn
from tests.trees import chain
from treeopt import inits


def weights(init):
    """A dense weight of (180, 300), and filters with 180 inputs and 300 × 9 outputs."""
    both = [
        tn.DenseNode("dense", num_units=300),
        tn.Conv2DNode("conv", num_filters=300, filter_size=3),
    ]
    tree = chain(tn.ContainerNode("both", both), shape=(None, 20, 3, 3), inits=[init])
    assert treeopt.from_json(tree.to_json()) == tree
    return list(tree.network().get_values("weight").values())


@pytest.mark.parametrize(
    ("init", "variances"),
    [
        (inits.UniformWeightInit(-3, 3), [3, 3]),
        (inits.NormalWeightInit(2), [4, 4]),
        (inits.XavierNormalInit(), [2 / 480, 2 / 2880]),
        (inits.XavierUniformInit(2), [8 / 480, 8 / 2880]),
        (inits.HeNormalInit(), [2 / 180] * 2),
        (inits.HeUniformInit(), [2 / 180] * 2),
    ],
    ids=str,
)
def test_variances(init, variances):
    drawn = weights(init)
    np.testing.assert_allclose([w.var() for w in drawn], variances, rtol=0.03)
    assert (abs(drawn[0]).max() < 1.8 * drawn[0].std()) == ("Uniform" in repr(init))


def test_orthogonal_and_sparse():
    dense, filters = weights(inits.OrthogonalInit(gain=2))
    for matrix in (dense, filters.reshape(300, -1)):
        np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)
    dense, filters = weights(inits.SparseInit(connections=7))
    assert {*np.count_nonzero(dense, 0), *np.count_nonzero(filters, (1, 2, 3))} == {7}


def test_from_an_array():
    given = [inits.ArrayInit(np.eye(5)), inits.ArrayInit([1, 2, 3, 4, 5], key="bias")]
    tree = treeopt.from_json(chain(tn.DenseNode("fc", num_units=5, inits=given)).to_json())
    assert treeopt.predict(tree.network(), {"x": np.ones((1, 5))}, "fc").tolist() == [
        [2, 3, 4, 5, 6]
    ]
    with pytest.raises(treeopt.TreeError, match=r"'fc:weight' has shape \(5, 4\)"):
        chain(tn.DenseNode("fc", num_units=4, inits=given)).network()
