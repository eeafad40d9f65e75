"""How `find`, `keep`, patterns and the commands select operators, by class or by name.

A name is `"Relu"` or, with its domain, `"com.microsoft.Gelu"`. A bare name of ONNX's default
domain means that operator alone. Any other bare name means that name in every domain.
"""

from collections.abc import Iterable
from typing import TypeAlias

from attrs import fields_dict

from irfront.errors import Error, UnknownNameError
from irfront.ir.domain import built_in_class, is_a, is_standard, registry
from irfront.ir.op import Op

OpSelector: TypeAlias = type[Op] | str


def is_selected(op: Op, selector: OpSelector) -> bool:
    """Whether `selector` means `op`. A built-in operator includes its plain subclasses."""
    return selector in names_of(op) if isinstance(selector, str) else is_a(op, selector)


def names_of(op: Op) -> tuple[str, ...]:
    """Every name that means `op`, the shortest of its own first."""
    own, base = _names(op.domain, op.op_type), built_in_class(op)
    return own if base is type(op) else (*own, *_names(base.domain, base.__name__))


def short_name(op: Op) -> str:
    """The name by which messages and listings refer to the operator."""
    return names_of(op)[0]


def classes_named(name: str) -> list[type[Op]]:
    """The built-in and registered classes that `name` means."""
    op_type = name.rpartition(".")[2]
    return [cls for key, cls in registry.items() if key[1] == op_type and name in _names(*key)]


def check_selector(selector: object, ops_in_use: Iterable[Op] = ()) -> None:
    """Raise unless `selector` is an op class, or names a registered operator or one in use."""
    if isinstance(selector, str):
        if not classes_named(selector) and not any(selector in names_of(op) for op in ops_in_use):
            raise UnknownNameError("operator", selector, (_names(*key)[0] for key in registry))
    elif not (isinstance(selector, type) and issubclass(selector, Op)):
        raise Error(f"expected op classes or their names, such as ops.Relu, not {selector!r}")


def as_built_in(op: Op) -> Op:
    """`op` as an instance of its built-in class, if it is of a plain subclass of that."""
    cls = built_in_class(op)
    return op if cls is type(op) else cls(**{name: getattr(op, name) for name in fields_dict(cls)})


def _names(domain: str, op_type: str) -> tuple[str, ...]:
    qualified = f"{domain or 'ai.onnx'}.{op_type}"
    is_namesake = domain and is_standard(registry.get(("", op_type), Op))
    return (qualified,) if is_namesake else (op_type, qualified)
