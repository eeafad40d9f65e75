"""Cuts a site out of both versions of a graph, with more or less of its surroundings."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.editing.extraction import Cutter
from irfront.verification.discontinuities import is_discontinuous
from irfront.verification.sites.changes import Changes, operator_key
from irfront.verification.tolerance import is_float_tensor

_LARGE = 32
_WIDENINGS = 3
_MAX_DETOUR = 32
"""How many shared values a site may take in, to reach operands that both of its sides read."""


class Cut(NamedTuple):
    """A site as two graphs, which take the same feeds."""

    before: ir.Graph
    after: ir.Graph
    sources: Mapping[ir.Node, ir.Node]
    """For each node of the two, the one in the whole graph that it is a copy of."""

    def shrunk(self) -> "Cut":
        """With small sizes for the large, fixed ones. Raises `Error` if a node needs those.

        The sides may then differ only because they were made for the real sizes.
        """
        graphs = self.before, self.after
        weights = {n for graph in graphs for value in graph.constants for n in value.dims}
        sizes = {n for value in self.before.inputs for n in ir.sizes_in(value.type)} - weights
        large = sorted(n for n in sizes if isinstance(n, int) and n > _LARGE)
        small: dict[symbolic.Size, int] = {n: 9 + 2 * k for k, n in enumerate(large)}

        if not small or any(node.op.bodies for node in self.sources):
            raise NotApplicable("the site has no size to shrink")

        def smaller(graph: ir.Graph) -> ir.Graph:
            tensors = (v for v in graph.inputs if isinstance(v.type, ir.TensorType) and v.shape)
            types = {v: ir.TensorType(v.dtype, [small.get(n, n) for n in v.dims]) for v in tensors}
            cut = Cutter(graph).cut(graph.inputs, graph.nodes, graph.outputs, "site", types=types)
            return evolve(cut, removed=graph.removed)

        before, after = map(smaller, graphs)
        copies = zip(
            (*before.nodes, *after.nodes), (*graphs[0].nodes, *graphs[1].nodes), strict=True
        )
        return Cut(before, after, {new: self.sources[old] for new, old in copies})


class Borders:
    """The values at which the sites of one graph or subgraph begin and end."""

    def __init__(self, changes: Changes) -> None:
        self.changes = changes
        self.twins = {old: new for new, old in changes.originals.items()}
        """Each shared value of the first graph, with one of the second that stands for it."""
        nodes = (*changes.before.nodes, *changes.after.nodes)
        self.order = {node: position for position, node in enumerate(nodes)}
        self.readers: dict[ir.Value, list[ir.Node]] = {}
        for node in ir.nodes_needed_for(changes.before.outputs, changes.before.nodes):
            for value in filter(None, node.inputs):
                self.readers.setdefault(changes.first_copy(value), []).append(node)

    @cached_property
    def continuous(self) -> set[ir.Value]:
        """The floats of the first graph that are continuous functions of its float inputs."""
        graph, static = self.changes.before, self.changes.static
        found = set() if self.changes.enclosing else set(filter(is_float_tensor, graph.inputs))
        for node in graph.nodes:
            varying = (v for v in node.inputs if v and v.data is None and v not in static)
            has_steps = node.op.bodies or not node.is_pure or is_discontinuous(node)
            if found.issuperset(varying) and not (
                has_steps or ir.Trait.CONVERSION in node.op.traits
            ):
                found.update(filter(is_float_tensor, node.outputs))
        return found

    def sites(self) -> Iterator["Site"]:
        """A site for each changed node whose result both graphs have."""
        groups: dict[object, list[tuple[ir.Value, ir.Value]]] = {}
        for old, new in self.changes.replaced:
            groups.setdefault(new.producer or new, []).append((old, new))
        return (Site(self, outputs).aligned() for outputs in groups.values())


class _Side(NamedTuple):
    """The part of a site in one of the graphs."""

    nodes: list[ir.Node]
    operands: dict[ir.Value, ir.Value]
    """The values that it reads from outside, each with the one of the first graph that it is."""


class Site:
    """The nodes that compute some `outputs`, given as old and new value, from shared values.

    It takes in the `opened` shared values, and all that follow from constants and sizes alone.
    """

    def __init__(
        self,
        borders: Borders,
        outputs: Sequence[tuple[ir.Value, ir.Value]],
        opened: Set[ir.Value] = frozenset(),
    ) -> None:
        self.changes, self.outputs = borders.changes, outputs
        self._borders = borders
        self._opened = {*opened, *(old for old, _ in outputs)}
        self.old = self._side([old for old, _ in outputs], self.changes.duplicates)
        self.new = self._side([new for _, new in outputs], self.changes.originals)
        self.inputs = list(
            dict.fromkeys([*self.old.operands.values(), *self.new.operands.values()])
        )
        """The values of the first graph that either side reads."""

    @property
    def can_run(self) -> bool:
        """Whether feeds can be made for it, that are the same for both sides."""
        is_bound = all(value in self.changes.originals for value in self.new.operands)
        # A subgraph is typed for the sizes that it captures, which random numbers would not be.
        captures_sizes = self.changes.enclosing and not self.changes.static.isdisjoint(self.inputs)
        return is_bound and not captures_sizes and not self._is_crossed

    @property
    def calculates(self) -> bool:
        """Whether the numbers in its operands matter. Otherwise it only moves them."""
        nodes = (*self.old.nodes, *self.new.nodes)
        return any(not self._is_static(node) and not _only_moves(node) for node in nodes)

    @property
    def takes_any_number(self) -> bool:
        """Whether it maps each element of one operand, which takes all values between its extremes.

        The range of that operand then says all that the nodes before the site could say.
        """
        nodes = (*self.old.nodes, *self.new.nodes)
        return (
            len(self.inputs) == 1
            and self.inputs[0] in self._borders.continuous
            and all(ir.Trait.ELEMENTWISE in node.op.traits for node in nodes)
            and all(v.data.size == 1 for node in nodes for v in node.inputs if v and v.data)
        )

    @property
    def has_new_weights(self) -> bool:
        """Whether the new side reads numbers that the old does not, and that `kind` leaves out."""
        old, new = (
            {v.data for node in side.nodes for v in node.inputs if v and v.data and v.known is None}
            for side in (self.old, self.new)
        )
        return not new <= old

    @property
    def ends(self) -> set[str]:
        """The names of the values that it computes, and of those that it reads."""
        return {value.name for value in (*(new for _, new in self.outputs), *self.new.operands)}

    @property
    def replaced(self) -> set[str]:
        """The names of the values of its old side that the new side lacks or computes otherwise."""
        kept = {self.changes.unchanged.get(node) for node in self.new.nodes}
        return {v.name for node in self._acting if node not in kept for v in node.outputs if v}

    @property
    def dropped(self) -> set[str]:
        """The names of the conditions that its old side acts on, if the new side computes none."""
        old, new = (
            {v.name for n in nodes if not self._is_static(n) for v in n.outputs if _is_flag(v)}
            for nodes in (self._acting, self.new.nodes)
        )
        return set() if new else old

    @cached_property
    def _acting(self) -> list[ir.Node]:
        """The nodes of its old side that can affect the outputs."""
        needed, found = {old for old, _ in self.outputs}, []
        for node in reversed(self.old.nodes):
            if not needed.isdisjoint(node.outputs):
                found.append(node)
                needed.update(_decisive_operands(node, self.changes))
        return found

    @cached_property
    def form(self) -> Hashable:
        """Equal for sites that put their operands through the same operators, at any sizes."""
        sides = (side.nodes for side in (self.old, self.new))
        return tuple(tuple(n.op.op_type for n in each if not self._is_static(n)) for each in sides)

    @cached_property
    def kind(self) -> Hashable:
        """Equal for sites that differ only in their names and the numbers in their weights."""
        numbers = {value: k for k, value in enumerate(self.inputs)}
        parts: list[Hashable] = [value.type for value in self.inputs]

        def operand(value: ir.Value) -> Hashable:
            if value.data is None:
                return numbers[self.changes.first_copy(value)]
            return value.type if value.known is None else value.data

        for k, side in enumerate((self.old, self.new)):
            numbers |= {value: numbers[shared] for value, shared in side.operands.items()}
            for node in side.nodes:
                parts.append((operator_key(node.op), *(v and operand(v) for v in node.inputs)))
                numbers |= {v: len(parts) * 2**16 + n for n, v in enumerate(node.outputs) if v}
            parts.append(tuple(operand(pair[k]) for pair in self.outputs))
        return tuple(parts)

    def aligned(self) -> "Site":
        """This site, extended upward while each side reads a value that the other does not."""
        site, order = self, self._borders.order
        for _ in range(_MAX_DETOUR):
            old, new = site._one_sided()
            computed = {value: order[value.producer] for value in old | new if value.producer}
            if not (old and new and computed):
                break
            latest = max(computed, key=lambda value: (computed[value], value.name))
            site = Site(self._borders, self.outputs, {*site._opened, latest})
        return site

    def widths(self, *, upward: bool) -> list["Site"]:
        """This site, and the same with more and more of the graph around it."""
        found: list[Site] = []
        level: Site | None = self
        while level:
            found.append(wider := level)
            for _ in range(_WIDENINGS):
                wider = (wider.with_producers() if upward else wider).with_readers()
                if wider.kind != found[-1].kind:
                    found.append(wider)
            level = level.enclosing()
        return [each for each in found if each.can_run]

    def with_producers(self) -> "Site":
        """This site with the nodes that calculate its operands."""
        site = self
        for _ in range(_MAX_DETOUR):
            # After the first step, go on only through nodes that did not calculate anything.
            if site is self:
                frontier = self.inputs
            else:
                moved = (n for v in frontier if (n := v.producer) and _only_moves(n))
                read = {self.changes.first_copy(value) for node in moved for value in node.inputs}
                frontier = [value for value in site.inputs if value in read]
            if not frontier:
                break
            site = Site(self._borders, self.outputs, {*site._opened, *frontier})
        return site.aligned()

    def with_readers(self) -> "Site":
        """This site with the nodes that calculate something from its results."""
        changes, twins = self.changes, self._borders.twins
        ends = set(map(changes.first_copy, changes.before.outputs))
        outputs = {old: new for old, new in self.outputs if old in ends}
        passed = [old for old, _ in self.outputs]
        seen = set(passed)
        for value in passed:
            for node in self._borders.readers.get(value, ()):
                for result in map(changes.first_copy, filter(None, node.outputs)):
                    if result in seen or result in changes.static:
                        continue
                    seen.add(result)
                    if result in twins and (result in ends or not _only_moves(node)):
                        outputs[result] = twins[result]
                    if result not in twins or _only_moves(node):
                        passed.append(result)
        if not outputs:
            return self
        return Site(self._borders, list(outputs.items()), self._opened | seen).aligned()

    def enclosing(self) -> "Site | None":
        """The site of the node that holds this site's subgraph."""
        if self.changes.enclosing is None:
            return None
        changes, node = self.changes.enclosing
        outputs = [(changes.originals[v], v) for v in node.outputs if v in changes.originals]
        return Site(Borders(changes), outputs).aligned()

    def cut(self) -> Cut:
        """Both sides as graphs. They keep the sizes of the whole graph, with all their relations.

        A symbol that is no axis of an operand becomes one of an extra, empty input.
        """
        before, after = self.changes.before, self.changes.after
        twins = self._borders.twins | {old: new for new, old in self.new.operands.items()}
        values = (*self.inputs, *(v for node in self.old.nodes for v in node.outputs if v))
        known = set(before.symbols).union(*(ir.symbols_in(value.type) for value in self.inputs))
        used = set[str]().union(*(ir.symbols_in(value.type) for value in values)) & known
        symbols = _related(used, [need for need in before.constraints if need.symbols <= known])
        sizes = (size for value in self.inputs for size in ir.sizes_in(value.type))
        extra = sorted(symbols - {size.name for size in sizes if isinstance(size, symbolic.Dim)})
        carriers = [ir.Value(f"size of {s}", ir.TensorType(ir.FLOAT32, (0, s))) for s in extra]
        sources: dict[ir.Node, ir.Node] = {}

        def graph(whole: ir.Graph, side: _Side, k: int) -> ir.Graph:
            types = {v: twins[v].type if k and v in twins else v.type for v in self.inputs}
            inputs = {v: ir.Value(v.name, types[v]) for v in self.inputs}
            copies = {value: inputs[shared] for value, shared in side.operands.items()}

            def operand(value: ir.Value) -> ir.Value:
                return copies.get(self.changes.first_copy(value), value)

            nodes = []
            for node in side.nodes:
                copy = evolve(node, inputs=tuple(v and operand(v) for v in node.inputs))
                results = tuple(value and evolve(value, producer=copy) for value in node.outputs)
                ir.set_fields(copy, outputs=results)
                copies.update(zip(node.outputs, results, strict=True))
                sources[copy] = node
                nodes.append(copy)
            return ir.Graph(
                name="site",
                inputs=(*carriers, *inputs.values()),
                outputs=tuple(operand(pair[k]) for pair in self.outputs),
                nodes=tuple(nodes),
                requirements=tuple(r for r in before.constraints if r.symbols <= symbols and not k),
                defaults={
                    v.name: before.defaults[v.name] for v in inputs if v.name in before.defaults
                },
                metadata=ir.Metadata(whole.metadata.opsets, whole.metadata.ir_version),
                removed=whole.removed,
            )

        return Cut(graph(before, self.old, 0), graph(after, self.new, 1), sources)

    def _side(self, outputs: list[ir.Value], originals: Mapping[ir.Value, ir.Value]) -> _Side:
        changes, twins = self.changes, self._borders.twins
        nodes: set[ir.Node] = set()
        operands: dict[ir.Value, ir.Value] = {}
        pending = list(outputs)
        for value in pending:
            shared, node = originals.get(value, value), value.producer
            is_inside = shared in self._opened or shared in changes.static or shared not in twins
            if value.data is not None or node in nodes:
                continue
            if node is None or not is_inside:
                operands[value] = shared
            else:
                nodes.add(node)
                pending += map(changes.first_copy, filter(None, node.inputs))
        operands = {v: shared for v, shared in operands.items() if v.producer not in nodes}
        return _Side(sorted(nodes, key=self._borders.order.__getitem__), operands)

    def _one_sided(self) -> tuple[set[ir.Value], set[ir.Value]]:
        """The operands whose elements only the old side reads, and only the new."""
        old, new = (self._read(side) for side in (self.old, self.new))
        return old - new, new - old

    def _read(self, side: _Side) -> set[ir.Value]:
        nodes = (node for node in side.nodes if not self._is_static(node))
        values = (
            *(v for node in nodes for v in node.inputs),
            *(v for p in self.outputs for v in p),
        )
        firsts = map(self.changes.first_copy, values)
        return {side.operands[v] for v in firsts if v in side.operands} - self.changes.static

    @property
    def _is_crossed(self) -> bool:
        old, new = self._one_sided()
        return bool(old and new) and any(value.producer for value in old | new)

    def _is_static(self, node: ir.Node) -> bool:
        return self.changes.static.issuperset(filter(None, node.outputs))


