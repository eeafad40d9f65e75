"""Completes each part with the sizes that it needs, and finds what passes between parts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from attrs import define, evolve, field

from irfront import ir, symbolic
from irfront.errors import NotApplicable
from irfront.passes.editing.extraction import Cutter
from irfront.passes.lowering.keep import KeptOps
from irfront.passes.partition.borders import input_types
from irfront.passes.partition.groups import Group, gives_sizes


class Layer(NamedTuple):
    """The groups that belong to one part, if anything needs them."""

    is_supported: bool
    groups: list[Group]


@define
class Part:
    """The nodes of one part, in the values of the whole graph."""

    is_supported: bool
    groups: list[Group] = field(factory=list)
    nodes: list[ir.Node] = field(factory=list)
    """Those of the groups, and new ones that read sizes from other tensors, in order."""
    constants: dict[ir.Value, ir.Array] = field(factory=dict)
    """The small values from other parts whose numbers are known."""

    def inputs(self) -> list[ir.Value]:
        return _inputs(self.nodes, self.constants)

    def followed_by(self, other: "Part") -> "Part":
        nodes = list(dict.fromkeys([*self.nodes, *other.nodes]))
        constants = self.constants | other.constants
        return Part(self.is_supported, self.groups + other.groups, nodes, constants)


def _inputs(nodes: Iterable[ir.Node], given: Iterable[ir.Value] = ()) -> list[ir.Value]:
    """The values that `nodes` read before any of them has computed it."""
    inputs: list[ir.Value] = []
    seen: set[ir.Slot] = {None, *given}
    for node in nodes:
        inputs += [v for v in dict.fromkeys(node.inputs) if v not in seen and v.data is None]
        seen.update(node.inputs, node.outputs)
    return inputs


class PartMaker:
    """Makes parts from layers, and graphs from parts."""

    def __init__(self, graph: ir.Graph, supported: Mapping[Group, bool], kept: KeptOps) -> None:
        self._graph, self._supported, self._kept = graph, supported, kept
        self._position = {node: index for index, node in enumerate(graph.nodes)}
        self._sizes = {v: g for g in supported if gives_sizes(g) for v in g[-1].outputs if v}
        self._outer = ir.Builder()
        self._outer.resume(graph)

    def parts(self, layers: Sequence[Layer]) -> list[Part]:
        """The parts that compute something needed. Neighbors on one side become one."""
        parts: list[Part] = []
        wanted: set[ir.Slot] = set(self._graph.outputs)
        for layer in reversed(layers):
            part = self._part(layer, wanted)
            wanted.difference_update(v for group in part.groups for n in group for v in n.outputs)
            wanted.update(part.inputs())
            if parts and parts[-1].is_supported == part.is_supported:
                parts[-1] = part.followed_by(parts[-1])
            elif part.groups:
                parts.append(part)
        return parts[::-1] or [Part(is_supported=True)]

    def graphs(self, parts: Sequence[Part]) -> tuple[ir.Graph, ...]:
        """Each part as a graph of its own."""
        graph, cutter, cuts = self._graph, Cutter(self._graph), []
        wanted = set(graph.outputs)
        passed_on = [value for value in dict.fromkeys(graph.outputs) if value.producer is None]
        for number, part in reversed(list(enumerate(parts))):
            extra = passed_on if part is parts[-1] else []
            made = (value for node in self._in_order(part.groups) for value in node.outputs)
            outputs = [value for value in made if value in wanted]
            inputs = list(dict.fromkeys([*part.inputs(), *(v for v in extra if v.data is None)]))
            wanted.difference_update(outputs)
            wanted.update(inputs)
            cuts.append(
                cutter.cut(
                    inputs,
                    part.nodes,
                    [*outputs, *extra],
                    f"{graph.name}_{number}",
                    constants=part.constants,
                    types=input_types(inputs, cutter.stand_in),
                )
            )
        return tuple(cuts[::-1])

    def _part(self, layer: Layer, wanted: set[ir.Slot]) -> Part:
        """The groups of `layer` that lead to `wanted` values, with the sizes that they need."""
        part = Part(layer.is_supported)
        read: set[ir.Slot] = set()
        for group in reversed(layer.groups):
            results = (v for n in (group[-1:] if gives_sizes(group) else group) for v in n.outputs)
            if any(value and (value in wanted or value in read) for value in results):
                part.groups.append(group)
                read.update(value for node in group for value in node.inputs)
        self._add_sizes(part)
        part.nodes += self._in_order(part.groups)
        return part

    def _in_order(self, groups: Iterable[Group]) -> list[ir.Node]:
        return sorted({node for group in groups for node in group}, key=self._position.__getitem__)

    def _add_sizes(self, part: Part) -> None:
        """Compute each size from the part's inputs, or else as the graph does, if the part may."""
        pending = _inputs(self._in_order(part.groups))
        settled = {value for group in part.groups for node in group for value in node.outputs}
        b = ir.Builder(parent=self._outer)
        for value in pending:
            if value not in self._sizes:
                b.adopt_input(value)
        for value in pending:
            if value.known is not None and value.producer and value not in settled:
                part.constants[value] = value.known
                continue
            if value in settled or (group := self._sizes.get(value)) is None:
                continue
            settled.add(value)
            may_repeat = self._supported[group] or not part.is_supported
            if not self._rebuild(value, part, b) and may_repeat:
                part.groups.append(group)
                settled.update(group[-1].outputs)
                pending += _inputs(group)

    def _rebuild(self, value: ir.Value, part: Part, b: ir.Builder) -> bool:
        """Compute `value` from the inputs of `b`, if the part may hold the nodes for that."""
        if (sizes := value.as_sizes()) is None or value.producer is None:
            return False
        start, b.origin = b.checkpoint(), value.producer.origin
        try:
            with symbolic.using(b.facts):
                term = ir.Term(b, ir.emit_sizes(b, sizes))
                new = term.reshape(value.dims).cast(value.dtype).value
        except (NotApplicable, symbolic.SizeOverflow):
            b.rollback(start)
            return False
        nodes = b.nodes_since(start)
        if part.is_supported and not all(node in self._kept for node in nodes):
            b.rollback(start)
            return False
        if new.known is not None:
            part.constants[value] = new.known
        else:
            part.nodes += [*nodes[:-1], evolve(nodes[-1], outputs=(value,))]
        return True
