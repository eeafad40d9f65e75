"""Turns what a user feeds to a graph into the values that kernels take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from irfront import ir
from irfront.errors import Error, RunError, UnknownNameError, quote
from irfront.interpreter.bindings import describe


def arguments_for(graph: ir.Graph, feeds: Mapping[str, Any]) -> list[Any]:
    """One argument for each input of `graph`, in order. Shapes are checked when it runs."""
    converted = converted_feeds(graph, feeds)
    arguments = []
    for value in graph.inputs:
        if value.name in converted:
            arguments.append(converted[value.name])
        elif value.name in graph.defaults:
            arguments.append(graph.defaults[value.name].constant)
        elif isinstance(value.type, ir.OptionalType):
            arguments.append(None)
        else:
            raise RunError(f"input {quote(value.name)}: {value.type} has no feed")
    return arguments


def converted_feeds(graph: ir.Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Feeds for some of the inputs of `graph`, as the values that kernels take."""
    names = [value.name for value in graph.inputs]
    if not isinstance(feeds, Mapping):
        raise RunError(f"feeds must map input names {names} to arrays, not be {describe(feeds)}")
    for name in feeds.keys() - set(names):
        raise RunError(f"{UnknownNameError('input', str(name), names)}\nThe inputs are {names}")
    converted = {}
    for value in graph.inputs:
        if value.name in feeds:
            try:
                converted[value.name] = _convert(feeds[value.name], value.type)
            except Error as error:
                raise RunError(f"input {quote(value.name)}: {error}") from None
    return converted


def _convert(feed: Any, type_: ir.Type) -> Any:
    if isinstance(type_, ir.TensorType):
        return ir.read_only(_to_array(feed, type_.dtype))
    if isinstance(type_, ir.OptionalType):
        return None if feed is None else _convert(feed, type_.element)
    if isinstance(type_, ir.SequenceType) and isinstance(feed, list | tuple):
        return [_convert(item, type_.element) for item in feed]
    if isinstance(type_, ir.MapType) and isinstance(feed, Mapping):
        keys = _to_scalars(list(feed), type_.key, "keys")
        if isinstance(type_.element, ir.TensorType) and type_.element.shape == ():
            items = _to_scalars(list(feed.values()), type_.element.dtype, "values")
        else:
            items = [_convert(item, type_.element) for item in feed.values()]
        return dict(zip(keys, items, strict=True))
    raise Error(f"expected {type_}, not {describe(feed)}")


def _to_scalars(items: list[Any], dtype: ir.DType, role: str) -> list[Any]:
    """The keys or values of a map, as Python numbers or strings."""
    items = [item[()] if isinstance(item, np.ndarray) else item for item in items]
    try:
        array = _to_array(items, dtype)
    except Error:
        array = None
    if array is None or array.ndim != 1:
        raise Error(f"each of its {role} must be a single {ir.dtype_name(dtype)}")
    scalars: list[Any] = array.tolist()
    return scalars


def _to_array(feed: Any, dtype: ir.DType) -> ir.Array:
    """An array keeps its element type. Python numbers take `dtype`, if that loses nothing."""
    try:
        # NumPy would turn the numbers in a list of strings into text.
        array = np.asarray(
            feed, ir.STRING if dtype == ir.STRING and isinstance(feed, list) else None
        )
    except ValueError as error:
        raise Error(f"it is not an array: {error}") from None
    if dtype == ir.STRING and array.dtype.kind in "OUT":
        if not all(isinstance(item, str) for item in array.flat):
            raise Error("every element must be a str")
        return array.astype(ir.STRING)
    if not isinstance(feed, int | float | list | tuple) or isinstance(feed, np.generic):
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    if array.dtype.kind in "biuf" and (dtype != ir.STRING or array.size == 0):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if ir.is_float(dtype) or np.array_equal(converted, array):
            return converted
    raise Error(f"its elements are not all {ir.dtype_name(dtype)}")
