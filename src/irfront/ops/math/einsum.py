"""Sums of products in Einstein's notation."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.type_rules.checks import require_dtype, same_dtype, unknown_shape

__all__ = ["Einsum"]

Labels: TypeAlias = tuple[str, ...]

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_MOST_LABELS = 52  # NumPy's limit


@frozen
class Equation:
    """A label for each axis of the inputs and of the output. An ellipsis gets labels too."""

    inputs: tuple[Labels, ...]
    output: Labels

    def sizes(self, shapes: Iterable[Sequence[symbolic.Size]]) -> dict[str, symbolic.Size]:
        """The size for each label. Between operands, but not within one, sizes broadcast."""
        sizes: dict[str, symbolic.Size] = {}
        for labels, shape in zip(self.inputs, shapes, strict=True):
            own: dict[str, symbolic.Size] = {}
            for label, size in zip(labels, shape, strict=True):
                problem = f"the axes labelled {label} differ in size"
                own[label] = symbolic.require_equal(own.get(label, size), size, problem)
                sizes[label] = symbolic.require_broadcast(sizes.get(label, 1), own[label], problem)
        return sizes


def split_equation(text: str, operands: int) -> tuple[list[str], str]:
    """The terms of the inputs, and that of the output even if it is left implicit."""
    left, arrow, output = text.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, output)):
        raise Error(f"{quote(text)} is not an equation")
    if len(terms) != operands:
        raise Error(f"{quote(text)} has {len(terms)} term(s) for {operands} input(s)")
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        return terms, "..." * ("." in left) + "".join(sorted(c for c in counts if counts[c] == 1))
    for letter in filter(str.isalpha, output):
        if letter not in counts or output.count(letter) > 1:
            raise Error(f"the output label {letter} must occur once there, and in an input")
    return terms, output


def read_equation(text: str, ranks: Sequence[int]) -> Equation:
    """What `text` means for inputs of these ranks."""
    terms, output = split_equation(text, len(ranks))
    inputs, widest = [], 0
    for term, rank in zip(terms, ranks, strict=True):
        spare = rank - len(term.replace("...", ""))
        if spare < 0 or (spare and "." not in term):
            raise Error(f"the term {quote(term)} does not suit an input of rank {rank}")
        inputs.append(_labels(term, spare))
        widest = max(widest, spare)
    if len(set().union(*inputs)) > _MOST_LABELS:
        raise Error(f"an equation may span at most {_MOST_LABELS} different axes")
    return Equation(tuple(inputs), _labels(output, widest))


def _labels(term: str, spare: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    # Counting from the end aligns ellipses of different lengths as broadcasting does.
    hidden = [f"...[{axis}]" for axis in range(-spare, 0)] if ellipsis else []
    return (*before, *hidden, *after)


@frozen
class Einsum(ir.Op):
    """Multiplies the inputs, and sums over the labels that the output lacks.

    As in NumPy, PyTorch and ONNX Runtime, an axis of size 1 broadcasts even if a letter labels it.
    """

    traits = ir.Trait.CONTRACTION | ir.Trait.MAY_OVERFLOW
    family = ir.Family.PRODUCT

    equation: str

    def infer(self, first: ir.Value, *others: ir.Value) -> ir.TensorType:
        require_dtype(first, ir.NUMBERS)
        dtype, inputs = same_dtype(first, *others), (first, *others)
        terms, output = split_equation(self.equation, len(inputs))
        shapes = []
        for term, x in zip(terms, inputs, strict=True):
            if x.shape is None and "." in term:
                return ir.TensorType(dtype, None if "." in output else unknown_shape(len(output)))
            shapes.append(unknown_shape(len(term)) if x.shape is None else x.shape)
        equation = read_equation(self.equation, [len(shape) for shape in shapes])
        sizes = equation.sizes(shapes)
        return ir.TensorType(dtype, [sizes[label] for label in equation.output])

    def compute(self, *inputs: ir.Array) -> ir.Array:
        equation = read_equation(self.equation, [x.ndim for x in inputs])
        sizes: dict[str, Any] = equation.sizes(x.shape for x in inputs)
        number = list(sizes).index
        arguments: list[Any] = []
        for x, labels in zip(inputs, equation.inputs, strict=True):
            full = np.broadcast_to(ir.widen(x), [sizes[label] for label in labels])
            arguments += [full, list(map(number, labels))]
        # With `optimize`, NumPy contracts pair by pair through BLAS.
        y = np.einsum(*arguments, list(map(number, equation.output)), optimize=len(inputs) > 1)
        return np.asarray(y).astype(inputs[0].dtype, copy=False)

    def formula(self, *inputs: ir.Term) -> ir.Term:
        """Diagonals first; then a MatMul for each pair with a summed label, or else a Mul."""
        equation = read_equation(self.equation, [x.rank for x in inputs])
        dtype = inputs[0].dtype
        is_narrow = dtype in ir.INTEGERS and dtype.itemsize < 4
        result, *pending = [
            _Factor(x.cast(ir.INT32) if is_narrow else x.widen(), labels).diagonal()
            for x, labels in zip(inputs, equation.inputs, strict=True)
        ]
        while pending:
            factor = pending.pop(0)
            needed = set(equation.output).union(*(later.labels for later in pending))
            result = _contract(result, factor, needed)
        return result.summed_but(equation.output).arranged(equation.output).cast(dtype)

    def macs(self, node: ir.Node) -> symbolic.Size:
        """The operands are multiplied from left to right, and each label is summed early."""
        shapes = [value.dims for value in node.inputs]
        equation = read_equation(self.equation, list(map(len, shapes)))
        sizes = equation.sizes(shapes)
        total: symbolic.Size = 0
        labels = set(equation.inputs[0])
        for position in range(1, len(shapes)):
            labels.update(equation.inputs[position])
            total += symbolic.product(sizes[label] for label in labels)
            labels &= set(equation.output).union(*equation.inputs[position + 1 :])
        return total


@frozen(eq=False)
class _Factor:
    """A term with a label for each axis."""

    term: ir.Term
    labels: Labels

    def sizes(self, labels: Sequence[str]) -> list[symbolic.Size]:
        """The size for each label; 1 for those that it lacks."""
        own = dict(zip(self.labels, self.term.shape, strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[str]) -> ir.Term:
        """The term, with its axes in this order."""
        return self.term.transpose(*[self.labels.index(k) for k in labels if k in self.labels])

    def diagonal(self) -> "_Factor":
        """With one axis for each label."""
        repeated = next((label for label in self.labels if self.labels.count(label) > 1), None)
        if repeated is None:
            return self
        pair = [axis for axis, label in enumerate(self.labels) if label == repeated][:2]
        rest = [axis for axis in range(len(self.labels)) if axis not in pair]
        moved = self.term.transpose(*rest, *pair)
        *outer, _, n = moved.shape
        diagonal = moved.reshape([*outer, n * n]).gather(moved.arange(n) * (n + 1), axis=-1)
        return _Factor(diagonal, (*(self.labels[axis] for axis in rest), repeated)).diagonal()

    def summed_but(self, needed: Collection[str]) -> "_Factor":
        """Summed over the labels that are not `needed`."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = tuple(label for label in self.labels if label in needed)
        return _Factor(self.term.sum(axes), kept) if axes else self

    def stretched(self, sizes: Mapping[str, symbolic.Size]) -> "_Factor":
        """Broadcast to these sizes."""
        own = self.term.shape
        shape = [sizes.get(label, size) for label, size in zip(self.labels, own, strict=True)]
        if all(map(symbolic.is_equal, own, shape)):
            return self
        return _Factor(self.term.expand(shape), self.labels)


def _contract(left: _Factor, right: _Factor, needed: Collection[str]) -> _Factor:
    """The product of two factors, summed over the labels that are not `needed`."""
    left = left.summed_but({*needed, *right.labels})
    right = right.summed_but({*needed, *left.labels})
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    labels = (*batch, *rows, *columns)
    if not inner:
        first, second = (one.arranged(labels).reshape(one.sizes(labels)) for one in (left, right))
        return _Factor(first * second, labels)
    # MatMul broadcasts the batch, but not the axes that it sums over.
    depths = [
        symbolic.simplified(size)
        for size in map(symbolic.broadcast, left.sizes(inner), right.sizes(inner))
    ]
    left, right = (one.stretched(dict(zip(inner, depths, strict=True))) for one in (left, right))

    def matrices(one: _Factor, down: list[str], across: list[str]) -> ir.Term:
        shape = [
            *one.sizes(batch),
            symbolic.product(one.sizes(down)),
            symbolic.product(one.sizes(across)),
        ]
        return one.arranged(batch + down + across).reshape(shape)

    y = matrices(left, rows, inner) @ matrices(right, inner, columns)
    return _Factor(y.reshape([*y.shape[:-2], *left.sizes(rows), *right.sizes(columns)]), labels)
