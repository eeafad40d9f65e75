"""Collects the operations of `@main`, and computes sizes from the dimensions of its arguments."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import NotApplicable
from irfront.mlir import syntax
from irfront.mlir.stablehlo.barriers import Form, Kind, form_of
from irfront.mlir.stablehlo.tensor import Tensor, concatenate
from irfront.mlir.syntax import Operation, Ref, Region
from irfront.ops.kernels.conversion import bit_width


class MainFunction:
    """Constants, sizes and assertions go to `prologue`, once each, where every region sees them."""

    def __init__(self) -> None:
        self.weights: dict[Ref, Weight] = {}
        self.prologue: list[Operation] = []
        self.block: list[Operation] = []
        self.location = syntax.location(())
        """The location of the operations that are emitted next."""
        self.valid: Tensor | None = None
        """Whether all checks of the data have passed so far, or `None` if there were none."""
        self._numbers = count()
        self._literals: dict[str, Tensor] = {}
        self._sizes: dict[symbolic.Size, Tensor] = {}
        self._vectors: dict[ir.Shape, Tensor] = {}
        self._asserted: set[symbolic.Requirement] = set()

    def new_value(self, dtype: ir.DType, shape: Iterable[symbolic.Size]) -> Tensor:
        """A value with a name of its own, for an argument or a result."""
        return Tensor(self, f"%v{next(self._numbers)}", dtype, tuple(shape))

    def emit(
        self,
        name: str,
        operands: Sequence[Tensor],
        types: Iterable[tuple[ir.DType, Iterable[symbolic.Size]]],
        *regions: Region,
        **attributes: object,
    ) -> list[Tensor]:
        """Add an operation, by default of StableHLO, whose results have these `types`."""
        form = Form() if regions else form_of(name, [x.form for x in operands])
        results = [evolve(self.new_value(*type_), form=form) for type_ in types]
        name = name if "." in name else f"stablehlo.{name}"
        refs = [x.ref for x in operands], [y.ref for y in results]
        self.block.append(Operation(name, *refs, attributes, regions, self.location))
        return results

    def region(
        self,
        types: Iterable[tuple[ir.DType, ir.Shape]],
        body: Callable[..., Tensor | Sequence[Tensor]],
    ) -> Region:
        """A region that returns what `body` makes of arguments of these `types`."""
        arguments = [self.new_value(*type_) for type_ in types]
        outer = self.valid
        with self._appending_to([]):
            results = body(*arguments)
            self.emit("return", [results] if isinstance(results, Tensor) else results, [])
            self.valid = outer
            return Region([argument.ref for argument in arguments], self.block)

    def check(self, condition: Tensor) -> None:
        """Poison the results of the function unless every element of `condition` is true.

        StableHLO cannot fail at run time. A region that checks must return `validity()`.
        """
        holds = condition.reduce("minimum", range(condition.rank)) if condition.rank else condition
        self.valid = holds if self.valid is None else self.valid & holds

    def validity(self) -> Tensor:
        """A scalar that says whether all checks have passed so far."""
        return self.literal(True, ir.BOOL) if self.valid is None else self.valid

    @contextmanager
    def _appending_to(self, block: list[Operation]) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    # Constants

    def literal(self, elements: Any, dtype: ir.DType) -> Tensor:
        """A small constant."""
        array = np.asarray(elements, dtype)
        text = syntax.literal(array)
        if text not in self._literals:
            with self._appending_to(self.prologue):
                (constant,) = self.emit("constant", [], [(dtype, array.shape)], value=text)
            self._literals[text] = evolve(constant, form=Form(Kind.CONSTANT, array))
        return self._literals[text]

    def weight(self, name: str, data: ir.TensorData) -> Tensor:
        """A large constant, which is not read yet."""
        stored = self.new_value(_storage_dtype(data.dtype), data.shape)
        self.weights[stored.ref] = Weight(name, data)
        with self._appending_to(self.prologue):
            return evolve(_restored(stored, data.dtype), form=Form(Kind.CONSTANT))

    def iota(self, shape: ir.Shape, axis: int = 0) -> Tensor:
        """The position of each element along `axis`."""
        name, operands = (
            ("iota", []) if symbolic.is_static(shape) else ("dynamic_iota", [self.sizes(shape)])
        )
        return self.emit(name, operands, [(ir.INT64, shape)], iota_dimension=axis)[0]

    # Sizes

    def size(self, size: symbolic.Size) -> Tensor:
        """An int64 scalar, computed only with operations that shape refinement can evaluate."""
        if isinstance(size, int):
            return self.literal(size, ir.INT64)
        if size not in self._sizes:
            # Without facts, since the assertions of those facts are computed here too.
            with self._appending_to(self.prologue), symbolic.using(None):
                self._sizes[size] = self._formula(size)
        return self._sizes[size]

    def sizes(self, sizes: Iterable[symbolic.Size]) -> Tensor:
        """An int64 vector."""
        key = tuple(sizes)
        if symbolic.is_static(key):
            return self.literal(key, ir.INT64)
        if key not in self._vectors:
            with self._appending_to(self.prologue):
                self._vectors[key] = concatenate([self.size(n).reshape([1]) for n in key], 0)
        return self._vectors[key]

    def measure(self, size: symbolic.Dim, argument: Tensor, axis: int) -> None:
        """Take `size` to be whatever an axis of an argument measures."""
        with self._appending_to(self.prologue):
            measured = argument.apply(
                "get_dimension_size", dtype=ir.INT32, shape=(), dimension=axis
            )
            self._sizes[size] = measured.cast(ir.INT64)

    def define(self, symbol: symbolic.Dim, formula: symbolic.Size) -> None:
        """Let a symbol stand for a formula in the sizes that are known already."""
        self._sizes[symbol] = self.size(formula)

    def require(self, requirement: symbolic.Requirement) -> None:
        """Add a shape assertion, unless the sizes are numbers: those are checked at once."""
        left, relation, right = requirement.left, requirement.relation, requirement.right
        # Braces would be taken for placeholders.
        demand = f"{requirement.reason or 'the graph'} requires {left} {relation} {right}"
        demand = demand.replace("{", "(").replace("}", ")")
        if not requirement.symbols:
            if not requirement.holds({}):
                raise NotApplicable(demand)
        elif requirement not in self._asserted:
            self._asserted.add(requirement)
            with self._appending_to(self.prologue):
                self.emit(
                    "custom_call",
                    [self._holds(requirement), self.size(left), self.size(right)],
                    [],
                    call_target_name=syntax.string("shape_assertion"),
                    error_message=syntax.string(f"{demand}, but the sides are {{0}} and {{1}}"),
                    has_side_effect="true",
                )

    def indicator(self, requirements: Sequence[symbolic.Requirement]) -> symbolic.Dim:
        """A size that is 1 if all the `requirements` hold, and else 0."""
        size = symbolic.Dim(f"[{' and '.join(map(str, requirements))}]")
        with self._appending_to(self.prologue):
            self._sizes[size] = reduce(operator.and_, map(self._holds, requirements)).where(
                self.size(1), 0
            )
        return size

    def _holds(self, requirement: symbolic.Requirement) -> Tensor:
        a, b = self.size(requirement.left), self.size(requirement.right)
        if requirement.relation == "<=":
            return a <= b
        is_equal = a.equals(b)
        return is_equal if requirement.relation == "==" else is_equal | a.equals(1) | b.equals(1)

    def _formula(self, size: symbolic.Dim) -> Tensor:
        operands = [self.size(operand) for operand in size.operands]
        if size.operator not in ("floordiv", "mod"):
            return reduce(_COMBINE[size.operator], operands)
        (a, b), divisor = operands, size.operands[1]
        if not symbolic.is_at_most(1, divisor):
            self.require(
                symbolic.Requirement(
                    1, "<=", symbolic.maximum(divisor, -divisor), f"the size {size}"
                )
            )
            b = b.equals(0).where(b.like(1), b)  # Refinement evaluates it before the assertion.
        if all(symbolic.is_at_most(0, operand) for operand in size.operands):
            return a.combine("divide" if size.operator == "floordiv" else "remainder", b)
        rest = (a.combine("remainder", b) + b).combine("remainder", b)
        return (a - rest) / b if size.operator == "floordiv" else rest


_COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": lambda a, b: a.combine("minimum", b),
    "max": lambda a, b: a.combine("maximum", b),
    "broadcast": lambda a, b: a.equals(1).where(b, a),
}


@frozen
class Weight:
    """A constant and its name in the model."""

    name: str
    data: ir.TensorData

    def stored(self) -> ir.Array:
        """Its array in the storage type. Nothing else keeps that in memory."""
        array, storage = self.data.peek(), _storage_dtype(self.data.dtype)
        return array.view(storage) if _keeps_bits(array.dtype) else array.astype(storage)


def _storage_dtype(dtype: ir.DType) -> ir.DType:
    """A type that both .npy and MLIR's hexadecimal form hold as NumPy does."""
    if not _keeps_bits(dtype):
        return ir.FLOAT16 if ir.is_float(dtype) else ir.INT8
    return dtype if dtype.isbuiltin == 1 else np.dtype(f"u{dtype.itemsize}")


def _restored(stored: Tensor, dtype: ir.DType) -> Tensor:
    """A weight in its own element type again."""
    if stored.dtype != dtype and _keeps_bits(dtype):
        return stored.apply("bitcast_convert", dtype=dtype)
    return stored.cast(dtype)


def _keeps_bits(dtype: ir.DType) -> bool:
    return dtype != ir.BOOL and bit_width(dtype) >= 8
