"""Everything that touches JAX or Aesara's internals. The rest of treeopt imports from here."""

from treeopt.engine import startup  # isort: skip (nothing else can import Aesara before it)

import aesara.tensor as at
from aesara import shared
from aesara.raise_op import Assert
from aesara.tensor.special import log_softmax, softmax

from treeopt.engine import gradient_repairs, lowering
from treeopt.engine.branch import branch, select
from treeopt.engine.derivatives import Rop, backpropagate, grad, hessian_product
from treeopt.engine.functions import BACKENDS, Backend, function
from treeopt.engine.graph import (
    Shape,
    Substitution,
    Tensor,
    applications,
    deep_recursion,
    is_elementwise,
    is_float,
    is_shared,
    is_tensor,
    label_origin,
    leaves,
)
from treeopt.engine.loop import BatchLoop
from treeopt.engine.markers import (
    Bounded,
    Declare,
    hoist_bounds,
    shapes_agree,
    source_of,
    undeclared,
)
from treeopt.engine.modes import ModeSwitch
from treeopt.engine.promotion import default_float
from treeopt.engine.random import Random, derive_key, next_key
from treeopt.engine.shapes import ShapeProbe
from treeopt.engine.squashing import is_read_as_logits, squashing_of
from treeopt.engine.state import create_shared, read, shape_of

__all__ = [
    "BACKENDS",
    "Assert",
    "Backend",
    "BatchLoop",
    "Bounded",
    "Declare",
    "ModeSwitch",
    "Random",
    "Rop",
    "Shape",
    "ShapeProbe",
    "Substitution",
    "Tensor",
    "applications",
    "at",
    "backpropagate",
    "branch",
    "create_shared",
    "deep_recursion",
    "default_float",
    "derive_key",
    "function",
    "grad",
    "gradient_repairs",
    "hessian_product",
    "hoist_bounds",
    "is_elementwise",
    "is_float",
    "is_read_as_logits",
    "is_shared",
    "is_tensor",
    "label_origin",
    "leaves",
    "log_softmax",
    "lowering",
    "next_key",
    "read",
    "select",
    "shape_of",
    "shapes_agree",
    "shared",
    "softmax",
    "source_of",
    "squashing_of",
    "startup",
    "undeclared",
]
