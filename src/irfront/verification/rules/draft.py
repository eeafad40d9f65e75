"""A graph as plain data that is easy to edit. Unlike a `Graph`, it may be ill-typed."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import NotApplicable
from irfront.verification.sites.changes import operator_key

Sizes: TypeAlias = tuple[int, ...]

_METADATA = ir.Metadata(opsets={"": 21}, ir_version=10)
"""Runtimes read this opset, and it has as inputs what irfront has as inputs, such as axes."""


@frozen(eq=False, slots=False)
class Leaf:
    """An input or a constant, at fixed sizes."""

    type: ir.Type
    kind: Literal["input", "constant", "default"]
    elements: ir.Array | None = None
    """Cropped or repeated to fill the shape. An input has them if its feed must not vary."""
    symbols: tuple[str | None, ...] = ()
    """For an input, the name of each size that is symbolic in the graph."""
    is_private: bool = False
    """Whether the elements come from an example."""

    @classmethod
    def of(cls, array: ir.Array) -> Self:
        """A constant."""
        return cls(ir.TensorType(array.dtype, array.shape), "constant", array)

    @property
    def dtype(self) -> ir.DType:
        """The element type of a tensor, or of the tensors in a container."""
        return ir.element_type(self.type)

    @cached_property
    def shape(self) -> Sizes:
        """The sizes of a tensor."""
        return sizes_of(self.type)

    @cached_property
    def data(self) -> ir.ArrayData:
        """The elements in this leaf's type."""
        array = np.asarray(self.elements)
        if array.shape != self.shape:
            if array.ndim == len(self.shape) and array.size:
                indices = (np.arange(n) % m for n, m in zip(self.shape, array.shape, strict=True))
                array = array[np.ix_(*indices)]
            else:
                array = np.resize(array, self.shape)
        return ir.ArrayData(array.astype(self.dtype, copy=False))

    @cached_property
    def key(self) -> Hashable:
        """Equal for leaves that give the same graph."""
        return self.type, self.kind, self.symbols, self.elements is not None and self.data

    def resized(self, shape: Iterable[int]) -> "Leaf":
        """This tensor with another shape."""
        shape = tuple(shape)
        symbols = self.symbols if len(shape) == len(self.shape) else ()
        return evolve(self, type=ir.TensorType(self.dtype, shape), symbols=symbols)

    def retyped(self, dtype: ir.DType) -> "Leaf":
        """This tensor with another element type. Numbers that are not zero stay so."""
        elements = self.elements
        if elements is not None and ir.is_float(elements.dtype) and not ir.is_float(dtype):
            elements = np.clip(np.sign(elements) * np.ceil(np.abs(elements)), -100, 100)
        if elements is not None and dtype in ir.UNSIGNED:
            elements = np.abs(elements)
        elements = None if elements is None else np.asarray(elements).astype(dtype)
        return evolve(self, type=ir.TensorType(dtype, self.shape), elements=elements)

    def holding(self, elements: Any) -> "Leaf":
        """This tensor with other elements, and their shape."""
        array = np.asarray(elements).astype(self.dtype)
        return evolve(self.resized(array.shape), elements=array)


@frozen
class Step:
    """A node, with its values given by name. An omitted one is `None`."""

    op: ir.Op
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]

    def emit(self, b: ir.Builder, values: Mapping[str, ir.Value]) -> dict[str, ir.Value]:
        """Add the node, and return its outputs."""
        operands = [None if name is None else values[name] for name in self.inputs]
        try:
            op = ir.Inliner(b).op(self.op, operands)
        except ValueError:
            raise NotApplicable("its subgraph takes another number of operands") from None
        return {v.name: v for v in b.emit_many(op, *operands, outputs=self.outputs) if v}


