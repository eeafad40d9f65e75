"""Small models on disk, and a process with capped memory and time to load them in."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import irfront
from tests.support import assert_same, model, normal

MIB, GIB = 2**20, 2**30
SIZE = 5000
X, W, B = (normal(SIZE, seed=seed) for seed in range(3))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


def affine(w=W, b=B):
    """y = x * w + b, with weights that are large enough to be treated as weights."""
    graph = (
        f"(float[{len(w)}] x) => (float[{len(w)}] y) {{ scaled = Mul(x, w) y = Add(scaled, b) }}"
    )
    return model(graph, w=w, b=b)


def assert_affine(source, w=W, b=B):
    graph = source if isinstance(source, irfront.Graph) else irfront.load(source)
    assert_same(irfront.run(graph, {"x": X[: len(w)]}), [X[: len(w)] * w + b])


def point_to(tensor, location, **entries):
    """Make a tensor external."""
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_external(folder, location="model.onnx.data", *, stored_at=None, w=W, name="model.onnx"):
    """Write `affine` with w and b in one data file, out of order and at odd offsets."""
    data = folder / (stored_at or location)
    data.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    data.write_bytes(b"abc" + B.tobytes() + b"de" + w.tobytes())
    proto = affine()
    point_to(proto.graph.initializer[0], location, offset=5 + B.nbytes, length=w.nbytes)
    point_to(proto.graph.initializer[1], location, offset=3, length=B.nbytes)
    (folder / name).write_bytes(proto.SerializeToString())
    return folder / name


def write_hub_cache(cache):
    """Write `affine` as Hugging Face's cache keeps it, and return the model's link."""
    blobs, snapshot = cache / "blobs", cache / "snapshots" / "main" / "onnx"
    write_external(blobs, stored_at="77d0", name="31fe")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/31fe")
    (snapshot / "model.onnx.data").symlink_to("../../../blobs/77d0")
    return snapshot / "model.onnx"


def write_huge(folder, sizes):
    """A model of weights with these sizes in bytes, in a file of holes. Weight k ends in k + 1."""
    graph, end = helper.make_graph([], "huge", [], []), 0
    with (folder / "huge.bin").open("wb") as data:
        for k, size in enumerate(sizes):
            weight = graph.initializer.add(name=f"w{k}", data_type=TensorProto.FLOAT)
            weight.dims.append(size // 4)
            point_to(weight, "huge.bin", offset=end, length=size)
            graph.node.append(helper.make_node("Mul", ["x", f"w{k}"], [f"y{k}"]))
            graph.output.append(helper.make_tensor_value_info(f"y{k}", 1, weight.dims))
            end += size
            data.seek(end - 4)
            data.write(np.float32(k + 1).tobytes())
    graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, []))
    proto = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(proto, folder / "huge.onnx")
    return folder / "huge.onnx"


def contents(folder):
    """Every file under `folder`, with its bytes."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


_PRELUDE = """
import json, os, pathlib, resource
resource.setrlimit(resource.RLIMIT_AS, (2 * 2**30, 2 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import irfront, onnx

def memory(kind):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.split(kind + ":")[1].split()[0]) * 1024

start, result = memory("VmRSS"), None
"""
_EPILOGUE = """
print(json.dumps(dict(result=result, start=start, held=memory("VmRSS"), peak=memory("VmHWM"))))
"""


def run_capped(code, folder):
    """Run `code` in `folder` within 2 GiB of address space and a minute of CPU.

    Returns its variable `result`, and the bytes in memory at its `start`, `peak` and end (`held`).
    """
    process = subprocess.run(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(code) + _EPILOGUE],
        cwd=folder,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@contextlib.contextmanager
def full_disk(room):
    """Within the block, no file can grow past `room` bytes."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
