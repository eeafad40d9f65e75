"""Stores input sizes that are expressions, such as `past + seq`, which ONNX sees only as names.

An entry in the model's metadata says what each such name stands for, in JSON and prefix form:
`{"past + seq": ["add", "past", "seq"]}`.
"""

import json
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from onnx import ModelProto

from irfront import ir, symbolic
from irfront.errors import Error, ModelError, quote

FORMULAS_KEY = "irfront.size_formulas"

_OPERATORS: dict[str, Callable[[symbolic.Size, symbolic.Size], symbolic.Size]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": symbolic.minimum,
    "max": symbolic.maximum,
    "broadcast": symbolic.broadcast,
}


def write_formulas(model: ModelProto, input_types: Iterable[ir.Type]) -> None:
    """Record the sizes in `input_types` that are neither numbers nor lone symbols."""
    sizes = (size for type_ in input_types for size in ir.sizes_in(type_))
    if formulas := {
        str(s): _to_json(s) for s in sizes if isinstance(s, symbolic.Dim) and not s.name
    }:
        model.metadata_props.add(key=FORMULAS_KEY, value=json.dumps(formulas))


def read_formulas(model: ModelProto) -> dict[str, symbolic.Size]:
    """The formula for each name that `write_formulas` has recorded."""
    text = next((entry.value for entry in model.metadata_props if entry.key == FORMULAS_KEY), "{}")
    try:
        return {name: _from_json(tree) for name, tree in dict(json.loads(text)).items()}
    except (Error, ArithmeticError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"the metadata {quote(FORMULAS_KEY)} is damaged: {error}") from None


def _to_json(size: symbolic.Size) -> Any:
    if isinstance(size, int):
        return size
    return size.name or [size.operator, *map(_to_json, size.operands)]


def _from_json(tree: Any) -> symbolic.Size:
    match tree:
        case int():
            return tree
        case str():
            return symbolic.Dim(tree)
        case [str(name), *operands] if name in _OPERATORS:
            return reduce(_OPERATORS[name], map(_from_json, operands))
    raise ValueError(f"{quote(str(tree)[:40])} is no size")
