"""Translates the nodes of a graph, and notes those that TOSA cannot express."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, cast

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, NotApplicable, quote
from irfront.mlir import syntax
from irfront.mlir.refusals import NO_FORMULA
from irfront.mlir.rounding import rounded_values
from irfront.mlir.tosa.function import STORAGE, MainFunction, storage_of
from irfront.mlir.tosa.tensor import Axes, Tensor
from irfront.passes.lowering.keep import Condition

Translation = TypeVar("Translation", bound=Callable[..., Tensor])

TRANSLATIONS: dict[type[ir.Op], Callable[..., Tensor]] = {}
KEPT: dict[type[ir.Op], Condition | bool] = {}
"""What `lower` has to reach."""


def translation(
    *classes: type[ir.Op], when: Condition | None = None
) -> Callable[[Translation], Translation]:
    """Register a function from a `Call` and a tensor for each input to the node's result.

    Nodes that do not meet the condition `when` are lowered to other operators.
    """

    def is_kept(node: ir.Node) -> bool:
        values = [value for value in (*node.inputs, *node.outputs) if value]
        for value in values:
            require_type(value)
        # A symbolic size is reported once, where it comes from.
        if when and all(symbolic.is_static(v.shape) for v in values) and not when(node):
            raise NotApplicable("TOSA has no operation for this form of it")
        return True

    def register(function: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(classes, function))
        KEPT.update(dict.fromkeys(classes, is_kept))
        return function

    return register


def require_type(value: ir.Value) -> None:
    """Refuse a value that TOSA cannot hold, whatever its shape."""
    if not isinstance(value.type, ir.TensorType):
        raise NotApplicable(
            f"TOSA has no {type(value.type).__name__.removesuffix('Type').lower()}s"
        )
    storage_of(value.dtype)


def shape_of(value: ir.Value) -> Axes:
    """The shape of a static value."""
    return cast(Axes, tuple(value.dims))


def constant_of(value: ir.Value) -> ir.Array | None:
    """The elements of `value`, if they are the same in every run."""
    return value.known if value.data is None else value.data.peek()


@frozen
class Call(Generic[ir.OpT]):
    """A node that is being translated."""

    node: ir.Node[ir.OpT]
    is_rounded: bool
    """Whether the last bit of its result may decide how a later node rounds or compares."""

    @property
    def op(self) -> ir.OpT:
        return self.node.op

    @property
    def dtype(self) -> ir.DType:
        return self.node.outputs[0].dtype

    @property
    def shape(self) -> Axes:
        return shape_of(self.node.outputs[0])

    def constant(self, position: int) -> Any:
        """The elements of an input that has to be constant, as Python's numbers."""
        value = self.node.inputs[position]
        if (array := constant_of(value)) is None:
            raise NotApplicable(f"its input {quote(value.name)} is known only at run time")
        return array.tolist()


class Translator:
    """Translates one graph, and adds to `refused`."""

    def __init__(
        self,
        function: MainFunction,
        arguments: Mapping[ir.Value, Tensor],
        refused: dict[ir.Node, str],
    ) -> None:
        self._function, self._tensors, self._refused = function, dict(arguments), refused

    def run(self, graph: ir.Graph) -> None:
        """Emit the operations of `graph`."""
        rounded = rounded_values(graph)
        for node in graph.nodes:
            self._function.location = syntax.location(node.origin.nodes or [node.name])
            try:
                if node not in self._refused:
                    self._visit(Call(node, node.outputs[0] in rounded))
            except Error as error:
                self._refused[node] = str(error)

    def tensor(self, value: ir.Value) -> Tensor:
        """The tensor for a static value. An axis along which it only repeats may have size 1."""
        if value in self._tensors:
            return self._tensors[value]
        if (array := constant_of(value)) is not None:
            return Tensor.of(self._function, array, value.dtype, array.shape)
        # What a refusal left out gets a stand-in, so that the search for refusals goes on.
        missing = self._function.new_value("")
        return Tensor.of(self._function, missing, value.dtype, shape_of(value)).within(0)

    def _visit(self, call: Call) -> None:
        node, y = call.node, call.node.outputs[0]
        if y.known is not None or not all(_is_usable(value) for value in node.inputs if value):
            return
        if not symbolic.is_static(y.shape):
            raise NotApplicable(NO_FORMULA)
        if type(node.op) not in TRANSLATIONS:
            raise NotApplicable("it has no counterpart in TOSA")
        if 0 in call.shape:
            self._tensors[y] = Tensor.of(
                self._function, np.empty(call.shape, y.dtype), y.dtype, call.shape
            )
            return
        inputs = [self.tensor(value) if value else None for value in node.inputs]
        if ir.Trait.ELEMENTWISE not in node.op.traits:  # Only those broadcast in TOSA.
            inputs = [x and x.expand(shape_of(v)) for x, v in zip(inputs, node.inputs, strict=True)]
        self._tensors[y] = TRANSLATIONS[type(node.op)](call, *inputs)


def _is_usable(value: ir.Value) -> bool:
    is_tensor = isinstance(value.type, ir.TensorType)
    return is_tensor and value.dtype in STORAGE and symbolic.is_static(value.shape)
