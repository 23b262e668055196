"""Matrix products and factorizations."""

from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from aesara.graph.basic import Apply
from aesara.tensor import blas, math, nlinalg, slinalg
from aesara.tensor.elemwise import DimShuffle

from treeopt.engine.forms import stored
from treeopt.engine.graph import made_by
from treeopt.engine.precision import is_bfloat16, operands
from treeopt.engine.tracing import lower


def _is_tiny(a: Any, b: Any) -> bool:
    return (
        a.ndim == b.ndim == 2 and a.size * b.shape[1] <= 1 << 20 and jax.default_backend() == "cpu"
    )


@lower.register(math.Dot)
@lower.register(math.MatMul)
def _product(op: Any, node: Apply, a: Any, b: Any) -> Any:
    a, b = operands(node, a, b)
    if made_by(node.inputs[0], DimShuffle) and _is_tiny(a, b) and not is_bfloat16(node):
        # XLA's kernel for a transposed left side would hand even this little to another thread.
        a = stored(a.ravel()).reshape(a.shape)
    return jnp.matmul(a, b, preferred_element_type=node.outputs[0].dtype)


@lower.register
def _batched_product(op: blas.BatchedDot, node: Apply, a: Any, b: Any) -> Any:
    return jax.vmap(lambda left, right: _product(op, node, left, right))(a, b)


@lower.register
def _determinant(op: nlinalg.Det, node: Apply, x: Any) -> Any:
    return jnp.linalg.det(x)


@lower.register
def _inverse(op: nlinalg.MatrixInverse, node: Apply, x: Any) -> Any:
    return jnp.linalg.inv(x)


@lower.register
def _eigh(op: nlinalg.Eigh, node: Apply, x: Any) -> Any:
    return jnp.linalg.eigh(x, op.UPLO, symmetrize_input=False)


@lower.register
def _svd(op: nlinalg.SVD, node: Apply, x: Any) -> Any:
    return jnp.linalg.svd(x, bool(op.full_matrices), bool(op.compute_uv))


@lower.register
def _qr(op: nlinalg.QRFull, node: Apply, x: Any) -> Any:
    return jnp.linalg.qr(x, op.mode)


@lower.register
def _cholesky(op: slinalg.Cholesky, node: Apply, x: Any) -> Any:
    return jax.scipy.linalg.cholesky(x, op.lower)


@lower.register
def _solve(op: slinalg.Solve, node: Apply, a: Any, b: Any) -> Any:
    return jax.scipy.linalg.solve(a, b, op.lower, assume_a=op.assume_a)


@lower.register
def _solve_triangular(op: slinalg.SolveTriangular, node: Apply, a: Any, b: Any) -> Any:
    return jax.scipy.linalg.solve_triangular(a, b, op.trans, op.lower, op.unit_diagonal)
