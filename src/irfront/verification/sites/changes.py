"""Finds the nodes that two versions of a graph have in common, and the values that were changed."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property

import attrs

from irfront import ir, ops
from irfront.verification.run import needed_nodes
from irfront.verification.tolerance import is_conversion


class Changes:
    """How `after` differs from `before`. Both are whole graphs, or matching subgraphs.

    A node is unchanged if `before` applies the same operator to the same operands. The result of a
    changed node stands for the value of its name, since a replacement inherits that name.
    """

    def __init__(
        self,
        before: ir.Graph,
        after: ir.Graph,
        inputs: Mapping[ir.Value, ir.Value],
        enclosing: "tuple[Changes, ir.Node] | None" = None,
    ) -> None:
        """`inputs` maps inputs of `after` to those of `before`."""
        self.before, self.after = before, after
        self.enclosing = enclosing
        """For subgraphs: the changes in the graph around them, and the node that holds them."""
        self.originals = dict(inputs)
        """The value of `before` that each value of `after` stands for, if there is one."""
        self.duplicates: dict[ir.Value, ir.Value] = {}
        """The values that `before` computes twice, each with the first of its kind."""
        self.unchanged: dict[ir.Node, ir.Node] = {}
        """The unchanged nodes of `after`, each with its node in `before`."""
        self.changed: list[ir.Node] = []
        """The other nodes of `after` that an output needs."""
        self.inner: dict[ir.Node, list[Changes]] = {}
        """For a changed node that replaces another with subgraphs, the changes within those."""
        self._match(self._distinct_nodes())
        outputs = (value for node in self.changed for value in node.outputs)
        named = [(self.originals[new], new) for new in outputs if new in self.originals]
        ends = zip(map(self.first_copy, before.outputs), after.outputs, strict=False)
        moved = [(old, new) for old, new in ends if not self._is_same(old, new)]
        self.replaced: list[tuple[ir.Value, ir.Value]] = named + moved
        """Each old value with the new one that should equal it, although it is computed anew."""

    def first_copy(self, value: ir.Value) -> ir.Value:
        """The first value of `before` that is computed exactly as `value` is."""
        return self.duplicates.get(value, value)

    def walk(self) -> Iterator["Changes"]:
        """These changes, and those in all subgraphs."""
        yield self
        for changes in self.inner.values():
            for each in changes:
                yield from each.walk()

    @cached_property
    def static(self) -> set[ir.Value]:
        """The values of both graphs that follow from constants and sizes alone."""
        found: set[ir.Value] = set()
        for graph in (self.before, self.after):
            fixed = self.after.metadata.fixed_inputs
            found.update(v for v in graph.inputs if v.name in fixed or v.name in graph.defaults)
            found.update(v for v in graph.inputs if _has_known_elements(v))
            for node in graph.nodes:
                read = (v for k, v in enumerate(node.inputs) if v and _reads_elements(node, k))
                is_static = node.is_pure and all(v.data is not None or v in found for v in read)
                found.update(v for v in node.outputs if v and (is_static or v.known is not None))
        return found

    def to_be_run(self) -> Iterator[ir.Node]:
        """The nodes that a check has to run: new ones, and the branches of an If that is gone."""
        for node in self.changed:
            if not self._has_only_another_class(node):
                yield node
            if node in self.inner:
                yield from (n for changes in self.inner[node] for n in changes.to_be_run())
            else:
                yield from (n for n in _nodes_within(node) if _wording(n) not in self._old_wordings)
        kept = {self.originals.get(value) for node in self.inner for value in node.outputs}
        kept.update(value for node in self.unchanged.values() for value in node.outputs)
        for node in ir.nodes_needed_for(self.before.outputs, self.before.nodes):
            is_gone = kept.isdisjoint(map(self.first_copy, filter(None, node.outputs)))
            if is_gone and ir.is_a(node.op, ops.If) and node.inputs[0].data is None:
                bodies = () if node.inputs[0] in self.static else node.op.bodies.values()
                yield from (n for b in bodies for n in ir.nodes_needed_for(b.outputs, b.nodes))

    def _has_only_another_class(self, node: ir.Node) -> bool:
        """Whether a plain subclass has replaced its operator, or the reverse."""
        old = next((self.originals[v].producer for v in node.outputs if v in self.originals), None)
        if old is None or node.op.bodies:
            return False
        old, new = (attrs.evolve(each, op=ir.as_built_in(each.op)) for each in (old, node))
        return _key(old, self.duplicates) == _key(new, self.originals)

    @cached_property
    def _old_wordings(self) -> set[Hashable]:
        """For recognizing a node that a pass has only moved out of a subgraph."""
        return set(map(_wording, self.before.walk()))

    def _distinct_nodes(self) -> dict[Hashable, ir.Node]:
        distinct: dict[Hashable, ir.Node] = {}
        for node in ir.nodes_needed_for(self.before.outputs, self.before.nodes):
            first = distinct.setdefault(_key(node, self.duplicates), node)
            if first is not node:
                self.duplicates |= _paired(node.outputs, first.outputs)
        return distinct

    def _match(self, distinct: Mapping[Hashable, ir.Node]) -> None:
        computed = (value for node in self.before.nodes for value in node.outputs if value)
        named = {value.name: self.first_copy(value) for value in computed}
        for node in ir.nodes_needed_for(self.after.outputs, self.after.nodes):
            old = distinct.get(_key(node, self.originals))
            if old is None or (node.op.bodies and self._compare_bodies(old, node)):
                self.changed.append(node)
                for new in filter(None, node.outputs):
                    if new.name in named and _may_be_equal(named[new.name].type, new.type):
                        self.originals[new] = named[new.name]
                if node.op.bodies and old is None:
                    self._compare_with_namesake(node)
            else:
                self.unchanged[node] = old
                self.originals |= _paired(node.outputs, old.outputs)

    def _compare_with_namesake(self, node: ir.Node) -> None:
        old = next((self.originals[v].producer for v in node.outputs if v in self.originals), None)
        if old and ir.built_in_class(old.op) is ir.built_in_class(node.op):
            self._compare_bodies(old, node)

    def _compare_bodies(self, old: ir.Node, new: ir.Node) -> bool:
        """Record the changes in the subgraphs of two nodes, and say whether there are any."""
        inner = [
            Changes(before, after, self._body_inputs(old, before, new, after), (self, new))
            for before, after in zip(old.op.bodies.values(), new.op.bodies.values(), strict=True)
        ]
        self.inner[new] = inner
        return any(changes.replaced for changes in inner)

    def _body_inputs(
        self, old: ir.Node, before: ir.Graph, new: ir.Node, after: ir.Graph
    ) -> dict[ir.Value, ir.Value]:
        """Captures match by what they capture, and the other inputs by position."""
        (old_own, old_captures), (new_own, new_captures) = _split(old, before), _split(new, after)
        formals = {self.first_copy(outer): formal for formal, outer in old_captures.items()}
        captured = ((formal, self.originals.get(outer)) for formal, outer in new_captures.items())
        inputs = {formal: formals[outer] for formal, outer in captured if outer in formals}
        return inputs | (_paired(new_own, old_own) if len(new_own) == len(old_own) else {})

    def _is_same(self, old: ir.Value, new: ir.Value) -> bool:
        return self.originals.get(new) is old or (old.data is not None and old.data == new.data)


def _split(node: ir.Node, body: ir.Graph) -> tuple[list[ir.Value], dict[ir.Value, ir.Value]]:
    """The body's own inputs, and each of its captures with the operand that it receives."""
    count = getattr(node.op, "captures", 0)
    own = len(body.inputs) - count
    return [*body.inputs[:own]], _paired(body.inputs[own:], node.inputs[len(node.inputs) - count :])


