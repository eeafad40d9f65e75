"""Infers what an input means (index, mask, length, position, scale) from its name and its uses."""

import re
from collections.abc import Iterator

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.passes.masks import is_named_as_mask, is_used_as_mask
from irfront.verification.cost import cost_model
from irfront.verification.tolerance import is_float_tensor

_LENGTH = re.compile(r"length|(^|_)lens?($|_)", re.IGNORECASE)
_POSITION = re.compile(r"position|(^|_)pos($|_)", re.IGNORECASE)
_FEW = 4


@frozen
class Role:
    """What an input means, which restricts the numbers that make sense for it."""

    index_limits: tuple[symbolic.Size, ...] = ()
    """The sizes of the axes that it indexes."""
    is_mask: bool = False
    is_length: bool = False
    is_position: bool = False
    """Whether it counts tokens or steps, and so reaches the thousands in ordinary use."""
    is_parameter: bool = False
    """Whether it sets a size, an axis or a count, so that extreme numbers make no sense."""
    is_trip_count: bool = False
    """Whether it says how often a Loop runs."""
    is_scale: bool = False
    """Whether it is a factor or a divisor, for which 1 is the ordinary value."""
    is_table: bool = False
    """Whether it is indexed by computed indices."""
    is_small: bool = False
    """Whether it has only a few elements, as a flag or a sample rate does."""


def role_of(graph: ir.Graph, value: ir.Value) -> Role:
    """The role of one of the inputs of `graph`."""
    if not isinstance(value.type, ir.TensorType):
        return Role()
    uses = list(_uses(graph, value))
    is_small = symbolic.is_static(value.shape) and symbolic.product(value.shape) in range(
        1, _FEW + 1
    )
    makers = cost_model(graph).data_dependent
    if ir.is_float(value.dtype):
        is_parameter = (is_small and any(map(_sets_size_from_floats, makers))) or any(
            node.op.input_role(k) is ir.InputRole.SCALE for _, node, k in uses
        )
    else:
        is_parameter = any(
            (node in makers and (k > 0 or is_small))
            or node.op.input_role(k) in (ir.InputRole.COUNT, ir.InputRole.AXES)
            for _, node, k in uses
        )
    divides = is_small and any(ir.is_a(node.op, ops.Div) and k == 1 for _, node, k in uses)
    is_variance = any(ir.is_a(node.op, ops.BatchNormalization) and k == 4 for _, node, k in uses)
    return Role(
        index_limits=tuple(
            size for _, node, k in uses if k == 1 for size in node.op.index_bounds(node)
        ),
        is_mask=value.shape != ()
        and (is_named_as_mask(value) or any(is_used_as_mask(*use) for use in uses)),
        is_length=bool(_LENGTH.search(value.name)),
        is_position=ir.is_integer(value.dtype)
        and (bool(_POSITION.search(value.name)) or _becomes_angle(graph, value)),
        is_parameter=value.dtype != ir.BOOL and is_parameter,
        is_trip_count=is_small
        and any(ir.is_a(node.op, ops.Loop) and k == 0 for _, node, k in uses),
        is_scale=ir.is_float(value.dtype) and (is_parameter or divides or is_variance),
        is_table=any(
            node.op.input_role(k) is ir.InputRole.TABLE and node.inputs[1].known is None
            for _, node, k in uses
        ),
        is_small=is_small,
    )


def _becomes_angle(graph: ir.Graph, source: ir.Value) -> bool:
    """Whether plain arithmetic leads from `source` to Sin or Cos, as in a positional encoding."""
    steps = ops.Add, ops.Sub, ops.Mul, ops.Div, ops.MatMul, ops.Einsum, ops.Range
    reached, seen = [source], {source}
    for value in reached:
        for node in graph.users(value):
            if ir.is_a(node.op, ops.Sin, ops.Cos):
                return True
            if ir.is_a(node.op, *steps) or _copies(node, value):
                reached += [out for out in node.outputs if out and out not in seen]
                seen.update(node.outputs)
    return False


def _uses(graph: ir.Graph, source: ir.Value) -> Iterator[tuple[ir.Graph, ir.Node, int]]:
    """Each node that reads `source` or a copy of its elements, and the operand's position."""
    reached, seen = [source], {source}
    for value in reached:
        for node in graph.users(value):
            for position in (k for k, operand in enumerate(node.inputs) if operand is value):
                yield graph, node, position
                for inner, formal in _formals(graph, node, position):
                    yield from _uses(inner, formal)
            if _copies(node, value):
                reached += [out for out in node.outputs if out and out not in seen]
                seen.update(node.outputs)


def _copies(node: ir.Node, value: ir.Value) -> bool:
    """Whether `node` passes on the elements of `value`, moved around or in another type."""
    if ir.is_a(node.op, ops.Cast) or ir.Trait.RESHAPE in node.op.traits:
        return node.inputs[0] is value
    copied = node.op.copied_inputs(node) if ir.Trait.MOVEMENT in node.op.traits else ()
    return value in map(node.input, copied)


def _formals(graph: ir.Graph, node: ir.Node, position: int) -> Iterator[tuple[ir.Graph, ir.Value]]:
    """The inputs of the node's subgraphs or formula that receive the operand at `position`."""
    if node.op.is_composite and not is_float_tensor(node.inputs[position]):
        with symbolic.using(ir.facts_of(graph)):
            formula = ir.expansion(node)
        earlier = [v for v in node.inputs[:position] if v is not None and v.data is None]
        yield formula, formula.inputs[len(earlier)]
    from_the_end = len(node.inputs) - position
    for body in node.op.bodies.values():
        if from_the_end <= len(body.inputs):
            yield body, body.inputs[-from_the_end]


def _sets_size_from_floats(node: ir.Node) -> bool:
    """Whether a float, such as a duration, could make the result of `node` arbitrarily large."""
    return ir.InputRole.SIZE in node.op.input_roles.values()
