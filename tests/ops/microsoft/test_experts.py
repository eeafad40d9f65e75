import ml_dtypes
import numpy as np
import pytest

import irfront
from irfront import ops
from tests.ops.microsoft.checks import check, codes, contrib_model, load, scales
from tests.support import assert_same, normal, op_types, run, run_ort

EXPERTS, HIDDEN, INNER = 4, 32, 64
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 7.0}
TOP_2 = {"k": 2, "normalize_routing_weights": 1}
X, LOGITS = normal(2, 3, HIDDEN), normal(6, EXPERTS)
UP, DOWN = normal(EXPERTS, 2 * INNER, HIDDEN), normal(EXPERTS, HIDDEN, INNER)


def check_both_routes(op_type, *inputs, **options):
    graph = check(op_type, *inputs, fed=2, **options)
    dense = irfront.lower(graph, irfront.CORE - {ops.Loop, ops.NonZero})
    feeds = {"x0": inputs[0], "x1": inputs[1]}
    assert_same(run(dense, feeds), run(graph, feeds), of_largest=1e-5)


def quantized(bits=4, block=None, zero_points=False):
    """The inputs of QMoE after the logits."""
    layers, offsets = [], []
    for rows, depth in (UP.shape[1:], DOWN.shape[1:]):
        *outer, count = grid = (EXPERTS, rows, depth // block) if block else (EXPERTS, rows)
        layers += [codes(EXPERTS, rows, depth * bits // 8), scales(*grid), normal(EXPERTS, rows)]
        offsets += [codes(*outer, -(-count * bits // 8)) if zero_points else None]
    return [*layers, None, None, None, *offsets, None]


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(
    "attributes",
    [
        GPT_OSS | TOP_2,
        SWIGLU | {"k": 3},
        *({"activation_type": name, "k": 4} for name in ("relu", "gelu", "silu", "identity")),
    ],
)
def test_moe(attributes):
    up = UP if "swiglu_fusion" in attributes else UP[:, :INNER]
    inputs = up, normal(*up.shape[:2]), DOWN, normal(EXPERTS, HIDDEN)
    check_both_routes("MoE", X, LOGITS, *inputs, **attributes)


@pytest.mark.slow
def test_equal_logits():
    check_both_routes("MoE", X[0], LOGITS[:3].round(), UP, None, DOWN, **SWIGLU, k=2)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, None), (8, None), (2, 16), (4, 32)])
def test_qmoe(bits, block, zero_points):
    attributes = {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    inputs = quantized(bits, block, zero_points)
    check_both_routes("QMoE", X, LOGITS, *inputs, **GPT_OSS, **TOP_2, **attributes)


def unpacked(packed, bits):
    planes = np.unpackbits(packed, axis=-1, bitorder="little").reshape(*packed.shape[:2], -1, bits)
    return planes @ 2 ** np.arange(bits)


def in_floats(up, down, **attributes):
    """The judge of formats that have no CPU kernel: MoE on the weights that they stand for."""
    weights = up.astype(np.float32), None, down.astype(np.float32)
    return run_ort(*contrib_model("MoE", X, LOGITS, *weights, **attributes))


@pytest.mark.slow
def test_a_width_for_each_layer():
    (up, up_scales), (down, down_scales) = quantized(2)[:2], quantized(8)[3:5]
    real_up = (unpacked(up, 2) - 2) * up_scales[..., None]
    real_down = (unpacked(down, 8) - 128) * down_scales[..., None]
    options = SWIGLU | TOP_2
    options |= {"expected": in_floats(real_up, real_down, **options)}
    widths = {"fc1_expert_weight_bits": 2, "expert_weight_bits": 8}
    check("QMoE", X, LOGITS, up, up_scales, None, down, down_scales, **widths, **options)


@pytest.mark.slow
@pytest.mark.parametrize("symbolic", [False, True])
def test_shares_that_are_not_normalized(symbolic):
    """ONNX Runtime's QMoE ignores the attribute on the CPU, so its MoE is the judge."""
    (up, up_scales), (down, down_scales) = quantized()[:2], quantized()[3:5]
    real_up = (unpacked(up, 4) - 8) * up_scales[..., None]
    real_down = (unpacked(down, 4) - 8) * down_scales[..., None]
    expected = in_floats(real_up, real_down, **SWIGLU, k=2)
    inputs = X, LOGITS, up, up_scales, None, down, down_scales
    proto, feeds = contrib_model("QMoE", *inputs, fed=2, symbolic=symbolic, **SWIGLU, k=2)
    graph = irfront.load(proto)
    assert_same(run(graph, feeds), expected, of_largest=1e-5)
    for stage in (graph, irfront.lower(graph, irfront.STANDARD)):
        assert_same(run_ort(irfront.to_onnx(stage), feeds), expected, of_largest=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("normalize", [0, 1])
def test_router_weights(normalize):
    shares = abs(normal(6, EXPERTS, seed=1))
    shares[0] = 0
    options = {"k": 2, "normalize_routing_weights": normalize}
    check_both_routes("QMoE", X, LOGITS, *quantized(), shares, **SWIGLU, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "block", "dtype"),
    [("fp4", 32, ml_dtypes.float8_e8m0fnu), ("nvfp4", 16, ml_dtypes.float8_e4m3fn)],
)
def test_four_bit_floats(kind, block, dtype):
    numbers = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
    inputs, real, overall = [], [], scales(EXPERTS)
    for rows, depth in (UP.shape[1:], DOWN.shape[1:]):
        packed = codes(EXPERTS, depth, rows // 2)
        factors = (scales(EXPERTS, rows, depth // block) * 50).astype(dtype)
        inputs += [packed, factors, None]
        spread = factors.astype(np.float32).repeat(block, 2) * overall[:, None, None]
        real += [numbers[unpacked(packed, 4)].mT * spread]
    inputs += [*[None] * 7, overall, overall]
    options = {"expected": in_floats(*real, **GPT_OSS, **TOP_2), "quant_type": kind}
    check_both_routes("QMoE", X, LOGITS, *inputs, **GPT_OSS, **TOP_2, **options)


@pytest.mark.slow
def test_other_layouts_of_swiglu_match_the_interleaved_one():
    expected = run_ort(*contrib_model("MoE", X, LOGITS, UP, None, DOWN, **GPT_OSS))
    gate, linear = UP[:, 0::2], UP[:, 1::2]
    for fusion, up, third in (2, np.concatenate([gate, linear], 1), None), (0, gate, linear):
        options = GPT_OSS | {"swiglu_fusion": fusion}
        check("MoE", X, LOGITS, up, None, DOWN, None, third, expected=expected, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attributes", "activate"),
    [
        ({"activation_type": "relu2"}, lambda h: np.maximum(h, 0) ** 2),
        (
            {"activation_type": "geglu", "swiglu_fusion": 1},
            lambda h: h[::2] / 2 * (1 + np.tanh(0.79788456 * (h + 0.044715 * h**3)[::2])) * h[1::2],
        ),
        (
            SWIGLU | {"swiglu_limit": 1.0, "swiglu_limit_after_activation": 1},
            lambda h: np.minimum(h[::2] / (1 + np.exp(-h[::2])), 1) * h[1::2].clip(-1, 1),
        ),
    ],
)
def test_activations_that_only_the_schema_defines(attributes, activate):
    up = UP if "swiglu_fusion" in attributes else UP[:, :INNER]
    rows = [DOWN[e] @ activate(up[e] @ x) for x, e in zip(X[0], LOGITS.argmax(1), strict=False)]
    options = {"expected": [np.array(rows)], "normalize_routing_weights": 1, **attributes}
    check("MoE", X[0], LOGITS[:3], up, None, DOWN, **options)


def test_weights_stay_packed_and_only_chosen_experts_cost():
    inputs = X, LOGITS, *quantized(4, 32)
    graph = load("QMoE", *inputs, fed=2, block_size=32, **SWIGLU, **TOP_2)
    assert irfront.cost(graph).macs == 6 * 2 * (UP[0].size + DOWN[0].size)
    for keep in irfront.STANDARD, irfront.CORE, irfront.CORE - {ops.Loop}:
        lowered = irfront.lower(graph, keep)
        assert ("Loop" in op_types(lowered)) == (ops.Loop in keep)
        assert irfront.cost(lowered).parameter_bytes < 1.2 * irfront.cost(graph).parameter_bytes


def test_the_layout_for_cuda_is_refused():
    inputs = quantized()
    inputs[0] = inputs[0].reshape(EXPERTS, HIDDEN, INNER)
    with pytest.raises(irfront.Error, match="prepacked for CUDA"):
        load("QMoE", X, LOGITS, *inputs, **SWIGLU, **TOP_2)


def test_no_tokens():
    graph = load("MoE", X, LOGITS, UP, None, DOWN, fed=2, symbolic=True, **SWIGLU)
    assert run(graph, {"x0": X[:, :0], "x1": LOGITS[:0]})[0].shape == (2, 0, HIDDEN)


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        ({"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ({"weights_prepacked": 1}, "weights_prepacked"),
        ({"quant_type": "fp8"}, "quant_type"),
        ({"expert_weight_bits": 3}, "expert_weight_bits"),
        ({"k": 5}, "has 4 experts"),
        ({"swiglu_fusion": 0}, "needs a swiglu_fusion"),
        ({"expert_weight_bits": 8}, "must have"),
    ],
)
def test_refusals(attributes, problem):
    with pytest.raises(irfront.Error, match=problem):
        load("QMoE", X, LOGITS, *quantized(), **SWIGLU | TOP_2 | attributes)
