"""If as the branch that it must take."""

from irfront import ir, ops
from irfront.errors import ModelError, NotApplicable
from irfront.ops.opaque import is_invalid
from irfront.ops.type_rules.operands import truth_of
from irfront.passes.rewriter.rules import Replacement, rule


@rule(ops.If)
def if_as_taken_branch(b: ir.Builder, node: ir.Node[ops.If]) -> Replacement:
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
