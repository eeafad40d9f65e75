"""Nodes, the values that join them, and where they came from."""

import threading
import weakref
from typing import Any, Generic, TypeAlias

from attrs import fields, frozen
from typing_extensions import TypeVar

from irfront import symbolic
from irfront.displayable import Displayable
from irfront.errors import Error, NotApplicable, printable, quote
from irfront.ir.data import TensorData
from irfront.ir.dtypes import INTEGERS, Array, DType
from irfront.ir.op import Op
from irfront.ir.types import Shape, TensorType, Type

_thread = threading.local()

Properties: TypeAlias = tuple[tuple[str, str], ...]
OpT = TypeVar("OpT", bound=Op, default=Op, covariant=True)


@frozen
class Origin:
    """How a node came to be."""

    nodes: tuple[str, ...] = ()
    """The names of the ONNX nodes that it stands for."""
    rules: tuple[str, ...] = ()
    """The names of the rules that made it, oldest first."""
    functions: tuple[str, ...] = ()
    """The local functions that it was inlined from, outermost first."""
    doc: str = ""
    """The doc string of the ONNX node."""
    properties: Properties = ()
    """The metadata of the ONNX node, as pairs of key and value."""

    def __str__(self) -> str:
        parts = [f"from {', '.join(map(quote, self.nodes))}" if self.nodes else "built by hand"]
        if self.functions:
            parts.append(f"in function {printable(' > '.join(self.functions))}")
        if self.rules:
            parts.append(f"by rule {', then '.join(self.rules)}")
        return " ".join(parts)


@frozen(eq=False, repr=False)
class Value(Displayable):
    """A graph input, a constant or the output of a node. Values compare by identity."""

    name: str
    """Its name, by which `graph[name]` finds it."""
    type: Type
    """A `TensorType`, `SequenceType`, `OptionalType` or `MapType`."""
    producer: "Node | None" = None
    """The node that computes it, or `None` for an input or a constant."""
    data: TensorData | None = None
    """The numbers of a constant, which may not have been read yet."""
    known: Array | None = None
    """The array, if it is small and the same in every run: a constant, or computed from some."""
    contents: Array | None = None
    """For a small tensor that is not `known`: an object array of sizes, `None` where unknown."""

    @property
    def dtype(self) -> DType:
        """The element type of a tensor."""
        return self._tensor_type().dtype

    @property
    def shape(self) -> Shape | None:
        """The sizes of a tensor, or `None` if its rank is unknown."""
        return self._tensor_type().shape

    @property
    def dims(self) -> Shape:
        """`shape`, for code that needs the rank. Raises `NotApplicable` if the rank is unknown."""
        shape = self._tensor_type().shape
        if shape is None:
            raise NotApplicable(f"the rank of {quote(self.name)} is unknown")
        return shape

    @property
    def constant(self) -> Array | None:
        """The read-only array of a constant or weight, else `None`."""
        return None if self.data is None else self.data.read()

    def as_sizes(self) -> tuple[symbolic.Size, ...] | None:
        """The elements of a small integer tensor in row-major order, if none depends on data."""
        elements = self.contents if self.known is None else self.known
        if elements is None or self.dtype not in INTEGERS:
            return None
        sizes = tuple(elements.ravel().tolist())
        return sizes if all(isinstance(size, int | symbolic.Dim) for size in sizes) else None

    def _tensor_type(self) -> TensorType:
        if isinstance(self.type, TensorType):
            return self.type
        raise Error(f"{quote(self.name)} must be a tensor, not {self.type}")

    def __repr__(self) -> str:
        return f"<Value {quote(self.name)}: {self.type}>"


# `Any` stands for `None`, so that type checkers do not demand a test on required operands.
Slot: TypeAlias = Value | Any


@frozen(eq=False, repr=False)
class Node(Displayable, Generic[OpT]):
    """An op applied to values. An omitted input or output is `None`, or absent if it is last."""

    op: OpT
    """The operator, with its attributes."""
    inputs: tuple[Slot, ...]
    """The values that it reads."""
    outputs: tuple[Slot, ...]
    """The values that it computes."""
    name: str
    """Its name in the model, or one that irfront made up."""
    origin: Origin
    """The ONNX nodes and the rules that it comes from."""
    written: Op | None = None
    """Internal: the op as it was emitted, if its canonical form differs."""
    formula_is_pure: bool = True
    """Internal: false if the op's formula, on these inputs, has a node that is not pure."""

    @property
    def is_pure(self) -> bool:
        """Whether equal inputs are sure to give equal outputs."""
        return self.formula_is_pure and self.op.is_pure

    @property
    def computes_sizes(self) -> bool:
        """Whether `as_sizes` gives all its results, so that a backend need not run it."""
        return all(value is None or value.as_sizes() is not None for value in self.outputs)

    def input(self, position: int) -> Value | None:
        """The optional input at `position`, or `None` if it is omitted."""
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def label(self) -> str:
        """How messages name this node."""
        return f"{printable(self.op.op_type)} {quote(self.name)}"

    def __getstate__(self) -> tuple[Any, ...]:
        return _ancestors_first(self), {f.name: getattr(self, f.name) for f in fields(Node)}

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        set_fields(self, **state[1])

    def __repr__(self) -> str:
        return f"<Node {self.label}>"


def set_fields(unpublished: Value | Node, **changes: object) -> None:
    """Change fields of a node or value that belongs to no finished graph yet."""
    for name, value in changes.items():
        object.__setattr__(unpublished, name, value)


class _Pickling:
    """The nodes that one pickler has met. Its memo keeps this object alive."""

    def __init__(self) -> None:
        self.met: set[Any] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def _ancestors_first(node: Any) -> tuple[_Pickling, list[Any]]:
    """The ancestors of `node` that the pickler has not met, in execution order.

    Storing them ahead of the node keeps pickle and deepcopy from recursing along edges.
    """
    pickling = _thread.pickling() if hasattr(_thread, "pickling") else None
    if pickling is None:
        pickling = _Pickling()
        _thread.pickling = weakref.ref(pickling)
    pickling.met.add(node)
    ordered, path = [], [(node, iter(node.inputs))]
    while path:
        producers = (value.producer for value in path[-1][1] if value and value.producer)
        new = next((producer for producer in producers if producer not in pickling.met), None)
        if new is None:
            ordered.append(path.pop()[0])
        else:
            pickling.met.add(new)
            path.append((new, iter(new.inputs)))
    return pickling, ordered[:-1]
