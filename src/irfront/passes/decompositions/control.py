"""Scan as a Loop over the positions of its inputs."""

from irfront import ops
from irfront.errors import NotApplicable
from irfront.passes.bodies import Captured, inline, loop
from irfront.passes.terms import Term, formula


@formula(ops.Scan)
def scan_as_loop(op: ops.Scan, *operands: Term, outputs: int) -> list[Term]:
    states, inputs = op.split(operands)
    axes = op.scan_input_axes or ()
    length = inputs[0].shape_term().gather(axes[0])

    def step(index: Term, carried: list[Term], captured: Captured) -> tuple[list[Term], list[Term]]:
        sources = zip(captured, axes, op.scan_input_directions or (), strict=False)
        slices = [x.gather(-1 - index if back else index, axis) for x, axis, back in sources]
        arguments = [term.value for term in (*carried, *slices, *captured[len(inputs) :])]
        results = [Term(index.b, value) for value in inline(index.b, op.body, arguments)]
        return results[: len(states)], results[len(states) :]

    if len(inputs) > 1 and any(x.value.shape is None for x in inputs):
        raise NotApplicable("the ranks of its inputs are unknown, so their lengths may differ")
    finals, stacks = loop(length, states, step, captures=operands[len(states) :])
    layouts = zip(stacks, op.scan_output_axes or (), op.scan_output_directions or (), strict=True)
    return [*finals, *(_arranged(*layout) for layout in layouts)][:outputs]


def _arranged(stack: Term, axis: int, backward: int) -> Term:
    ordered = stack.slice(0, None, None, -1) if backward else stack
    return ordered.move_axis(0, axis) if axis else ordered
