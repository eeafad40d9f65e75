"""Emits the formula of an operator, and derives types and results from it."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from irfront import symbolic
from irfront.errors import Error, NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.data import ArrayData
from irfront.ir.domain import built_in_class, is_standard
from irfront.ir.dtypes import INT64, Array
from irfront.ir.graph import Graph
from irfront.ir.inference import Rejection, infer_types, with_plain_sizes
from irfront.ir.node import Node, Slot, Value
from irfront.ir.op import Op, call_kernel, formula_source, signature
from irfront.ir.term import Term
from irfront.ir.types import TensorType, Type, symbols_in

_LONGEST_SHAPE = 8


def call_with_terms(
    function: Callable[..., Any], op: Op, b: Builder, inputs: Sequence[Slot], **offered: Any
) -> list[Slot] | None:
    """Call a formula on `op` and a term for each input, and give the values that it returns.

    It is given `b`, and those of the `offered` keywords that are not `None`, if it asks for them.
    """
    terms = [value and Term(b, value) for value in inputs]
    result = function(op, *terms, **_asked_for(function, b=b, **offered))
    if result is None:
        return None
    results = result if isinstance(result, tuple | list) else [result]
    if not all(term is None or isinstance(term, Term) for term in results):
        raise Error(f"a formula must return terms, not {result!r}")
    return [None if term is None else term.value for term in results]


def _asked_for(function: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    return {name: offered[name] for name in _keywords(function) if offered.get(name) is not None}


@lru_cache(maxsize=1024)
def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


def expand(op: Op, b: Builder, inputs: Sequence[Slot], outputs: int | None) -> list[Value]:
    """Emit the formula of `op`, and return its first `outputs` results."""
    start, subject = b.checkpoint(), b.subject or b.facts.subject
    try:
        return _emit_formula(op, b, inputs, outputs)
    except NotApplicable:
        b.rollback(start)
    # The formula may need a size that cannot be read from any tensor: doubling `n + 1` rows gives
    # `2 * n + 2`, and no axis has size `n`. So retry with a new symbol in place of `n + 1`.
    plain = Builder(op.op_type)
    plain.subject = plain.facts.subject = subject
    plain.facts.reserve(name for value in inputs if value for name in symbols_in(value.type))
    with symbolic.using(plain.facts):
        stand_ins = _formal_inputs(op, plain, with_plain_sizes(inputs))
    formula = plain.finish(_emit_formula(op, plain, stand_ins, outputs))
    return list(b.inline(formula, *(value for value in inputs if value and value.data is None)))


def _emit_formula(op: Op, b: Builder, inputs: Sequence[Slot], outputs: int | None) -> list[Value]:
    name = formula_source(type(op))[1]
    method = getattr(type(op), name)
    # What a formula that is the type rule requires, the original node required too.
    is_type_rule = type(op).infer is Op.infer
    own_needs = symbolic.recording_as(symbolic.Status.NEEDED) if is_type_rule else nullcontext()
    with symbolic.using(b.facts), own_needs:
        if name == "expand":
            result = method(op, b, *inputs, **_asked_for(method, outputs=outputs))
        else:
            result = call_with_terms(method, op, b, inputs, outputs=outputs)
    results = list(result if isinstance(result, tuple | list) else [result])[:outputs]
    if not all(isinstance(value, Value) for value in results):
        raise Error(f"its `{name}` must return values, not {result!r}")
    return results


def expansion(node: Node[Any]) -> Graph:
    """The formula of a composite node, under the current facts.

    The graph has an input for each operand that is neither omitted nor constant. It reads the
    node's constants directly, as any subgraph does.
    """
    b = Builder(node.op.op_type)
    b.facts = facts.child() if (facts := symbolic.current.get()) else b.facts
    b.origin = node.origin
    inputs = _formal_inputs(node.op, b, node.inputs)
    return b.finish(expand(node.op, b, inputs, len(node.outputs)))


def _formal_inputs(op: Op, b: Builder, operands: Sequence[Slot]) -> list[Slot]:
    """`operands`, with a new input of `b` for each that is neither omitted nor constant."""
    b.names.taken.update(value.name for value in operands if value and value.data is not None)
    names = map(signature(type(op)).input_name, range(len(operands)))
    return [
        b.input_like(value, b.names.fresh(name)) if value and value.data is None else value
        for name, value in zip(names, operands, strict=True)
    ]


def sketch(op: Op, inputs: Sequence[Slot], outputs: int | None) -> tuple[list[Value], bool]:
    """The formula's results in a scratch graph with the current facts, and whether it is pure."""
    b = Builder(op.op_type)
    b.facts = symbolic.current.get() or b.facts
    b.subject = subject = b.facts.subject
    for value in dict.fromkeys(inputs):
        if value is not None and value.data is None:
            b.adopt_input(value)
    start = b.checkpoint()
    try:
        results = expand(op, b, inputs, outputs)
    except Rejection as error:
        raise Error(error.cause) from None
    finally:
        b.facts.subject = subject
    return results, all(node.is_pure for node in b.nodes_since(start))


