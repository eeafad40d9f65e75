"""The order in which `lower` tries the decompositions of an operator.

It takes the first that leads wholly to kept operators. So decompositions may lead in circles, such
as Sub to Add and Neg, and Neg to Sub.
"""

from irfront import ir, ops
from irfront.ops.domains import STANDARD_DOMAINS
from irfront.passes.lowering.decompositions import (
    control,
    convolution,
    elementwise,
    layers,
    pooling,
    reductions,
    sequences,
    tensors,
)
from irfront.passes.lowering.global_pools import global_pool_as_reduction
from irfront.passes.rewriter.rules import Rule, formula_rule, rules_in

_PREFERRED = (
    convolution.conv_by_groups,
    convolution.conv_in_two_dimensions,
    convolution.conv_without_padding,
    convolution.conv_without_bias,
    convolution.conv_without_dilation,
    layers.time_first,
    pooling.integer_sum_as_pools,
    reductions.reduction_keeping_axes,
    reductions.reduction_by_axes,
    reductions.running_total_as_scan,
)
"""Where these apply, they are better than the operator's formula."""

_FORMULAS = [
    formula_rule(cls)
    for domain in STANDARD_DOMAINS.values()
    for cls in domain.operators
    if ir.has_formula(cls)
] + [formula_rule(ops.microsoft.MoE), formula_rule(ops.microsoft.QMoE)]
"""A composite is listed only if its formula has to come before another rule."""

_OTHERS = (
    global_pool_as_reduction,
    *rules_in(control, convolution, elementwise, layers, pooling, reductions, sequences, tensors),
)
"""Within a module, they are tried from the top."""

_RULES = tuple(dict.fromkeys([*_PREFERRED, *_FORMULAS, *_OTHERS]))


def built_in_rules() -> tuple[Rule, ...]:
    """The decompositions of the standard operators."""
    return _RULES


def expansion_rules(op: ir.Op) -> list[Rule]:
    """For a composite, a rule that emits its formula. Each is new, so that composites can nest."""

    def emit(b: ir.Builder, node: ir.Node) -> list[ir.Value]:
        return ir.expand(node.op, b, node.inputs, len(node.outputs))

    return [Rule(f"expand_{op.op_type}", (type(op),), emit)] if op.is_composite else []
