"""The graph: an immutable list of typed nodes in execution order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from attrs import field, fields, frozen

from irfront import symbolic
from irfront.displayable import Displayable
from irfront.errors import Error, UnknownNameError, quote
from irfront.ir.data import TensorData
from irfront.ir.dtypes import Array
from irfront.ir.node import Node, Origin, Properties, Value
from irfront.ir.op import Op
from irfront.ir.op_names import OpSelector, check_selector, is_selected
from irfront.ir.printer import format_graph
from irfront.ir.types import sizes_in, symbols_in


@frozen
class Note:
    """A doc string and metadata, as ONNX attaches them to models, graphs and values."""

    doc: str = ""
    """The doc string."""
    properties: Properties = ()
    """The metadata, as pairs of key and value."""
    denotations: tuple[str, ...] = ()
    """What a value's type denotes, such as `IMAGE`, and then the types inside it."""
    axis_denotations: tuple[str, ...] = ()
    """What each axis of a value denotes, such as `DATA_BATCH`."""
    quantization: Properties = ()
    """A value's `quantization_annotation`: keys with the names of tensors."""

    SCALE_KEYS: ClassVar = ("SCALE_TENSOR", "ZERO_POINT_TENSOR")
    """Internal: ONNX's keys for a scale and a zero point."""


@frozen
class Metadata:
    """What a model says about itself. Passes keep it, and export writes it back."""

    opsets: Mapping[str, int] = field(factory=dict)
    """The version of each domain that the model imported."""
    ir_version: int = 0
    """The version of the ONNX file format, or 0 for a graph that was built by hand."""
    producer_name: str = ""
    """The tool that wrote the model."""
    producer_version: str = ""
    """The version of that tool."""
    domain: str = ""
    """The model's own namespace, such as `com.example`."""
    model_version: int = 0
    """The version that the model's author gave it."""
    model: Note = Note()
    """The model's doc string and metadata."""
    graph: Note = Note()
    """The graph's doc string and metadata."""
    values: Mapping[str, Note] = field(factory=dict)
    """The notes on values, by name."""
    declared_outputs: Mapping[str, bytes] = field(factory=dict, repr=False)
    """Internal: each output's `TypeProto` in the file, for export to fill in what is not known."""
    quantization_parameters: Mapping[str, TensorData] = field(factory=dict)
    """Internal: the constants that the notes name, which no node need read."""
    fixed_inputs: Mapping[str, TensorData] = field(factory=dict)
    """Internal: the inputs that `specialize` made constants. `verify` feeds the original them."""
    guessed_inputs: frozenset[str] = frozenset()
    """Internal: the inputs that a cut made of values whose type is only a guess."""
    dropped: frozenset[str] = frozenset()
    """Internal: what the model had that irfront does not keep. Export warns that it is missing."""
    source: Path | None = field(default=None, eq=False, repr=False)
    """Internal: the file that the model was loaded from, which no output may replace."""

    def scale_and_zero_point(self, name: str) -> tuple[Array, Array] | None:
        """What the quantization annotation of a value says, as `convert_io` records it."""
        named = dict(self.values.get(name, Note()).quantization)
        scale, zero = (self.quantization_parameters.get(named.get(k, "")) for k in Note.SCALE_KEYS)
        return None if scale is None or zero is None else (scale.read(), zero.read())


