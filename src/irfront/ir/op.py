"""The base class of operators, and how their methods are called."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from attrs import fields_dict, frozen

from irfront import symbolic
from irfront.errors import Error, ModelError, NotApplicable
from irfront.ir.attributes import Attributes
from irfront.ir.domain import built_in_class, domain_of, is_standard, kinds_of
from irfront.ir.fields import alternatives, field_converters, per_class
from irfront.ir.traits import Family, InputRole, Quantization, Trait

if TYPE_CHECKING:
    from irfront.ir.graph import Graph
    from irfront.ir.inlining import Inliner
    from irfront.ir.node import Node, Slot
    from irfront.ir.term import Term

Perm: TypeAlias = tuple[int, ...]
"""An order of axes, as Transpose takes it."""
StatedShape: TypeAlias = Callable[[int], tuple[int, ...] | None]
"""The shape that the type of an output has in this run, with 0 for sizes that are still open."""

_ABOUT_THE_RESULT = (
    "traits", "track", "input_roles",
    "quantized_operands", "copied_inputs", "index_bounds", "discontinuities",
    "permutable_inputs", "permuted", "reduced_axes",
)  # fmt: skip
"""The members of `Op` that a subclass does not inherit if it computes something else."""


@frozen
class Op:
    """An operator with its attributes. A subclass is a frozen attrs class with ONNX's name.

    It defines `formula`, or `infer` and `compute`, or all three. Their positional parameters are
    the operator's inputs: an optional one defaults to `None`, and a variadic one is `*inputs`.
    Each may also ask for the keyword `outputs`, the number of outputs that the node has.
    """

    _is_generic = True  # A rule for this class suits every subclass, whatever it computes.
    _formula_names: ClassVar[tuple[str, ...]] = ("formula",)

    domain: ClassVar[str] = ""
    """The ONNX domain; the default one is empty."""
    traits: ClassVar[Trait] = Trait.NONE
    """What passes and `verify` may rely on."""
    family: ClassVar[Family] = Family.OTHER
    """Decides its color in drawings, and nothing else."""
    input_roles: ClassVar[Mapping[str, InputRole]] = {}
    """Internal: the role of each input that is not plain data, by the name of its parameter."""

    def formula(self, *inputs: Any, **keywords: Any) -> Any:
        """From a `Term` for each input to the output's term, or a tuple of terms.

        It is the default type rule and kernel, and what `lower` replaces the operator with.
        It may ask for the keyword `b`, the builder, as an operator without inputs has to.
        """
        raise Error(f"{self.op_type} has no formula")

    def infer(self, *inputs: Any, **keywords: Any) -> Any:
        """From input `Value`s to the output's type, or a tuple with each possible output's type.

        Raises `Error` with the cause if the inputs do not suit the operator.
        """
        if formula_source(type(self))[0] is Op:
            raise Error(f"{self.op_type} has no type rule")
        return tuple(value.type for value in self._sketch(inputs, keywords.get("outputs"))[0])

    def compute(self, *inputs: Any, **keywords: Any) -> Any:
        """From input arrays, which it must not modify, to the output or a tuple of outputs.

        A random operator asks for the keyword `rng`, a NumPy generator. One with subgraphs asks
        for `run_body`, which takes a graph and its arguments and returns its results, and may ask
        for `stated_shape`, which gives the shape that the type of an output has in this run.
        One whose arguments do not show the element type of its result asks for `output_dtype`.

        A kernel that asks for `out` may be handed its first input under that name too, if the
        first output has the same type and nothing else needs the array. It may then write to it.
        """
        from irfront.ir.formulas import run_formula

        if formula_source(type(self))[0] is Op:
            raise Error(f"{self.op_type} has no kernel")
        return run_formula(self, inputs, keywords.get("outputs"))

    def canonical(self, *inputs: Any, **keywords: Any) -> "Op":
        """From input `Value`s to the canonical form of this op, such as with axes from 0."""
        return self

    def track(self, *inputs: Any, **keywords: Any) -> Any:
        """From input `Value`s to the symbolic contents of small outputs, or `None`."""
        from irfront.ir.propagation.contents import contents_of

        if not self.is_composite:
            return None
        return tuple(map(contents_of, self._sketch(inputs, keywords.get("outputs"))[0]))

    def macs(self, node: "Node[Any]") -> symbolic.Size | None:
        """The multiply-accumulates of a node of this op, or `None` if they are not known.

        Padding and masked positions count. Those of ONNX's operators that are not made of dot
        products count 0, and `cost` takes the formula of a composite that does not say.
        """
        return 0 if is_standard(built_in_class(self)) else None

    def quantized_operands(self, node: "Node[Any]") -> list[Quantization]:
        """The inputs and outputs of `node` that hold codes, each with its scale and zero point.

        It leaves out those that `Quantization` cannot describe, such as bytes of several codes.
        """
        return []

    def copied_inputs(self, node: "Node[Any]") -> Sequence[int]:
        """Internal: if each output element is a copy of an input element, those inputs' positions.

        An optional input that is omitted stands for 0. A second output may hold indices or a mask.
        """
        return ()

    def permutable_inputs(self, node: "Node[Any]") -> Sequence[int]:
        """Internal: if it works in any order of axes, the positions of the inputs to transpose.

        It is asked only of a node whose inputs and outputs are tensors of known rank.
        """
        if Trait.ELEMENTWISE not in self.traits:
            return ()
        return [k for k, v in enumerate(node.inputs) if v and any(size != 1 for size in v.dims)]

    def permuted(self, perm: Perm, x: "Term", operands: list[Any]) -> "tuple[Op, list[Any]]":
        """Internal: the op and the operands after `x`, once `permutable_inputs` are transposed."""
        return self, operands

    def reduced_axes(self, node: "Node[Any]") -> Sequence[int]:
        """Internal: the axes that a permutable node drops, if its result has a lower rank."""
        return ()

    def index_bounds(self, node: "Node[Any]") -> tuple[symbolic.Size, ...]:
        """Internal: if the second input holds indices, the sizes of the axes that they index."""
        return ()

    def discontinuities(self) -> tuple[float, ...]:
        """Internal: the inputs at which the result is discontinuous, if attributes set them."""
        return ()

    def input_role(self, position: int) -> InputRole:
        """Internal: what the input at `position` is used for."""
        return self.input_roles.get(signature(type(self)).input_name(position), InputRole.DATA)

    def infer_node(self, inputs: "Sequence[Slot]", outputs: int) -> tuple[Any, bool]:
        """Internal: what `infer` gives, and whether a composite's formula is pure on `inputs`."""
        takes = signature(type(self))
        if takes.is_composite and type(self).infer is Op.infer:
            results, is_pure = self._sketch(inputs, outputs)
            return tuple(value.type for value in results), is_pure
        if "outputs" in takes.infer_keywords:
            types = self.infer(*inputs, outputs=outputs)
        else:
            types = self.infer(*inputs)
        try:
            return types, not takes.is_composite or self._sketch(inputs, outputs)[1]
        except NotApplicable:  # Its own type rule takes more than its formula does.
            return types, False

    def _sketch(self, inputs: "Sequence[Slot]", outputs: int | None) -> "tuple[list[Slot], bool]":
        from irfront.ir.formulas import sketch  # It needs `Builder`, which needs this module.

        return sketch(self, inputs, outputs)

    def retyped(self, operands: "Sequence[Slot]", inliner: "Inliner") -> "Op":
        """Internal: this op with the subgraphs or types that it holds fitted to new operands."""
        return self

    @property
    def attributes(self) -> Attributes:
        """A read-only mapping from the name of each field that is set to its value."""
        values = {name: getattr(self, name) for name in field_converters(type(self))}
        given = {name: value for name, value in values.items() if value is not None}
        return Attributes(given, dict.fromkeys(self.bodies, "GRAPH"))

    @property
    def op_type(self) -> str:
        """The operator's name in ONNX."""
        return type(self).__name__

    @property
    def bodies(self) -> "dict[str, Graph]":
        """The subgraphs, by the name of the field that holds each."""
        return {}

    @property
    def is_composite(self) -> bool:
        """Internal: whether its formula defines it. ONNX defines the standard operators."""
        return signature(type(self)).is_composite

    @property
    def runs_as_formula(self) -> bool:
        """Internal: whether the interpreter runs the nodes of its formula in place of a kernel."""
        return type(self).compute is Op.compute and self.is_composite

    @property
    def is_compound(self) -> bool:
        """Internal: whether other nodes compute its outputs, those of a subgraph or a formula."""
        return bool(self.bodies) or self.is_composite

    @property
    def is_pure(self) -> bool:
        """Whether its kernel and subgraphs are pure. `Node.is_pure` covers a formula as well."""
        if "rng" in signature(type(self)).compute_keywords:
            return False
        bodies = self.bodies
        return not bodies or all(node.is_pure for body in bodies.values() for node in body.nodes)

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        """The inputs and keywords of the type rule."""
        if cls.infer is Op.infer:
            return cls._formula_parameters()
        return list(inspect.signature(cls.infer).parameters.values())[1:]

    @classmethod
    def _formula_parameters(cls) -> list[inspect.Parameter]:
        name = formula_source(cls)[1]
        parameters = list(inspect.signature(getattr(cls, name)).parameters.values())
        return parameters[2 if name == "expand" else 1 :]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A new formula for a finished operator replaces the type rule and the kernel as well.
        split = cls.__mro__.index(formula_source(cls)[0]) + 1
        if any(map(_is_finished, cls.__mro__[split:])):
            for name in {"infer", "compute"}.difference(*map(vars, cls.__mro__[:split])):
                setattr(cls, name, getattr(Op, name))
        # What holds for Add need not hold for an operator that only borrows its type rule.
        for name in _ABOUT_THE_RESULT:
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if owner not in kinds_of(cls):
                setattr(cls, name, getattr(Op, name))

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        for name in fields_dict(cls).keys() & {"family", "macs", *_ABOUT_THE_RESULT}:
            raise Error(
                f"{cls.__name__} cannot have a field named {name}, which would hide `Op.{name}`; "
                "to set that member, assign it without an annotation"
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
    nullable: frozenset[int]
    """The positions of the parameters, the variadic one too, whose annotation allows `None`."""
    infer_keywords: frozenset[str]
    compute_keywords: frozenset[str]
    tracks: bool
    is_composite: bool

    def may_omit(self, position: int) -> bool:
        """Whether the input at `position` may be `None`."""
        count = len(self.inputs)
        return self.required <= position < count or min(position, count) in self.nullable

    def input_name(self, position: int) -> str:
        """What the operator calls the input at `position`."""
        if position < len(self.inputs):
            return self.inputs[position]
        return f"{self.variadic or 'input'}[{position - len(self.inputs)}]"


@per_class
def signature(cls: type[Op]) -> Signature:
    """The inputs and keywords that `cls` takes."""
    parameters = cls._parameters()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    variadic = next((p for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    is_composite = has_formula(cls) and not any(map(is_standard, kinds_of(cls)))
    own_keywords = inspect.getfullargspec(cls.compute).kwonlyargs
    return Signature(
        inputs=tuple(p.name for p in named),
        required=sum(p.default is p.empty for p in named),
        variadic=variadic.name if variadic else None,
        nullable=frozenset(
            k for k, p in enumerate(parameters) if NoneType in alternatives(p.annotation)
        ),
        infer_keywords=frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY),
        compute_keywords=frozenset(["outputs"] if cls.compute is Op.compute else own_keywords),
        tracks=is_composite or cls.track is not Op.track,
        is_composite=is_composite,
    )


@per_class
def formula_source(cls: type[Op]) -> tuple[type[Op], str]:
    """The class that `cls` gets its formula from, or else `Op`; and the name of that method."""
    for base in cls.__mro__:
        for name in cls._formula_names:
            if inspect.isfunction(vars(base).get(name)) and "_is_generic" not in vars(base):
                return base, name
    return Op, "formula"


def has_formula(cls: type[Op]) -> bool:
    """Whether `cls` has a formula that may stand for it. A subclass with another kernel has not."""
    owner, name = formula_source(cls)
    if owner is Op:
        return False
    if any(map(is_standard, cls.__mro__)):
        return owner in kinds_of(cls)
    # Beside `expand`, a kernel is defined to be a faster way to the same results.
    return cls.compute is owner.compute or (name == "expand" and not domain_of(owner))


def _is_finished(cls: type) -> bool:
    """Whether `cls` says what it computes, unlike a base that only shares a type rule."""
    return issubclass(cls, Op) and (bool(domain_of(cls)) or formula_source(cls)[0] is not Op)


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
