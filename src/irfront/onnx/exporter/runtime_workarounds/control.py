"""Rewrites the If and Loop nodes that ONNX's checker or ONNX Runtime would refuse or misread."""

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.node import Node, Value
from irfront.ir.types import Shape, TensorType, Type, symbols_in
from irfront.ops.terms.sizes import emit_sizes
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.rewriter.rules import Replacement, rule
from irfront.symbolic.dims import Size, is_static, symbols_of
from irfront.symbolic.facts import is_at_most


@rule(ops.If)
def drop_unlike_branch(b: Builder, node: Node[ops.If]) -> Replacement:
    """The checker wants both branches to agree, even if only one can ever be taken."""
    one, other = ([_kind(v.type) for v in branch.outputs] for branch in node.op.bodies.values())
    return None if one == other else if_as_taken_branch(b, node)


def _kind(type_: Type) -> object:
    return type_.dtype if isinstance(type_, TensorType) else (type(type_), _kind(type_.element))


@rule(ops.Loop)
def shapes_after_no_trips(b: Builder, node: Node[ops.Loop]) -> Replacement:
    """If a loop never runs, ONNX Runtime takes each symbolic size of a scan output for 0."""
    if not node.origin.rules or shapes_after_no_trips.name in node.origin.rules:
        return None
    carried = len(node.op.own(node.inputs[2:]))
    near = [value for value in node.inputs if value is not None]
    settled = frozenset[str]().union(*(symbols_in(value.type) for value in near))
    shapes = {
        position: emit_sizes(b, _restored(value.dims, settled), near=near)
        for position, value in enumerate(node.outputs)
        if position >= carried and _may_lose_sizes(value)
    }
    if not shapes:
        return None
    results = list(b.emit_many(node.op, *node.inputs, outputs=len(node.outputs)))
    for position, shape in shapes.items():
        results[position] = b.emit(ops.Reshape(), results[position], shape)
    return results


def _restored(shape: Shape, settled: frozenset[str]) -> list[Size]:
    """A 0 copies the number of trips, and each size that only a run of the body can tell."""
    return [0, *(size if symbols_of(size) <= settled else 0 for size in shape[1:])]


def _may_lose_sizes(stacked: Value | None) -> bool:
    shape = None if stacked is None else stacked.shape
    return shape is not None and not is_static(shape[1:]) and not is_at_most(1, shape[0])


RULES = (
    drop_unlike_branch,
    shapes_after_no_trips,
)
