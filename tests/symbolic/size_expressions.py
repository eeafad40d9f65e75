"""Random size expressions, to be computed both with `Dim` and with plain integers."""

import functools
import itertools
import operator

from hypothesis import reject
from hypothesis import strategies as st

from irfront.errors import Error
from irfront.symbolic import dims

NAMES = ("a", "b", "c")
POINTS = [
    dict(zip(NAMES, values, strict=True))
    for values in itertools.product((0, 1, 2, 3, 4, 7, 12), (0, 1, 2, 3, 4, 12), (0, 1, 2, 5))
]


def plain_broadcast(*sizes):
    if len(set(sizes) - {1}) > 1:
        raise ArithmeticError
    return next((size for size in sizes if size != 1), 1)


def plain_trunc_div(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each operation on sizes, with its meaning on plain integers.
OPERATIONS = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "floordiv": (operator.floordiv, operator.floordiv),
    "mod": (operator.mod, operator.mod),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "broadcast": (dims.broadcast, plain_broadcast),
    "ceil_div": (dims.ceil_div, lambda a, b: a // b + (a % b != 0)),
    "trunc_div": (dims.trunc_div, plain_trunc_div),
}


def trees(max_leaves):
    """A name, a number, or `(operation, tree, tree)`."""
    names, numbers = st.sampled_from(NAMES), st.integers(-4, 8)
    operations = st.sampled_from(list(OPERATIONS))
    return st.recursive(
        names,
        lambda tree: (
            st.tuples(operations, tree, tree)
            | st.tuples(operations, tree, numbers)
            | st.tuples(operations, numbers, tree)
        ),
        max_leaves=max_leaves,
    )


def plain_value(tree, point):
    """The tree's value by integer arithmetic, or None where it has none."""
    if not isinstance(tree, tuple):
        return point.get(tree, tree)
    name, *operands = tree
    values = [plain_value(operand, point) for operand in operands]
    try:
        return None if None in values else OPERATIONS[name][1](*values)
    except ArithmeticError:
        return None


def as_size(tree):
    """The tree as a size. One that is too complex, or has no value anywhere, is not an example."""
    if not isinstance(tree, tuple):
        return dims.Dim(tree) if isinstance(tree, str) else tree
    name, *operands = tree
    try:
        return OPERATIONS[name][0](*map(as_size, operands))
    except dims.SizeOverflow:
        reject()
    except (Error, ZeroDivisionError):
        assert all(plain_value(tree, point) is None for point in POINTS)
        reject()


def defined_values(trees, points):
    """`(point, *values)` for each point at which all the trees have a value."""
    rows = ((point, *(plain_value(tree, point) for tree in trees)) for point in points)
    return [row for row in rows if None not in row]


def value_by_structure(size, point):
    """The value that a code generator would get from `operator` and `operands`."""
    if isinstance(size, int):
        return size
    if size.operator == "symbol":
        return point[size.name]
    values = [value_by_structure(operand, point) for operand in size.operands]
    return functools.reduce(OPERATIONS[size.operator][1], values)