@frozen(eq=False, slots=False)
class Draft:
    """Leaves, steps in execution order, and the names of the outputs."""

    leaves: Mapping[str, Leaf]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(
        cls,
        graph: ir.Graph,
        nodes: Sequence[ir.Node],
        outputs: Sequence[ir.Value],
        sizes: Mapping[str, int],
    ) -> Self:
        """Some nodes of `graph`. `sizes` has a size for each symbol."""
        made = {value for node in nodes for value in node.outputs}
        read = dict.fromkeys([*(value for node in nodes for value in node.inputs), *outputs])
        leaves = {v.name: _leaf(graph, v, sizes) for v in read if v and v not in made}
        steps = (Step(n.written or n.op, _names(n.inputs), _names(n.outputs)) for n in nodes)
        return cls(leaves, tuple(steps), tuple(value.name for value in outputs))

    @cached_property
    def static(self) -> ir.Graph:
        """The graph at fixed sizes, and with a constant for each leaf that has elements."""
        return self._built(is_static=True)

    @cached_property
    def graph(self) -> ir.Graph:
        """The graph that this describes."""
        is_static = not any(
            any(leaf.symbols) if leaf.elements is None else leaf.kind != "constant"
            for leaf in self.leaves.values()
        )
        return self.static if is_static else self._built(is_static=False)

    @property
    def feeds(self) -> dict[str, Any] | None:
        """The feeds that must not vary, such as the axes of a reduction."""
        fed = ((name, leaf) for name, leaf in self.leaves.items() if leaf.kind == "input")
        return {name: leaf.data.read() for name, leaf in fed if leaf.elements is not None} or None

    @property
    def key(self) -> Hashable:
        """Equal for drafts that give the same graph."""
        steps = tuple((operator_key(step.op), step.inputs, step.outputs) for step in self.steps)
        return tuple(leaf.key for leaf in self.leaves.values()), steps, self.outputs

    @cached_property
    def tensors(self) -> list[str]:
        """The leaves that are tensors of known rank."""
        return [name for name, leaf in self.leaves.items() if has_rank(leaf.type)]

    @cached_property
    def parameters(self) -> set[str]:
        """The leaves that hold sizes, axes or indices, as opposed to numbers to compute with."""
        found: set[str | None] = set()
        for step in reversed(self.steps):
            if not found.isdisjoint(step.outputs) and not ir.signature(type(step.op)).inputs:
                found.update(step.inputs)  # Concat makes a shape of its operands.
            for k, name in enumerate(step.inputs):
                if _is_parameter(step.op, k):
                    found.add(name)
        integers = (name for name, leaf in self.leaves.items() if leaf.dtype in ir.INDICES)
        return found.intersection(integers)  # type: ignore[return-value]

    def names_before(self, position: int) -> list[str]:
        """The values that the step at `position` may read."""
        made = (name for step in self.steps[:position] for name in step.outputs if name)
        return [*self.leaves, *made]

    def fresh(self, hint: str) -> str:
        """A name that no value has."""
        taken = set(self.names_before(len(self.steps)))
        return next(name for k in count(2) if (name := f"{hint}{k}") not in taken)

    def with_leaves(self, leaves: Mapping[str, Leaf]) -> "Draft":
        """This draft with some leaves replaced or added."""
        return Draft({**self.leaves, **leaves}, self.steps, self.outputs)

    def with_step(self, position: int, **changes: Any) -> "Draft":
        """This draft with fields of one step replaced."""
        steps = list(self.steps)
        steps[position] = evolve(steps[position], **changes)
        return Draft(self.leaves, tuple(steps), self.outputs)

    def with_operand(self, position: int, slot: int, name: str | None) -> "Draft":
        """This draft with one input of one step replaced, added or omitted."""
        inputs = list(self.steps[position].inputs)
        inputs += [None] * (slot + 1 - len(inputs))
        inputs[slot] = name
        while inputs and inputs[-1] is None:
            inputs.pop()
        return self.with_step(position, inputs=tuple(inputs))

    def with_short_names(self) -> "Draft":
        """This draft with x1, c2, t3 and so on for its inputs, constants and computed values."""
        names = self.names_before(len(self.steps))
        kinds = {
            name: "c" if leaf.kind == "constant" else "x" for name, leaf in self.leaves.items()
        }
        new = {name: f"{kinds.get(name, 't')}{k}" for k, name in enumerate(names, 1)}

        def renamed(old: Iterable[str | None]) -> tuple[Any, ...]:
            return tuple(name and new[name] for name in old)

        steps = (Step(step.op, renamed(step.inputs), renamed(step.outputs)) for step in self.steps)
        leaves = {new[name]: leaf for name, leaf in self.leaves.items()}
        return Draft(leaves, tuple(steps), renamed(self.outputs))

    def pruned(self) -> "Draft":
        """This draft without what no output needs."""
        needed, steps = set[str | None](self.outputs), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(filter(None, step.outputs)):
                needed.update(step.inputs)
                steps.append(step)
        leaves = {name: leaf for name, leaf in self.leaves.items() if name in needed}
        return Draft(leaves, tuple(steps[::-1]), self.outputs)

    def _built(self, *, is_static: bool) -> ir.Graph:
        b = ir.Builder("variant")
        values = {
            name: emit_leaf(b, name, leaf, is_static=is_static)
            for name, leaf in self.leaves.items()
        }
        for step in self.steps:
            values |= step.emit(b, values)
        return b.finish((values[name] for name in self.outputs), metadata=_METADATA)


