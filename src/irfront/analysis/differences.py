"""What changed between two graphs."""

from collections.abc import Iterator

from attrs import frozen

from irfront.analysis.alignment import Alignment
from irfront.errors import quote
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Node, Value
from irfront.ir.printer import format_attributes, format_node
from irfront.ir.types import Type, map_sizes
from irfront.symbolic.dims import Dim, substitute


@frozen
class Change:
    """A node that is in both graphs, but not quite the same."""

    old: Node
    new: Node
    details: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.new.label}: {'; '.join(self.details)}"


@frozen(repr=False, kw_only=True)
class Diff:
    """True if the graphs differ in more than names and the order of their nodes."""

    removed: tuple[Node, ...]
    """The nodes that only the first graph has."""
    added: tuple[Node, ...]
    """The nodes that only the second graph has."""
    changed: tuple[Change, ...]
    interface: tuple[str, ...]
    """How the inputs and outputs differ."""

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.changed or self.interface)

    @property
    def summary(self) -> str:
        """The counts in one line."""
        if not self:
            return "no differences"
        counts = (
            f"{len(self.removed)} removed, {len(self.added)} added, {len(self.changed)} changed"
        )
        return counts + "; inputs or outputs differ" * bool(self.interface)

    def __str__(self) -> str:
        lines = [f"! {line}" for line in self.interface]
        lines += [f"- {format_node(node)}" for node in self.removed]
        lines += [f"+ {format_node(node)}" for node in self.added]
        lines += [f"~ {change}" for change in self.changed]
        return "\n".join([*lines, self.summary])

    def _repr_html_(self) -> str:
        from irfront.display.result_html import diff_html

        return diff_html(self)

    def __repr__(self) -> str:
        return f"<Diff: {self.summary}>"


def diff(a: Graph, b: Graph) -> Diff:
    """The nodes that were removed, added or changed from `a` to `b`. Renaming is no change."""
    require_graphs(a, b)
    aligned = Alignment(a, b)
    pairs = ((old, aligned.nodes[old]) for old in a.nodes if old in aligned.nodes)
    changes = (Change(old, new, tuple(_details(aligned, old, new))) for old, new in pairs)
    return Diff(
        removed=tuple(node for node in a.nodes if node not in aligned.nodes),
        added=tuple(node for node in b.nodes if node not in aligned.paired),
        changed=tuple(change for change in changes if change.details),
        interface=(*_inputs(aligned, a, b), *_outputs(aligned, a, b)),
    )


def _details(aligned: Alignment, old: Node, new: Node) -> Iterator[str]:
    before, after = aligned.prints.of_fields(old), aligned.prints.of_fields(new)
    for name in (name for name in before if before[name] != after.get(name)):
        was, now = (format_attributes(node.op).get(name, "the default") for node in (old, new))
        yield f"{name} differs" if was == now else f"{name} was {was}, is {now}"
    for position in range(max(len(old.inputs), len(new.inputs))):
        if problem := _operand(aligned, old.input(position), new.input(position)):
            yield f"input {position} {problem}"
    if [value is None for value in old.outputs] != [value is None for value in new.outputs]:
        yield "it has other outputs"


def _operand(aligned: Alignment, old: Value | None, new: Value | None) -> str:
    if old is None or new is None:
        return "" if old is new else "was added" if old is None else "was dropped"
    if old.data is not None and new.data is not None:
        if aligned.prints.hold_the_same(old, new):
            return ""
        return "holds other numbers" if old.type == new.type else f"was {old.type}, is {new.type}"
    # An edge that moved because its node came or went says nothing new.
    came = new.producer is not None and new.producer not in aligned.paired
    went = old.producer is not None and old.producer not in aligned.nodes
    if came or went or aligned.counterpart(old) is new:
        return ""
    return f"was {quote(old.name)}, is {quote(new.name)}"


def _inputs(aligned: Alignment, a: Graph, b: Graph) -> Iterator[str]:
    for old in a.inputs:
        new = aligned.inputs.get(old)
        if new is None:
            yield f"input {quote(old.name)} was dropped"
        elif _anonymous(old.type, a) != _anonymous(new.type, b):
            yield f"input {quote(new.name)} was {old.type}, is {new.type}"
        elif not aligned.prints.hold_the_same(a.defaults.get(old.name), b.defaults.get(new.name)):
            yield f"input {quote(new.name)} has another default"
    kept = [aligned.inputs[value] for value in a.inputs if value in aligned.inputs]
    yield from (f"input {quote(new.name)} was added" for new in b.inputs if new not in kept)
    if kept != [value for value in b.inputs if value in kept]:
        yield "the inputs are in another order"


def _outputs(aligned: Alignment, a: Graph, b: Graph) -> Iterator[str]:
    if len(a.outputs) != len(b.outputs):
        yield f"there were {len(a.outputs)} output(s), and are {len(b.outputs)}"
    for position, (old, new) in enumerate(zip(a.outputs, b.outputs, strict=False)):
        if problem := _operand(aligned, old, new):
            yield f"output {position} {problem}"


def _anonymous(type_: Type, graph: Graph) -> Type:
    numbered = {symbol: Dim(f"#{number}") for number, symbol in enumerate(graph.symbols)}
    return map_sizes(type_, lambda size: substitute(size, numbered))
