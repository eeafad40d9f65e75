"""Cuts a graph of its own out of a larger one."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import combinations

from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.control.flow import WithBodies
from irfront.ops.opaque import guessed_values


def extract(
    graph: ir.Graph,
    inputs: Iterable[str | ir.Value] | None,
    outputs: Iterable[str | ir.Value] | None,
) -> ir.Graph:
    """The part of `graph` that computes the values in `outputs` from those in `inputs`.

    `None` stands for the graph's own outputs, or for those of its inputs that are needed. A
    compound size on a new input, such as `(height + 1) // 2`, becomes a symbol of its own.
    """
    ir.require_graphs(graph)
    results = graph.outputs if outputs is None else graph.look_up(outputs)
    given = dict.fromkeys(() if inputs is None else graph.look_up(inputs))
    needed, nodes = set(results), []
    for node in reversed(graph.nodes):
        if any(value in needed and value not in given for value in node.outputs):
            needed.update(filter(None, node.inputs))
            nodes.append(node)
    further = [value for value in graph.inputs if value in needed and value not in given]
    missing = [quote(value.name) for value in further if value.name not in graph.defaults]
    if missing and inputs is not None:
        raise Error(f"the outputs also depend on {', '.join(missing)}, so list that as an input")
    nodes.reverse()
    _require_free_to_vary(given, nodes)
    return Cutter(graph).cut([*given, *further], nodes, results, graph.name)


def _require_free_to_vary(inputs: Iterable[ir.Value], nodes: Sequence[ir.Node]) -> None:
    """Refuse an input whose known elements a subgraph was typed with, since they may now change."""
    source = {value: value for value in inputs if _has_known_elements(value)}
    for node in nodes:
        for value in _read_by_bodies(node):
            if value in source:
                raise Error(
                    f"{quote(source[value].name)} cannot become an input: "
                    f"a subgraph of {node.label} relies on the numbers that it holds"
                )
        if cause := next((source[value] for value in node.inputs if value in source), None):
            source |= {value: cause for value in node.outputs if _has_known_elements(value)}


def _has_known_elements(value: ir.Value | None) -> bool:
    parts = () if value is None else (value.data, value.known, value.contents)
    return any(part is not None for part in parts)


def _read_by_bodies(node: ir.Node) -> list[ir.Value]:
    captures = node.op.captures if isinstance(node.op, WithBodies) else 0
    constants = (value for body in node.op.bodies.values() for value in body.constants)
    return [*node.inputs[len(node.inputs) - captures :], *constants]


class Cutter:
    """Makes graphs of some nodes of one graph. A compound size gets one symbol in all of them."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._symbols = ir.Names(ir.all_symbols(graph))
        self._guessed = guessed_values(graph)
        self._stand_ins: dict[symbolic.Size, symbolic.Dim] = {}
        self._bounds_without = cache(partial(_bounds_without, graph))

    def cut(
        self,
        inputs: Iterable[ir.Value],
        nodes: Sequence[ir.Node],
        outputs: Iterable[ir.Value],
        name: str,
        *,
        constants: Mapping[ir.Value, ir.Array] = {},
        types: Mapping[ir.Value, ir.Type] = {},
        probes: Collection[ir.Value] = (),
        bare: bool = False,
    ) -> ir.Graph:
        """`nodes` as a graph with a new input for each of `inputs`, in order, and typed anew.

        `constants` replaces values by arrays, and `types` gives inputs other types. `probes` are
        inputs that `nodes` compute too: their readers get the input `true_NAME`, and `outputs` the
        computed value. A `bare` graph has no defaults, requirements, doc strings or metadata.
        """
        b, graph = ir.Builder(name), self._graph
        b.names.taken.update(value.name for node in nodes for value in node.outputs if value)
        inliner = _CutInliner(b, probes, bare)
        for value, array in constants.items():
            inliner.values[value] = b.constant(array, name=value.name)
        symbols: set[str] = set()
        guessed: set[str] = set()
        for value in inputs:
            type_ = types.get(value) or ir.map_sizes(value.type, self._plain)
            symbols |= ir.symbols_in(type_)
            inliner.values[value] = b.input(
                b.names.fresh(f"true_{value.name}") if value in probes else value.name,
                type_,
                default=None if bare else graph.defaults.get(value.name),
            )
            if value in self._guessed:
                guessed.add(inliner.values[value].name)
        inliner.sizes = {symbol: symbolic.Dim(symbol) for symbol in symbols}
        metadata = evolve(graph.metadata, guessed_inputs=frozenset(guessed))
        if bare:
            metadata = ir.Metadata(opsets=metadata.opsets, ir_version=metadata.ir_version)
        else:
            b.facts.assume(need for need in graph.constraints if need.symbols <= symbols)
        inliner.nodes(nodes)
        if not bare:
            self._carry_bounds(b, inliner.values, symbols)
        results = (inliner.probed.get(value) or inliner.operand(value) for value in outputs)
        return b.finish(results, metadata=metadata)

    def _carry_bounds(
        self, b: ir.Builder, values: Mapping[ir.Value, ir.Value], symbols: set[str]
    ) -> None:
        """Restate what passes relied on of symbols that the cut lacks, as bounds on its sizes.

        No node enforces such a requirement, so without it the part could be silently wrong.
        """
        for need in self._graph.constraints:
            if need.status is not symbolic.Status.RELIED_ON or need.symbols <= symbols:
                continue
            b.facts.subject = need.reason
            for old, new in dict.fromkeys(_extents(values)):
                if need.symbols.isdisjoint(symbolic.symbols_of(old)):
                    continue
                bounds, free = self._bounds_without(None)(old), self._bounds_without(need)(old)
                with symbolic.using(b.facts), symbolic.recording_as(need.status):
                    problem = f"the sizes break the requirement {need} for {need.reason}"
                    if bounds.low > free.low:
                        symbolic.require_at_most(int(bounds.low), new, problem)
                    if bounds.high < free.high:
                        symbolic.require_at_most(new, int(bounds.high), problem)

    def stand_in(self, size: symbolic.Dim) -> symbolic.Dim:
        """The new symbol for a compound size."""
        if size not in self._stand_ins:
            hint = "_".join(sorted(re.sub(r"\W+", "_", symbol) for symbol in size.symbols))
            self._stand_ins[size] = symbolic.Dim(self._symbols.fresh(hint[:40]))
        return self._stand_ins[size]

    def _plain(self, size: symbolic.Size) -> symbolic.Size:
        return size if isinstance(size, int) or size.name else self.stand_in(size)


