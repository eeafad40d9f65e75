"""Finds the numbers and operators that a rule's code mentions, so that variants can aim at them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType

from attrs import frozen

from irfront import ir
from irfront.ops.domains import ONNX
from irfront.passes.rewriter.rules import Rule

_MAX_ITEMS = 2000


@frozen
class Hints:
    """What a rule may treat specially."""

    integers: tuple[int, ...] = ()
    floats: tuple[float, ...] = ()
    operators: tuple[type[ir.Op], ...] = ()


def hints_in(rule: object) -> Hints:
    """The hints in a rule, a tuple of rules or a function."""
    items = list(islice(_mentioned(rule), _MAX_ITEMS))
    names = {item for item in items if isinstance(item, str)}
    classes = tuple({item for item in items if isinstance(item, type) and issubclass(item, ir.Op)})
    operators = {c for c in ONNX.operators if c.__name__ in names or issubclass(c, classes)}
    return Hints(
        tuple(sorted({item for item in items if type(item) is int and 4 < item <= 4096})),
        tuple(sorted({item for item in items if type(item) is float and 1e-9 < abs(item) < 1e5})),
        tuple(sorted(operators, key=lambda cls: cls.__name__)),
    )


def _mentioned(start: object) -> Iterator[object]:
    """All that can be reached through closures, literals and globals of the same module."""
    reached, seen = [start], set[int]()
    for item in reached:
        if id(item) in seen:
            continue
        seen.add(id(item))
        yield item
        match item:
            case Rule():
                reached += [*item.roots, item.function]
            case partial():
                reached += [item.func, item.args]
            case CodeType():
                reached += [*item.co_consts, *item.co_names]
            case tuple() | list() | set() | frozenset() | dict() if len(item) < 200:
                reached += item
            case FunctionType():
                reached += [item.__code__, item.__defaults__]
                for cell in item.__closure__ or ():
                    with suppress(ValueError):  # The variable is not set yet.
                        reached.append(cell.cell_contents)
                for used in map(item.__globals__.get, item.__code__.co_names):
                    if not isinstance(used, FunctionType) or used.__module__ == item.__module__:
                        reached.append(used)
