import os
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

import irfront
from irfront import Builder, TensorType, ops
from tests.mlir.stablehlo.compilers import xla_module
from tests.support import CNN, assert_same, model, normal

DTYPES = [
    *(bool, np.uint64, np.float16, np.complex64),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn, ml_dtypes.int4),
]


@pytest.mark.parametrize("lifted", [False, True])
def test_constants_of_every_kind_keep_their_values(lifted, tmp_path):
    arrays = [abs(normal(*shape) * 2).astype(d) for d in DTYPES for shape in [(2, 3), (20, 15)]]
    arrays += [np.float32([np.nan, -np.inf, 1e-5, 3.4e38]), np.int8([-128]), normal(0, 2)]
    arrays.append((normal(300) * 2).astype(ml_dtypes.int4))
    b = Builder()
    graph = b.finish([b.constant(array) for array in arrays])
    archive = tmp_path / "weights.npz"
    text = irfront.to_stablehlo(graph, weights=archive if lifted else None)
    weights = list(np.load(archive).values()) if lifted else []
    assert len(weights) == (len(DTYPES) + 1 if lifted else 0)
    assert_same(xla_module(text)(*weights), arrays, rtol=0, atol=0)


def test_weights_follow_the_inputs_in_the_order_of_the_archive(tmp_path):
    w, v, x = normal(20, 30), normal(30, 40), normal(2, 20)
    proto = model("(float[n, 20] x) => (float[] y) { h = MatMul(x, w) y = MatMul(h, v) }", w=w, v=v)
    text = irfront.to_stablehlo(irfront.load(proto), weights=tmp_path / "w.npz")
    archive = np.load(tmp_path / "w.npz")
    assert list(archive) == ["arg1", "arg2"]
    assert len(text) < 2000
    assert_same(xla_module(text)(x, *archive.values()), [x @ w @ v], atol=1e-4)


def test_quantised_weights_stay_small(tmp_path):
    codes = (normal(200, 200) * 30).astype(np.int8)
    proto = model("() => (float[] y) { y = DequantizeLinear(w, s) }", w=codes, s=np.float32(2))
    irfront.to_stablehlo(irfront.load(proto), weights=tmp_path / "w.npz")
    assert_same(list(np.load(tmp_path / "w.npz").values()), [codes])


def test_external_weights_are_read_one_at_a_time(tmp_path):
    weights = {f"w{k}": normal(2**18, seed=k) for k in range(16)}
    proto = model(f"(float[1] x) => (float[] y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True)
    graph = irfront.load(tmp_path / "model.onnx")
    tracemalloc.start()
    try:
        irfront.to_stablehlo(graph, weights=tmp_path / "w.npz")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * 2**20
    assert_same(list(np.load(tmp_path / "w.npz").values()), list(weights.values()))


def test_a_refusal_writes_nothing(tmp_path):
    b = Builder()
    graph = b.finish(b.emit(ops.NonZero(), b.input("x", TensorType("bool", [3]))))
    with pytest.raises(irfront.ExportError):
        irfront.to_stablehlo(graph, weights=tmp_path / "w.npz")
    assert list(tmp_path.iterdir()) == []


def test_an_archive_that_cannot_be_written_is_a_file_error(tmp_path):
    b = Builder()
    with pytest.raises(irfront.FileError, match="missing"):
        irfront.to_stablehlo(b.finish(b.constant(normal(300))), weights=tmp_path / "missing/w.npz")


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, "a\0b", True):
        with pytest.raises(irfront.FileError):
            irfront.to_stablehlo(irfront.load(CNN), weights=path)
    assert (tmp_path / "pipe").is_fifo()