def emit_leaf(b: ir.Builder, name: str, leaf: Leaf, *, is_static: bool = True) -> ir.Value:
    """Add an input or a constant."""
    if leaf.elements is not None and (is_static or leaf.kind == "constant"):
        return b.constant(leaf.data, name=name)
    if leaf.kind == "default":
        return b.input(name, leaf.type, default=b.constant(leaf.data, name=name))
    if is_static or leaf.elements is not None or not any(leaf.symbols):
        return b.input(name, leaf.type)
    shape = (symbol or size for symbol, size in zip(leaf.symbols, leaf.shape, strict=True))
    return b.input(name, ir.TensorType(leaf.dtype, shape))


def has_rank(type_: ir.Type) -> bool:
    """Whether `type_` is a tensor of known rank."""
    return isinstance(type_, ir.TensorType) and type_.shape is not None


def sizes_of(type_: ir.Type) -> Sizes:
    """The sizes in a type of a static graph. One that depends on data counts as 2."""
    return tuple(size if isinstance(size, int) else 2 for size in ir.sizes_in(type_))


def _is_parameter(op: ir.Op, position: int) -> bool:
    if op.input_role(position) in (ir.InputRole.SIZE, ir.InputRole.AXES):
        return True
    computes = op.traits & (ir.Trait.ELEMENTWISE | ir.Trait.CONTRACTION | ir.Trait.CONVERSION)
    takes = ir.signature(type(op))
    if not 0 < position < len(takes.inputs) or computes:
        return False
    return takes.inputs[position] not in ("constant_value", "updates", "update", "values")


def _names(values: Iterable[ir.Value | None]) -> tuple[str | None, ...]:
    return tuple(value.name if value else None for value in values)


def _leaf(graph: ir.Graph, value: ir.Value, sizes: Mapping[str, int]) -> Leaf:
    type_ = ir.map_sizes(value.type, lambda size: symbolic.evaluate(size, sizes))
    if data := graph.defaults.get(value.name, value).data:
        kind: Any = "constant" if value.data else "default"
        return evolve(Leaf.of(data.peek()), kind=kind, is_private=True)
    if value.known is not None:
        return evolve(Leaf.of(value.known), is_private=True)
    if not has_rank(type_):
        return Leaf(type_, "input")
    if (entries := value.as_sizes()) is not None:
        return Leaf(type_, "constant", np.array([symbolic.evaluate(n, sizes) for n in entries]))
    symbols = tuple(size.name if isinstance(size, symbolic.Dim) else None for size in value.dims)
    return Leaf(type_, "input", symbols=symbols)
