"""What a graph takes to run, as expressions in its symbols."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from operator import le
from typing import TypeAlias

from attrs import evolve, field, frozen

from irfront import ir, ops, symbolic
from irfront.analysis.lifetimes import last_steps, running_order
from irfront.displayable import Result
from irfront.errors import Error, printable, quote
from irfront.ops.type_rules.operands import only_entry
from irfront.passes.editing.specialization import specialize

_EFFORT = 0.1
"""A proof only shortens the formula of the peak, which is exact without it."""
_PROOFS_PER_SIZE = 3
_SYMBOL_GROUPS = 8
_MOST_LIVE_TERMS = 64
"""Each node has a formula of its own, so long ones would take quadratic time and memory."""

_Work: TypeAlias = tuple[symbolic.Size | None, symbolic.Size | None, bool]


@frozen
class NodeCost:
    """What one node takes, its subgraphs included."""

    macs: symbolic.Size
    """Its multiply-accumulates."""
    parameter_bytes: int
    """The size of the constants that it reads, even if other nodes read them too."""
    live_bytes: symbolic.Size | None
    """The size of all tensors that exist as it finishes, its inputs and outputs included."""


@frozen(repr=False, kw_only=True)
class Cost(Result):
    """Multiply-accumulates and memory, for inputs that are not empty.

    Sizes that depend on data appear in the expressions as their own symbols. A figure is `None`
    if it has no expression, as when sizes decide a rank, or if that would be too long, as with a
    hundred symbols. `at` still gives its number.
    """

    macs: symbolic.Size | None
    """The multiply-accumulates of convolutions, matrix products, attention and recurrent layers."""
    parameters: int
    """The elements of all constants and defaults."""
    parameter_bytes: int
    """The size of those elements."""
    peak_bytes: symbolic.Size | None
    """The most that inputs and activations take at once, if the nodes run in the order of
    `nodes` and each output has a buffer of its own until its last use."""
    nodes: Mapping[ir.Node, NodeCost]
    """The `NodeCost` of each node that an output depends on, in the order of `plan_memory`."""
    uncounted: tuple[ir.Node, ...]
    """The nodes that the totals cover only in part: operators that state no `macs`, loops of
    unknown length, and those with sequences or tensors of unknown rank."""
    graph: ir.Graph = field(eq=False)
    """The graph that was measured."""
    sizes: Mapping[str, int] = field(factory=dict, eq=False)
    """The sizes that `at` has given to symbols."""

    def at(self, sizes: Mapping[str, int]) -> "Cost":
        """This cost with numbers for these symbols. A name that the graph lacks is an error."""
        symbolic.require_sizes(sizes, ir.all_symbols(self.graph))
        for symbol, size in self.sizes.items():
            if sizes.get(symbol, size) != size:
                raise Error(f"{quote(symbol)} is already {size} in this cost")
        pinned = {**sizes, **self.sizes}
        if self.macs is None or self.peak_bytes is None:
            return _cost_at(self.graph, pinned)
        put = cache(lambda size: symbolic.substitute(size, sizes))
        nodes = {
            node: evolve(each, macs=put(each.macs), live_bytes=put(each.live_bytes))
            for node, each in self.nodes.items()
        }
        macs, peak = put(self.macs), put(self.peak_bytes)
        return evolve(self, macs=macs, peak_bytes=peak, nodes=nodes, sizes=pinned)

    def __repr__(self) -> str:
        macs = f"{self.macs:,}" if isinstance(self.macs, int) else printable(str(self.macs))
        macs = macs if len(macs) <= 120 else "a long expression of"
        macs = "no expression for the" if self.macs is None else macs
        least = "at least " if self.uncounted and self.macs is not None else ""
        return f"<Cost: {least}{macs} MACs, {self.parameters:,} parameters>"


def cost(graph: ir.Graph) -> Cost:
    """The multiply-accumulates, parameters and peak activation memory of `graph`."""
    ir.require_graphs(graph)
    return _cost_at(graph, {})


@ir.collector_paused()
def _cost_at(graph: ir.Graph, sizes: Mapping[str, int]) -> Cost:
    facts = ir.facts_of(graph)
    facts.limit_effort(_EFFORT)
    with symbolic.using(facts):
        for symbol in graph.symbols:
            with suppress(Error):
                symbolic.require_at_most(1, symbolic.Dim(symbol), "the symbol must be 0")
        total = _cost(graph, sizes)
    return _at_known_ranks(total) if total.uncounted and _sizes_decide_ranks(graph) else total


def _sizes_decide_ranks(graph: ir.Graph) -> bool:
    """Whether a product lacks a rank, and an If that tests a size may be the reason."""
    return any(
        ir.is_a(node.op, ops.If)
        and isinstance(only_entry(node.inputs[0]), symbolic.Dim)
        and any(v and v.shape is None for v in node.outputs)
        for node in graph.walk()
    ) and any(
        ir.Trait.CONTRACTION in node.op.traits and any(v and v.shape is None for v in node.inputs)
        for node in graph.walk()
    )


def _at_known_ranks(total: Cost) -> Cost:
    """`total` with the figures that the graph has once it is typed at its sizes, or with none."""
    graph = total.graph
    if not total.sizes.keys() >= set(graph.symbols):
        return evolve(total, macs=None, peak_bytes=None)
    try:
        typed = specialize(graph, dims={symbol: total.sizes[symbol] for symbol in graph.symbols})
    except Error:  # The graph cannot run at these sizes, so only the lower bounds are left.
        return total
    # The nodes of a branch that is now sure to be taken have moved into the main graph.
    owners = {node.name: node for node in total.nodes}
    for node in total.nodes:
        owners |= {inner.name: node for body in node.op.bodies.values() for inner in body.walk()}
    exact, parts = _cost(typed, total.sizes), defaultdict[ir.Node | None, list[NodeCost]](list)
    for node, each in exact.nodes.items():
        parts[owners.get(node.name)].append(each)
    nodes = {
        node: evolve(
            each,
            macs=sum(part.macs for part in parts[node]),
            live_bytes=_largest([0, *(part.live_bytes for part in parts[node])]),
        )
        for node, each in total.nodes.items()
    }
    left = {owners.get(node.name) for node in exact.uncounted}
    uncounted = tuple(node for node in total.uncounted if node in left or None in left)
    return evolve(
        total, macs=exact.macs, peak_bytes=exact.peak_bytes, nodes=nodes, uncounted=uncounted
    )


def _cost(graph: ir.Graph, sizes: Mapping[str, int]) -> Cost:
    size_of = cache(lambda type_: _bytes(type_, sizes))

    def bytes_of(values: Iterable[ir.Value | None]) -> list[symbolic.Size]:
        return [size for v in values if v is not None and (size := size_of(v.type)) is not None]

    live = symbolic.RunningSum(bytes_of(graph.inputs))
    nodes: dict[ir.Node, NodeCost] = {}
    uncounted = []
    order = running_order(graph)
    last = last_steps(graph, order)
    for step, node in enumerate(order):
        macs, inner_bytes, is_whole = _work(node, sizes)
        live.add([*bytes_of(node.outputs), inner_bytes])
        touched = dict.fromkeys(filter(None, (*node.inputs, *node.outputs)))
        if not is_whole or any(size_of(value.type) is None for value in touched):
            uncounted.append(node)
        inner = (value for body in node.op.bodies.values() for value in body.constants)
        stored = _stored((*node.inputs, *inner))[1]
        nodes[node] = NodeCost(macs, stored, live.total(_MOST_LIVE_TERMS))
        live.add([*bytes_of(v for v in touched if last.get(v) == step), inner_bytes], -1)
    parameters, parameter_bytes = _stored((*graph.constants, *graph.defaults.values()))
    return Cost(
        macs=symbolic.RunningSum(each.macs for each in nodes.values()).total(),
        parameters=parameters,
        parameter_bytes=parameter_bytes,
        peak_bytes=_largest(
            [live.total(_MOST_LIVE_TERMS), *(each.live_bytes for each in nodes.values())]
        ),
        nodes=nodes,
        uncounted=tuple(uncounted),
        graph=graph,
        sizes=sizes,
    )


def _work(node: ir.Node, sizes: Mapping[str, int]) -> tuple[symbolic.Size, symbolic.Size, bool]:
    """The MACs of `node`, the bytes that its subgraphs add, and whether both are complete."""
    with suppress(Error):  # They are unknown, too complex, or undefined at these sizes.
        macs, inner_bytes, is_whole = _body_work(node) if node.op.bodies else _own_work(node)
        if macs is not None and inner_bytes is not None:
            macs, inner_bytes = (symbolic.substitute(size, sizes) for size in (macs, inner_bytes))
            return macs, inner_bytes, is_whole
    return 0, 0, False


def _own_work(node: ir.Node) -> _Work:
    macs = node.op.macs(node)
    if macs is None and node.op.is_composite:
        inner = _cost(ir.expansion(node), {})
        return inner.macs, 0, not inner.uncounted
    return None if macs is None else symbolic.simplified(macs), 0, True


def _body_work(node: ir.Node) -> _Work:
    bodies = list(node.op.bodies.values())
    costs, runs = [_cost(body, {}) for body in bodies], _runs(node)
    outer = frozenset[str]().union(*(ir.symbols_in(value.type) for value in node.inputs if value))

    def known(sizes: Iterable[symbolic.Size | None]) -> list[symbolic.Size]:
        """Sizes that only a run of a body can tell have no expression outside it."""
        return [size for size in sizes if size is not None and symbolic.symbols_of(size) <= outer]

    macs = known(each.macs for each in costs)
    peaks = known(
        None if each.peak_bytes is None else each.peak_bytes - _input_bytes(body)
        for body, each in zip(bodies, costs, strict=True)
    )
    most = _largest(macs or [0])
    if most is None or (runs is None and most != 0):
        return None, None, False
    is_whole = len(macs) == len(peaks) == len(costs) and not any(each.uncounted for each in costs)
    return most * (1 if runs is None else runs), _largest(peaks or [0]), is_whole


def _runs(node: ir.Node) -> symbolic.Size | None:
    """The most times that a subgraph of `node` can run, if that is known."""
    if ir.is_a(node.op, ops.Scan):
        first = node.op.own(node.inputs)[-node.op.num_scan_inputs]
        return first.shape[(node.op.scan_input_axes or (0,))[0]] if first.shape else None
    if ir.is_a(node.op, ops.Loop) and (count := node.input(0)):
        limit = only_entry(count)
        return None if limit is None or limit == 2**63 - 1 else symbolic.maximum(limit, 0)
    return 1 if ir.is_a(node.op, ops.If) else None


def _bytes(type_: ir.Type, sizes: Mapping[str, int]) -> symbolic.Size | None:
    if not isinstance(type_, ir.TensorType) or type_.shape is None:
        return None
    try:
        size = symbolic.simplified(symbolic.product(type_.shape) * type_.dtype.itemsize)
        return symbolic.substitute(size, sizes)
    except Error:
        return None


def _stored(values: Iterable[ir.Value | None]) -> tuple[int, int]:
    """The elements and the bytes of the constants among `values`."""
    data = {id(v.data): v.data for v in values if v is not None and v.data is not None}.values()
    return sum(each.size for each in data), sum(each.nbytes for each in data)


def _largest(sizes: Iterable[symbolic.Size | None]) -> symbolic.Size | None:
    """The maximum of `sizes`, if all are known, without each that provably is never the largest."""
    given = dict.fromkeys(sizes)
    distinct = [size for size in given if size is not None]
    if len(distinct) < len(given):
        return None
    symbols = sorted(frozenset[str]().union(*map(symbolic.symbols_of, distinct)))
    groups = [symbols[k::_SYMBOL_GROUPS] for k in range(min(len(symbols), _SYMBOL_GROUPS))] or [[]]
    points = [dict.fromkeys(symbols, n) | dict.fromkeys(g, 400) for n in (1, 20) for g in groups]
    samples = {size: [_sample(size, point) for point in points] for size in distinct}
    candidates: list[symbolic.Size] = []
    for size in sorted(distinct, key=lambda size: -sum(samples[size])):
        # Proofs are slow to fail, so try only those that the samples do not refute.
        above = (other for other in candidates if all(map(le, samples[size], samples[other])))
        if not any(symbolic.is_at_most(size, other) for other in islice(above, _PROOFS_PER_SIZE)):
            candidates.append(size)
    try:
        return symbolic.maximum(*candidates)
    except symbolic.SizeOverflow:
        return None


def _sample(size: symbolic.Size, point: Mapping[str, int]) -> int:
    try:
        return symbolic.evaluate(size, point)
    except Error:
        return 0


def _input_bytes(graph: ir.Graph) -> symbolic.Size:
    sizes = (_bytes(value.type, {}) for value in graph.inputs)
    return sum(size for size in sizes if size is not None)