@frozen(eq=False, repr=False, slots=False, kw_only=True)
class Graph(Displayable):
    """A typed, immutable dataflow graph. `graph[name]` is the value of that name.

    Get a graph from `load`, a pass or a `Builder`.
    """

    name: str
    """The name of the ONNX graph, or the one given to the `Builder`."""
    inputs: tuple[Value, ...]
    """The values that a run is fed, including those with a default."""
    outputs: tuple[Value, ...]
    """The values that a run returns."""
    nodes: tuple[Node, ...]
    """In an order in which they can run."""
    requirements: tuple[symbolic.Requirement, ...] = ()
    """What the sizes of the inputs must satisfy."""
    assumptions: tuple[symbolic.Requirement, ...] = ()
    """What sizes that depend on data must satisfy; `run` checks each as its sizes appear."""
    defaults: Mapping[str, Value] = field(factory=dict)
    """For each input that a feed may leave out, the constant that stands in."""
    metadata: Metadata = Metadata()
    """What the model says about itself, such as `.opsets`, `.ir_version` and `.producer_name`."""
    removed: Mapping[str, Origin] = field(factory=dict)
    """The origin of each value that a rule replaced by an existing one, by the value's name."""
    _declared: tuple[Value, ...] = ()
    """Constants that can be looked up by name even if no node reads them."""

    def __getitem__(self, name: str) -> Value:
        """The value that has this name."""
        if name not in self._by_name:
            raise UnknownNameError("value", name, self._by_name, remark=self._other_meaning(name))
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        """The names of the values, as with a mapping."""
        return iter(self._by_name)

    @cached_property
    def constants(self) -> tuple[Value, ...]:
        """The constants and weights that are used here or in a subgraph, each once."""
        used: list[Value] = []
        for node in self.nodes:
            used += node.inputs
            for body in node.op.bodies.values():
                used += body.constants
        used += self.outputs
        return tuple(v for v in dict.fromkeys(used) if v is not None and v.data is not None)

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The symbols in the types of the inputs, in the order in which they appear."""
        sizes = (size for value in self.inputs for size in sizes_in(value.type))
        names = (name for s in sizes if not isinstance(s, int) for name in sorted(s.symbols))
        return tuple(dict.fromkeys(names))

    @property
    def constraints(self) -> tuple[symbolic.Requirement, ...]:
        """The requirements and the assumptions together."""
        return (*self.requirements, *self.assumptions)

    def look_up(self, names: str | Value | Iterable[str | Value]) -> list[Value]:
        """The values with these names. A `Value`, even of another graph, stands for its name."""
        several = [names] if isinstance(names, str | Value) else names
        return [self[name.name if isinstance(name, Value) else name] for name in several]

    def node(self, name: str) -> Node[Any]:
        """The node that has this name, here or in a subgraph."""
        found = next((node for node in self.walk() if node.name == name), None)
        if found is None:
            raise UnknownNameError("node", name, (node.name for node in self.walk()))
        return found

    def find(self, op: OpSelector | None = None, *, name: str = "*") -> list[Node[Any]]:
        """The nodes, also in subgraphs, of an operator and with a name that fits a glob pattern.

        `op` is a class or a name, as in `keep`.
        """
        selector = Op if op is None else op
        check_selector(selector, (node.op for node in self.walk()))
        nodes = (n for n in self.walk() if n.name == name or fnmatchcase(n.name, name))
        return [node for node in nodes if is_selected(node.op, selector)]

    def users(self, value: Value | str) -> tuple[Node, ...]:
        """The nodes that read a value, in execution order."""
        return tuple(self._users.get(self[value] if isinstance(value, str) else value, ()))

    def walk(self) -> Iterator[Node]:
        """Every node, each followed by those of its subgraphs."""
        return iter(self._all_nodes)

    def _other_meaning(self, name: str) -> str:
        """What `name` refers to, given that it is no value of this graph."""
        for node in self.walk():
            if node.name == name:
                outputs = ", ".join(quote(value.name) for value in node.outputs if value)
                inner = "" if node in self.nodes else " inside a subgraph"
                return f"that is the name of a node{inner}, which computes {outputs}"
        for node in self.walk():
            for field_name, body in node.op.bodies.items():
                if name in body:
                    return f"that value exists only inside the {field_name} of {node.label}"
        return ""

    @cached_property
    def _all_nodes(self) -> list[Node]:
        nodes = []
        for node in self.nodes:
            nodes.append(node)
            for body in node.op.bodies.values():
                nodes += body._all_nodes
        return nodes

    @cached_property
    def _by_name(self) -> dict[str, Value]:
        computed = (value for node in self.nodes for value in node.outputs if value is not None)
        # Later ones win, since a subgraph's constant may shadow a name of this graph.
        direct = (v for node in self.nodes for v in node.inputs if v and v.data is not None)
        values = (*self.constants, *self._declared, *direct, *self.inputs, *computed, *self.outputs)
        return {value.name: value for value in values}

    @cached_property
    def _users(self) -> dict[Value, list[Node]]:
        users: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                users.setdefault(value, []).append(node)
        return users

    def __getstate__(self) -> dict[str, Any]:
        # Without the cached properties, and with the nodes first so that pickle need not recurse.
        return {"nodes": self.nodes} | {f.name: getattr(self, f.name) for f in fields(Graph)}

    def __str__(self) -> str:
        return format_graph(self)

    def __repr__(self) -> str:
        return f"<Graph {quote(self.name[:60])}: {len(self.nodes):,} nodes>"


def facts_of(graph: Graph) -> symbolic.Facts:
    """What is known of the sizes of a finished graph."""
    return symbolic.Facts(graph.constraints, taken=graph.symbols)


def all_symbols(graph: Graph) -> set[str]:
    """Every symbol in `graph` and its subgraphs, including those that depend on data."""
    types = {value.type for value in graph.inputs}
    names = set[str]().union(*(assumed.symbols for assumed in graph.assumptions))
    for node in graph.nodes:
        types.update(value.type for value in node.outputs if value is not None)
        for body in node.op.bodies.values():
            names |= all_symbols(body)
    return names.union(*map(symbols_in, types))


def nodes_needed_for(wanted: Iterable[Value], nodes: Sequence[Node]) -> list[Node]:
    """Those of `nodes` that the `wanted` values depend on, in the same order."""
    needed = set(wanted)
    found = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(filter(None, node.inputs))
            found.append(node)
    return found[::-1]


def require_graphs(*arguments: object) -> None:
    """Guard a public function, as a path or a `ModelProto` is easily passed by mistake."""
    for argument in arguments:
        if not isinstance(argument, Graph):
            raise Error(
                f"this needs a Graph, as `load` returns it, not a {type(argument).__name__}"
            )
