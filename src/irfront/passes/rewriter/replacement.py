"""Checks that a value can replace another, and keeps what was known of the old one."""

from collections.abc import Set

from attrs import evolve

from irfront.errors import Error, quote
from irfront.ir.node import Node, Value, amend
from irfront.ir.types import SequenceType, TensorType, Type
from irfront.ops.opaque import Opaque
from irfront.ops.type_rules.joins import contradicts
from irfront.passes.rewriter.rules import Replacement
from irfront.symbolic.dims import Size


def checked_replacement(node: Node, result: Replacement) -> tuple[Value | None, ...]:
    """One value for each output of `node`. Raises if `result` provably cannot stand for them."""
    values = tuple(result) if isinstance(result, tuple | list) else (result,)
    values += (None,) * (len(node.outputs) - len(values))
    for old, new in zip(node.outputs, values, strict=False):
        if old is None:
            continue
        if not isinstance(new, Value):
            raise Error(f"it gave {new!r} for the output {quote(old.name)}, not a Value")
        if new.producer is node:
            raise Error("it returned the value that it replaces; return None to leave a node alone")
        differs = type(old.type) is not type(new.type) or contradicts(old.type, new.type)
        is_guess = isinstance(node.op, Opaque) and node.outputs.index(old) in node.op.guessed
        if differs and not is_guess:
            raise Error(f"it changed {quote(old.name)} from {old.type} to {new.type}")
    return tuple(new if old else None for old, new in zip(node.outputs, values, strict=False))


def inherit_type_and_contents(new: Value, old: Value, input_symbols: Set[str]) -> None:
    """Both values hold the same tensor, so `new` takes whatever `old` states more exactly."""
    amend(new, type=_sharper(old.type, new.type, input_symbols))
    if new.known is None and old.known is not None:
        amend(new, known=old.known, contents=None)
    elif new.known is None and old.contents is not None:
        amend(new, contents=old.contents)


def types_alike(old: Value | None, new: Value | None) -> bool:
    """Whether a type rule would learn no more from `new` than from `old`."""
    if old is None or new is None:
        return old is new
    return (
        (old.type is new.type or old.type == new.type)
        and (old.known is None) == (new.known is None)
        and (old.contents is None) == (new.contents is None)
    )


def _sharper(old: Type, new: Type, input_symbols: Set[str]) -> Type:
    if not isinstance(old, TensorType) or not isinstance(new, TensorType):
        is_alike = isinstance(old, SequenceType) and not contradicts(old, new)
        return old if is_alike or old == new else new
    if old.shape is None or new.shape is None:
        return new if old.shape is None else evolve(new, shape=old.shape)

    def vagueness(size: Size) -> int:
        return 0 if isinstance(size, int) else 1 if size.symbols <= input_symbols else 2

    pairs = zip(old.shape, new.shape, strict=True)
    return evolve(new, shape=[min(pair, key=vagueness) for pair in pairs])
