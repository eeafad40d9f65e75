"""Every layer of `to_integer`, at extreme scales and on saturated inputs, is bit-exact."""

import numpy as np
import onnx
import pytest

import irfront
from benchmarks.networks import Network
from tests.mlir.tosa.tools import check, check_exact, operations, side_by_side
from tests.models.onnxruntime_tools import calibrated
from tests.passes.integer import test_sweep as sweep
from tests.passes.integer import test_to_integer as layers
from tests.support import model

SIZES = (2, 4, 6, 5)


def saturated(rng, dtype):
    limits = np.iinfo(dtype)
    codes = rng.integers(limits.min, limits.max, SIZES, dtype, endpoint=True)
    codes[0, :, :3], codes[0, :, 3:] = rng.permutation([limits.min, limits.max])
    codes[1, :, :2] = rng.choice([limits.min, limits.max], codes[1, :, :2].shape)
    return codes


def extreme_layer(body, dtype, rng):
    limits = np.iinfo(dtype)
    arrays = {f"{k}_scale": np.float32(0.03 * 10 ** rng.uniform(-3, 3)) for k in "aby"}
    zeros = [limits.min, limits.max, *rng.integers(limits.min, limits.max, 4)]
    arrays |= {f"{k}_zero": rng.choice(zeros).astype(dtype) for k in "aby"}
    graph = irfront.load(layers.layer(body, dtype.__name__, list(SIZES), **arrays))
    return graph, {name: saturated(rng, dtype) for name in "pq"}


def integer_layers(dtype, seed, rounding):
    """Those that leave no float at these scales."""
    rng = np.random.default_rng(seed)
    bodies = layers.LAYERS if dtype().itemsize == 1 else ()
    cases = [(body, *extreme_layer(body, dtype, rng)) for body in bodies]
    cases += [(body, *sweep.case(body, dtype, seed, 3)[:2]) for body in sweep.LAYERS]
    converted = {
        f"{k}: {body}": (irfront.to_integer(graph, rounding=rounding), feeds)
        for k, (body, graph, feeds) in enumerate(cases)
    }
    integer = {name: case for name, case in converted.items() if sweep.is_integer(case[0])}
    assert len(integer) > len(cases) / 2
    return integer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "seed", "rounding"),
    [(np.int8, 0, "half_up"), (np.uint8, 1, "half_even"), (np.int16, 2, "half_up")],
)
def test_bit_exact(dtype, seed, rounding):
    check(*side_by_side(integer_layers(dtype, seed, rounding)))


@pytest.mark.slow
def test_a_transformer_from_onnx_runtimes_quantizer(tmp_path):
    net = Network(1, 9, 128)
    net.transformer_layer("x", 128, net.gelu)
    onnx.save(proto := net.finish(1, 9, 128), tmp_path / "float.onnx")
    feeds = irfront.sample_feeds(irfront.load(proto))
    calibrated(tmp_path / "float.onnx", tmp_path / "int8.onnx", [feeds], "QDQ")
    graph = irfront.to_integer(irfront.load(tmp_path / "int8.onnx"), rounding="half_up")
    assert sum(node.outputs[0].dtype.kind == "f" for node in graph.nodes) == 1
    check(graph, feeds, {"x": feeds["x"] * 100}, rtol=0, atol=0)


def quantized(body):
    graph = irfront.load(layers.layer(body, "int8", list(SIZES)))
    return irfront.to_integer(graph, rounding="half_up")


def test_a_convolution_holds_its_bias_and_the_layout_changes_only_at_the_ends():
    graph = quantized("""c = Conv<pads=[1,1,1,0]>(a, w, bias) k = QuantizeLinear(c, y_scale, y_zero)
        d = DequantizeLinear(k, y_scale, y_zero)
        r = MaxPool<kernel_shape=[2,1], strides=[2,1]>(d)""")
    assert operations(graph) == ["transpose", "conv2d", "rescale", "max_pool2d", "transpose"]


def test_channels_last_at_the_interface_needs_no_transpose():
    graph = irfront.channels_last(quantized("r = Conv(a, w, bias)"), convert_io=True)
    assert operations(graph) == ["conv2d", "rescale"]


def test_a_residual_sum_is_three_rescales():
    assert operations(quantized("r = Add(a, b)")) == ["rescale", "rescale", "add", "rescale"]


@pytest.mark.slow
def test_average_pools_whose_windows_differ_much_in_size():
    rng, cases = np.random.default_rng(0), {}
    for dtype in (np.int8, np.uint8):
        for window in (
            "kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], ceil_mode=1",
            "kernel_shape=[4,4], pads=[3,3,3,3]",
        ):
            graph, feeds = extreme_layer(f"r = AveragePool<{window}>(a)", dtype, rng)
            cases[f"{dtype.__name__} {window}"] = irfront.to_integer(graph), feeds
    assert all(sweep.is_integer(graph) for graph, _ in cases.values())
    check_exact(cases)


@pytest.mark.slow
def test_global_pools_of_any_size():
    rng, cases = np.random.default_rng(0), {}
    for sizes in [(1, 1), (7, 7), (257, 3), (1, 10007), (8209, 2), (11,), (3, 5, 7)]:
        for op in ("GlobalAveragePool", "GlobalMaxPool"):
            shape = [1, 2, *sizes]
            graph = irfront.load(layers.layer(f"r = {op}(a)", "int8", shape))
            codes = rng.integers(-128, 128, shape, np.int8)
            codes[0, 0] = -128
            cases[f"{op} {sizes}"] = irfront.to_integer(graph), {"p": codes, "q": codes}
            plain = model(f"(int8{shape} p) => (y) {{ y = {op}(p) }}")
            cases[f"{op} of plain integers {sizes}"] = irfront.load(plain), {"p": codes}
    check_exact(cases)
