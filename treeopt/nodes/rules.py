"""One node for each rule in `treeopt.optim`, with that rule's keys and defaults."""

from treeopt import optim
from treeopt.nodes.optimizers import RuleNode


class SGDNode(RuleNode):
    rule = optim.SGD


class MomentumSGDNode(RuleNode):
    rule = optim.MomentumSGD


class NAGNode(RuleNode):
    rule = optim.NAG


class ScaledSGDNode(RuleNode):
    rule = optim.ScaledSGD


class ADAGRADNode(RuleNode):
    rule = optim.ADAGRAD


class RMSPropNode(RuleNode):
    rule = optim.RMSProp


class GravesRMSPropNode(RuleNode):
    rule = optim.GravesRMSProp


class StdRMSPropWithMomentumNode(RuleNode):
    rule = optim.StdRMSPropWithMomentum


class ADADELTANode(RuleNode):
    rule = optim.ADADELTA


class SMORMS3Node(RuleNode):
    rule = optim.SMORMS3


class AdamNode(RuleNode):
    rule = optim.Adam


class BiasedAdamNode(RuleNode):
    rule = optim.BiasedAdam


class StdAdamNode(RuleNode):
    rule = optim.StdAdam


class ScaledAdamNode(RuleNode):
    rule = optim.ScaledAdam


class NadamNode(RuleNode):
    rule = optim.Nadam


class AdaAdamNode(RuleNode):
    rule = optim.AdaAdam


class AdamWNode(RuleNode):
    rule = optim.AdamW


class AdaMaxNode(RuleNode):
    rule = optim.AdaMax


class RpropNode(RuleNode):
    rule = optim.Rprop


class QuickpropNode(RuleNode):
    rule = optim.Quickprop


class LionNode(RuleNode):
    rule = optim.Lion


class MuonNode(RuleNode):
    rule = optim.Muon


class EquilibratedSGDNode(RuleNode):
    rule = optim.EquilibratedSGD


class AdaHessianNode(RuleNode):
    rule = optim.AdaHessian


class SophiaHNode(RuleNode):
    rule = optim.SophiaH