def _only_moves(node: ir.Node) -> bool:
    return ir.Trait.MOVEMENT in node.op.traits and getattr(node.op, "reduction", "none") == "none"


def _decisive_operands(node: ir.Node, changes: Changes) -> list[ir.Value]:
    """All but those that plainly have no effect, as `c` in `Where(c, x, x)` or `And(c, false)`."""
    operands = [changes.first_copy(value) for value in node.inputs if value]

    def is_always(value: ir.Value, flag: bool) -> bool:
        return value.known is not None and bool((value.known == flag).all())

    if ir.is_a(node.op, ops.Where):
        condition, one, other = operands
        if one is other or is_always(condition, True):
            return [one]
        return [other] if is_always(condition, False) else operands
    if ir.is_a(node.op, ops.And, ops.Or):
        return [] if any(is_always(v, ir.is_a(node.op, ops.Or)) for v in operands) else operands
    return [] if ir.is_a(node.op, ops.If) and operands[0].known is not None else operands


def _is_flag(value: ir.Value | None) -> bool:
    return value is not None and ir.element_type(value.type) == ir.BOOL


def _related(symbols: set[str], needs: Iterable[symbolic.Requirement]) -> set[str]:
    """`symbols`, and all that requirements tie to them."""
    groups = [need.symbols for need in needs]
    while more := set[str]().union(*(g for g in groups if not g.isdisjoint(symbols))) - symbols:
        symbols = symbols | more
    return symbols