def _paired(some: Iterable[ir.Slot], others: Iterable[ir.Slot]) -> dict[ir.Value, ir.Value]:
    return {one: other for one, other in zip(some, others, strict=True) if one and other}


def operator_key(op: ir.Op) -> Hashable:
    """Equal for equal operators. One that holds a list or an array equals only itself."""
    try:
        hash(op)
    except TypeError:
        return id(op)
    return op


def _key(node: ir.Node, originals: Mapping[ir.Value, ir.Value]) -> Hashable:
    """Equal for nodes that give equal results, provided that their subgraphs are equal too."""
    operands = tuple(
        value and (value.data or (originals.get(value, value), _dtype(value)))
        for value in node.inputs
    )
    op, bodies = key_without_bodies(node.op), node.op.bodies
    # Random nodes draw from a stream of their own, and nodes with subgraphs need a closer look.
    name = None if node.is_pure and not bodies else next(filter(None, node.outputs)).name
    return op, operands, tuple(value is None for value in node.outputs), name


def key_without_bodies(op: ir.Op) -> Hashable:
    """Equal for operators that differ at most in their subgraphs."""
    if not (bodies := op.bodies):
        return operator_key(op)
    settings = attrs.asdict(op, recurse=False, filter=lambda field, _: field.name not in bodies)
    return f"{type(op)}{settings}"


def _wording(node: ir.Node) -> Hashable:
    op = node.op.op_type if node.op.bodies else operator_key(node.op)
    results = tuple(value and (value.name, _dtype(value)) for value in node.outputs)
    return op, tuple(value and value.data for value in node.inputs), results


def _dtype(value: ir.Value) -> ir.DType | None:
    return value.dtype if isinstance(value.type, ir.TensorType) else None


def _nodes_within(node: ir.Node) -> Iterator[ir.Node]:
    return (inner for body in node.op.bodies.values() for inner in needed_nodes(body))


def _reads_elements(node: ir.Node, position: int) -> bool:
    return node.op.input_role(position) is not ir.InputRole.SHAPE


def _has_known_elements(value: ir.Value) -> bool:
    return value.known is not None or value.as_sizes() is not None if _dtype(value) else False


def _may_be_equal(old: ir.Type, new: ir.Type) -> bool:
    """False if a name was evidently reused for another tensor."""
    if not (isinstance(old, ir.TensorType) and isinstance(new, ir.TensorType)):
        return type(old) is type(new)
    if old.dtype != new.dtype and not is_conversion(old.dtype, new.dtype):
        return False
    if old.shape is None or new.shape is None:
        return True
    return len(old.shape) == len(new.shape) and not any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(old.shape, new.shape, strict=True)
    )
