"""Writes a graph with its inputs and outputs in the folder layout of ONNX's own tests."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onnx import numpy_helper

from irfront import files, ir
from irfront.onnx.exporter.exporter import Export
from irfront.onnx.files.writing import write_model

_TO_PROTO: dict[type, Any] = {
    ir.TensorType: numpy_helper.from_array,
    ir.SequenceType: numpy_helper.from_list,
    ir.OptionalType: numpy_helper.from_optional,
    ir.MapType: numpy_helper.from_dict,
}
_MANIFEST = ".reproducer.sha256"
"""Lists the SHA-256 of each file. Users keep their own models in this layout too."""


def save_test_case(
    graph: ir.Graph,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    folder: Path,
    after: ir.Graph | None = None,
    *,
    for_onnxruntime: bool = False,
) -> None:
    """Write `model.onnx`, and `input_N.pb` and `output_N.pb` in `test_data_set_0`: all or none.

    `after` is a second graph that should give the same outputs. It becomes `after.onnx`.
    """
    old = replaceable_files(folder)
    data, model = folder / "test_data_set_0", folder / "model.onnx"
    protos = _protos(data, "input", graph.inputs, inputs)
    protos |= _protos(data, "output", graph.outputs, outputs)
    graphs = {model: graph} | ({folder / "after.onnx": after} if after else {})
    encoded = {
        path: Export(each, None, for_onnxruntime=for_onnxruntime).encode()
        for path, each in graphs.items()
    }
    data_files = (path.with_suffix(".onnx.data") for path in graphs)
    paths = dict.fromkeys([folder / _MANIFEST, *protos, *data_files, *graphs, *old])
    targets = [*(path for path in paths if path != model), model]
    with files.reporting(folder), _created(data), files.replacing(*targets) as temporary:
        new = dict(zip(targets, temporary, strict=True))
        for path, (proto, weights) in encoded.items():
            _remove_metadata(proto)
            write_model(proto, weights, new[path])
        for path, tensor in protos.items():
            new[path].write_bytes(tensor.SerializeToString())
        lines = [_entry(folder, path, file) for path, file in new.items() if file.exists()]
        new[folder / _MANIFEST].write_text("".join(lines), encoding="utf-8")


def replaceable_files(folder: Path) -> list[Path]:
    """The files of the reproducer in `folder`. Raises unless it is that, empty or new."""
    with files.reporting(folder):
        if "\0" in str(folder) or (folder.exists() and not folder.is_dir()):
            raise files.refusal(folder, "it is not a folder")
        if all(path.name.startswith(files.STAGING_PREFIX) for path in folder.glob("*")):
            return []
        manifest = folder / _MANIFEST
        patterns = "model.onnx*", "after.onnx*", "test_data_set_0/[!.]*"
        found = [path for pattern in patterns for path in folder.glob(pattern)]
        if manifest.is_file():
            listed = manifest.read_text(encoding="utf-8", errors="replace").splitlines(True)
            if all(path.is_file() and _entry(folder, path, path) in listed for path in found):
                return found
    problem = "it holds files that are not those of an earlier reproducer"
    raise files.refusal(folder, f"{problem}; choose a new or empty folder")


def _remove_metadata(message: Any) -> None:
    """Clear every doc string and all metadata, also in functions and opaque subgraphs."""
    for field, content in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [content] if hasattr(content, "ListFields") else content:
                _remove_metadata(inner)


def _protos(
    folder: Path, role: str, values: Sequence[ir.Value], items: Sequence[Any]
) -> dict[Path, Any]:
    return {
        folder / f"{role}_{position}.pb": _TO_PROTO[type(value.type)](item, value.name)
        for position, (value, item) in enumerate(zip(values, items, strict=True))
    }


def _entry(folder: Path, path: Path, content: Path) -> str:
    """The manifest's line for `path`, whose bytes are now at `content`."""
    with content.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{digest}  {path.relative_to(folder).as_posix()}\n"


@contextlib.contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Create `folder` and its parents, and remove the new ones again if the block fails."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for path in missing:
            with contextlib.suppress(OSError):
                path.rmdir()
        raise
