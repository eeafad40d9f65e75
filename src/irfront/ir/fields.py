"""Checks an operator's fields against their annotations, and converts each to a canonical type."""

import numbers
import types
import typing
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar

import attrs
import numpy as np

from irfront.errors import Error
from irfront.ir.data import ArrayData, TensorData
from irfront.ir.dtypes import as_dtype

Converter: TypeAlias = Callable[[Any], Any]
Result = TypeVar("Result")

_LONG = 32


def per_class(function: Callable[[Any], Result]) -> Callable[[type], Result]:
    """`functools.cache`, whose own signature makes mypy refuse classes that define `__hash__`."""
    return cache(function)


@per_class
def field_types(cls: type) -> dict[str, Any]:
    """The annotation of each attrs field of `cls`."""
    hints = {field.name: field.type or Any for field in attrs.fields(cls)}
    if not any(map(_needs_resolving, hints.values())):
        return hints  # Resolving annotations takes longer than loading a node.
    hints = typing.get_type_hints(cls)
    return {field.name: hints.get(field.name, Any) for field in attrs.fields(cls)}


@per_class
def field_converters(cls: type) -> dict[str, Converter]:
    """For each field of `cls`, a function that returns the proper value or raises `Error`."""
    return {name: _converter(annotation) for name, annotation in field_types(cls).items()}


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the annotation alone."""
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def is_dtype_field(annotation: Any) -> bool:
    """Whether a field holds an element type, which ONNX stores as an integer code."""
    return any((typing.get_origin(one) or one) is np.dtype for one in alternatives(annotation))


def _needs_resolving(annotation: Any) -> bool:
    """Whether an annotation holds a name in quotes, or an `Annotated` to be unwrapped."""
    origin = typing.get_origin(annotation)
    if origin in (Literal, typing.Annotated):
        return origin is not Literal
    is_name = isinstance(annotation, str | typing.ForwardRef)
    return is_name or any(map(_needs_resolving, typing.get_args(annotation)))


def _converter(annotation: Any) -> Converter:
    options, origin = alternatives(annotation), typing.get_origin(annotation)
    if len(options) > 1:
        return _any_of(options)
    if origin is Literal:
        return _one_of(typing.get_args(annotation))
    if origin is tuple and typing.get_args(annotation)[-1] is ...:
        return _tuple_of(typing.get_args(annotation)[0])
    if is_dtype_field(annotation):
        return _to_dtype
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if annotation is not Any and isinstance(annotation, type):
        return _instance_of(annotation)
    return lambda value: value


def _any_of(options: tuple[Any, ...]) -> Converter:
    optional = type(None) in options
    *others, last = [_converter(option) for option in options if option is not type(None)]

    def convert(value: Any) -> Any:
        if optional and value is None:
            return None
        for other in others:
            try:
                return other(value)
            except Error:
                continue
        return last(value)

    return convert


def _one_of(choices: tuple[Any, ...]) -> Converter:
    def convert(value: Any) -> Any:
        if isinstance(value, str | numbers.Number) and value in choices:
            return choices[choices.index(value)]
        raise Error(f"must be one of {', '.join(map(repr, choices))}, not {value!r}")

    return convert


def _tuple_of(annotation: Any) -> Converter:
    item = _converter(annotation)

    def convert(values: Any) -> tuple[Any, ...]:
        if annotation is int and type(values) is tuple and set(map(type, values)) <= {int}:
            return values
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise Error(f"must be a sequence, not {values!r}")
        values = tuple(values)
        is_long = len(values) > _LONG
        return (is_long and _all_at_once(values, annotation)) or tuple(map(item, values))

    return convert


def _all_at_once(values: tuple[Any, ...], annotation: Any) -> tuple[Any, ...] | None:
    """Converts the million plain items of a forest without a call for each, if they are plain."""
    kinds = set(map(type, values))
    if typing.get_origin(annotation) is Literal:
        is_valid = kinds == {str} and set(values) <= set(typing.get_args(annotation))
        return values if is_valid else None
    if kinds != {annotation} or annotation not in (int, float, str):
        return None
    with np.errstate(over="ignore"):
        return tuple(np.array(values, np.float32).tolist()) if annotation is float else values


def _instance_of(cls: type) -> Converter:
    def convert(value: Any) -> Any:
        if isinstance(value, cls):
            return value
        raise Error(f"must be a {cls.__name__}, not {value!r}")

    return convert


def _to_int(value: Any) -> int:
    if isinstance(value, int | np.integer):
        return int(value)
    raise Error(f"must be an integer, not {value!r}")


def _to_bool(value: Any) -> bool:
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise Error(f"must be true or false (1 or 0), not {value!r}")


def _to_float(value: Any) -> float:
    """ONNX stores float32, so rounding here keeps an op the same through a save and a load."""
    if isinstance(value, int | float | np.integer | np.floating):
        with np.errstate(over="ignore"):
            return float(np.float32(value))
    raise Error(f"must be a number, not {value!r}")


def _to_dtype(value: Any) -> Any:
    if value is None:
        raise Error("must be an element type, not None")
    return as_dtype(value)


def _to_data(value: Any) -> TensorData:
    if isinstance(value, TensorData):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return ArrayData.copy_of(value)
    raise Error(f"must be an array, not {value!r}")


_SCALARS: dict[Any, Converter] = {
    int: _to_int,
    bool: _to_bool,
    float: _to_float,
    TensorData: _to_data,
}
