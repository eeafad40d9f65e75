"""Applies an op's type rule, and works out what is known of its small outputs."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import evolve

from irfront import symbolic
from irfront.errors import Error, ModelError, printable, quote
from irfront.ir.data import read_only
from irfront.ir.dtypes import Array
from irfront.ir.node import Value
from irfront.ir.op import Op, Signature, call_kernel, signature
from irfront.ir.propagation.contents import has_long_text, is_small, settle
from irfront.ir.traits import Trait
from irfront.ir.types import TensorType, Type, map_sizes

Inputs: TypeAlias = Sequence[Value | None]
Propagated: TypeAlias = tuple[Array | None, Array | None]
"""The `known` and the `contents` of a value."""


class Inferred(NamedTuple):
    """What a type rule found out about a node."""

    op: Op
    """In its canonical form."""
    types: list[Type]
    formula_is_pure: bool


def infer_types(op: Op, inputs: Inputs, outputs: int) -> Inferred:
    """The canonical form of `op` on these inputs, and the types of its first `outputs` outputs."""
    try:
        return _infer_types(op, inputs, outputs)
    except symbolic.SizeOverflow:
        # A long chain of nodes can make a size expression too long, so replace it by a symbol.
        return _infer_types(op, with_plain_sizes(inputs), outputs)


def _infer_types(op: Op, inputs: Inputs, outputs: int) -> Inferred:
    _check_arity(signature(type(op)), inputs)
    op = op.canonical(*inputs)
    inferred, is_pure = op.infer_node(inputs, outputs)
    if outputs == 1 and type(inferred) is TensorType:
        return Inferred(op, [map_sizes(inferred, symbolic.simplified)], is_pure)
    types = inferred if isinstance(inferred, tuple | list) else (inferred,)
    if outputs > len(types):
        raise Error(f"it has at most {len(types)} output(s), not {outputs}")
    if not all(isinstance(type_, Type) for type_ in types):
        raise Error(f"its type rule must return types, not {inferred!r}")
    return Inferred(
        op, [map_sizes(type_, symbolic.simplified) for type_ in types[:outputs]], is_pure
    )


def propagate_constants(inferred: Inferred, inputs: Inputs) -> list[Propagated] | None:
    """What is known of each output's elements, or `None` if nothing is."""
    op, types, formula_is_pure = inferred
    is_all_small = all(map(is_small, types))
    # A subgraph or a formula may compute a small output, such as a shape, beside large ones.
    if not is_all_small and not (len(types) > 1 and op.is_compound and any(map(is_small, types))):
        return None
    is_constant = all(v is None or v.known is not None for v in inputs)
    if is_all_small and is_constant and formula_is_pure and op.is_pure and not op.bodies:
        return _evaluate(op, inputs, len(types))
    if not signature(type(op)).tracks:
        return None
    if Trait.ELEMENTWISE in op.traits and not any(map(_has_known_elements, inputs)):
        return None
    try:
        keywords = {"outputs": len(types)} if signature(type(op)).infer_keywords else {}
        tracked = op.track(*inputs, **keywords)
    except symbolic.SizeOverflow:
        return None
    if tracked is None:
        return None
    every = tracked if isinstance(tracked, tuple) else (tracked,)
    tensors: Sequence[Any] = types
    return [
        (None, None) if contents is None else settle(np.asarray(contents, object), type_.dtype)
        for contents, type_ in zip(every, tensors, strict=False)
    ]


class Rejection(ModelError):
    """A node cannot take its inputs. `cause` is the reason alone, without the node."""

    cause = ""

    @classmethod
    def of(
        cls, op_type: str, name: str, cause: str, inputs: Iterable[tuple[str, object]]
    ) -> "Rejection":
        """The error for the node `name`. `inputs` pairs each parameter name with its value."""
        lines = [
            f"{printable(op_type)} {quote(name)} cannot take these inputs",
            *cause.splitlines(),
        ]
        lines += [
            f"{role} is {quote(value.name)}: {value.type}"
            for role, value in islice(inputs, 12)
            if isinstance(value, Value)
        ]
        error = cls("\n  ".join(lines))
        error.cause = cause
        return error


class _Oversized(Rejection, symbolic.SizeOverflow):
    """A node's result exceeds a size limit. A rule that emits such a node does not apply."""


def rejection(op: Op, name: str, inputs: Inputs, cause: Error) -> Rejection:
    """The error for a node whose type rule raised `cause`."""
    roles = map(signature(type(op)).input_name, range(len(inputs)))
    kind = _Oversized if isinstance(cause, symbolic.SizeOverflow) else Rejection
    return kind.of(op.op_type, name, str(cause), zip(roles, inputs, strict=True))


def with_plain_sizes(inputs: Inputs) -> Inputs:
    """Stand-ins for `inputs` that have a new symbol for each size that is an expression."""

    @cache
    def plain(size: symbolic.Size) -> symbolic.Size:
        return (
            symbolic.fresh("size") if isinstance(size, symbolic.Dim) and size.name is None else size
        )

    return [
        evolve(value, type=map_sizes(value.type, plain), contents=None)
        if value and value.data is None
        else value
        for value in inputs
    ]


def _has_known_elements(value: Value | None) -> bool:
    return value is not None and (value.known is not None or value.contents is not None)


def _check_arity(takes: Signature, inputs: Inputs) -> None:
    count = len(inputs)
    if count > len(takes.inputs) and takes.variadic is None:
        raise Error(f"it takes at most {len(takes.inputs)} input(s), not {count}")
    if count < takes.required or None in inputs:
        for position in range(max(count, takes.required)):
            if position >= count or (inputs[position] is None and not takes.may_omit(position)):
                raise Error(f"the input {takes.input_name(position)} is missing")


def _evaluate(op: Op, inputs: Inputs, outputs: int) -> list[Propagated] | None:
    arguments = [None if value is None else value.known for value in inputs]
    if any(map(has_long_text, arguments)):
        return None
    try:
        with np.errstate(all="ignore"):
            results = call_kernel(op, arguments, outputs=outputs)
    except (Error, MemoryError):
        # The node may never run, as in a branch that is not taken. If it does, `run` says why.
        return None
    return [(read_only(result), None) for result in results[:outputs]]
