"""Emits the nodes of a graph again, on new inputs. Types are inferred anew, in subgraphs too."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy

from attrs import evolve

from irfront import symbolic
from irfront.errors import Error, ModelError, quote
from irfront.ir.builder import Builder
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Origin, Slot, Value, set_fields
from irfront.ir.op import Op
from irfront.ir.types import TensorType, Type, map_sizes, sizes_in, symbols_in


class Inliner:
    """Emits nodes with `b` under their old names. A subclass may change names, constants or nodes.

    `sizes` says what each old symbol has become. What the old graph stated in those symbols, by
    its requirements or by declared types, carries over. Give it only if the new inputs are a
    special case of the old ones.
    """

    def __init__(self, b: Builder, sizes: Mapping[str, symbolic.Size] | None = None) -> None:
        self.b = b
        self.values: dict[Value, Value] = {}
        """What stands for each old value."""
        self._start(sizes)

    def _start(self, sizes: Mapping[str, symbolic.Size] | None) -> None:
        self._is_special_case = sizes is not None
        self.sizes: dict[str, symbolic.Size] = {}
        self._new_symbols: set[str] = set()
        self._bind(sizes or {})

    def _bind(self, sizes: Mapping[str, symbolic.Size]) -> None:
        self.sizes.update(sizes)
        self._new_symbols.update(*map(symbolic.symbols_of, sizes.values()))

    def graph(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """The results of `graph` on `arguments`, which need not have the old input types."""
        self.values.update(zip(graph.inputs, arguments, strict=True))
        pending = self._require(graph.constraints)
        self.nodes(graph.nodes)
        self._require(pending)
        return [self.operand(value) for value in graph.outputs]

    def nodes(self, nodes: Iterable[Node]) -> None:
        """Emit `nodes` on what `values` has for their inputs. Outputs that it has stay as given."""
        origin = self.b.origin
        try:
            for node in nodes:
                self.b.origin = self.origin(node)
                operands = [value and self.operand(value) for value in node.inputs]
                for old, new in zip(node.outputs, self.node(node, operands), strict=True):
                    if old is not None and old not in self.values:
                        self._keep_stated_type(old, new)
                        self.values[old] = new
        finally:
            self.b.origin = origin

    def node(self, node: Node, operands: Sequence[Slot]) -> Sequence[Slot]:
        """Emit one node, and return a value for each of its outputs."""
        names = [
            None if value is None else "" if value in self.values else self.value_name(value)
            for value in node.outputs
        ]
        op = self.op(node.op, operands)
        results = self.b.emit_many(op, *operands, outputs=names, name=self.node_name(node))
        new = next((value.producer for value in results if value), None)
        if node.written and new and new.op == node.op and new.origin is node.origin:
            set_fields(new, written=node.written)
        return results

    def origin(self, node: Node) -> Origin:
        """The origin of what stands for a node."""
        return node.origin

    def op(self, op: Op, operands: Sequence[Slot]) -> Op:
        """`op` with its subgraphs typed for `operands`."""
        with symbolic.using(self.b.facts):
            return op.retyped(operands, self)

    def operand(self, value: Value) -> Value:
        """What stands for an old value, which may be a constant."""
        return self.values.get(value, value)

    def value_name(self, value: Value) -> str:
        """The name of what stands for an input of a subgraph, or for an output of a node."""
        return value.name

    def node_name(self, node: Node) -> str:
        """The name of what stands for a node."""
        return node.name

    def type(self, type_: Type) -> Type:
        """A type that an op holds, in the new symbols."""
        unbound = sorted(name for name in symbols_in(type_) if name not in self.sizes)
        self._bind({name: symbolic.fresh(name) for name in unbound})
        return map_sizes(type_, lambda size: symbolic.substitute(size, self.sizes))

    def body(self, body: Graph, arguments: Sequence[Value | Type]) -> Graph:
        """A subgraph with inputs of these types, or like these values."""
        inner = copy(self)
        inner.b, inner.values = Builder(body.name, parent=self.b), {}
        inputs = [inner._input(*pair) for pair in zip(body.inputs, arguments, strict=True)]
        pairs = size_pairs(_types(body.inputs, inputs))
        sizes = symbolic.unify(pairs)
        inner._start(sizes if all(symbolic.fits(*pair, sizes) for pair in pairs) else None)
        results = inner.graph(body, inputs)
        return evolve(inner.b.finish(results, metadata=body.metadata), removed=body.removed)

    def _require(self, needs: Iterable[symbolic.Requirement]) -> list[symbolic.Requirement]:
        """Carry over old requirements, since a pass may have removed the nodes that caused them.

        Returns the requirements on sizes that have not appeared yet.
        """
        pending = []
        for need in needs if self._is_special_case else ():
            if not need.symbols <= self.sizes.keys():
                pending.append(need)
            else:
                cause = f" for {need.reason}" if need.reason else ""
                problem = f"the sizes break the requirement {need}{cause}"
                self.b.facts.subject = need.reason
                try:
                    left, right = (
                        symbolic.substitute(side, self.sizes) for side in (need.left, need.right)
                    )
                    with symbolic.using(self.b.facts):
                        symbolic.require(evolve(need, left=left, right=right), problem)
                except Error:
                    raise ModelError(problem) from None
        return pending

    def _input(self, old: Value, argument: Value | Type) -> Value:
        name = self.value_name(old)
        if not isinstance(argument, Value):
            return self.b.input(name, argument)
        new = self.b.input_like(argument, name)
        return new if argument.data is None else argument

    def _keep_stated_type(self, old: Value, new: Value) -> None:
        """Keep the old shape if it is more exact, as a declared type or a rewrite can make it."""
        if not self._is_special_case or new.producer is None:
            return
        if not isinstance(old.type, TensorType) or old.shape is None:
            return
        if new.shape is not None and len(new.shape) != len(old.shape):
            return
        # A size that depends on data gets a new symbol, which later types may mention.
        self._bind(symbolic.unify(size_pairs([(old.type, new.type)]), known=self.sizes))
        is_vague = new.shape is None or not symbols_in(new.type) <= self._new_symbols
        if is_vague and symbols_in(old.type) <= self.sizes.keys():
            with suppress(Error):
                shape = [symbolic.substitute(size, self.sizes) for size in old.shape]
                set_fields(new, type=TensorType(new.dtype, shape))


def inline(b: Builder, graph: Graph, inputs: Sequence[Slot]) -> tuple[Value, ...]:
    """See `Builder.inline`."""
    if len(inputs) > len(graph.inputs):
        raise Error(f"{quote(graph.name)} has {len(graph.inputs)} input(s), not {len(inputs)}")
    padded = [*inputs, *[None] * (len(graph.inputs) - len(inputs))]
    arguments = [_argument(b, graph, *pair) for pair in zip(graph.inputs, padded, strict=True)]
    sizes = symbolic.unify(size_pairs(_types(graph.inputs, arguments)))
    for formal, argument in zip(graph.inputs, arguments, strict=True):
        b.facts.subject = f"input {quote(formal.name)} of {quote(graph.name)}"
        for old, new in size_pairs([(formal.type, argument.type)]):
            if new is not None and symbolic.symbols_of(old) <= sizes.keys():
                try:
                    with symbolic.using(b.facts):
                        symbolic.require_equal(symbolic.substitute(old, sizes), new, "")
                except Error:
                    raise _misfit(graph, formal, argument) from None
    return tuple(_Renamer(b, sizes).graph(graph, arguments))


class _Renamer(Inliner):
    """Keeps each name that is free. A loop's body may be emitted several times."""

    def __init__(self, b: Builder, sizes: Mapping[str, symbolic.Size]) -> None:
        super().__init__(b, sizes)
        self._names: dict[Value | Node, str] = {}
        self._caller = b.origin

    def origin(self, node: Node) -> Origin:
        """Within a rule, the node also comes from that rule and from the node that it replaces."""
        own, caller = node.origin, self._caller
        if caller is None or not caller.rules:
            return own
        nodes = tuple(dict.fromkeys((*own.nodes, *caller.nodes)))
        earlier = (rule for rule in own.rules if rule not in caller.rules)
        return evolve(own, nodes=nodes, rules=(*earlier, *caller.rules))

    def value_name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = self.b.names.fresh(value.name)
        return self._names[value]

    def node_name(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = self.b.node_names.fresh(node.name)
        return self._names[node]


def _argument(b: Builder, graph: Graph, formal: Value, given: Slot) -> Value:
    value = graph.defaults.get(formal.name) if given is None else given
    if value is None:
        raise Error(f"the input {quote(formal.name)} of {quote(graph.name)} is missing")
    b.check_operand(value)
    old, new = formal.type, value.type
    if isinstance(old, TensorType) and (
        not isinstance(new, TensorType)
        or old.dtype != new.dtype
        or (old.shape is not None and new.shape is not None and len(old.shape) != len(new.shape))
    ):
        raise _misfit(graph, formal, value)
    return value


def _misfit(graph: Graph, formal: Value, argument: Value) -> ModelError:
    return ModelError(
        f"the input {quote(formal.name)} of {quote(graph.name)} is {formal.type}, "
        f"but {quote(argument.name)} is {argument.type}"
    )


def _types(inputs: Sequence[Value], arguments: Sequence[Value]) -> list[tuple[Type, Type]]:
    return [(old.type, new.type) for old, new in zip(inputs, arguments, strict=True)]


def size_pairs(types: Iterable[tuple[Type, Type]]) -> list[symbolic.Pair]:
    """Each size of an old type with the one in its place in the new type, for `unify`."""
    pairs: list[symbolic.Pair] = []
    for before, after in types:
        old, new = list(sizes_in(before)), list(sizes_in(after))
        pairs += zip(old, new if len(old) == len(new) else [None] * len(old), strict=True)
    return pairs