def _bounds_without(
    graph: ir.Graph, need: symbolic.Requirement | None
) -> Callable[[symbolic.Size], symbolic.Interval]:
    """The bounds of a size under the requirements other than `need`. Many cuts ask the same."""
    facts = symbolic.Facts(each for each in graph.constraints if each is not need)

    @cache
    def bounds(size: symbolic.Size) -> symbolic.Interval:
        with symbolic.using(facts):
            return symbolic.bounds(size)

    return bounds


def _extents(values: Mapping[ir.Value, ir.Value]) -> Iterator[tuple[symbolic.Size, symbolic.Size]]:
    """The number of elements along each run of axes, in an old value and in its new one."""
    for old, new in dict.fromkeys((old.type, new.type) for old, new in values.items()):
        if isinstance(old, ir.TensorType) and isinstance(new, ir.TensorType):
            before, after = old.shape or (), new.shape or ()
            for start, end in combinations(range(len(before) + 1), 2) if after else ():
                yield symbolic.product(before[start:end]), symbolic.product(after[start:end])


class _CutInliner(ir.Inliner):
    def __init__(self, b: ir.Builder, probes: Collection[ir.Value], bare: bool) -> None:
        super().__init__(b)
        self._probes, self._bare = probes, bare
        self.probed: dict[ir.Value, ir.Value] = {}
        """The computed value of each probe."""

    def node(self, node: ir.Node, operands: Sequence[ir.Slot]) -> Sequence[ir.Slot]:
        if self._bare:  # A node's metadata may hold the stack traces of a private model.
            self.b.origin = evolve(node.origin, doc="", properties=())
        results = super().node(node, operands)
        for old, new in zip(node.outputs, results, strict=True):
            if old in self._probes:
                self.probed[old] = self.b.rename(new, old.name)
        return results
