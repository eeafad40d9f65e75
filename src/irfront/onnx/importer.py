"""From an ONNX model to a typed graph."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import GraphProto, NodeProto

from irfront.errors import ModelError, quote
from irfront.ir.builder import Builder
from irfront.ir.dims import Size
from irfront.ir.graph import Graph
from irfront.ir.node import Origin, Value
from irfront.onnx.inputs import input_types
from irfront.onnx.metadata import read_metadata, read_note
from irfront.onnx.operators import Operators
from irfront.onnx.ordering import in_running_order
from irfront.onnx.reading import ModelFile, Source, read_model


def load(
    source: Source,
    *,
    shapes: Mapping[str, Iterable[Size | str]] | None = None,
    dims: Mapping[str, Size | str] | None = None,
    strict: bool = True,
    freeze_defaults: bool = False,
) -> Graph:
    """Read a model from a path, bytes, a binary file or a `ModelProto`, which is left unchanged.

    `shapes={"x": ("n", 3, 224, 224)}` replaces an input's shape, and `dims={"batch": 1}` pins
    symbols. `strict=False` keeps unknown operators as `ops.Opaque`. An initializer that is also
    an input is a default that a feed may override; `freeze_defaults` makes it a constant.
    """
    file = read_model(source)
    model, graph = file.proto, file.proto.graph
    metadata = read_metadata(model)
    operators = Operators(metadata.opsets, file)
    operators.require_supported(graph.node)

    b = Builder(graph.name or "main")
    b.names.taken.update(name for node in graph.node for name in node.output)
    scope = _Scope(b, file, operators)
    constants = scope.read_initializers(graph)
    # Before IR version 4, every weight had to be listed as an input.
    frozen = freeze_defaults or model.ir_version < 4
    inputs = [value for value in graph.input if not (frozen and value.name in constants)]
    for name, type_ in input_types(inputs, shapes or {}, dims or {}).items():
        scope.define(name, b.input(name, type_, default=constants.pop(name, None)))
    for name, constant in constants.items():
        scope.define(name, constant)
    scope.add_nodes(graph.node)
    outputs = [scope.output(value.name) for value in graph.output]
    declared = [value for value in scope.values.values() if value.data is not None]
    return b.finish(outputs, metadata=metadata, declared=declared)


class _Scope:
    """The names of one ONNX graph, and the builder that its nodes go to."""

    def __init__(self, b: Builder, file: ModelFile, operators: Operators) -> None:
        self.values: dict[str, Value] = {}
        self._b = b
        self._file = file
        self._operators = operators

    def read_initializers(self, graph: GraphProto) -> dict[str, Value]:
        dense = [(t.name, self._file.tensor(t)) for t in graph.initializer]
        sparse = [(t.values.name, self._file.sparse_tensor(t)) for t in graph.sparse_initializer]
        constants: dict[str, Value] = {}
        for name, data in dense + sparse:
            if name in constants:
                raise ModelError(f"two initializers are named {quote(name)}")
            constants[name] = self._b.constant(data, name=name)
        return constants

    def define(self, name: str, value: Value) -> None:
        if self.values.setdefault(name, value) is not value:
            raise ModelError(f"{quote(name)} is defined twice")

    def output(self, name: str) -> Value:
        if name not in self.values:
            raise ModelError(f"nothing defines the output {quote(name)}")
        return self.values[name]

    def add_nodes(self, nodes: Sequence[NodeProto]) -> None:
        for position, node in enumerate(nodes):
            try:
                inputs = tuple([self.values[name] if name else None for name in node.input])
            except KeyError:
                return self.add_nodes(in_running_order(nodes[position:], self.values))
            self._add_node(node, inputs)
        return None

    def _add_node(self, node: NodeProto, inputs: tuple[Value | None, ...]) -> None:
        name = self._b.node_names.fresh(node.name or next(filter(None, node.output), node.op_type))
        note = read_note(node)
        self._b.origin = Origin((name,), doc=note.doc, properties=note.properties)
        operator = self._operators.find(node.domain, node.op_type)
        if operator is not None:
            for value in self._operators.emit(self._b, operator, node, inputs, name):
                if value is not None:
                    self.define(value.name, value)
