"""What a graph takes to run, as expressions in its symbols."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from operator import le

from attrs import evolve, field, frozen

from irfront import ir, ops, symbolic
from irfront.analysis.lifetimes import last_steps, running_order
from irfront.displayable import Result
from irfront.errors import Error, NotApplicable, printable, quote
from irfront.ops.type_rules.operands import only_entry

_PROOFS_PER_SIZE = 3


@frozen
class NodeCost:
    """What one node takes, its subgraphs included."""

    macs: symbolic.Size
    """Its multiply-accumulates."""
    parameter_bytes: int
    """The size of the constants that it reads, even if other nodes read them too."""
    live_bytes: symbolic.Size
    """The size of all tensors that exist as it finishes, its inputs and outputs included."""


@frozen(repr=False, kw_only=True)
class Cost(Result):
    """Multiply-accumulates and memory, for inputs that are not empty.

    Sizes that depend on data appear in the expressions as their own symbols.
    """

    macs: symbolic.Size
    """The multiply-accumulates of convolutions, matrix products, attention and recurrent layers."""
    parameters: int
    """The elements of all constants and defaults."""
    parameter_bytes: int
    """The size of those elements."""
    peak_bytes: symbolic.Size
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
        put = cache(lambda size: symbolic.substitute(size, sizes))
        nodes = {
            node: evolve(each, macs=put(each.macs), live_bytes=put(each.live_bytes))
            for node, each in self.nodes.items()
        }
        macs, peak, pinned = put(self.macs), put(self.peak_bytes), {**sizes, **self.sizes}
        return evolve(self, macs=macs, peak_bytes=peak, nodes=nodes, sizes=pinned)

    def __repr__(self) -> str:
        macs = f"{self.macs:,}" if isinstance(self.macs, int) else printable(str(self.macs))
        macs = macs if len(macs) <= 120 else "a long expression of"
        return f"<Cost: {macs} MACs, {self.parameters:,} parameters>"


def cost(graph: ir.Graph) -> Cost:
    """The multiply-accumulates, parameters and peak activation memory of `graph`."""
    ir.require_graphs(graph)
    with symbolic.using(ir.facts_of(graph)):
        for symbol in graph.symbols:
            with suppress(Error):
                symbolic.require_at_most(1, symbolic.Dim(symbol), "the symbol must be 0")
        return _cost(graph)


def _cost(graph: ir.Graph) -> Cost:
    size_of = cache(_bytes)
    live = _total(size_of(value.type) for value in graph.inputs)
    nodes: dict[ir.Node, NodeCost] = {}
    uncounted = []
    order = running_order(graph)
    last = last_steps(graph, order)
    for step, node in enumerate(order):
        live += _total(size_of(value.type) for value in node.outputs if value is not None)
        macs, inner_bytes, is_whole = _work(node)
        touched = dict.fromkeys(filter(None, (*node.inputs, *node.outputs)))
        if not is_whole or any(size_of(value.type) is None for value in touched):
            uncounted.append(node)
        inner = (value for body in node.op.bodies.values() for value in body.constants)
        nodes[node] = NodeCost(macs, _stored((*node.inputs, *inner))[1], live + inner_bytes)
        live -= _total(size_of(value.type) for value in touched if last.get(value) == step)
    parameters, parameter_bytes = _stored((*graph.constants, *graph.defaults.values()))
    return Cost(
        macs=sum(each.macs for each in nodes.values()),
        parameters=parameters,
        parameter_bytes=parameter_bytes,
        peak_bytes=_largest([live, *(each.live_bytes for each in nodes.values())]),
        nodes=nodes,
        uncounted=tuple(uncounted),
        graph=graph,
    )


def _work(node: ir.Node) -> tuple[symbolic.Size, symbolic.Size, bool]:
    """The MACs of `node`, the bytes that its subgraphs add, and whether both are complete."""
    if not node.op.bodies:
        try:
            macs = node.op.macs(node)
            if macs is None and node.op.is_composite:
                inner = _cost(ir.expansion(node))
                return inner.macs, 0, not inner.uncounted
            return (0, 0, False) if macs is None else (symbolic.simplified(macs), 0, True)
        except (NotApplicable, symbolic.SizeOverflow):
            return 0, 0, False
    bodies = list(node.op.bodies.values())
    costs, runs = list(map(_cost, bodies)), _runs(node)
    outer = frozenset[str]().union(*(ir.symbols_in(value.type) for value in node.inputs if value))
    most = _largest(each.macs for each in costs)
    peak = _largest(
        each.peak_bytes - _total(_bytes(value.type) for value in body.inputs)
        for body, each in zip(bodies, costs, strict=True)
    )
    # Sizes that change from one run of a body to the next have no expression outside it.
    if not symbolic.symbols_of(most) | symbolic.symbols_of(peak) <= outer or (
        runs is None and most != 0
    ):
        return 0, 0, False
    return most * (1 if runs is None else runs), peak, not any(each.uncounted for each in costs)


def _runs(node: ir.Node) -> symbolic.Size | None:
    """The most times that a subgraph of `node` can run, if that is known."""
    if ir.is_a(node.op, ops.Scan):
        first = node.op.own(node.inputs)[-node.op.num_scan_inputs]
        return first.shape[(node.op.scan_input_axes or (0,))[0]] if first.shape else None
    if ir.is_a(node.op, ops.Loop) and (count := node.input(0)):
        limit = only_entry(count)
        return None if limit is None or limit == 2**63 - 1 else symbolic.maximum(limit, 0)
    return 1 if ir.is_a(node.op, ops.If) else None


def _bytes(type_: ir.Type) -> symbolic.Size | None:
    if not isinstance(type_, ir.TensorType) or type_.shape is None:
        return None
    try:
        return symbolic.simplified(symbolic.product(type_.shape) * type_.dtype.itemsize)
    except symbolic.SizeOverflow:
        return None


def _stored(values: Iterable[ir.Value | None]) -> tuple[int, int]:
    """The elements and the bytes of the constants among `values`."""
    data = {id(v.data): v.data for v in values if v is not None and v.data is not None}.values()
    return sum(each.size for each in data), sum(each.nbytes for each in data)


def _largest(sizes: Iterable[symbolic.Size]) -> symbolic.Size:
    """The maximum of `sizes`, leaving out each that provably never exceeds another."""
    distinct = list(dict.fromkeys(sizes))
    symbols = sorted(frozenset[str]().union(*map(symbolic.symbols_of, distinct)))
    points = [dict.fromkeys(symbols, low) | {s: 400} for low in (1, 20) for s in symbols or [""]]
    samples = {size: [_sample(size, point) for point in points] for size in distinct}
    candidates: list[symbolic.Size] = []
    for size in sorted(distinct, key=lambda size: -sum(samples[size])):
        # Proofs are slow to fail, so try only those that the samples do not refute.
        above = (other for other in candidates if all(map(le, samples[size], samples[other])))
        if not any(symbolic.is_at_most(size, other) for other in islice(above, _PROOFS_PER_SIZE)):
            candidates.append(size)
    return symbolic.maximum(*candidates)


def _sample(size: symbolic.Size, point: Mapping[str, int]) -> int:
    try:
        return symbolic.evaluate(size, point)
    except Error:
        return 0


def _total(sizes: Iterable[symbolic.Size | None]) -> symbolic.Size:
    return sum(size for size in sizes if size is not None)
