"""Small image data sets, as `(train, test)` dicts: pixels "x" from 0 to 1, and labels "y"."""

from treeopt.datasets.idx import fashion_mnist, mnist
from treeopt.datasets.uci import digits

__all__ = ["digits", "fashion_mnist", "mnist"]
