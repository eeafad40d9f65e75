"""ONNX's checker wants both branches of an If to agree, even if only one can ever be taken."""

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.node import Node
from irfront.ir.types import TensorType, Type
from irfront.passes.driver.rules import Replacement, rule
from irfront.passes.lowering.decompositions.control import if_as_taken_branch


@rule(ops.If)
def drop_unlike_branch(b: Builder, node: Node[ops.If]) -> Replacement:
    one, other = ([_kind(v.type) for v in branch.outputs] for branch in node.op.bodies.values())
    return None if one == other else if_as_taken_branch(b, node)


def _kind(type_: Type) -> object:
    return type_.dtype if isinstance(type_, TensorType) else (type(type_), _kind(type_.element))


RULES = (drop_unlike_branch,)
