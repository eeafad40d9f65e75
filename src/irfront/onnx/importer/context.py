"""The importer's state: for the whole model, for one scope and for one node."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property

from attrs import Factory, define, field
from onnx import FunctionProto, GraphProto, NodeProto, TypeProto

from irfront import ir, symbolic
from irfront.errors import ModelError, printable, quote
from irfront.onnx.importer.declared_types import TypeHints
from irfront.onnx.importer.preflight import check_depth
from irfront.onnx.importer.toposort import early_names, free_names
from irfront.onnx.importer.type_guesses import TypeGuesser
from irfront.onnx.operators import Operators, ResolvedNode
from irfront.onnx.protos.strings import as_text
from irfront.ops.type_rules.widening import Widening

_MOST_SHOWN = 3


class WarningKind(Enum):
    """The message of each kind of warning, with `{}` for the cases."""

    NEWER_IR = (
        "the model has IR version {}, which is newer than irfront knows; whatever that version "
        "adds to the file format is ignored"
    )
    NONSTANDARD = "the model breaks the ONNX specification, and is read as ONNX Runtime does: {}"
    FORCED_SYMBOL = "the model does not take every size that `shapes` leaves open: {}"
    WRONG_TYPE = "the model declares wrong types, which are ignored: {}"
    GUESSED_TYPE = (
        "opaque nodes have outputs without a declared type, so types from there on rest on "
        "guesses: {}. Declare these in the model's value_info, or register classes for the "
        "operators. Until then, passes leave the nodes that read them alone."
    )
    LEFT_OPAQUE = "some of ONNX Runtime's operators cannot be read, and are left opaque: {}"
    OWN_FUNCTION = (
        "the model's own functions are inlined where the registered class of the same name is not "
        "shown to compute the same: {}"
    )
    AMBIGUOUS_NAME = (
        "a subgraph reads {} before defining it, which is taken to mean the outer value of that "
        "name"
    )


class Diagnostics:
    """The distinct cases of each kind of warning, in the order they were found."""

    def __init__(self) -> None:
        self._cases: defaultdict[WarningKind, dict[str, None]] = defaultdict(dict)

    def add(self, kind: WarningKind, case: str) -> None:
        """Record one case, as a phrase that fits into the message of its kind."""
        self._cases[kind][case] = None

    def messages(self) -> list[str]:
        """One message for each kind, with its first few cases."""
        return [kind.value.format(_first_few([*cases])) for kind, cases in self._cases.items()]


def _first_few(cases: list[str]) -> str:
    more = f"; and {len(cases) - _MOST_SHOWN} more" if len(cases) > _MOST_SHOWN else ""
    return "; ".join(cases[:_MOST_SHOWN]) + more


class NameAllocator:
    """Keeps names unique. Each name of the model is given out once, and never invented."""

    def __init__(self, pool: ir.Names, own: Iterable[str], *, reserved: Iterable[str] = ()) -> None:
        """The `reserved` names are not handed out at all."""
        self._pool = pool
        self._own = frozenset(own)
        self._unclaimed = set(self._own).difference(reserved)
        self._claimed: list[str] = []
        pool.taken.update(self._unclaimed, reserved)

    def claim(self, wanted: str) -> str:
        """`wanted`, or else a name like it."""
        if wanted in self._unclaimed:
            self._unclaimed.remove(wanted)
        else:
            wanted = self._pool.fresh(wanted)
        self._claimed.append(wanted)
        return wanted

    def invent(self, hint: str) -> str:
        """A name like `hint` for something that has none in the model."""
        return self._pool.fresh(hint) if hint in self._own else self.claim(hint)

    def mark(self) -> int:
        """A token for `release`."""
        return len(self._claimed)

    def release(self, mark: int) -> None:
        """Free the names claimed since `mark`, so that a subgraph can be imported again."""
        self._unclaimed.update(self._claimed[mark:])
        del self._claimed[mark:]


@define
class ModelContext:
    """What all the scopes of one model share."""

    strict: bool
    value_names: NameAllocator
    node_names: NameAllocator
    emit_nodes: "Callable[[Scope, Sequence[ResolvedNode]], None]"
    """The dispatcher, through which subgraphs and function bodies recurse."""
    hints: TypeHints = Factory(TypeHints)
    diagnostics: Diagnostics = Factory(Diagnostics)
    widenings: dict[tuple[str, ...], Widening] = Factory(dict)
    """The carried types of each loop, by the loop's path."""
    guessed: set[ir.Value] = Factory(set)
    """The values whose types depend on a guess about an opaque node."""
    verdicts: dict[Hashable, bool] = Factory(dict)
    """For each kind of call of a function, whether its registered class computes the same."""
    once_empty: set[tuple[tuple[str, ...], int]] = Factory(set)
    """The path and position of each Concat operand that was typed as empty and left out."""


