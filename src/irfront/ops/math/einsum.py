"""Sums of products in Einstein's notation."""

from typing import Any

import numpy as np
from attrs import frozen

from irfront.ir.dtypes import NUMBERS, Array, widen
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.traits import Family, Trait
from irfront.ir.types import TensorType
from irfront.ops.type_rules.checks import require_dtype, same_dtype, unknown_shape
from irfront.ops.type_rules.equations import read_equation, split_equation
from irfront.symbolic.dims import Size, product

__all__ = ["Einsum"]


@frozen
class Einsum(Op):
    """Multiplies the inputs, and sums over the labels that the output lacks.

    As in NumPy, PyTorch and ONNX Runtime, an axis of size 1 broadcasts even if a letter labels it.
    """

    traits = Trait.CONTRACTION | Trait.MAY_OVERFLOW
    family = Family.PRODUCT

    equation: str

    def infer(self, first: Value, *others: Value) -> TensorType:
        require_dtype(first, NUMBERS)
        dtype, inputs = same_dtype(first, *others), (first, *others)
        terms, output = split_equation(self.equation, len(inputs))
        shapes = []
        for term, x in zip(terms, inputs, strict=True):
            if x.shape is None and "." in term:
                return TensorType(dtype, None if "." in output else unknown_shape(len(output)))
            shapes.append(unknown_shape(len(term)) if x.shape is None else x.shape)
        equation = read_equation(self.equation, [len(shape) for shape in shapes])
        sizes = equation.sizes(shapes)
        return TensorType(dtype, [sizes[label] for label in equation.output])

    def compute(self, *inputs: Array) -> Array:
        equation = read_equation(self.equation, [x.ndim for x in inputs])
        sizes: dict[str, Any] = equation.sizes(x.shape for x in inputs)
        number = list(sizes).index
        arguments: list[Any] = []
        for x, labels in zip(inputs, equation.inputs, strict=True):
            full = np.broadcast_to(widen(x), [sizes[label] for label in labels])
            arguments += [full, list(map(number, labels))]
        # With `optimize`, NumPy contracts pair by pair through BLAS.
        y = np.einsum(*arguments, list(map(number, equation.output)), optimize=len(inputs) > 1)
        return np.asarray(y).astype(inputs[0].dtype, copy=False)

    def macs(self, node: Node) -> Size:
        """The operands are multiplied from left to right, and each label is summed early."""
        shapes = [value.dims for value in node.inputs]
        equation = read_equation(self.equation, list(map(len, shapes)))
        sizes = equation.sizes(shapes)
        total: Size = 0
        labels = set(equation.inputs[0])
        for position in range(1, len(shapes)):
            labels.update(equation.inputs[position])
            total += product(sizes[label] for label in labels)
            labels &= set(equation.output).union(*equation.inputs[position + 1 :])
        return total
