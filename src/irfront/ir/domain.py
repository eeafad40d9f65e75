"""Domains of built-in operators, and the registry in which the importer finds any operator."""

from __future__ import annotations

from inspect import getattr_static
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

from attrs import field, fields_dict, frozen

from irfront.errors import Error
from irfront.ir.fields import per_class

if TYPE_CHECKING:
    from irfront.ir.op import Op

OpT = TypeVar("OpT", bound="Op")
OpClass = TypeVar("OpClass", bound="type[Op]")

registry: dict[tuple[str, str], type[Op]] = {}
"""The class for each domain and name: the built-in one, unless a user's has replaced it."""

_built_in: dict[type, Domain] = {}


@frozen(eq=False, repr=False)
class Domain:
    """A set of built-in operators. Making one registers them."""

    name: str
    version: int
    """The opset that the classes follow. A newer onnx package does not change it."""
    operators: tuple[type[Op], ...]
    is_standard: bool = field(default=False, kw_only=True)
    """Whether ONNX specifies it. A user's class cannot replace an operator of such a domain."""

    def __attrs_post_init__(self) -> None:
        for cls in self.operators:
            _built_in[cls] = self
            registry[cls.domain, cls.__name__] = cls

    def __repr__(self) -> str:
        return f"<Domain {self.name or 'ai.onnx'}: {len(self.operators)} operators>"


def operators_in(*modules: ModuleType) -> tuple[type[Op], ...]:
    """The classes that these modules list in `__all__`."""
    return tuple(getattr(module, name) for module in modules for name in module.__all__)


def register(cls: OpClass) -> OpClass:
    """Let `load` read nodes of `cls.domain` that are named like `cls`. Use it as a decorator.

    Registering a name again replaces its class, so that a notebook cell can be run twice.
    Only ONNX's own operators cannot be replaced.
    """
    from irfront.ir.op import Op

    if not (isinstance(cls, type) and issubclass(cls, Op)):
        raise Error(f"{cls!r} cannot be registered: it must be a frozen attrs subclass of Op")
    existing = registry.get((cls.domain, cls.__name__), cls)
    if existing is not cls and is_standard(existing):
        raise Error(f"{cls.__name__} is built in: give your operator a `domain` of its own")
    registry[cls.domain, cls.__name__] = cls
    return cls


def domains() -> list[Domain]:
    """The domains that have operators, in the order in which they were made."""
    return list(dict.fromkeys(_built_in.values()))


def domain_of(cls: type) -> Domain | None:
    """The domain that lists `cls`, or `None` for a user's class."""
    return _built_in.get(cls)


def is_standard(cls: type) -> bool:
    """Whether `cls` is one of ONNX's own operators, and not a subclass or a namesake."""
    return cls in _built_in and _built_in[cls].is_standard


def standard_op(op_type: str, **fields: Any) -> Op:
    """An operator of ONNX's default domain by its name, for the layers below `ops/`."""
    return registry["", op_type](**fields)


@per_class
def kinds_of(cls: type) -> frozenset[type]:
    """The classes whose rules and traits hold for `cls`.

    These are its bases, less any built-in operator that it redefines and that operator's family.
    """
    kinds = set(cls.__mro__)
    for base in cls.__mro__[1:]:
        if base in _built_in and _redefines(cls, base):
            kinds -= {each for each in base.__mro__ if not vars(each).get("_is_generic")}
    return frozenset(kinds)


def _redefines(cls: type, base: type) -> bool:
    """Whether `cls` has another domain, formula or kernel, or overrides what the kernel calls."""
    generic = (each for each in base.__mro__ if vars(each).get("_is_generic"))
    harmless = {"dtypes", *fields_dict(base), *(name for each in generic for name in vars(each))}
    helpers = (name for name in dir(base) if name not in harmless and not name.startswith("__"))
    return any(
        getattr_static(cls, name, None) != getattr_static(base, name, None)
        for name in ("domain", "compute", "expand", "formula", *helpers)
    )


def built_in_class(op: Op) -> type[Op]:
    """The key of `op` in a table of operators: its class, or the built-in one that it is."""
    return _built_in_class(type(op))


@per_class
def _built_in_class(cls: type[Op]) -> type[Op]:
    return next((base for base in cls.__mro__ if base in _built_in and base in kinds_of(cls)), cls)


def is_a(op: Op, *classes: type[OpT]) -> TypeGuard[OpT]:
    """Like `isinstance`, but false for a subclass that redefines a built-in operator."""
    return not kinds_of(type(op)).isdisjoint(classes)
