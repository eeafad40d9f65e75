"""From an ONNX model to a typed graph."""

import warnings
from collections.abc import Iterable, Iterator, Mapping

import onnx
from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import ModelWarning, UnsupportedError, quote
from irfront.onnx.files.reading import ModelFile, Source, read_model
from irfront.onnx.guards import without_guards
from irfront.onnx.importer.context import (
    Diagnostics,
    ModelContext,
    NameAllocator,
    Scope,
    WarningKind,
)
from irfront.onnx.importer.declared_types import InputTypes, TypeHints
from irfront.onnx.importer.dispatch import emit_nodes
from irfront.onnx.importer.preflight import Preflight
from irfront.onnx.operators import Operators
from irfront.onnx.protos.formulas import read_formulas
from irfront.onnx.protos.metadata import read_metadata, with_graph_notes
from irfront.onnx.protos.strings import as_text
from irfront.onnx.versions import KNOWN_IR_VERSION, NEWER_ONNX


def load(
    source: Source,
    *,
    shapes: Mapping[str, Iterable[symbolic.Size | str]] | None = None,
    dims: Mapping[str, symbolic.Size | str] | None = None,
    strict: bool = True,
    freeze_defaults: bool = False,
) -> ir.Graph:
    """Read a model from a path, bytes, a binary file or a `ModelProto`, which is left unchanged.

    `shapes={"x": ("n", 3, 224, 224)}` replaces an input's shape, and `dims={"batch": 1}` pins
    symbols. `strict=False` keeps unknown operators as `ops.Opaque`. An initializer that is also
    an input is a default that a feed may override; `freeze_defaults` makes it a constant.
    """
    with ir.collector_paused():
        graph, diagnostics = _import(
            read_model(source), shapes or {}, dims or {}, strict, freeze_defaults
        )
    for message in diagnostics.messages():
        warnings.warn(message, ModelWarning, stacklevel=2)
    return graph


def _import(
    file: ModelFile,
    shapes: Mapping[str, Iterable[symbolic.Size | str]],
    dims: Mapping[str, symbolic.Size | str],
    strict: bool,
    freeze_defaults: bool,
) -> tuple[ir.Graph, Diagnostics]:
    graph, ir_version = file.proto.graph, file.proto.ir_version
    if min(ir_version, KNOWN_IR_VERSION) > onnx.IR_VERSION:
        raise UnsupportedError(f"the model has IR version {ir_version}, which needs {NEWER_ONNX}")
    metadata = evolve(read_metadata(file.proto), source=file.path)
    operators = Operators.of_model(file, metadata.opsets)
    preflight = Preflight(graph, operators)
    if strict:
        preflight.require_supported()

    b = ir.Builder(as_text(graph.name) or "main")
    value_names = NameAllocator(b.names, preflight.inner_names, reserved=preflight.top_names)
    node_names = NameAllocator(b.node_names, preflight.node_names)
    model = ModelContext(strict, value_names, node_names, emit_nodes)
    if ir_version > KNOWN_IR_VERSION:
        model.diagnostics.add(WarningKind.NEWER_IR, str(ir_version))
    scope = Scope(model, b, graph, operators)
    constants = scope.read_initializers(graph)
    listed = [(as_text(info.name), info.type) for info in graph.input]
    # Before IR version 4, every weight had to be listed as an input.
    if freeze_defaults or ir_version < 4:
        listed = [(name, type_) for name, type_ in listed if name not in constants]
    inputs = InputTypes(listed, constants, read_formulas(file.proto), shapes, dims)
    model.hints = TypeHints(inputs.symbols, are_stale=bool(shapes))
    for name, type_ in inputs.types.items():
        scope.define(name, b.input(name, type_, default=constants.pop(name, None)))
    for name, constant in constants.items():
        scope.define(name, constant)
    emit_nodes(scope, preflight.nodes)

    values: dict[str, ir.Value] = {name: value for name, value in scope.values.items() if value}
    metadata = evolve(metadata, opsets={**preflight.function_opsets, **metadata.opsets})
    metadata = with_graph_notes(metadata, graph, values)
    declared = [value for value in values.values() if value.data is not None]
    result = b.finish(scope.outputs_of(graph), metadata=metadata, declared=declared)
    trusted = {name: value for name, value in values.items() if value not in model.guessed}
    for case in (*inputs.contradictions, *model.hints.contradictions(graph, trusted)):
        model.diagnostics.add(WarningKind.WRONG_TYPE, case)
    given = [inputs.types[name] for name in shapes]
    for case in _forced_symbols(b.facts, given):
        model.diagnostics.add(WarningKind.FORCED_SYMBOL, case)
    return without_guards(result), model.diagnostics


def _forced_symbols(facts: symbolic.Facts, types: Iterable[ir.Type]) -> Iterator[str]:
    """A phrase for each symbol in `types` that the requirements leave only one number."""
    # The latest requirement on a symbol alone settled it, or else the latest that mentions it.
    needs = sorted(facts.requirements, key=lambda need: len(need.symbols) == 1)
    causes = {name: need.reason for need in needs for name in need.symbols}
    for name in sorted(causes.keys() & set[str]().union(*map(ir.symbols_in, types))):
        if isinstance(size := facts.simplify(symbolic.Dim(name)), int):
            yield f"{causes[name]} forces {quote(name)} to be {size}"
