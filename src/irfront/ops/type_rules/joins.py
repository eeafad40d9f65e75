"""Compares types size by size, and finds the type that covers two others."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error

Merge: TypeAlias = Callable[[symbolic.Size, symbolic.Size], symbolic.Size]
"""Merges two sizes into one that covers both."""


def present(type_: ir.Type) -> ir.Type:
    """The type that a value has if it is not an empty optional."""
    return type_.element if isinstance(type_, ir.OptionalType) else type_


def join(a: ir.Type, b: ir.Type, merge: Merge) -> ir.Type:
    """A type for a value that has either type. Raises unless they differ only in shape."""
    if isinstance(a, ir.OptionalType) or isinstance(b, ir.OptionalType):
        return ir.OptionalType(join(present(a), present(b), merge))
    if isinstance(a, ir.TensorType) and isinstance(b, ir.TensorType) and a.dtype == b.dtype:
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return ir.TensorType(a.dtype, None)
        return ir.TensorType(a.dtype, map(merge, a.shape, b.shape))
    if isinstance(a, ir.SequenceType) and isinstance(b, ir.SequenceType):
        return _join_sequences(a, b, merge)
    if isinstance(a, ir.MapType) and isinstance(b, ir.MapType) and a.key == b.key:
        return ir.MapType(a.key, join(a.element, b.element, merge))
    raise Error(f"no value can be both {a} and {b}")


def _join_sequences(a: ir.SequenceType, b: ir.SequenceType, merge: Merge) -> ir.SequenceType:
    element = join(a.element, b.element, merge)
    length = None if a.length is None or b.length is None else merge(a.length, b.length)
    if a.length == 0 or b.length == 0:
        return evolve(a if b.length == 0 else b, length=length)
    has_axes = isinstance(element, ir.TensorType) and element.shape is not None
    return ir.SequenceType(element, a.ragged | b.ragged if has_axes else frozenset(), length)


def paired_sizes(a: ir.Type, b: ir.Type) -> Iterator[tuple[symbolic.Size, symbolic.Size | None]]:
    """Each size that `a` states, with the one in its place in `b`, or `None` if there is none."""
    a, b = present(a), present(b)
    if isinstance(a, ir.TensorType):
        shape = b.shape if isinstance(b, ir.TensorType) else None
        for axis, size in enumerate(a.shape or ()):
            yield size, shape[axis] if shape and len(shape) == len(a.shape or ()) else None
    elif isinstance(a, ir.SequenceType) and isinstance(b, ir.SequenceType):
        if a.length is not None:
            yield a.length, b.length
        if a.length != 0 and b.length != 0:
            for axis, (size, other) in enumerate(paired_sizes(a.element, b.element)):
                if axis not in a.ragged:
                    yield size, None if axis in b.ragged else other


def ranks_differ(a: ir.Type, b: ir.Type) -> bool:
    """Whether both are tensors, of different known ranks."""
    a, b = present(a), present(b)
    if isinstance(a, ir.TensorType) and isinstance(b, ir.TensorType):
        return a.shape is not None and b.shape is not None and len(a.shape) != len(b.shape)
    return False


def contradicts(one: ir.Type, other: ir.Type) -> bool:
    """Whether no value can have both types."""
    if one == other:
        return False
    try:
        join(one, other, lambda size, _: size)
    except Error:
        return True
    pairs = paired_sizes(one, other)
    return ranks_differ(one, other) or any(
        b is not None and symbolic.is_equal(a, b) is False for a, b in pairs
    )
