"""Follows the symbolic contents of small tensors through elementwise operators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ir.propagation import ratios

_MOST_FACTORS = 8


def map_entries(function: Callable[..., ir.Entry], inputs: Sequence[ir.Value]) -> ir.Array | None:
    """`function` of the entries at each position that `inputs` broadcast to."""
    operands: list[Any] = [ir.contents_of(value) for value in inputs]
    if any(operand is None for operand in operands):
        return None
    operands = list(np.broadcast_arrays(*operands))
    entries = map(function, *(operand.flat for operand in operands))
    return ir.as_contents(entries).reshape(operands[0].shape)


def follow(
    op: ir.Op,
    inputs: Sequence[ir.Value],
    on_sizes: Callable[..., symbolic.Size | None] | None = None,
    on_floats: Callable[..., ir.Ratio | symbolic.Size | None] | None = None,
) -> ir.Array | None:
    """The contents of the output of `op`, from what it does to sizes and to ratios.

    Positions that hold only numbers go through the op's kernel.
    """
    if all(v.contents is None for v in inputs) and any(v.known is None for v in inputs):
        return None

    def entry(*entries: Any) -> ir.Entry:
        if any(one is None for one in entries):
            return None
        if all(isinstance(one, int | float) for one in entries):
            return _computed(op, inputs, entries)
        if inputs[0].dtype not in ir.FLOATS:
            are_sizes = all(isinstance(one, int | symbolic.Dim) for one in entries)
            if not (on_sizes and are_sizes):
                return None
            wraps_too = ir.Trait.MAY_OVERFLOW in op.traits
            return (
                on_sizes(*entries) if wraps_too or all(map(ir.require_unwrapped, entries)) else None
            )
        operands = [ratios.as_ratio(one) for one in entries]
        return plain(on_floats(*operands)) if on_floats and None not in operands else None

    return map_entries(entry, inputs)


def follow_arithmetic(
    op: ir.Op,
    inputs: Sequence[ir.Value],
    on_sizes: Callable[..., symbolic.Size | None],
    on_floats: Callable[..., ir.Ratio | None] | None = None,
) -> ir.Array | None:
    """As `follow`, for results that can overflow or be rounded. `on_floats` also gets `dtype`."""
    dtype = inputs[0].dtype

    def checked(*sizes: symbolic.Size) -> symbolic.Size | None:
        size = on_sizes(*sizes)
        return None if size is None else ir.fitted(size, dtype)

    return follow(op, inputs, checked, on_floats and partial(on_floats, dtype=dtype))


def follow_steps(
    op: ir.Op,
    inputs: Sequence[ir.Value],
    steps: Sequence[Callable[[symbolic.Size, symbolic.Size], symbolic.Size]],
) -> ir.Array | None:
    """As `follow`, where each step adds, subtracts or takes the extreme with the next input."""

    def on_sizes(size: symbolic.Size, *others: symbolic.Size) -> symbolic.Size:
        for step, other in zip(steps, others, strict=True):
            size = step(size, other)
        return size

    def on_floats(ratio: ir.Ratio | None, *others: ir.Ratio, dtype: ir.DType) -> ir.Ratio | None:
        for step, other in zip(steps, others, strict=True):
            ratio = ratio and ratios.combine(step, ratio, other, dtype)
        return ratio

    return follow_arithmetic(op, inputs, on_sizes, on_floats)


def follow_cast(x: ir.Value, to: ir.DType, op: ir.Op) -> ir.Array | None:
    """The contents of `x` in the element type `to`, which `op` converts it to."""
    if x.dtype == to:
        return ir.contents_of(x)

    def from_size(size: symbolic.Size) -> Any:
        if to in ir.FLOATS:
            return plain(ratios.stored(ir.Ratio(size), to))
        return 1 - equal(size, 0) if to == ir.BOOL else ir.fitted(size, to)

    def from_float(a: ir.Ratio) -> Any:
        if to in ir.FLOATS:
            return a if to.itemsize > x.dtype.itemsize else ratios.stored(a, to)
        size = ratios.as_size(a) if to in ir.INTEGERS else None
        return None if size is None else ir.fitted(size, to)

    if all(
        dtype in ir.FLOATS or dtype in ir.INTEGERS or dtype == ir.BOOL for dtype in (x.dtype, to)
    ):
        return follow(op, [x], from_size, from_float)
    return None


def plain(entry: ir.Entry) -> ir.Entry:
    """A ratio that is sure to be whole as a size; any other entry as it is."""
    if isinstance(entry, ir.Ratio) and entry.denominator == 1 and not entry.provided:
        # A ratio cannot tell 0.0 from -0.0.
        return None if entry.numerator == 0 else entry.numerator
    return entry


def _computed(op: ir.Op, inputs: Sequence[ir.Value], numbers: Sequence[float]) -> ir.Entry:
    arguments = [np.array(n, value.dtype) for n, value in zip(numbers, inputs, strict=True)]
    try:
        with np.errstate(all="ignore"):
            return ir.as_entry(op.compute(*arguments).item())
    except Error:
        return None


def quotient(a: symbolic.Size, b: symbolic.Size) -> symbolic.Size | None:
    """`a / b`, rounded toward zero."""
    if symbolic.is_equal(b, 0):
        return None
    return (
        a // b
        if symbolic.is_at_most(0, a) and symbolic.is_at_most(0, b)
        else symbolic.trunc_div(a, b)
    )


def remainder(a: symbolic.Size, b: symbolic.Size, *, truncated: bool) -> symbolic.Size | None:
    """What is left of `a / b`, with the sign of `a` if `truncated`, and else with that of `b`."""
    whole = quotient(a, b)
    if whole is None:
        return None
    return a - b * whole if truncated else a % b


def power(base: symbolic.Size, exponent: symbolic.Size) -> symbolic.Size | None:
    """`base ** exponent`, for small constant exponents."""
    if (
        isinstance(base, symbolic.Dim)
        and isinstance(exponent, int)
        and 0 <= exponent <= _MOST_FACTORS
    ):
        return base**exponent
    return None


def less(a: symbolic.Size, b: symbolic.Size) -> symbolic.Size:
    """1 where `a < b`, and 0 elsewhere."""
    answer = symbolic.is_less(a, b)
    return symbolic.minimum(1, symbolic.maximum(0, b - a)) if answer is None else int(answer)


def equal(a: symbolic.Size, b: symbolic.Size) -> symbolic.Size:
    """1 where `a == b`, and 0 elsewhere."""
    answer = symbolic.is_equal(a, b)
    return 1 - less(a, b) - less(b, a) if answer is None else int(answer)


def both(a: symbolic.Size | None, b: symbolic.Size | None) -> symbolic.Size | None:
    """The logical and of two truths, either of which may be unknown."""
    if a is None or b is None:
        return 0 if 0 in (a, b) else None
    return symbolic.minimum(a, b)


def either(a: symbolic.Size | None, b: symbolic.Size | None) -> symbolic.Size | None:
    """The logical or of two truths, either of which may be unknown."""
    if a is None or b is None:
        return 1 if 1 in (a, b) else None
    return symbolic.maximum(a, b)


def select(condition: symbolic.Size | None, x: ir.Entry, y: ir.Entry) -> ir.Entry:
    """`x` where the truth `condition` is 1, and `y` where it is 0."""
    if isinstance(condition, int):
        return x if condition else y
    if not (isinstance(x, int | symbolic.Dim) and isinstance(y, int | symbolic.Dim)):
        return None
    if condition is None:
        return x if x == y else None
    if condition in (less(x, y), 1 - less(y, x)):
        return symbolic.minimum(x, y)
    if condition in (less(y, x), 1 - less(x, y)):
        return symbolic.maximum(x, y)
    return y + condition * (x - y)
