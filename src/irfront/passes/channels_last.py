"""`channels_last`: window operators on NHWC tensors."""

from contextlib import suppress
from typing import Any

import attrs

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.accelerator import ChannelsLast
from irfront.ops.accelerator.channels_last import FORMS
from irfront.passes.composites import expanding, is_static_quantizer
from irfront.passes.editing.interface import convertible, with_channels_moved
from irfront.passes.fusion import group_normalization
from irfront.passes.rewriter.rewriting import Rewriter, rewrite
from irfront.passes.rewriter.rules import RuleIndex, rule, rules_in
from irfront.passes.simplify.axis_splitting import merge_transposes_across_reshape
from irfront.passes.simplify.cse import CommonSubexpressions
from irfront.passes.simplify.layout import merge_reshapes
from irfront.passes.simplify.regions import Reach
from irfront.passes.simplify.transposes import sink_transposes


def channels_last(graph: ir.Graph, *, convert_io: bool = False) -> ir.Graph:
    """A graph whose convolutions, pools, Resizes and normalizations work on NHWC tensors.

    They become `ops.accelerator.ChannelsLastConv` and so on, for any number of spatial axes, with
    constant weights transposed ahead. The inputs and outputs keep their layout, unless `convert_io`
    is true: then those that are images of such operators have their channels last too.
    """
    ir.require_graphs(graph)
    if convert_io:
        graph = channels_first(graph) if graph.find(ChannelsLast) else graph
        images = _images(graph)
        inputs, outputs = ([v for v in values if v in images] for values in convertible(graph))
        graph = with_channels_moved(graph, inputs, outputs, last=True)
    if any(ir.is_a(node.op, ops.InstanceNormalization) for node in graph.walk()):
        # No Transpose can cross the Reshapes of a GroupNormalization that is written out.
        graph = rewrite(graph, rules_in(group_normalization))
    moved = Rewriter(graph, _RULES, CommonSubexpressions).run()
    sunk = sink_transposes(moved, Reach.PRODUCTS, is_merged=False)
    return rewrite(sunk, (merge_transposes_across_reshape, merge_reshapes))


def channels_first(graph: ir.Graph) -> ir.Graph:
    """`graph` with ONNX's own operators in place of their channels-last forms."""
    return sink_transposes(rewrite(graph, move_channels_first), Reach.PRODUCTS, is_merged=False)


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


def _images(graph: ir.Graph) -> set[ir.Value]:
    """The NCHW tensors: those of window operators, and those of the same rank that they meet."""
    images, pending = set[ir.Value](), list[ir.Value]()
    for node in graph.nodes:
        if _has_window(node):
            pending += (node.inputs[0], node.outputs[0])
    while pending:
        value = pending.pop()
        if value in images or value.data is not None or (rank := _rank(value)) < 3:
            continue
        images.add(value)
        for node in filter(None, (value.producer, *graph.users(value))):
            moves_axes = ir.is_a(node.op, ops.Transpose, ops.Reshape) or node.op.bodies
            if not (moves_axes or _has_window(node) or ir.Trait.CONTRACTION in node.op.traits):
                pending += (v for v in (*node.inputs, *node.outputs) if v and _rank(v) == rank)
    return images


def _rank(value: ir.Value) -> int:
    return len(value.shape or ()) if isinstance(value.type, ir.TensorType) else 0


def _has_window(node: ir.Node) -> bool:
    if node.op.is_composite and not ir.is_a(node.op, *FORMS):
        with suppress(NotApplicable):
            return any(map(_has_window, ir.expansion(node).nodes))
    return ir.is_a(node.op, *FORMS)


def _depends_on_layout(node: ir.Node) -> bool:
    return ir.is_a(node.op, *FORMS) or (is_static_quantizer(node) and len(node.inputs[0].dims) > 2)


_RULES = RuleIndex((move_channels_last, expanding(_depends_on_layout)))
