"""`rename`: the same graph with other names for values and symbols."""

from collections.abc import Mapping, Set
from typing import Any, TypeVar

import attrs
from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error, UnknownNameError, quote

T = TypeVar("T")


@ir.collector_paused()
def rename(graph: ir.Graph, names: Mapping[str, str]) -> ir.Graph:
    """The graph with each value or symbol in `names` under its new name, also in subgraphs.

    All change at once, so two may be swapped. A name that is in use cannot be given again.
    """
    ir.require_graphs(graph)
    ir.require_names("names", names)
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    values, symbols = set(graph).union(*bodies), ir.all_symbols(graph)
    for old, new in names.items():
        if old not in values and old not in symbols:
            raise UnknownNameError("value or symbol", old, values | symbols)
        if not isinstance(new, str) or not new:
            raise Error(f"the new name of {quote(old)} must be a string with text, not {new!r}")
    copier = Copier(_checked(names, values, "values"), _checked(names, symbols, "symbols"))
    return copier.graph(graph)


def _checked(names: Mapping[str, str], present: Set[str], kind: str) -> dict[str, str]:
    """The entries of `names` that are about `present`."""
    chosen = {old: new for old, new in names.items() if old in present}
    owners = {name: name for name in present - chosen.keys()}
    for old, new in chosen.items():
        if owners.setdefault(new, old) != old:
            both = f"{quote(owners[new])} and {quote(old)}"
            raise Error(f"the {kind} {both} would both be named {quote(new)}")
    return chosen


class Copier:
    """Copies a graph as it is. Inferring its types again would name data-dependent sizes anew."""

    def __init__(self, values: Mapping[str, str], symbols: Mapping[str, str]) -> None:
        self._names = values
        self._symbols = {old: symbolic.Dim(new) for old, new in symbols.items()}
        self._constants: dict[ir.Value, ir.Value] = {}

    def graph(self, graph: ir.Graph) -> ir.Graph:
        copies = {value: self._value(value) for value in graph.inputs}

        def operand(value: ir.Value) -> ir.Value:
            return copies.get(value) or self._constant(value)

        nodes = []
        for old in graph.nodes:
            node = evolve(
                old, op=self._op(old.op), inputs=tuple(v and operand(v) for v in old.inputs)
            )
            ir.set_fields(
                node, outputs=tuple(value and self._value(value, node) for value in old.outputs)
            )
            copies.update(zip(old.outputs, node.outputs, strict=True))
            nodes.append(node)
        named = (graph[name] for name in graph)
        return evolve(
            graph,
            inputs=tuple(map(operand, graph.inputs)),
            outputs=tuple(map(operand, graph.outputs)),
            nodes=tuple(nodes),
            requirements=self._sizes(graph.requirements),
            assumptions=self._sizes(graph.assumptions),
            defaults=self._keys({name: operand(value) for name, value in graph.defaults.items()}),
            metadata=self._metadata(graph.metadata),
            removed=self._keys(graph.removed),
            declared=tuple(operand(value) for value in named if value.data is not None),
        )

    def _metadata(self, metadata: ir.Metadata) -> ir.Metadata:
        def renamed(note: ir.Note) -> ir.Note:
            pairs = ((key, self._names.get(name, name)) for key, name in note.quantization)
            return evolve(note, quantization=tuple(pairs))

        return evolve(
            metadata,
            values=self._keys({name: renamed(note) for name, note in metadata.values.items()}),
            guessed_inputs=frozenset(self._names.get(n, n) for n in metadata.guessed_inputs),
            declared_outputs=self._keys(metadata.declared_outputs),
            quantization_parameters=self._keys(metadata.quantization_parameters),
        )

    def _value(self, value: ir.Value, producer: ir.Node | None = None) -> ir.Value:
        contents = value.contents
        if contents is not None:
            contents = ir.as_contents(map(self._sizes, contents.flat)).reshape(contents.shape)
        name = self._names.get(value.name, value.name)
        return ir.Value(name, self._sizes(value.type), producer, value.data, value.known, contents)

    def _constant(self, value: ir.Value) -> ir.Value:
        if value not in self._constants:
            self._constants[value] = self._value(value)
        return self._constants[value]

    def _op(self, op: ir.Op) -> ir.Op:
        changes: dict[str, Any] = {role: self.graph(body) for role, body in op.bodies.items()}
        for field in attrs.fields(type(op)) if self._symbols else ():
            held = getattr(op, field.name)
            if isinstance(held[0] if isinstance(held, tuple) and held else held, ir.Type):
                changes[field.alias] = self._sizes(held)
        return evolve(op, **changes) if changes else op

    def _sizes(self, item: Any) -> Any:
        """A size, or a type, requirement or tuple that holds some, in the new symbols."""
        if not self._symbols:
            return item
        if isinstance(item, symbolic.Dim):
            return item.substitute(self._symbols)
        if isinstance(item, tuple):
            return tuple(map(self._sizes, item))
        if attrs.has(type(item)):
            fields = attrs.asdict(item, recurse=False)
            return evolve(item, **{name: self._sizes(part) for name, part in fields.items()})
        return item

    def _keys(self, entries: Mapping[str, T]) -> dict[str, T]:
        return {self._names.get(name, name): entry for name, entry in entries.items()}
