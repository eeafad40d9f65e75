"""Resolves the names within one graph or function, and sends each node where it is built."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat

from attrs import Factory, define, evolve, frozen
from onnx import FunctionProto, GraphProto, NodeProto, TypeProto

from irfront.errors import ModelError, quote
from irfront.ir.builder import Builder
from irfront.ir.inference import Rejection
from irfront.ir.node import Origin, Slot, Value
from irfront.onnx.importer.control import emit_control
from irfront.onnx.importer.functions import inline, inline_schema
from irfront.onnx.importer.naming import Namer
from irfront.onnx.importer.nodes import Names, check_inputs, emit_plain
from irfront.onnx.importer.opaque import emit_opaque
from irfront.onnx.importer.preflight import check_depth, unsupported_error
from irfront.onnx.importer.sites import Site
from irfront.onnx.importer.toposort import early_names, free_names, in_running_order, names_read
from irfront.onnx.importer.type_hints import Hints, some_of
from irfront.onnx.operators import Entry, Function, Operator, Operators
from irfront.onnx.protos.metadata import read_note
from irfront.ops.support.typing.widening import Widening
from irfront.symbolic.dims import Size

_UNDEFINED = object()


@define
class Job:
    """What all the scopes of one load share."""

    strict: bool
    value_names: Namer
    node_names: Namer
    hints: Hints = Factory(Hints)
    widenings: dict[tuple[str, ...], Widening] = Factory(dict)
    guessed: set[Value] = Factory(set)
    """The values whose types rest on a guess about an opaque node."""
    guesses: dict[str, str] = Factory(dict)
    ambiguous: dict[str, None] = Factory(dict)

    def warnings(self, contradictions: Sequence[str]) -> Iterator[str]:
        """What the user should know about the load: one message for each kind of doubt."""
        if contradictions:
            yield f"the model declares wrong types, which are ignored: {some_of(contradictions)}"
        if self.guesses:
            yield (
                "opaque nodes have outputs without a declared type, so types from there on rest "
                f"on guesses: {some_of(list(self.guesses.values()))}. Declare these in the "
                "model's value_info, or register classes for the operators."
            )
        if self.ambiguous:
            yield (
                f"a subgraph reads {some_of([*map(quote, self.ambiguous)])} before defining it, "
                "which is taken to mean the outer value of that name"
            )


@frozen
class Place:
    """Where a scope lies within the model."""

    operators: Operators
    path: tuple[str, ...] = ()
    """A step for each subgraph and call around it, which is the same in every attempt."""
    prefix: str = ""
    functions: tuple[str, ...] = ()


class Scope:
    """The names of one ONNX graph or function, and the builder that its nodes go to."""

    def __init__(
        self,
        b: Builder,
        job: Job,
        place: Place,
        proto: GraphProto | FunctionProto,
        outer: Mapping[str, Slot] | None = None,
    ) -> None:
        """The scope starts out with the values in `outer`, whose names it may define anew."""
        check_depth(len(place.path))
        self.b = b
        self.job = job
        self.place = place
        self.values: dict[str, Slot] = {"": None, **(outer or {})}
        self.promised: dict[str, str] = {}
        """The names that a caller has chosen for the results of a function."""
        self.symbols: dict[str, Size] = {}
        """What the names in the declared types of opaque outputs stand for."""
        self._proto = proto
        self._shadowable = set(outer or ())

    def nested(
        self,
        b: Builder,
        step: str,
        proto: GraphProto | FunctionProto,
        outer: Mapping[str, Slot],
        place: Place | None = None,
    ) -> "Scope":
        """The scope of a subgraph or call, which `step` tells from the others in this scope."""
        path = (*self.place.path, step)
        return Scope(b, self.job, evolve(place or self.place, path=path), proto, outer)

    @cached_property
    def declared(self) -> dict[str, TypeProto]:
        """The types that the model states for names of this scope."""
        outputs = self._proto.output if isinstance(self._proto, GraphProto) else ()
        infos = (*self._proto.value_info, *outputs)
        return {info.name: info.type for info in infos if info.type.WhichOneof("value")}

    def read_initializers(self, graph: GraphProto) -> dict[str, Value]:
        """The constants of `graph` by their ONNX names, which are not defined yet."""
        file = self.place.operators.file
        dense = [(t.name, file.tensor(t)) for t in graph.initializer]
        sparse = [(t.values.name, file.sparse_tensor(t)) for t in graph.sparse_initializer]
        constants: dict[str, Value] = {}
        for name, data in dense + sparse:
            if name in constants:
                raise ModelError(f"two initializers are named {quote(name)}")
            if name:
                constants[name] = self.b.constant(data, name=self.name_for(name))
        return constants

    def name_for(self, name: str) -> str:
        """What the value that this scope calls `name` is called in the graph."""
        if not self.place.path:
            return name
        return self.promised.pop(name, "") or self.job.value_names.claim(self.place.prefix + name)

    def define(self, name: str, value: Slot) -> None:
        """Let `name` stand for `value` from here on."""
        if name in self.values:
            if name not in self._shadowable:
                raise ModelError(f"{quote(name)} is defined twice" if name else "a name is empty")
            self._shadowable.remove(name)
        self.values[name] = value

    def output(self, name: str) -> Value:
        """The value that a graph returns as `name`."""
        value: Value | None = self.values.get(name)
        if value is None:
            raise ModelError(f"nothing defines the output {quote(name)}")
        return value

    def read_by(self, graph: GraphProto) -> dict[str, Slot]:
        """The values of this scope that a subgraph reads."""
        free, early = free_names(graph), early_names(graph)
        # A name that it reads and then defines is either an outer one, or its nodes are unsorted.
        if len(early) > len(free) and all(name in self.values for name in early):
            self.job.ambiguous.update(dict.fromkeys(sorted({*early}.difference(free))))
            free = early
        return {name: self.values[name] for name in free}

    def add_nodes(self, nodes: Iterable[NodeProto]) -> None:
        """Build `nodes`, which need not be in running order."""
        self.add_entries(self.place.operators.resolve(nodes))

    def add_entries(self, entries: Sequence[Entry]) -> None:
        """Build nodes whose operators are looked up already."""
        values = self.values
        for position, entry in enumerate(entries):
            node, operator = entry[:2]
            is_plain = type(operator) is Operator and operator.is_plain
            inputs = tuple(map(values.get, node.input[:], repeat(_UNDEFINED)))
            if _UNDEFINED in inputs or not (is_plain or values.keys() >= {*names_read(node)}):
                rest = [entry[0] for entry in entries[position:]]
                return self.add_nodes(in_running_order(rest, values))
            self._add(entry, inputs)
        return None

    def _add(self, entry: Entry, inputs: Sequence[Slot]) -> None:
        b, job, place = self.b, self.job, self.place
        node, operator, name, outputs = entry
        if type(operator) is Operator and operator.schema and not any(outputs):
            return  # ONNX's own operators have no effect but their outputs.
        if name:
            name = job.node_names.claim(place.prefix + name)
        else:
            name = job.node_names.invent(place.prefix + next(filter(None, outputs), node.op_type))
        if node.doc_string or node.metadata_props:
            note = read_note(node)
            b.origin = Origin((name,), (), place.functions, note.doc, note.properties)
        else:
            b.origin = Origin((name,), (), place.functions)
        names: Names = outputs
        if place.path or "" in outputs:
            names = [self.name_for(output) if output else None for output in outputs]
        if type(operator) is Operator and operator.is_plain and not job.guessed:
            results = emit_plain(b, operator, place.operators.file, node, inputs, names, name)
        else:
            results = self._emit(Site(self, node, name, inputs, names), operator)
        for output, value in zip(outputs, results, strict=False):
            if output and value is not None:
                self.define(output, value)

    def _emit(self, site: Site, operator: Operator | Function | None) -> Sequence[Slot]:
        job, node, operators = self.job, site.node, self.place.operators
        if operator is None:
            if job.strict:
                raise unsupported_error({operators.describe_missing(node): [site.name]})
            return emit_opaque(site)
        if isinstance(operator, Function):
            return inline(site, operator)
        is_guess = job.guessed and any(self.values[n] in job.guessed for n in names_read(node))
        origin = self.b.origin
        try:
            if operator.is_plain:
                arguments = (node, site.inputs, site.outputs, site.name)
                results = emit_plain(self.b, operator, operators.file, *arguments)
            elif operator.cls is None:
                return inline_schema(site, operator)
            else:
                results = emit_control(site, operator)
        except Rejection:
            if not is_guess:
                raise
            check_inputs(operator, node, site.inputs, site.name)
            self.b.origin = origin
            return emit_opaque(site)  # The guess may be what is wrong.
        if is_guess:
            job.guessed.update(filter(None, results))
        return results
