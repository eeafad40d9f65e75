"""The folder in which a partition is saved: a model for each part, and a manifest."""

import contextlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from irfront import files, ir
from irfront.onnx.exporter.exporter import Export
from irfront.onnx.files import overwriting
from irfront.passes.partition.partitioning import Partition

MANIFEST = "manifest.json"
_FORMAT = "irfront partition"


class PartitionFolder:
    """A folder that is new or empty, or holds only an earlier partition."""

    def __init__(
        self, path: files.StrPath, graph: ir.Graph, inputs: Iterable[files.StrPath] = ()
    ) -> None:
        """Raises if writing there would lose something, such as `inputs` or the graph's model."""
        self._path = files.as_path(path)
        self._old: list[Path] = []
        with files.reporting(self._path):
            if not self._path.exists():
                files.check_outputs([self._path])
            elif not self._path.is_dir():
                raise files.refusal(self._path, "it is not a folder")
            else:
                self._old = self._earlier_partition()
                files.check_outputs(self._old, [*overwriting.Sources.of(graph), *inputs])

    def write(
        self, partition: Partition, exports: Sequence[Export], *, external_data: bool | None = None
    ) -> None:
        """Replace what the folder holds, completely or not at all."""
        models = [self._path / f"part_{number}.onnx" for number in range(len(partition))]
        paths = dict.fromkeys([*models, *map(overwriting.usual_data_path, models), *self._old])
        manifest, is_new = self._path / MANIFEST, not self._path.exists()
        paths.pop(manifest, None)
        with files.reporting(self._path):
            self._path.mkdir(exist_ok=True)
        try:
            with files.replacing(*paths, manifest) as staged:
                for export, path in zip(exports, staged, strict=False):
                    export.save(path, external_data=external_data)
                text = json.dumps(_manifest(partition, staged), indent=2)
                staged[-1].write_text(f"{text}\n", "utf-8")
        except BaseException:
            if is_new:
                with contextlib.suppress(OSError):
                    self._path.rmdir()
            raise

    def _earlier_partition(self) -> list[Path]:
        """The files in the folder, which its manifest must all list."""
        listed = set()
        if (manifest := self._path / MANIFEST).is_file():
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                old = json.loads(manifest.read_bytes())
                if old["format"] == _FORMAT:
                    names = (part[key] for part in old["parts"] for key in ("model", "data"))
                    listed = {MANIFEST, *names}
        paths = [p for p in self._path.iterdir() if not p.name.startswith(files.STAGING_PREFIX)]
        if others := sorted(path.name for path in paths if path.name not in listed):
            problem = f"it holds {files.show_path(others[0])}, which is no part of a partition"
            raise files.refusal(self._path, f"{problem}; choose a new or an empty folder")
        return paths


def _manifest(partition: Partition, models: Sequence[Path]) -> dict[str, object]:
    def ends(graph: ir.Graph) -> dict[str, object]:
        return {
            side: [{"name": value.name, "type": str(value.type)} for value in values]
            for side, values in (("inputs", graph.inputs), ("outputs", graph.outputs))
        }

    parts = []
    for part, is_supported, model in zip(partition, partition.supported, models, strict=False):
        data = overwriting.usual_data_path(model)
        paths = {"model": model.name, "data": data.name if data.exists() else None}
        parts.append({**paths, "supported": is_supported, **ends(part)})
    return {"format": _FORMAT, "version": 1, **ends(partition.graph), "parts": parts}
