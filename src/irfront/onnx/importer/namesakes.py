"""Decides whether a registered class may stand for a model's own function of the same name.

It may if its formula has the same nodes as the function's body. If not, both run on seeded inputs
and have to agree. In doubt the function is inlined, which is always right.
"""

import math
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import TypeAlias

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import Error, FileError, quote
from irfront.interpreter import run
from irfront.onnx.composites import function_body, is_integer_pool
from irfront.onnx.importer.context import NodeContext, WarningKind
from irfront.onnx.importer.functions import inline
from irfront.onnx.importer.nodes import emit_plain
from irfront.onnx.importer.toposort import subgraphs
from irfront.onnx.operators import Function, Operator

_SIZES = ((1,), (3, 4, 5), (8,), (2, 32, 32), (67,))
"""Each gives the symbols of one trial their numbers, in turn."""
_Draw: TypeAlias = Callable[[ir.Array, ir.Array], ir.Array]
_DRAWS: tuple[_Draw, ...] = (
    lambda normal, near: normal * 1e-3,
    lambda normal, near: normal,
    lambda normal, near: normal * 30,
    lambda normal, near: normal * 1e4,
    lambda normal, near: normal * 1e9,
    lambda normal, near: abs(normal),
    lambda normal, near: near,
    lambda normal, near: near * normal * 2,
    lambda normal, near: np.where(normal > 1, np.nan, normal),
)
"""Each makes an input from normal numbers, and from numbers that occur in the two formulas."""
_MOST_ELEMENTS = 2**24
"""A trial with a larger tensor is not run."""
_ULPS = 16
"""How far floats may differ, in units in the last place of the largest result."""


def computes_the_same(node: NodeContext, function: Function, namesake: Operator) -> bool:
    """Whether the class `namesake` gives what `function` does for this call. Warns if not."""
    model = node.scope.model
    key = (
        function,
        *(attribute.SerializeToString() for attribute in node.proto.attribute),
        *(value and _what_is_known(value) for value in node.inputs),
        tuple(map(bool, node.outputs)),
    )
    if key not in model.verdicts:
        marks = [(names, names.mark()) for names in (model.value_names, model.node_names)]
        try:
            model.verdicts[key] = not subgraphs(node.proto) and _agree(node, function, namesake)
        except FileError:
            raise
        except Error:  # If the function is at fault, inlining it raises this again.
            model.verdicts[key] = False
        for names, mark in marks:
            names.release(mark)
    if not model.verdicts[key]:
        model.diagnostics.add(WarningKind.OWN_FUNCTION, quote(function.name))
    return model.verdicts[key]


def _what_is_known(value: ir.Value) -> object:
    is_open = value.data is None and value.known is None and value.contents is None
    return value.type if is_open else value


def _agree(node: NodeContext, function: Function, namesake: Operator) -> bool:
    given = [value for value in node.inputs if value and value.data is None]
    formals = {v: evolve(v, name=f"operand {k}", producer=None) for k, v in enumerate(given)}

    def call() -> NodeContext:
        b = ir.Builder()
        b.facts, b.origin = node.scope.b.facts.child(), node.scope.b.origin
        for formal in formals.values():
            b.adopt_input(formal)
        inputs = [formals.get(value, value) for value in node.inputs]
        outputs = [name and f"result {k}" for k, name in enumerate(node.outputs)]
        return evolve(node, scope=evolve(node.scope, b=b), inputs=inputs, outputs=outputs)

    by_body, by_class = call(), call()
    body = by_body.scope.b.finish(filter(None, inline(by_body, function)))
    single = by_class.scope.b.finish(filter(None, emit_plain(by_class, namesake)))
    own, constants = single.nodes[-1], list(body.constants)
    if own.op.is_composite or is_integer_pool(own):
        with symbolic.using(by_class.scope.b.facts):
            formula = function_body(own)
        operands = (value for value in own.inputs if value and value.data is None)
        results = [new for new, old in zip(formula.outputs, own.outputs, strict=False) if old]
        if _have_same_nodes(
            results, body.outputs, dict(zip(formula.inputs, operands, strict=True))
        ):
            return True
        constants += formula.constants
    numbers = [value for value in own.op.attributes.values() if isinstance(value, int | float)]
    for value in constants:
        if value.known is not None and value.dtype in ir.FLOATS | ir.INTEGERS:
            numbers += value.known.astype(float).flat
    known = node.scope.b.facts.requirements
    return _agree_in_trials(body, single, known, np.array([0, *numbers], float))


