"""`channels_last`: window operators on NHWC tensors."""

from typing import Any

import attrs

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.accelerator import ChannelsLast
from irfront.ops.accelerator.channels_last import FORMS
from irfront.passes.composites import expanding, is_static_quantizer
from irfront.passes.fusion import group_normalization
from irfront.passes.rewriter.rewriting import Rewriter, rewrite
from irfront.passes.rewriter.rules import RuleIndex, rule, rules_in
from irfront.passes.simplify.axis_splitting import merge_transposes_across_reshape
from irfront.passes.simplify.cse import CommonSubexpressions
from irfront.passes.simplify.layout import merge_reshapes
from irfront.passes.simplify.transposes import sink_transposes


def channels_last(graph: ir.Graph) -> ir.Graph:
    """A graph whose convolutions, pools, Resizes and normalizations work on NHWC tensors.

    They become `ops.accelerator.ChannelsLastConv` and so on, for any number of spatial axes, with
    constant weights transposed ahead. The inputs and outputs keep their layout.
    """
    if any(ir.is_a(node.op, ops.InstanceNormalization) for node in graph.walk()):
        # No Transpose can cross the Reshapes of a GroupNormalization that is written out.
        graph = rewrite(graph, rules_in(group_normalization))
    moved = Rewriter(graph, _RULES, CommonSubexpressions).run()
    sunk = sink_transposes(moved, is_merged=False)
    return rewrite(sunk, (merge_transposes_across_reshape, merge_reshapes))


def channels_first(graph: ir.Graph) -> ir.Graph:
    """`graph` with ONNX's own operators in place of their channels-last forms."""
    return sink_transposes(rewrite(graph, move_channels_first), is_merged=False)


@rule(*FORMS)
def move_channels_last(b: ir.Builder, node: ir.Node[Any]) -> ir.Value:
    form, inputs = FORMS[ir.built_in_class(node.op)], list(node.inputs)
    if len(node.outputs[0].dims) < 3:
        raise NotApplicable("it has no spatial axes")
    if len(node.outputs) > 1:
        raise NotApplicable("its channels-last form has only the first of its outputs")
    for position in form.moved_inputs:
        inputs[position] = ir.Term(b, inputs[position]).move_axis(1, -1).value
    y = b.emit(form(**attrs.asdict(ir.as_built_in(node.op), recurse=False)), *inputs)
    return ir.Term(b, y).move_axis(-1, 1).value


@rule(ChannelsLast)
def move_channels_first(b: ir.Builder, node: ir.Node[ChannelsLast]) -> ir.Value:
    return node.op.expand(b, *node.inputs)


def _depends_on_layout(node: ir.Node) -> bool:
    return ir.is_a(node.op, *FORMS) or (is_static_quantizer(node) and len(node.inputs[0].dims) > 2)


_RULES = RuleIndex((move_channels_last, expanding(_depends_on_layout)))
