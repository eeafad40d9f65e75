"""Does now what would come out the same in every run."""

from irfront import ops
from irfront.errors import ModelError, NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.passes.bodies import inline
from irfront.passes.folding import fold, growth, is_foldable
from irfront.passes.rules import rule

_HARMLESS_GROWTH = 1024


@rule(Op)
def fold_constants(b: Builder, node: Node) -> list[Value | None] | None:
    """Not where the file would grow, as by a broadcast or a second copy of a shared weight."""
    if not is_foldable(node):
        return None
    staying = {v for v in node.inputs if v is not None and v.data is not None and b.is_shared(v)}
    bloat = growth(node) + sum(value.data.nbytes for value in staying)
    is_small = all(value is None or value.known is not None for value in node.outputs)
    return fold(b, node) if is_small or bloat <= _HARMLESS_GROWTH else None


@rule(ops.If)
def take_known_branch(b: Builder, node: Node[ops.If]) -> list[Value] | None:
    condition, *captures = node.inputs
    if condition.known is None:
        return None
    try:
        return inline(
            b, node.op.then_branch if condition.known.item() else node.op.else_branch, captures
        )
    except ModelError as error:
        raise NotApplicable(str(error)) from None
