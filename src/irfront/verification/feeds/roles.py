"""Works out from its name and its uses what an input stands for."""

import re
from collections.abc import Iterator

from attrs import frozen

from irfront import ops
from irfront.ir.domain import is_a, standard_name
from irfront.ir.dtypes import BOOL, is_float
from irfront.ir.formulas import expansion
from irfront.ir.graph import Graph, facts_of
from irfront.ir.node import Node, Value
from irfront.ir.traits import Trait
from irfront.ir.types import TensorType
from irfront.symbolic.dims import Size, is_static, product
from irfront.symbolic.facts import using
from irfront.verification.budget import cost_model
from irfront.verification.comparison import is_float_tensor
from irfront.verification.feeds.thresholds import scalar_of

_MASK = re.compile("mask", re.IGNORECASE)
_LENGTH = re.compile(r"length|(^|_)lens?($|_)", re.IGNORECASE)
_COPIES = frozenset("Cast Expand Gather Slice Split Tile Transpose".split())
_LOOKUPS = (ops.Gather, ops.GatherElements, ops.GatherND)
_SCALES = {"QuantizeLinear": 1, "DequantizeLinear": 1, "Resize": 2, "OneHot": 1}
"""The position of a float operand that has to be positive and moderate."""
_COUNTS = {"BitShift": 1, "Pow": 1, "Loop": 0, "CumSum": 1, "CumProd": 1, "Trilu": 1}
"""The position of an operand that has to be small, although it sets no size."""
_FEW = 4


@frozen
class Role:
    """What the elements of an input have to be like."""

    index_limits: tuple[Size, ...] = ()
    """The sizes of the axes that it indexes."""
    is_mask: bool = False
    is_length: bool = False
    is_parameter: bool = False
    """Whether it sets a size, an axis or a count, so that extreme numbers make no sense."""
    is_scale: bool = False
    """Whether it is a factor or a divisor, for which 1 is the ordinary value."""
    is_table: bool = False
    """Whether computed indices look its elements up."""
    is_small: bool = False
    """Whether it has only a few elements, as a flag or a sample rate does."""


def role_of(graph: Graph, value: Value) -> Role:
    """The role of one of the inputs of `graph`."""
    if not isinstance(value.type, TensorType):
        return Role()
    uses = list(_uses(graph, value))
    is_small = is_static(value.shape) and product(value.shape) in range(1, _FEW + 1)
    makers = cost_model(graph).data_dependent
    if is_float(value.dtype):
        is_parameter = (is_small and any(map(_sets_size_from_floats, makers))) or any(
            _SCALES.get(standard_name(node.op)) == k for _, node, k in uses
        )
    else:
        is_parameter = any(
            (node in makers and (k > 0 or is_small)) or _COUNTS.get(standard_name(node.op)) == k
            for _, node, k in uses
        )
    divides = is_small and any(is_a(node.op, ops.Div) and k == 1 for _, node, k in uses)
    is_variance = any(is_a(node.op, ops.BatchNormalization) and k == 4 for _, node, k in uses)
    return Role(
        index_limits=tuple(size for _, node, k in uses if k == 1 for size in _indexed_sizes(node)),
        is_mask=value.shape != ()
        and bool(_MASK.search(value.name) or any(_makes_bias(*use) for use in uses)),
        is_length=bool(_LENGTH.search(value.name)),
        is_parameter=value.dtype != BOOL and is_parameter,
        is_scale=is_float(value.dtype) and (is_parameter or divides or is_variance),
        is_table=any(
            k == 0 and is_a(node.op, *_LOOKUPS) and node.inputs[1].known is None
            for _, node, k in uses
        ),
        is_small=is_small,
    )


def _uses(graph: Graph, source: Value) -> Iterator[tuple[Graph, Node, int]]:
    """Each node that reads `source` or a copy of its elements, and the operand's position."""
    reached, seen = [source], {source}
    for value in reached:
        for node in graph.users(value):
            for position in (k for k, operand in enumerate(node.inputs) if operand is value):
                yield graph, node, position
                for inner, formal in _formals(graph, node, position):
                    yield from _uses(inner, formal)
            name = standard_name(node.op)
            copies = name in _COPIES or Trait.RESHAPE in node.op.traits
            if name == "Concat" or (copies and node.inputs[0] is value):
                reached += [out for out in node.outputs if out and out not in seen]
                seen.update(node.outputs)


def _formals(graph: Graph, node: Node, position: int) -> Iterator[tuple[Graph, Value]]:
    """The inputs of subgraphs, or of a composite's formula, that stand for an operand."""
    if node.op.is_composite and not is_float_tensor(node.inputs[position]):
        with using(facts_of(graph)):
            formula = expansion(node)
        earlier = [v for v in node.inputs[:position] if v is not None and v.data is None]
        yield formula, formula.inputs[len(earlier)]
    from_the_end = len(node.inputs) - position
    for body in node.op.bodies.values():
        if from_the_end <= len(body.inputs):
            yield body, body.inputs[-from_the_end]


def _sets_size_from_floats(node: Node) -> bool:
    """A duration does; a count of non-zero elements is bounded, and a reshape adds none."""
    return is_a(node.op, ops.Range, ops.Resize, ops.ConstantOfShape, ops.Expand, ops.Tile)


def _makes_bias(graph: Graph, node: Node, position: int) -> bool:
    """Whether an operand is the mask in `(1 - mask) * -10000` or `(mask - 1) * 10000`."""
    if not is_a(node.op, ops.Sub) or scalar_of(node.inputs[1 - position]) != 1:
        return False
    products = (user for user in graph.users(node.outputs[0]) if is_a(user.op, ops.Mul))
    return any(abs(scalar_of(value) or 0) >= 1e3 for user in products for value in user.inputs)


def _indexed_sizes(node: Node) -> tuple[Size, ...]:
    """The sizes that the second input of `node` must stay below, if it holds indices."""
    data, op = node.inputs[0], node.op
    if data is None or not isinstance(data.type, TensorType) or data.shape is None:
        return ()
    if is_a(op, ops.Gather, ops.GatherElements, ops.ScatterElements):
        return (data.shape[op.axis],)
    if is_a(op, ops.GatherND, ops.ScatterND):
        first, depth = getattr(op, "batch_dims", 0), (node.inputs[1].shape or (None,))[-1]
        return tuple(data.shape[first : first + depth]) if isinstance(depth, int) else ()
    if is_a(op, ops.NegativeLogLikelihoodLoss, ops.SoftmaxCrossEntropyLoss):
        return (data.shape[1],)
    return ()
