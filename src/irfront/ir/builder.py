"""Makes every node: checks its operands and infers its types."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from irfront import symbolic
from irfront.errors import Error, ModelError, quote
from irfront.ir.data import ArrayData, TensorData
from irfront.ir.graph import Graph, Metadata, all_symbols, require_graphs
from irfront.ir.inference import Inferred, Propagated, infer_types, propagate_constants, rejection
from irfront.ir.names import Names
from irfront.ir.node import Node, Origin, Value, set_fields
from irfront.ir.op import Op
from irfront.ir.propagation.contents import is_small
from irfront.ir.types import TensorType, Type, map_sizes, sizes_in, symbols_in
from irfront.symbolic import facts as ambient

Checkpoint: TypeAlias = tuple[int, symbolic.RequirementSet, int]


class Builder:
    """Builds a graph node by node. An ill-typed node is refused as it is emitted."""

    def __init__(self, name: str = "main", *, parent: "Builder | None" = None) -> None:
        """With `parent`, this builds a subgraph, which knows what its parent knows of sizes."""
        self.name = name
        self.facts: symbolic.Facts = symbolic.Facts() if parent is None else parent.facts.child()
        self.names: Names = Names() if parent is None else parent.names
        self.node_names: Names = Names() if parent is None else parent.node_names
        self.origin: Origin | None = None
        """Where the nodes that are emitted next come from."""
        self.subject: symbolic.Problem | None = None if parent is None else parent.subject
        """Internal: the reason that new requirements state, in place of the node being typed."""
        self.remarks: list[Any] = [] if parent is None else parent.remarks
        """Internal: what a pass has to say of its work so far. `rollback` takes it back too."""
        self._inputs: list[Value] = []
        self._defaults: dict[str, Value] = {}
        self._nodes: list[Node] = []
        self._defined: set[Value] = set()
        self._published: set[Value] = set()
        self._size_sources: dict[symbolic.Dim | str, tuple[Value, int]] = {}
        self._scanned = 0

    def input(self, name: str, type: Type, *, default: Value | None = None) -> Value:
        """Add a graph input. `default` is a constant that is used if no feed is given."""
        if not isinstance(type, Type):
            raise Error(f"input {quote(name)} needs a type such as TensorType, not {type!r}")
        if default is not None:
            if default.data is None:
                raise Error(f"the default of input {quote(name)} must be a constant")
            self._defaults[name] = default
        return self.adopt_input(Value(name, type))

    def adopt_input(self, value: Value) -> Value:
        """Internal: add an existing value as a graph input."""
        self.names.taken.add(value.name)
        self.facts.reserve(symbols_in(value.type))
        self.facts.note_input(sizes_in(value.type))
        self._inputs.append(value)
        self._defined.add(value)
        return value

    def input_like(self, value: Value, name: str) -> Value:
        """Internal: add an input that stands for `value`, with all that is known of it."""
        return self.adopt_input(Value(name, value.type, known=value.known, contents=value.contents))

    def constant(
        self, array: ArrayLike | TensorData, dtype: DTypeLike | None = None, *, name: str = ""
    ) -> Value:
        """A constant that holds a copy of `array`."""
        data = array if isinstance(array, TensorData) else ArrayData.copy_of(array, dtype)
        type_ = TensorType(data.dtype, data.shape)
        known = data.read() if isinstance(data, ArrayData) and is_small(type_) else None
        return Value(self._claim(name, "const"), type_, None, data, known)

    def emit(self, op: Op, *inputs: Value | None, name: str = "") -> Value:
        """Add a node and return its first output, which is called `name` if that is given."""
        value: Value = self.emit_many(op, *inputs, outputs=(name,))[0]
        return value

    def emit_many(
        self, op: Op, *inputs: Value | None, outputs: int | Sequence[str | None], name: str = ""
    ) -> tuple[Value | Any, ...]:
        """Add a node called `name` and return its outputs.

        `outputs` is their number, or a name for each: empty to have one made, `None` to omit it.
        """
        names = ("",) * outputs if isinstance(outputs, int) else outputs
        return self._place(self.make_node(op, inputs, names, name))

    def inline(self, graph: Graph, *inputs: Value | None) -> tuple[Value, ...]:
        """Emit all of `graph` on `inputs`, and return its outputs.

        The inputs must fit its input types, whose symbols take their sizes. One with a default may
        be left out. Its requirements carry over, and a name that is taken gets a suffix.
        """
        from irfront.ir.inlining import inline

        require_graphs(graph)
        return inline(self, graph, inputs)

    def users(self, value: Value) -> tuple[Node[Any], ...]:
        """The nodes emitted so far that read `value`."""
        return tuple(node for node in self._nodes if value in node.inputs)

    def is_shared(self, value: Value, *, beyond: int = 1) -> bool:
        """Whether `value` may be read more than `beyond` times.

        It is true while a graph is being built, as more readers may come. A `Rewriter` knows.
        """
        return True

    def rename(self, value: Value, name: str) -> Value:
        """Call a node's output or a constant `name`, and return the value to use from now on."""
        if value.data is not None:
            return self.constant(value.data, name=name)
        if value.producer is None or value not in self._defined or value in self._published:
            raise Error(f"{quote(value.name)} is an input or part of a graph, so it keeps its name")
        set_fields(value, name=self._claim(name, ""))
        return value

    def finish(
        self,
        outputs: Value | Iterable[Value],
        *,
        metadata: Metadata | None = None,
        declared: Iterable[Value] = (),
    ) -> Graph:
        """The graph with these outputs. `declared` constants can be looked up even if unused."""
        results = (outputs,) if isinstance(outputs, Value) else tuple(outputs)
        for value in results:
            self.check_operand(value)
        self._check_names()
        self._simplify_types()
        self._published = set(self._defined)
        symbols = frozenset[str]().union(*(symbols_in(value.type) for value in self._inputs))
        needs = self.facts.requirements
        return Graph(
            name=self.name,
            inputs=tuple(self._inputs),
            outputs=results,
            nodes=tuple(self._nodes),
            requirements=tuple(need for need in needs if need.symbols <= symbols),
            assumptions=tuple(need for need in needs if not need.symbols <= symbols),
            defaults=dict(self._defaults),
            metadata=metadata or Metadata(),
            declared=tuple(declared),
        )

    def resume(self, graph: Graph) -> None:
        """Internal: start out with the inputs and requirements of `graph`, and avoid its names."""
        for value in graph.inputs:
            self.adopt_input(value)
        self._defaults.update(graph.defaults)
        self.names.taken.update(graph)
        self.node_names.taken.update(node.name for node in graph.nodes)
        self.facts.reserve(sorted(all_symbols(graph)), data_dependent=True)
        self.facts.assume(graph.constraints)

    def checkpoint(self) -> Checkpoint:
        """Internal: a token for `rollback` and `nodes_since`."""
        return len(self._nodes), self.facts.checkpoint(), len(self.remarks)

    def rollback(self, checkpoint: Checkpoint) -> None:
        """Internal: drop the nodes that were emitted since `checkpoint`, and what they required."""
        count, facts, remarks = checkpoint
        del self.remarks[remarks:]
        if count < len(self._nodes):
            for node in self.nodes_since(checkpoint):
                self._defined.difference_update(node.outputs)
            del self._nodes[count:]
        self.facts.rollback(facts)

    def nodes_since(self, checkpoint: Checkpoint) -> list[Node]:
        """Internal: the nodes that were emitted since `checkpoint`, to be dropped or retyped."""
        self._scanned = min(self._scanned, checkpoint[0])
        return self._nodes[checkpoint[0] :]

    def tensor_with_size(self, size: symbolic.Dim | str) -> tuple[Value, int] | None:
        """Internal: the earliest tensor that has `size` along an axis, and that axis.

        The name of a symbol stands for any size that gives it away, such as `8 * n + 1`.
        """
        unseen = [value for node in self._nodes[self._scanned :] for value in node.outputs]
        for value in unseen if self._scanned else (*self._inputs, *unseen):
            if value is not None and isinstance(value.type, TensorType):
                for axis, dim in enumerate(value.type.shape or ()):
                    if isinstance(dim, symbolic.Dim) and not self._has_source(dim):
                        self._size_sources[dim] = (value, axis)
                        name = min(dim.symbols)
                        if not self._has_source(name) and symbolic.as_line(dim):
                            self._size_sources[name] = (value, axis)
        self._scanned = len(self._nodes)
        return self._size_sources[size] if self._has_source(size) else None

    def forget_sizes(self, values: Iterable[Value]) -> None:
        """Internal: read no more formulas from `values`, as that would keep them in the graph."""
        for value in values:
            for axis, size in enumerate(value.dims):
                if isinstance(size, int) or size.name:
                    continue
                if self.tensor_with_size(size) == (value, axis):
                    del self._size_sources[size]

    def _has_source(self, size: symbolic.Dim | str) -> bool:
        return size in self._size_sources and self._size_sources[size][0] in self._defined

    def make_node(
        self,
        op: Op,
        inputs: tuple[Value | None, ...],
        names: Sequence[str | None] = ("",),
        name: str = "",
    ) -> Node:
        """Internal: a checked and typed node that is not in the graph yet."""
        if not isinstance(op, Op):
            raise Error(f"emit needs an instance of an op class, such as ops.Relu(), not {op!r}")
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        while names and names[-1] is None:
            names = names[:-1]
        name = name or self.node_names.fresh(self._hint(op))
        (canonical, types, is_pure), propagated = self._infer(op, inputs, len(names), name)
        written = None if canonical is op or op.bodies else op
        node = Node(canonical, inputs, (), name, self.origin or Origin((name,)), written, is_pure)
        values = [
            None if given is None else Value(self._claim(given, name), type_, node, None, *known)
            for given, type_, known in zip(names, types, propagated, strict=True)
        ]
        set_fields(node, outputs=tuple(values))
        return node

    def _infer(
        self, op: Op, inputs: tuple[Value | None, ...], outputs: int, name: str
    ) -> tuple[Inferred, Sequence[Propagated]]:
        """The canonical op, with the type of each output and what is known of its elements."""
        before, unknown = self.facts.checkpoint(), [(None, None)] * outputs
        self.facts.subject = self.subject or (lambda: f"{op.op_type} {quote(name)}")
        token = ambient.current.set(self.facts)
        try:
            for value in inputs:
                if value is not None and not self.is_operand(value):
                    self.check_operand(value)
            inferred = infer_types(op, inputs, outputs)
            propagated = propagate_constants(inferred, inputs) or unknown
        except Error as error:
            self.facts.rollback(before)
            raise rejection(op, name, inputs, error) from None
        finally:
            ambient.current.reset(token)
        return inferred, propagated

    def _place(self, node: Node) -> tuple[Value | Any, ...]:
        """Put `node` into the graph, and return the values that stand for its outputs."""
        self._nodes.append(node)
        self._defined.update(node.outputs)
        return node.outputs

    def _hint(self, op: Op) -> str:
        sources = self.origin.nodes if self.origin else ()
        return f"{sources[0]}/{op.op_type}" if sources else op.op_type.lower()

    def _claim(self, name: str, hint: str) -> str:
        if not name:
            return self.names.fresh(hint)
        self.names.taken.add(name)
        return name

    def is_operand(self, value: object) -> bool:
        """Internal: whether the nodes of this graph can read `value`."""
        return type(value) is Value and (value in self._defined or value.data is not None)

    def check_operand(self, value: object) -> None:
        """Internal: raise unless the nodes of this graph can read `value`."""
        if not isinstance(value, Value):
            raise ModelError(f"expected a Value, not {type(value).__name__}; see Builder.constant")
        if value.data is None and value not in self._defined:
            raise ModelError(f"{quote(value.name)} is not a value of this graph")

    def _simplify_types(self) -> None:
        """Simplify the types of earlier values with the requirements that later nodes added."""
        if self.facts.requirements:
            simplified = cache(lambda type_: map_sizes(type_, self.facts.simplify))
            for node in self._nodes:
                for value in node.outputs:
                    if value is not None and value not in self._published:
                        set_fields(value, type=simplified(value.type))

    def _check_names(self) -> None:
        computed = (value for node in self._nodes for value in node.outputs if value is not None)
        for name, count in Counter(value.name for value in (*self._inputs, *computed)).items():
            if count > 1:
                raise ModelError(f"{count} values are named {quote(name)}")
