"""One node for each rule in `treeopt.optim`, with that rule's keys and defaults."""

from treeopt import optim
from treeopt.nodes.optimizers import RuleNode


class SGDNode(RuleNode):
    rule = optim.SGD


class AdamNode(RuleNode):
    rule = optim.Adam


class EquilibratedSGDNode(RuleNode):
    rule = optim.EquilibratedSGD