@define(slots=False)
class Scope:
    """The names of one ONNX graph or function, and the builder that its nodes go to."""

    model: ModelContext
    b: ir.Builder
    proto: GraphProto | FunctionProto
    operators: Operators
    outer: Mapping[str, ir.Slot] = Factory(dict)
    """The values that it reads from outside. It may define their names anew."""
    path: tuple[str, ...] = ()
    """A step for each subgraph and call around it. It stays the same when a body is retyped."""
    prefix: str = ""
    """What the names in an inlined function start with."""
    functions: tuple[str, ...] = ()
    """The functions that it is inlined from, outermost first."""
    result_names: dict[str, str] = field(init=False, factory=dict)
    """The caller's name for each result of an inlined function."""
    symbols: dict[str, symbolic.Size] = field(init=False, factory=dict)
    """What the dim names in the declared types of opaque outputs stand for."""

    def __attrs_post_init__(self) -> None:
        check_depth(len(self.path))
        self.values: dict[str, ir.Slot] = {"": None, **self.outer}
        self._shadowable = set(self.outer)

    @cached_property
    def declared(self) -> dict[str, TypeProto]:
        """The types that the model states for names of this scope."""
        outputs = self.proto.output if isinstance(self.proto, GraphProto) else ()
        infos = (*self.proto.value_info, *outputs)
        return {as_text(info.name): info.type for info in infos if info.type.WhichOneof("value")}

    @cached_property
    def guesser(self) -> TypeGuesser:
        """Types the opaque outputs that the model declares no type for."""
        return TypeGuesser(self.proto.node, self.operators, self.values, self.declared)

    def read_initializers(self, graph: GraphProto) -> dict[str, ir.Value]:
        """The constants of `graph` by their ONNX names, which are not defined yet."""
        file = self.operators.file
        dense = [(as_text(t.name), file.tensor(t)) for t in graph.initializer]
        sparse = [(as_text(t.values.name), file.sparse_tensor(t)) for t in graph.sparse_initializer]
        constants: dict[str, ir.Value] = {}
        for name, data in dense + sparse:
            if name in constants:
                raise ModelError(f"two initializers are named {quote(name)}")
            if name:
                constants[name] = self.b.constant(data, name=self.name_for(name))
        return constants

    def name_for(self, name: str) -> str:
        """The unique name in the graph for this scope's value `name`."""
        if not self.path:
            return name
        return self.result_names.pop(name, "") or self.model.value_names.claim(self.prefix + name)

    def define(self, name: str, value: ir.Slot) -> None:
        """Let `name` stand for `value` from here on."""
        if name in self.values:
            if name not in self._shadowable:
                raise ModelError(f"{quote(name)} is defined twice" if name else "a name is empty")
            self._shadowable.remove(name)
        self.values[name] = value

    def outputs_of(self, graph: GraphProto) -> list[ir.Value]:
        """The values that `graph` returns."""
        names = [as_text(info.name) for info in graph.output]
        for name in names:
            if self.values.get(name) is None:
                raise ModelError(f"nothing defines the output {quote(name)}")
        return [self.values[name] for name in names]

    def read_by(self, graph: GraphProto) -> dict[str, ir.Slot]:
        """The values of this scope that a subgraph reads."""
        free, early = free_names(graph), early_names(graph)
        # A name that it reads and then defines is either an outer one, or its nodes are unsorted.
        if len(early) > len(free) and all(name in self.values for name in early):
            for name in sorted({*early}.difference(free)):
                self.model.diagnostics.add(WarningKind.AMBIGUOUS_NAME, quote(name))
            free = early
        return {name: self.values[name] for name in free}

    def emit_nodes(self, nodes: Sequence[NodeProto]) -> None:
        """Emit `nodes`, which need not be in topological order."""
        self.model.emit_nodes(self, self.operators.resolve(nodes))


@define
class NodeContext:
    """An ONNX node with its scope, its input values, and the names that it gets in the graph."""

    scope: Scope
    proto: NodeProto
    name: str
    inputs: Sequence[ir.Slot]
    outputs: Sequence[str | None]
    """`None` stands for an omitted output."""

    @property
    def path(self) -> tuple[str, ...]:
        """A key for this node that is unique in the model."""
        return (*self.scope.path, as_text(next(filter(None, self.proto.output), self.name)))

    @property
    def label(self) -> str:
        """How messages name this node."""
        return f"{printable(as_text(self.proto.op_type))} {quote(self.name)}"

    def emit(self, op: ir.Op, *inputs: ir.Slot) -> Sequence[ir.Slot]:
        """Emit `op` as this node."""
        return self.scope.b.emit_many(op, *inputs, outputs=self.outputs, name=self.name)

    def error(self, problem: object) -> ModelError:
        """The error for a node that is malformed whatever its inputs are."""
        return ModelError(f"{self.label}: {problem}")

    def warn(self, problem: str) -> None:
        """Report that this node breaks the specification, and how it is read."""
        self.scope.model.diagnostics.add(WarningKind.NONSTANDARD, f"{self.label} {problem}")
