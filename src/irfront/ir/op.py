"""The base class of operators, and the registry in which the importer finds them."""

import inspect
from collections.abc import Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from attrs import frozen

from irfront.errors import Error, ModelError
from irfront.ir.fields import alternatives, field_converters, per_class

if TYPE_CHECKING:
    from irfront.ir.graph import Graph


@frozen
class Op:
    """An operator with its attributes. A subclass is a frozen attrs class with ONNX's name.

    It defines `infer` and `compute`. Their positional parameters are the operator's inputs:
    an optional one defaults to `None`, and a variadic one is `*inputs`. Either may also ask for
    the keyword `outputs`, the number of outputs that the node has.
    """

    domain: ClassVar[str] = ""
    """The ONNX domain; the default one is empty."""

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """From input `Value`s to the output's type, or a tuple with each possible output's type.

        Raises `Error` with the cause if the inputs do not suit the operator.
        """
        raise Error(f"{self.op_type} has no type rule")

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        """From input arrays, which it must not modify, to the output or a tuple of outputs.

        A random operator asks for the keyword `rng`, a NumPy generator. One with subgraphs asks
        for `run_body`, which takes a graph and its arguments and returns its results, and may ask
        for `stated_shape`, which gives the shape that the type of an output has in this run.
        One whose arguments do not show the element type of its result asks for `output_dtype`.

        A kernel that asks for `out` may be handed its first input under that name too, if the
        first output has the same type and nothing else needs the array. It may then write to it.
        """
        raise Error(f"{self.op_type} has no kernel")

    def canonical(self, *args: Any, **kwargs: Any) -> "Op":
        """From input `Value`s to the one spelling of this op, such as with axes counted from 0."""
        return self

    def track(self, *args: Any, **kwargs: Any) -> Any:
        """From input `Value`s to the symbolic contents of small outputs, or `None`."""
        return None

    @property
    def op_type(self) -> str:
        """The operator's name in ONNX."""
        return type(self).__name__

    @property
    def bodies(self) -> "dict[str, Graph]":
        """The subgraphs, by the name of the field that holds each."""
        return {}

    @property
    def is_pure(self) -> bool:
        """Whether equal inputs are sure to give equal outputs."""
        return "rng" not in signature(type(self)).compute_keywords and all(
            node.op.is_pure for body in self.bodies.values() for node in body.nodes
        )

    def __attrs_post_init__(self) -> None:
        for name, convert in field_converters(type(self)).items():
            try:
                object.__setattr__(self, name, convert(getattr(self, name)))
            except Error as error:
                raise ModelError(f"{self.op_type}: {name} {error}") from None


@frozen
class Signature:
    """What the methods of an op class take, read from their parameters."""

    inputs: tuple[str, ...]
    required: int
    variadic: str | None
    variadic_may_be_omitted: bool
    infer_keywords: frozenset[str]
    compute_keywords: frozenset[str]
    tracks: bool

    def input_name(self, position: int) -> str:
        """What the operator calls the input at `position`."""
        if position < len(self.inputs):
            return self.inputs[position]
        return f"{self.variadic or 'input'}[{position - len(self.inputs)}]"


@per_class
def signature(cls: type[Op]) -> Signature:
    """The inputs and keywords that `cls` takes."""
    _, *parameters = inspect.signature(cls.infer).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    variadic = next((p for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    return Signature(
        inputs=tuple(p.name for p in named),
        required=sum(p.default is p.empty for p in named),
        variadic=variadic.name if variadic else None,
        variadic_may_be_omitted=bool(variadic and NoneType in alternatives(variadic.annotation)),
        infer_keywords=frozenset(inspect.getfullargspec(cls.infer).kwonlyargs),
        compute_keywords=frozenset(inspect.getfullargspec(cls.compute).kwonlyargs),
        tracks=cls.track is not Op.track,
    )


def call_kernel(op: Op, arguments: Sequence[Any], **offered: Any) -> list[Any]:
    """The results of `op.compute`, given those of the `offered` keywords that it asks for."""
    keywords = signature(type(op)).compute_keywords
    if keywords:
        results = op.compute(*arguments, **{k: offered[k] for k in keywords if k in offered})
    else:
        results = op.compute(*arguments)
    return as_results(results)


def as_results(results: Any) -> list[Any]:
    """What a kernel returned, as a list with an entry for each output."""
    # NumPy hands back a scalar in place of an array of rank 0.
    return [
        np.asarray(result) if isinstance(result, np.generic) else result
        for result in (results if type(results) is tuple else (results,))
    ]


OpClass = TypeVar("OpClass", bound=type[Op])

registry: dict[tuple[str, str], type[Op]] = {}


def standard_name(op: Op) -> str:
    """The name of one of ONNX's own operators. It is empty for an opaque or a custom namesake."""
    return op.op_type if registry.get(("", op.op_type)) is type(op) else ""


def register(cls: OpClass) -> OpClass:
    """Let `load` read nodes of `cls.domain` that are named like `cls`. Use it as a decorator.

    Registering a name again replaces its class, so that a notebook cell can be run twice.
    """
    if not (isinstance(cls, type) and issubclass(cls, Op)):
        raise Error(f"{cls!r} cannot be registered: it must be a frozen attrs subclass of Op")
    existing = registry.get((cls.domain, cls.__name__), cls)
    if existing is not cls and existing.__module__.startswith("irfront."):
        raise Error(f"{cls.__name__} is built in: give your operator a `domain` of its own")
    registry[cls.domain, cls.__name__] = cls
    return cls
