"""JAX forms of Aesara's own Ops. Importing a module registers them."""

from treeopt.engine.lowering import arrays, elementwise, indexing, linalg, reductions

__all__ = ["arrays", "elementwise", "indexing", "linalg", "reductions"]
