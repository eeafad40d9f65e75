"""Scan as a Loop over the positions of its inputs, and If as the branch that it must take."""

from irfront import ops
from irfront.errors import ModelError, NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.node import Node
from irfront.ops.opaque import is_invalid
from irfront.ops.terms.bodies import Captured, loop
from irfront.ops.terms.idioms import flipped
from irfront.ops.terms.term import Term
from irfront.ops.type_rules.operands import truth_of
from irfront.passes.rewriter.rules import Replacement, formula, rule


@rule(ops.If)
def if_as_taken_branch(b: Builder, node: Node[ops.If]) -> Replacement:
    condition, *captures = node.inputs
    truth = truth_of(condition)
    if truth is None:
        raise NotApplicable("its condition is known only at run time")
    taken = node.op.then_branch if truth else node.op.else_branch
    if is_invalid(taken):
        raise NotApplicable("the branch that it takes is invalid for these sizes")
    try:
        return b.inline(taken, *captures)[: len(node.outputs)]
    except ModelError as error:
        raise NotApplicable(str(error)) from None


@formula(ops.Scan)
def scan_as_loop(op: ops.Scan, *operands: Term, outputs: int) -> list[Term]:
    states, inputs = op.split(operands)
    axes = op.scan_input_axes or ()
    length = inputs[0].shape_term().gather(axes[0])

    def step(index: Term, carried: list[Term], captured: Captured) -> tuple[list[Term], list[Term]]:
        sources = zip(captured, axes, op.scan_input_directions or (), strict=False)
        slices = [x.gather(-1 - index if back else index, axis) for x, axis, back in sources]
        arguments = [term.value for term in (*carried, *slices, *captured[len(inputs) :])]
        results = [Term(index.b, value) for value in index.b.inline(op.body, *arguments)]
        return results[: len(states)], results[len(states) :]

    if len(inputs) > 1 and any(x.value.shape is None for x in inputs):
        raise NotApplicable("the ranks of its inputs are unknown, so their lengths may differ")
    finals, stacks = loop(length, states, step, captures=operands[len(states) :])
    layouts = zip(stacks, op.scan_output_axes or (), op.scan_output_directions or (), strict=True)
    return [*finals, *(_arranged(*layout) for layout in layouts)][:outputs]


def _arranged(stack: Term, axis: int, backward: int) -> Term:
    ordered = flipped(stack, 0) if backward else stack
    return ordered.move_axis(0, axis) if axis else ordered
