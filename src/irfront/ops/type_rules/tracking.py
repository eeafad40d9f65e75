"""Follows the symbolic contents of small tensors through elementwise operators."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from irfront.errors import Error
from irfront.ir.dtypes import BOOL, FLOATS, INTEGERS, Array, DType
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.propagation import ratios
from irfront.ir.propagation.contents import Entry, as_contents, as_entry, contents_of
from irfront.ir.propagation.ranges import fitted, require_unwrapped
from irfront.ir.propagation.ratios import Ratio
from irfront.ir.traits import Trait
from irfront.symbolic.dims import Dim, Size, maximum, minimum, trunc_div
from irfront.symbolic.facts import is_at_most, is_equal, is_less

_MOST_FACTORS = 8


def map_entries(function: Callable[..., Entry], inputs: Sequence[Value]) -> Array | None:
    """`function` of the entries at each position that `inputs` broadcast to."""
    operands: list[Any] = [contents_of(value) for value in inputs]
    if any(operand is None for operand in operands):
        return None
    operands = list(np.broadcast_arrays(*operands))
    entries = map(function, *(operand.flat for operand in operands))
    return as_contents(entries).reshape(operands[0].shape)


def follow(
    op: Op,
    inputs: Sequence[Value],
    on_sizes: Callable[..., Size | None] | None = None,
    on_floats: Callable[..., Ratio | Size | None] | None = None,
) -> Array | None:
    """The contents of the output of `op`, from what it does to sizes and to ratios.

    Positions that hold only numbers go through the op's kernel.
    """
    if all(v.contents is None for v in inputs) and any(v.known is None for v in inputs):
        return None

    def entry(*entries: Any) -> Entry:
        if any(one is None for one in entries):
            return None
        if all(isinstance(one, int | float) for one in entries):
            return _computed(op, inputs, entries)
        if inputs[0].dtype not in FLOATS:
            are_sizes = all(isinstance(one, int | Dim) for one in entries)
            if not (on_sizes and are_sizes):
                return None
            wraps_too = Trait.MAY_OVERFLOW in op.traits
            return on_sizes(*entries) if wraps_too or all(map(require_unwrapped, entries)) else None
        operands = [ratios.as_ratio(one) for one in entries]
        return plain(on_floats(*operands)) if on_floats and None not in operands else None

    return map_entries(entry, inputs)


def follow_arithmetic(
    op: Op,
    inputs: Sequence[Value],
    on_sizes: Callable[..., Size | None],
    on_floats: Callable[..., Ratio | None] | None = None,
) -> Array | None:
    """As `follow`, for results that can overflow or be rounded. `on_floats` also gets `dtype`."""
    dtype = inputs[0].dtype

    def checked(*sizes: Size) -> Size | None:
        size = on_sizes(*sizes)
        return None if size is None else fitted(size, dtype)

    return follow(op, inputs, checked, on_floats and partial(on_floats, dtype=dtype))


def follow_steps(
    op: Op, inputs: Sequence[Value], steps: Sequence[Callable[[Size, Size], Size]]
) -> Array | None:
    """As `follow`, where each step adds, subtracts or takes the extreme with the next input."""

    def on_sizes(size: Size, *others: Size) -> Size:
        for step, other in zip(steps, others, strict=True):
            size = step(size, other)
        return size

    def on_floats(ratio: Ratio | None, *others: Ratio, dtype: DType) -> Ratio | None:
        for step, other in zip(steps, others, strict=True):
            ratio = ratio and ratios.combine(step, ratio, other, dtype)
        return ratio

    return follow_arithmetic(op, inputs, on_sizes, on_floats)


def follow_cast(x: Value, to: DType, op: Op) -> Array | None:
    """The contents of `x` in the element type `to`, which `op` converts it to."""
    if x.dtype == to:
        return contents_of(x)

    def from_size(size: Size) -> Any:
        if to in FLOATS:
            return plain(ratios.stored(Ratio(size), to))
        return 1 - equal(size, 0) if to == BOOL else fitted(size, to)

    def from_float(a: Ratio) -> Any:
        if to in FLOATS:
            return a if to.itemsize > x.dtype.itemsize else ratios.stored(a, to)
        size = ratios.as_size(a) if to in INTEGERS else None
        return None if size is None else fitted(size, to)

    if all(dtype in FLOATS or dtype in INTEGERS or dtype == BOOL for dtype in (x.dtype, to)):
        return follow(op, [x], from_size, from_float)
    return None


def plain(entry: Entry) -> Entry:
    """A ratio that is sure to be whole as a size; any other entry as it is."""
    if isinstance(entry, Ratio) and entry.denominator == 1 and not entry.provided:
        # A ratio cannot tell 0.0 from -0.0.
        return None if entry.numerator == 0 else entry.numerator
    return entry


def _computed(op: Op, inputs: Sequence[Value], numbers: Sequence[float]) -> Entry:
    arguments = [np.array(n, value.dtype) for n, value in zip(numbers, inputs, strict=True)]
    try:
        with np.errstate(all="ignore"):
            return as_entry(op.compute(*arguments).item())
    except Error:
        return None


def quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, rounded toward zero."""
    if is_equal(b, 0):
        return None
    return a // b if is_at_most(0, a) and is_at_most(0, b) else trunc_div(a, b)


def remainder(a: Size, b: Size, *, truncated: bool) -> Size | None:
    """What is left of `a / b`, with the sign of `a` if `truncated`, and else with that of `b`."""
    whole = quotient(a, b)
    if whole is None:
        return None
    return a - b * whole if truncated else a % b


def power(base: Size, exponent: Size) -> Size | None:
    """`base ** exponent`, for small constant exponents."""
    if isinstance(base, Dim) and isinstance(exponent, int) and 0 <= exponent <= _MOST_FACTORS:
        return base**exponent
    return None


def less(a: Size, b: Size) -> Size:
    """1 where `a < b`, and 0 elsewhere."""
    answer = is_less(a, b)
    return minimum(1, maximum(0, b - a)) if answer is None else int(answer)


def equal(a: Size, b: Size) -> Size:
    """1 where `a == b`, and 0 elsewhere."""
    answer = is_equal(a, b)
    return 1 - less(a, b) - less(b, a) if answer is None else int(answer)


def both(a: Size | None, b: Size | None) -> Size | None:
    """The logical and of two truths, either of which may be unknown."""
    if a is None or b is None:
        return 0 if 0 in (a, b) else None
    return minimum(a, b)


def either(a: Size | None, b: Size | None) -> Size | None:
    """The logical or of two truths, either of which may be unknown."""
    if a is None or b is None:
        return 1 if 1 in (a, b) else None
    return maximum(a, b)


def select(condition: Size | None, x: Entry, y: Entry) -> Entry:
    """`x` where the truth `condition` is 1, and `y` where it is 0."""
    if isinstance(condition, int):
        return x if condition else y
    if not (isinstance(x, int | Dim) and isinstance(y, int | Dim)):
        return None
    if condition is None:
        return x if x == y else None
    if condition in (less(x, y), 1 - less(y, x)):
        return minimum(x, y)
    if condition in (less(y, x), 1 - less(x, y)):
        return maximum(x, y)
    return y + condition * (x - y)
