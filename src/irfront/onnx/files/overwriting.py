"""What a save may replace and remove, so that no model loses anything."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from attrs import frozen
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from irfront import files, ir
from irfront.errors import FileError, quote
from irfront.onnx.files import formats, text_forms
from irfront.onnx.files.external_data import ExternalData, candidate_paths
from irfront.onnx.protos.metadata import read_metadata
from irfront.onnx.protos.strings import as_text, messages_in

# Models in text or gzip are recognized by name, since parsing a whole folder would be slow.
_MODEL_NAME = re.compile(r"\.(onnx\w*|json|txtpb|textproto|prototxt|pbtxt)(\.gz)?$", re.IGNORECASE)


def model_files(model: Path | None) -> Iterator[Path]:
    """The path of a model, and then every path that its external data may have."""
    if model is not None:
        yield model
        with contextlib.suppress(OSError):  # Loading reports a model that cannot be read.
            yield from _data_paths(model)


@frozen
class Sources:
    """The files that graphs were read from. A model is parsed for its data only on iteration."""

    models: tuple[Path | None, ...] = ()
    data: frozenset[Path] = frozenset()

    @classmethod
    def of(cls, graph: ir.Graph, other_models: Iterable[Path | None] = ()) -> "Sources":
        """Those of `graph`, whose weights may come from any model if a `Builder` made it."""
        weights = (value.data for value in (*graph.constants, *graph.defaults.values()))
        data = frozenset(w.file.path for w in weights if isinstance(w, ExternalData))
        return cls((graph.metadata.source, *other_models), data)

    def __iter__(self) -> Iterator[Path]:
        yield from self.data
        for model in dict.fromkeys(self.models):
            yield from model_files(model)


def check_target(graph: ir.Graph, path: Path) -> None:
    """Refuse to save `graph` over its own data, or over its model if part of that would be lost."""
    source = graph.metadata.source
    files.check_outputs([path], (file for file in model_files(source) if file != source))
    # A graph from bytes or a proto may have come from `path` too.
    is_source = _is_same(path, source) if source else bool(graph.metadata.dropped)
    with files.reporting(path):
        lost = "; ".join(sorted(set(_discarded_parts(path)))) if is_source else ""
    if lost:
        raise files.refusal(path, f"the model there would lose its {lost}; save to another path")


def usual_data_path(model: Path) -> Path:
    """Where a model's external data goes if nothing is in the way."""
    return model.with_name(f"{_base_name(model)}.data")


def spare_data_path(model: Path) -> Path:
    """A random name for a model's external data, for when the usual one is taken."""
    return model.with_name(f"{_base_name(model)}.{secrets.token_hex(4)}.data")


def own_data(model: Path, source: Path | None) -> set[Path]:
    """The data files that may be removed when the model at `model` is replaced.

    They have one of the names above, and neither `source` nor a model in the folder uses them.
    """
    pattern = re.compile(re.escape(_base_name(model)) + r"(\.[0-9a-f]{8})?\.data")
    try:
        neighbours = list(model.parent.iterdir())
        named = (path for path in neighbours if pattern.fullmatch(path.name) and path.is_file())
        owned = {path for path in named if uses(model, path)}
        for path in neighbours:
            if owned and path != model and not _is_link_to(path, model):
                used = [path, *_data_paths(path)] if _may_be_a_model(path) else [path]
                real = set(map(os.path.realpath, used))
                owned = {f for f in owned if f == path or os.path.realpath(f) not in real}
        if source and _entry(model) not in (_entry(source), Path(os.path.realpath(source))):
            owned = {path for path in owned if not uses(source, path)}
    except OSError:
        return set()  # What cannot be read may be a model that needs them.
    return owned


def uses(model: Path, data: Path) -> bool:
    """Whether the model at `model` refers to the file `data`."""
    return _entry(data) in _data_paths(model)


def _base_name(model: Path) -> str:
    """The model's name, with `_` for what is not UTF-8 or could be read as another folder."""
    return re.sub(r"\.{2,}|[\\:\ud800-\udfff]|\.$", "_", model.name)


def _is_link_to(path: Path, model: Path) -> bool:
    return path.is_symlink() and path.parent / path.readlink() == model


def _is_same(path: Path, other: Path) -> bool:
    return path.exists() and files.identity(path) == files.identity(other)


def _entry(path: Path) -> Path:
    """`path` with the links among its folders resolved."""
    return Path(os.path.realpath(path.parent), path.name)


def _may_be_a_model(path: Path) -> bool:
    if _MODEL_NAME.search(path.name):
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return formats.starts_like_onnx(file.read(formats.HEAD_BYTES))


def _parse(path: Path) -> ModelProto:
    """The model at `path` without its large weights; an empty one if the file is no model."""
    if not path.is_file():
        return ModelProto()
    with path.open("rb") as file:
        try:
            return formats.parse(formats.decompressed(file, path.name), path.name)[0]
        except FileError:
            return ModelProto()


def _data_paths(model: Path) -> Iterator[Path]:
    tensors = (part for part in messages_in(_parse(model)) if isinstance(part, TensorProto))
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    for location in {os.fsdecode(entry.value) for entry in entries if entry.key == "location"}:
        if "\0" not in location:
            yield from candidate_paths(model, location)


def _discarded_parts(path: Path) -> Iterator[str]:
    """What loading the model at `path` and saving it there again would not bring back."""
    model = _parse(path)
    yield from read_metadata(model).dropped
    yield from _unused_parts(model)
    for part in messages_in(model):
        if isinstance(part, AttributeProto) and part.doc_string:
            yield "doc strings of attributes"
        elif isinstance(part, NodeProto) and part.device_configurations:
            yield "device configurations"
    if text_forms.loses_notes(model, text_forms.form_of(path)):
        yield "doc strings and metadata"
    size = model.ByteSize()
    model.DiscardUnknownFields()
    if model.ByteSize() < size:
        yield "fields that the installed onnx does not know"
    if size:
        with path.open("rb") as file:
            head = file.read(formats.HEAD_BYTES)
            if text_forms.leading_text(head) and text_forms.has_comments(head + file.read()):
                yield "comments"


def _unused_parts(model: ModelProto) -> Iterator[str]:
    """The first constant that nothing reads, and the first function that nothing calls."""
    parts = list(messages_in(model))
    nodes = [part for part in parts if isinstance(part, NodeProto)]
    constants = {name for node in nodes if node.op_type == "Constant" for name in node.output}
    used = {name for node in nodes for name in node.input}
    used.update(name for function in model.functions for name in function.output)
    for graph in (part for part in parts if isinstance(part, GraphProto)):
        constants.update(tensor.name for tensor in graph.initializer)
        constants.update(sparse.values.name for sparse in graph.sparse_initializer)
        used.update(value.name for value in graph.output)
        for annotation in graph.quantization_annotation:
            used.update(entry.value for entry in annotation.quant_parameter_tensor_names)
    if model.ir_version >= 4:  # From then on, an initializer may be an input's default.
        used.update(value.name for value in model.graph.input)
    functions = {(each.domain, each.name, each.overload) for each in model.functions}
    calls = {(node.domain, node.op_type, node.overload) for node in nodes}
    uncalled = {name for _, name, _ in functions - calls}
    for kind, names in (("constants", constants - used), ("functions", uncalled)):
        if names:
            yield f"unused {kind}, such as {quote(min(map(as_text, names)))}"