def run_formula(op: Op, arrays: Sequence[Any], outputs: int | None) -> Any:
    """The kernel of an operator that has only a formula."""
    if is_standard(type(op)):
        operands = tuple(map(_operand_for, arrays))
        graph = _cached_graph_for(op, operands, outputs)
    else:  # Not cached: the formula may read the inputs' elements, and the op may be unhashable.
        operands = tuple(None if array is None else ArrayData(array) for array in arrays)
        graph = _graph_for(op, operands, outputs)
    fed = [a for a, operand in zip(arrays, operands, strict=True) if isinstance(operand, Type)]
    with np.errstate(all="ignore"):
        results = _run(graph, fed)
    return results[0] if len(results) == 1 else tuple(results)


def _operand_for(array: Array | None) -> Any:
    """The type of `array`. A scalar or a shape becomes a constant, for the type rule to check."""
    if array is None:
        return None
    if array.size == 1 or (
        array.dtype == INT64 and array.ndim == 1 and array.size <= _LONGEST_SHAPE
    ):
        return ArrayData(array.copy())
    return TensorType(array.dtype, array.shape)


def _graph_for(op: Op, operands: tuple[Any, ...], outputs: int | None) -> Graph:
    """The formula on `operands`: each is the type of an input, a constant or `None`."""
    b = Builder(op.op_type)
    names = map(signature(type(op)).input_name, range(len(operands)))
    inputs = [
        b.input(name, each) if isinstance(each, Type) else each and b.constant(each, name=name)
        for name, each in zip(names, operands, strict=True)
    ]
    if is_standard(built_in_class(op)):  # It has a type rule, which checks the actual shapes.
        with symbolic.using(b.facts):
            op = infer_types(op, inputs, outputs or 1).op
    return b.finish(expand(op, b, inputs, outputs))


_cached_graph_for = lru_cache(maxsize=256)(_graph_for)


def _run(graph: Graph, arguments: Sequence[Any]) -> list[Any]:
    """Call the kernels of a small graph in order, since `ir/` cannot import the interpreter."""
    arrays: dict[Slot, Any] = dict(zip(graph.inputs, arguments, strict=True))
    last_readers = {value: node for node in graph.nodes for value in node.inputs}

    def read(value: Slot) -> Any:
        return arrays.get(value) if value is None or value.data is None else value.constant

    for node in graph.nodes:
        offered: dict[str, Any] = {"outputs": len(node.outputs), "run_body": _run}
        asks_for = signature(type(node.op)).compute_keywords
        if "stated_shape" in asks_for:
            offered["stated_shape"] = lambda position: None
        if "output_dtype" in asks_for:
            offered["output_dtype"] = node.outputs[0].dtype
        if "rng" in asks_for:
            offered["rng"] = np.random.default_rng()
        results = call_kernel(node.op, list(map(read, node.inputs)), **offered)
        for value in node.inputs:
            if last_readers[value] is node and value not in graph.outputs:
                arrays.pop(value, None)
        arrays.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])
    return list(map(read, graph.outputs))
