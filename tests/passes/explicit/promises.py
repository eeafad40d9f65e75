"""Checks what `make_explicit` promises on the arrays of a run, without trusting the types."""

from collections import Counter

import numpy as np

import irfront
from irfront import Trait, ops
from tests.support import assert_same, run

PRODUCTS = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
INDEXED = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}


def check_explicit(graph, *feed_sets, settles=True):
    """Make `graph` explicit, check its results and its form on each set of feeds, and return it."""
    explicit = irfront.make_explicit(graph)
    for feeds in feed_sets:
        assert_same(run(explicit, feeds), run(graph, feeds))
        check_promises(explicit, feeds)
    added = {type(node.op) for node in explicit.walk()} - {type(node.op) for node in graph.walk()}
    assert added <= irfront.CORE
    if settles:
        assert len(list(irfront.make_explicit(explicit).walk())) == len(list(explicit.walk()))
    return explicit


def check_promises(graph, feeds):
    computed = [value for node in graph.nodes for value in node.outputs if value]
    arrays = {value: value.constant for value in graph.constants}
    arrays |= {
        v: feeds[v.name] if v.name in feeds else graph.defaults[v.name].constant
        for v in graph.inputs
    }
    arrays |= zip(computed, run(graph, feeds, [value.name for value in computed]), strict=True)
    for node in graph.nodes:
        values = [value for value in (*node.inputs, *node.outputs) if value]
        if all(isinstance(v.type, irfront.TensorType) and v.shape is not None for v in values):
            inputs = [arrays.get(value) for value in node.inputs]
            output = next(arrays[value] for value in node.outputs if value)
            assert _holds(node, inputs, output), f"{node.label} is not explicit in\n{graph}"
    sizes = Counter(
        (value.type, value.as_sizes())
        for value in computed
        if value.as_sizes() is not None and value.known is None and value not in graph.outputs
    )
    assert max(sizes.values(), default=1) == 1, graph


def _holds(node, inputs, y):
    name, x = node.op.op_type, inputs[0] if inputs else None
    if np.min(getattr(node.op, "axis", None) or 0) < 0:
        return False
    if Trait.ELEMENTWISE in node.op.traits:
        return all(a is None or a.shape in (y.shape, ()) for a in inputs)
    if name in PRODUCTS:
        b = inputs[PRODUCTS[name]]
        return min(x.ndim, b.ndim) >= 2 and x.shape[:-2] == b.shape[:-2]
    if name in INDEXED or name in ("CumSum", "CumProd"):
        return (inputs[1] >= 0).all()
    if name.startswith("Reduce"):
        return (inputs[1] >= 0).all() and (inputs[1].size or y.shape == x.shape)
    if name == "DFT":
        return inputs[2] >= 0
    if name in ("Reshape", "Expand"):
        return tuple(inputs[1]) == y.shape
    if name == "Slice":
        starts, ends, axes, steps = inputs[1:]
        in_range = (starts >= 0) & (starts <= ends) & (ends <= x.shape) & (steps > 0)
        return axes.tolist() == list(range(x.ndim)) and in_range.all()
    if name == "Pad":
        return len(inputs) <= 3 and len(inputs[1]) == 2 * x.ndim and (inputs[1] >= 0).all()
    return not isinstance(node.op, ops.Squeeze | ops.Unsqueeze | ops.Flatten)
