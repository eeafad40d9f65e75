"""Parts of a model that irfront carries along without understanding them."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, field, frozen

from irfront import ir, ops
from irfront.errors import Error, printable


@frozen(repr=False)
class RawGraph:
    """An ONNX subgraph as the model had it, with all that it needs to stand in another model.

    It holds no attribute references and no external data.
    """

    serialized: bytes
    """The `GraphProto`."""
    reads: tuple[str, ...]
    """The names that it takes from the graphs around it."""
    opsets: tuple[tuple[str, int], ...]
    """The version of each domain that its nodes are written in."""
    functions: tuple[bytes, ...] = ()
    """The `FunctionProto` of each local function that it calls, directly or not."""

    def __repr__(self) -> str:
        return f"<graph reading ({printable(', '.join(self.reads))})>"


def _as_attributes(given: Mapping[str, Any]) -> ir.Attributes:
    return given if isinstance(given, ir.Attributes) else ir.Attributes(given)


@frozen(kw_only=True)
class Opaque(ir.Op):
    """An operator that irfront does not know, kept by `load(..., strict=False)`.

    Operands: the node's own inputs (`None` where omitted), then one for each name in `captured`,
    constants included. It cannot be run, and no pass folds or merges it.
    """

    family = ir.Family.UNKNOWN

    op_type: str = field(repr=False)
    domain: str = ""  # type: ignore[misc]
    version: int = field(default=1, repr=False)
    """The version of `domain` that the model imported."""
    overload: str = ""
    attributes: ir.Attributes = field(default=ir.Attributes({}), converter=_as_attributes)
    types: tuple[ir.Type, ...] = field(default=(), repr=False)
    """The type of each output."""
    captured: tuple[str, ...] = field(default=(), repr=False)
    """The names that the graphs among the attributes read from outside, each once."""
    guessed: tuple[int, ...] = field(default=(), repr=False)
    """The outputs whose type is only a guess. A rule may give them any type."""

    @property
    def is_pure(self) -> bool:
        return False

    def infer(self, *inputs: ir.Value | None) -> tuple[ir.Type, ...]:
        return self.types

    def retyped(self, operands: Sequence[ir.Slot], inliner: ir.Inliner) -> ir.Op:
        return evolve(self, types=tuple(map(inliner.type, self.types)))

    def compute(self, *inputs: Any) -> Any:
        name = printable(f"{self.domain or 'ai.onnx'}.{self.op_type}")
        raise Error(f"{name} is opaque, so it cannot run: register a class for it and load again")


@frozen(kw_only=True)
class InvalidBranch(ir.Op):
    """The only node of an If branch that cannot be typed for the given sizes.

    Operands: one for each name in `graph.reads`, constants included. Its outputs are the branch's,
    with the types of the other branch. Export writes `graph` in place of the whole branch.
    """

    family = ir.Family.UNKNOWN

    graph: RawGraph = field(repr=False)
    error: str
    types: tuple[ir.Type, ...] = field(repr=False)

    @property
    def is_pure(self) -> bool:
        return False

    def infer(self, *inputs: ir.Value) -> tuple[ir.Type, ...]:
        return self.types

    def compute(self, *inputs: Any) -> Any:
        raise Error(f"the branch that was taken is invalid for these sizes: {self.error}")


def is_invalid(branch: ir.Graph) -> bool:
    """Whether a branch of an If could not be typed."""
    return any(isinstance(node.op, InvalidBranch) for node in branch.nodes)


def guessed_values(graph: ir.Graph) -> set[ir.Value]:
    """The values, also in subgraphs, whose element type follows from a guess for an opaque node."""
    guessed = {value for value in graph.inputs if value.name in graph.metadata.guessed_inputs}
    if guessed or any(isinstance(node.op, Opaque) for node in graph.walk()):
        _collect_guesses(graph, guessed)
    return guessed


def _collect_guesses(graph: ir.Graph, guessed: set[ir.Value]) -> None:
    for node in graph.nodes:
        if isinstance(node.op, Opaque):
            guessed.update(v for k, v in enumerate(node.outputs) if v and k in node.op.guessed)
            continue
        sources = guessed.intersection(node.inputs) if guessed else set()
        for body in node.op.bodies.values():
            guessed.update(_of_same_element_type(body.inputs, sources))
            _collect_guesses(body, guessed)
            sources |= guessed.intersection(body.outputs)
        # The results of these operators have the same type whatever they read.
        if sources and not ir.is_a(node.op, ops.Cast, ops.Shape, ops.Size, ops.ArgMax, ops.ArgMin):
            guessed.update(_of_same_element_type(node.outputs, sources))


def _of_same_element_type(values: Sequence[ir.Slot], sources: set[ir.Value]) -> list[ir.Value]:
    dtypes = {ir.element_type(value.type) for value in sources}
    return [value for value in values if value and ir.element_type(value.type) in dtypes]
