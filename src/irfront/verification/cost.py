"""Estimates what runs cost, so that `verify` can choose sizes and knows when to stop.

Costs are nominal seconds, counted from nodes, elements and multiply-accumulates. No clock is read,
so the same seed makes the same trials on every machine.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import define

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.interpreter.planning import per_graph

PER_NODE = 30e-6
PER_ELEMENT = 3e-9
_PER_WEIGHT = 0.5e-9
_PER_READ = 1.5e-9
_PER_MAC = 0.04e-9
_PER_SCORE = 3 * PER_ELEMENT


class TooCostly(Exception):
    """A run on generated feeds was stopped because it exceeded its cost limit."""


@define
class Budget:
    """What the runs of one verification have cost so far."""

    spent: float = 0.0


class CostModel:
    """The estimated cost of one run, as a function of the sizes. Each subgraph counts once."""

    def __init__(self, graph: ir.Graph) -> None:
        self._terms: dict[tuple[symbolic.Size, ...], float] = defaultdict(float)
        """The cost as a polynomial: the coefficient of each product of sizes."""
        self._totals: dict[tuple[tuple[str, int], ...], float] = {}
        for value in graph.inputs:
            self._terms[tuple(ir.sizes_in(value.type))] += PER_ELEMENT
        with symbolic.using(ir.facts_of(graph)):
            for node in graph.walk():
                self._add(node)
        self._symbols = {
            s for sizes in self._terms for size in sizes for s in symbolic.symbols_of(size)
        }
        self.data_dependent = frozenset(filter(_makes_sizes, graph.walk()))
        """The nodes whose result has a size that depends on data, as with NonZero."""

    def at(self, sizes: Mapping[str, int]) -> float:
        """The cost at these sizes. A symbol that is not given counts as 1."""
        key = tuple(sizes.items())
        if key not in self._totals:  # Most trials have the same sizes, and each asks many times.
            self._totals[key] = self._total(dict.fromkeys(self._symbols, 1) | dict(sizes))
        return self._totals[key]

    def _total(self, sizes: Mapping[str, int]) -> float:
        total = 0.0
        for factors, weight in self._terms.items():
            with suppress(Error):  # A size may be undefined in a branch that does not run.
                total += weight * min(
                    abs(math.prod(symbolic.evaluate(f, sizes) for f in factors)), 2**99
                )
        return total

    def _add(self, node: ir.Node) -> None:
        self._terms[()] += PER_NODE
        for data in (value.data for value in node.inputs if value and value.data is not None):
            self._terms[()] += data.size * (
                _PER_READ if isinstance(data, ir.LazyData) else _PER_WEIGHT
            )
        for value in filter(None, node.outputs):
            self._terms[tuple(ir.sizes_in(value.type))] += PER_ELEMENT
        with suppress(Error):
            macs = node.op.macs(node)
            if macs is None and node.op.is_composite:
                for inner in ir.expansion(node).walk():
                    self._add(inner)
            if macs is not None:
                self._terms[(macs,)] += _PER_MAC
            if isinstance(node.op, ops.Attention):  # Its scores are in no value's type.
                queries, keys = (value.dims for value in node.inputs[:2])
                heads = node.op.q_num_heads or 1 if len(queries) == 3 else 1
                self._terms[(*queries[:-1], keys[-2])] += _PER_SCORE * heads


cost_model = per_graph(CostModel)


def predicted_cost(node: ir.Node, arguments: Sequence[Any]) -> float:
    """The cost of a data-dependent node on these arguments, or 0 if its type rule cannot tell."""
    if not all(argument is None or isinstance(argument, np.ndarray) for argument in arguments):
        return 0
    b = ir.Builder()
    operands = [None if each is None else b.constant(ir.ArrayData(each)) for each in arguments]
    try:
        with symbolic.using(b.facts):
            types = ir.infer_types(node.op, operands, len(node.outputs)).types
    except Error:  # The kernel will say what is wrong.
        return 0
    return PER_ELEMENT * min(sum(map(_static_elements, types)), 2**99)


def _static_elements(type_: ir.Type) -> int:
    return math.prod(size for size in ir.sizes_in(type_) if isinstance(size, int) and size)


def _makes_sizes(node: ir.Node) -> bool:
    if node.op.bodies:
        return False
    outputs = [value for value in node.outputs if value]
    if any(isinstance(value.type, ir.TensorType) and value.shape is None for value in outputs):
        return True
    new = _symbols(outputs) - _symbols(node.inputs)
    if not new:
        return False
    known = (v.contents.flat for v in node.inputs if v and v.contents is not None)
    return bool(new.difference(*(getattr(e, "symbols", ()) for each in known for e in each)))


def _symbols(values: Sequence[ir.Value | None]) -> frozenset[str]:
    return frozenset[str]().union(*(ir.symbols_in(value.type) for value in values if value))
