import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import irfront
from irfront import ops
from tests.ops.microsoft.checks import check, codes, contrib_model, load, scales
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort


def n_bits(bits, k, n, block=16, zero_points=None):
    """The weights and the attributes of MatMulNBits."""
    blocks = -(-k // block)
    offsets = {
        None: None,
        "packed": codes(n, -(-blocks * bits // 8)),
        "float": normal(n, blocks) + 2 ** (bits - 1),
    }[zero_points]
    weights = [codes(n, blocks, block * bits // 8), scales(n, blocks), offsets]
    return weights, {"K": k, "N": n, "bits": bits, "block_size": block}


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", [None, "packed"])
@pytest.mark.parametrize(
    ("k", "block", "has_bias", "fed"), [(64, 32, False, 1), (40, 16, True, 1), (40, 16, False, 4)]
)
def test_n_bits(bits, zero_points, k, block, has_bias, fed):
    weights, attributes = n_bits(bits, k, 5, block, zero_points)
    bias = normal(5) if has_bias else None
    check("MatMulNBits", normal(2, 3, k), *weights, None, bias, fed=fed, **attributes)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
def test_flat_parameters_and_reordered_groups(zero_points):
    (b, *parameters), attributes = n_bits(4, 48, 5, zero_points=zero_points)
    flat = [None if x is None else x.ravel() for x in parameters]
    groups = np.random.default_rng(0).permutation(48).astype(np.int32) // 16
    check("MatMulNBits", normal(48), b, *flat, **attributes)
    a = normal(3, 48)
    inputs, expected = (a, b, *parameters, groups), None
    if zero_points == "packed":  # ONNX Runtime is wrong here even for groups in their own order.
        unpacked = nibbles(parameters[1])[:, :3].astype(np.float32)
        expected = run_ort(
            *contrib_model("MatMulNBits", *inputs[:3], unpacked, groups, **attributes)
        )
    check("MatMulNBits", *inputs, expected=expected, **attributes)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)


def test_half_precision():
    (b, factors, zero_points), attributes = n_bits(4, 64, 5, zero_points="packed")
    inputs = normal(3, 64, dtype=np.float16), b, factors.astype(np.float16), zero_points
    check("MatMulNBits", *inputs, of_largest=2e-3, **attributes)


def test_an_omitted_projection():
    (b, factors, _), attributes = n_bits(4, 32, 5)
    check("MatMulNBits", normal(3, 32), b[:0], factors[:0], None, None, normal(5), **attributes)


def test_every_accuracy_level_computes_in_floats():
    weights, attributes = n_bits(4, 64, 5)
    inputs = normal(3, 64), *weights
    expected = run_ort(*contrib_model("MatMulNBits", *inputs, **attributes))
    check("MatMulNBits", *inputs, accuracy_level=4, expected=expected, **attributes)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("k", "n", "transposed"), [(32, 6, 1), (21, 5, 1), (24, 4, 0)])
def test_bnb4(quant_type, k, n, transposed):
    inputs = normal(2, 3, k if transposed else n), codes(-(-k * n // 2)), scales(-(-k * n // 16))
    attributes = {"K": k, "N": n, "block_size": 16, "quant_type": quant_type, "transB": transposed}
    expected = None
    if not transposed:  # ONNX Runtime scrambles the weights here, so read them off the other form.
        identity, forward = np.eye(k, dtype=np.float32), attributes | {"transB": 1}
        (weights,) = run_ort(*contrib_model("MatMulBnb4", identity, *inputs[1:], **forward))
        expected = [inputs[0] @ weights.T]
    check("MatMulBnb4", *inputs, expected=expected, **attributes)


INDICES = ints([1, -2, 0], [4, 99, -99])


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("outer", [(5,), (5, 2)])
def test_gather_from_bytes(bits, has_zero_points, outer):
    zero_points = codes(*outer, -(-3 * bits // 8)) if has_zero_points else None
    inputs = codes(*outer, 48 * bits // 8), INDICES, scales(*outer, 3), zero_points
    attributes = {"bits": bits, "block_size": 16, "quantize_axis": -1}
    check("GatherBlockQuantized", *inputs, fed=2, **attributes)


@pytest.mark.parametrize(
    ("dtype", "has_zero_points"),
    [(ml_dtypes.int4, False), (ml_dtypes.int4, True), (ml_dtypes.uint4, False)],
)
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, 0), (1, 1), (0, 0)])
def test_gather_from_four_bits(dtype, has_zero_points, gathered, blocked):
    grid = (2, 40) if blocked == 0 else (20, 3)
    zero_points = codes(*grid).astype(dtype) if has_zero_points else None
    inputs = codes(20, 40).astype(dtype), INDICES.astype(np.int32), scales(*grid), zero_points
    check_gather(*inputs, block_size=16, gather_axis=gathered, quantize_axis=blocked)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize(("block", "grid"), [(16, (5, 2)), (0, (5, 1)), (0, (1, 1))])
def test_gather_from_narrow_floats(dtype, block, grid):
    check_gather(normal(5, 32).astype(dtype), INDICES, scales(*grid), block_size=block)


def check_gather(data, indices, *parameters, **attributes):
    """NumPy cannot feed these types to ONNX Runtime, so the table is constant."""
    proto, _ = contrib_model(
        "GatherBlockQuantized", data, indices, *parameters, fed=0, **attributes
    )
    del proto.graph.initializer[1]
    proto.graph.input.extend(
        contrib_model("Gelu", None, indices, fed=2, symbolic=True)[0].graph.input
    )
    graph, feeds = irfront.load(proto), {"x1": indices}
    expected = run_ort(proto, feeds)
    for stage in (
        graph,
        irfront.lower(graph, irfront.STANDARD),
        irfront.lower(graph, irfront.CORE),
    ):
        assert_same(run(stage, feeds), expected)
        assert_same(run_ort(irfront.to_onnx(stage), feeds), expected)


def assert_stays_small(proto):
    graph = irfront.load(proto)
    for keep in (irfront.STANDARD, irfront.CORE):
        assert irfront.to_onnx(irfront.lower(graph, keep)).ByteSize() <= 1.1 * proto.ByteSize()


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
def test_lowered_weights_stay_quantised(bits, zero_points):
    weights, attributes = n_bits(bits, 256, 1024, 32, zero_points)
    proto, _ = contrib_model("MatMulNBits", normal(3, 256), *weights, **attributes)
    assert_stays_small(proto)
    if zero_points != "float":
        lowered = irfront.lower(irfront.load(proto), irfront.STANDARD)
        for result in (lowered, irfront.simplify(lowered)):
            assert op_types(result) == ["DequantizeLinear", "MatMul"]
        assert lowered.nodes[0].op == ops.DequantizeLinear(axis=0, block_size=32)


def test_even_small_weights_stay_quantised():
    weights, attributes = n_bits(4, 32, 8)
    graph = load("MatMulNBits", normal(3, 32), *weights, **attributes)
    assert op_types(irfront.lower(graph, irfront.STANDARD)) == ["DequantizeLinear", "MatMul"]


def test_other_lowered_weights_stay_quantised():
    attributes = {"K": 256, "N": 256, "block_size": 64, "quant_type": 1}
    inputs = normal(3, 256), codes(2**15), scales(2**10)
    assert_stays_small(contrib_model("MatMulBnb4", *inputs, **attributes)[0])
    assert_stays_small(
        model(
            "(int64[n] ids) => (y) { y = com.microsoft.GatherBlockQuantized(w, ids, s) }",
            opset={"": 21, "com.microsoft": 1},
            w=codes(512, 256).astype(ml_dtypes.int4),
            s=scales(512, 2),
        )
    )


def test_tied_weights_are_stored_once():
    proto = model(
        """(int64[n] ids) => (y) {
            table = Reshape(w, rows)
            x = com.microsoft.GatherBlockQuantized<block_size=32>(table, ids, s)
            y = com.microsoft.MatMulNBits<K=128, N=1024, block_size=32>(x, w, s)
        }""",
        opset={"": 21, "com.microsoft": 1},
        w=codes(1024, 4, 16),
        s=scales(1024, 4),
        rows=ints(1024, 64),
    )
    assert_stays_small(proto)
    feeds, lowered = {"ids": ints(5, 1000)}, irfront.lower(irfront.load(proto), irfront.STANDARD)
    assert_same(run_ort(irfront.to_onnx(lowered), feeds), run_ort(proto, feeds), of_largest=1e-5)


def test_the_kernel_holds_few_weights_as_floats():
    weights, attributes = n_bits(4, 1024, 2**14, 32)
    proto, feeds = contrib_model("MatMulNBits", normal(1, 1024), *weights, **attributes)
    graph = irfront.load(proto)
    tracemalloc.start()
    try:
        results = irfront.run(graph, feeds)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 1024 * 2**14 / 3
    assert_same(results, run_ort(proto, feeds), of_largest=1e-5)
    assert irfront.cost(graph).macs == 1024 * 2**14


def test_refusals():
    weights, attributes = n_bits(4, 32, 5)
    for change, message in [
        ({"bits": 3}, "bits must be one of"),
        ({"weight_prepacked": 1}, "does not support its weight_prepacked"),
        ({"block_size": 24}, "power of 2"),
        ({"N": 6}, "must have shape"),
    ]:
        with pytest.raises(irfront.Error, match=message):
            load("MatMulNBits", normal(3, 32), *weights, **attributes | change)


def test_a_product_of_constants_is_not_folded_to_floats():
    weights, attributes = n_bits(4, 64, 256)
    graph = load("MatMulNBits", normal(64, 64), *weights, fed=0, **attributes)
    before, after = map(irfront.to_onnx, (graph, irfront.lower(graph, irfront.STANDARD)))
    assert after.ByteSize() <= 1.1 * before.ByteSize()
    assert_same(run_ort(after, {}), run_ort(before, {}), of_largest=1e-5)
