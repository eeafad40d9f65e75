"""From an ONNX model to a typed graph."""

import warnings
from collections.abc import Iterable, Mapping

from attrs import evolve

from irfront.errors import ModelWarning
from irfront.ir.builder import Builder
from irfront.ir.collector import collector_paused
from irfront.ir.graph import Graph
from irfront.ir.node import Value
from irfront.onnx.files.reading import ModelFile, Source, read_model
from irfront.onnx.importer.inputs import Inputs
from irfront.onnx.importer.naming import Namer
from irfront.onnx.importer.preflight import Survey
from irfront.onnx.importer.scopes import Job, Place, Scope
from irfront.onnx.importer.type_hints import Hints
from irfront.onnx.operators import Operators
from irfront.onnx.protos.formulas import read_formulas
from irfront.onnx.protos.metadata import read_metadata
from irfront.symbolic.dims import Size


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
    with collector_paused():
        graph, doubts = _import(
            read_model(source), shapes or {}, dims or {}, strict, freeze_defaults
        )
    for message in doubts:
        warnings.warn(message, ModelWarning, stacklevel=2)
    return graph


def _import(
    file: ModelFile,
    shapes: Mapping[str, Iterable[Size | str]],
    dims: Mapping[str, Size | str],
    strict: bool,
    freeze_defaults: bool,
) -> tuple[Graph, list[str]]:
    """The graph, and what to warn of."""
    model, graph = file.proto, file.proto.graph
    metadata = read_metadata(model)
    operators = Operators.of_model(file, metadata.opsets)
    survey = Survey(graph, operators)
    if strict:
        survey.require_supported()

    b = Builder(graph.name or "main")
    value_names = Namer(b.names, survey.inner_names, reserved=survey.top_names)
    job = Job(strict, value_names, Namer(b.node_names, survey.node_names))
    scope = Scope(b, job, Place(operators), graph)
    constants = scope.read_initializers(graph)
    # Before IR version 4, every weight had to be listed as an input.
    frozen = freeze_defaults or model.ir_version < 4
    listed = [value for value in graph.input if not (frozen and value.name in constants)]
    inputs = Inputs(listed, constants, read_formulas(model), shapes, dims)
    job.hints = Hints(inputs.symbols, are_stale=bool(shapes))
    for name, type_ in inputs.types.items():
        scope.define(name, b.input(name, type_, default=constants.pop(name, None)))
    for name, constant in constants.items():
        scope.define(name, constant)
    scope.add_entries(survey.entries)

    outputs = [scope.output(value.name) for value in graph.output]
    values: dict[str, Value] = {name: value for name, value in scope.values.items() if value}
    metadata = evolve(metadata, opsets={**survey.function_opsets, **metadata.opsets})
    declared = [value for value in values.values() if value.data is not None]
    result = b.finish(outputs, metadata=metadata, declared=declared)
    trusted = {name: value for name, value in values.items() if value not in job.guessed}
    contradictions = [*inputs.contradictions, *job.hints.contradictions(graph, trusted)]
    return result, list(job.warnings(contradictions))