def _have_same_nodes(
    first: Sequence[ir.Value], second: Sequence[ir.Value], operands: dict[ir.Value, ir.Value]
) -> bool:
    """Whether equal nodes compute both, given what each input of the first stands for."""
    pending, seen = [*zip(first, second, strict=False)], set[tuple[ir.Slot, ir.Slot]]()
    while pending:
        a, b = map(_without_identities, pending.pop())
        if (a, b) in seen or operands.get(a, a) is b:
            continue
        seen.add((a, b))
        if a is None or b is None:
            return False
        if a.data is not None and b.data is not None:
            if not _is_identical(a.data.peek(), b.data.peek()):
                return False
            continue
        m, n = a.producer, b.producer
        if m is None or n is None or m.op != n.op or not m.is_pure:
            return False
        if (m.outputs.index(a), len(m.inputs)) != (n.outputs.index(b), len(n.inputs)):
            return False
        if len(m.outputs) != len(n.outputs):
            return False
        pending += zip(m.inputs, n.inputs, strict=True)
    return len(first) == len(second)


def _without_identities(value: ir.Slot) -> ir.Slot:
    while value and value.producer and ir.is_a(value.producer.op, ops.Identity):
        value = value.producer.inputs[0]
    return value


def _is_identical(a: ir.Array, b: ir.Array) -> bool:
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


def _agree_in_trials(
    body: ir.Graph, single: ir.Graph, known: Sequence[symbolic.Requirement], numbers: ir.Array
) -> bool:
    """Whether `single` gives what `body` does in every trial that `body` runs, and in some."""
    rng, has_run = np.random.default_rng(0), False
    symbols = sorted(frozenset[str]().union(*(ir.symbols_in(value.type) for value in body.inputs)))
    for sizes in _SIZES if symbols else _SIZES[:1]:
        values = dict(zip(symbols, cycle(sizes), strict=False))
        if not all(need.holds(values) for need in known if need.symbols <= values.keys()):
            continue
        try:
            reference, candidate = _with_sizes(body, values), _with_sizes(single, values)
        except Error:  # Sizes that only the class refuses become a requirement of the graph.
            continue
        # Small inputs are drawn several times, so that they take enough different numbers.
        is_small = all(
            symbolic.is_at_most(symbolic.product(value.dims), 64) for value in reference.inputs
        )
        for draw in _DRAWS:
            actual, expected = [], []
            for _ in range(8 if is_small else 1):
                feeds = {v.name: _input_like(v, draw, numbers, rng) for v in reference.inputs}
                try:
                    expected.append(run(reference, feeds))
                except Error:  # An index is out of range, for example.
                    continue
                actual.append(run(candidate, feeds))
            if not all(map(_is_close, _by_output(actual), _by_output(expected))):
                return False
            has_run = has_run or any(array.size for array in _by_output(expected))
    return has_run


def _by_output(runs: Sequence[Sequence[ir.Array]]) -> list[ir.Array]:
    return [np.stack(results) for results in zip(*runs, strict=True)]


def _with_sizes(graph: ir.Graph, sizes: dict[str, int]) -> ir.Graph:
    """`graph` on inputs of these sizes. Raises unless it is sure to be quick to run."""
    b, inputs = ir.Builder(), []
    for value in graph.inputs:
        shape = [symbolic.evaluate(size, sizes) for size in value.dims]
        if (entries := value.as_sizes()) is not None:
            array = np.reshape([symbolic.evaluate(size, sizes) for size in entries], shape)
            inputs.append(b.constant(array, value.dtype))
        else:
            inputs.append(b.input(value.name, ir.TensorType(value.dtype, shape)))
    pinned = b.finish(b.inline(graph, *inputs))
    for node in pinned.walk():
        for value in filter(None, (*node.inputs, *node.outputs)):
            is_bounded = (
                symbolic.is_static(value.shape) and math.prod(value.shape) <= _MOST_ELEMENTS
            )
            if not (is_bounded and node.is_pure) or ir.is_a(node.op, ops.Loop):
                raise Error("it cannot be tried")
    return pinned


def _input_like(
    value: ir.Value, draw: _Draw, numbers: ir.Array, rng: np.random.Generator
) -> ir.Array:
    shape, dtype = [symbolic.evaluate(size, {}) for size in value.dims], value.dtype
    if dtype not in ir.FLOATS | ir.INTEGERS | {ir.BOOL}:
        raise Error("it cannot be tried")
    with np.errstate(all="ignore"):
        array = draw(rng.standard_normal(shape), rng.choice(numbers, shape))
        if dtype in ir.INTEGERS:
            low, high = ir.value_range(dtype)
            array = np.nan_to_num(array).round().clip(max(low, -(2**62)), min(high, 2**62))
        return np.asarray(array > 0 if dtype == ir.BOOL else array).astype(dtype)


def _is_close(actual: ir.Array, expected: ir.Array) -> bool:
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return False
    if expected.dtype not in ir.FLOATS:
        return np.array_equal(actual, expected)
    wide = expected.astype(float)
    step = float(np.nextafter(np.ones((), expected.dtype), np.full((), 2, expected.dtype))) - 1
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    return np.allclose(actual.astype(float), wide, 0, _ULPS * step * largest, equal_nan=True)
