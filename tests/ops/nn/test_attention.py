"""Attention, RotaryEmbedding and LinearAttention: their kernels, old versions and lowerings."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import irfront
from irfront import ops
from tests.support import assert_same, check_node, ints, node_model, normal, op_types, run, run_ort

Q, K, V = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def check_with_reference(op_type, *inputs, **options):
    """For what ONNX Runtime does not run."""
    proto, feeds = node_model(op_type, *inputs, **options)
    expected = ReferenceEvaluator(proto).run(None, feeds)
    return check_node(op_type, *inputs, expected=expected, fed=7, **options, **CLOSE)


def packed(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def cache(length):
    return normal(2, 2, length, 8, seed=1), normal(2, 2, length, 6, seed=1)


@pytest.mark.parametrize("mode", [0, 1, 2, 3])
def test_every_output(mode):
    options = {"softcap": 1.5, "scale": 0.7, "qk_matmul_output_mode": mode, "outputs": 4}
    check_node("Attention", Q, K, V, normal(4, 3, 7)[None], *cache(2), fed=6, **options, **CLOSE)


@pytest.mark.parametrize("past", [0, 2])
def test_one_graph_serves_an_empty_and_a_filled_cache(past):
    options = {"is_causal": 1, "q_num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    inputs = packed(Q), packed(K), packed(V), None, *cache(past)
    graph = check_with_reference("Attention", *inputs, **options)
    assert graph.outputs[1].shape[2] == graph["x1"].shape[1] + graph["x4"].shape[2]


@pytest.mark.parametrize(
    ("left", "right", "causal"), [(1, -1, 1), (0, 1, 0), (-1, 0, 0), (1, 2, 1)]
)
@pytest.mark.parametrize("rest", [(), cache(2), (None, None, ints(2, 5))])
def test_windows(left, right, causal, rest):
    options = {"left_window_size": left, "right_window_size": right, "is_causal": causal}
    check_with_reference("Attention", Q, K, V, None, *rest, opset=25, **options)


def test_windows_of_any_width():
    widest = dict.fromkeys(["left_window_size", "right_window_size"], 2**63 - 1)
    expected = run_ort(*node_model("Attention", Q, K, V))
    check_node("Attention", Q, K, V, expected=expected, opset=25, **widest, **CLOSE)


def test_a_window_past_the_last_key_gives_zeros():
    keys, values = K[:, :, :1], V[:, :, :1]
    expected = np.zeros((2, 4, 3, 6), np.float32)
    expected[:, :, :1] = values.repeat(2, axis=1)
    check_node("Attention", Q, keys, values, expected=[expected], opset=25, left_window_size=0)


@pytest.mark.parametrize(
    "mask",
    [
        normal(3, 4),
        normal(3, 1),
        normal(5) > 0,
        normal(4, 1, 2) > 0,
        np.float32([[0, 1, 2, 3, 4], [-np.inf] * 5, [0, -np.inf, 0, 0, 1]]),
    ],
)
def test_masks_that_are_short_or_hide_whole_rows(mask):
    check_with_reference("Attention", Q, K, V, mask, qk_matmul_output_mode=3, outputs=4)


def test_integer_masks_are_added():
    mask = np.arange(15).reshape(3, 5) % 4
    expected = run_ort(*node_model("Attention", Q, K, V, mask.astype(np.float32)))
    check_node("Attention", Q, K, V, mask, expected=expected, **CLOSE)


@pytest.mark.parametrize("width", [1, 7])
def test_opset_23_broadcasts_a_mask_over_the_keys(width):
    mask = normal(3, width)
    full = np.broadcast_to(mask, (3, 7))
    expected = run_ort(*node_model("Attention", Q, K, V, full, *cache(2), outputs=3))
    inputs, options = (Q, K, V, mask, *cache(2)), {"opset": 23, "fed": 6, "outputs": 3}
    graph = check_node("Attention", *inputs, expected=expected, **options, **CLOSE)
    assert irfront.to_onnx(graph).opset_import[0].version == 23


def test_a_short_mask_stays_short_in_opset_23():
    proto, feeds = node_model("Attention", Q, K, V, normal(3, 1))
    exported = irfront.to_onnx(irfront.load(proto), opset=23)
    first_values = V[:, :, :1].repeat(2, axis=1).repeat(3, axis=2)
    assert_same(run_ort(exported, feeds), [first_values])


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 5), (2, 0, 5), (2, 3, 0)])
def test_empty_attention(batch, queries, keys):
    inputs = Q[:batch, :, :queries], K[:batch, :, :keys], V[:batch, :, :keys]
    expected = [np.zeros((batch, 4, queries, 6), np.float32)]
    mask = np.ones((queries, keys), bool)
    check_node("Attention", *inputs, mask, fed=4, is_causal=1, expected=expected)


@pytest.mark.parametrize("inputs", [(Q, K, V), (packed(Q), packed(K), packed(V))])
def test_unknown_ranks(inputs):
    proto, feeds = node_model("Attention", *inputs, fed=3, q_num_heads=4, kv_num_heads=2)
    expected = run_ort(proto, feeds)
    for value in proto.graph.input:
        value.type.tensor_type.ClearField("shape")
    assert_same(run(proto, feeds), expected, **CLOSE)


def test_half_precision_scores_do_not_overflow():
    q, k = (Q * 300).astype(np.float16), (K * 300).astype(np.float16)
    (exact,) = run_ort(*node_model("Attention", q.astype(np.float32), k.astype(np.float32), V))
    check_node("Attention", q, k, V, expected=[exact.astype(np.float16)], rtol=2**-10)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((Q[:, :3], K, V), {}, "3 query heads cannot share 2"),
        ((Q, K[..., :4], V), {}, r"\[2, 2, 5, 8\], not \[2, 2, 5, 4\]"),
        ((Q, K, V), {"q_num_heads": 2}, "q_num_heads is 2, but"),
        ((packed(Q), packed(K), packed(V)), {}, "need a positive q_num_heads"),
        ((Q, K, V, normal(3, 6)), {}, "covers more than 5 keys"),
        ((Q, K, V, normal(2, 5)), {}, "does not broadcast"),
        ((Q, K, V, None, K), {}, "must be given together"),
        ((Q, K, V, None, K, V, ints(1, 2)), {}, "cannot be combined"),
        ((Q, K, V), {"left_window_size": -2}, "must be -1 or more"),
        ((Q, K, V), {"softcap": -1.0}, "softcap must be"),
        ((Q, K, V), {"softmax_precision": 7}, "must be a float type"),
    ],
)
def test_bad_attention(inputs, options, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model("Attention", *inputs, opset=25, **options)[0])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotated", [0, 4])
@pytest.mark.parametrize("x", [Q, packed(Q)])
def test_rotation(x, rotated, interleaved):
    tables = [normal(9, rotated // 2 or 4, seed=seed) for seed in (1, 2)]
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotated, "num_heads": 4}
    check_node("RotaryEmbedding", x, *tables, np.int64([[1, 8, 2], [0, 3, 3]]), fed=4, **options)


def test_one_row_of_angles_serves_the_batch():
    check_with_reference("RotaryEmbedding", Q, normal(1, 3, 4), normal(1, 3, 4, seed=1))
    check_with_reference(
        "RotaryEmbedding", Q, normal(9, 4), normal(9, 4, seed=1), ints(4, 0, 7)[None]
    )


@pytest.mark.parametrize(
    ("position", "rotated", "message"),
    [
        (9, 0, "position 9 is out of range"),
        (-1, 0, "position -1 is out of range"),
        (0, 3, "cannot be rotated in pairs"),
        (0, 10, "have no 10 features"),
        (0, 4, r"must have shape \[9, 2\]"),
    ],
)
def test_bad_rotation(position, rotated, message):
    inputs = Q, normal(9, 4), normal(9, 4), np.full((2, 3), position)
    with pytest.raises(irfront.Error, match=message):
        run(*node_model("RotaryEmbedding", *inputs, fed=4, rotary_embedding_dim=rotated))


def linear_operands(length=3, q_heads=2, v_heads=2, decay_width=2, beta_width=2):
    """Inputs with two key heads of size 3, and values of size 5."""
    q, k, v = (
        normal(2, length, q_heads * 3, seed=1),
        normal(2, length, 6),
        normal(2, length, v_heads * 5),
    )
    decay, beta = -abs(normal(2, length, decay_width, seed=2)), normal(2, length, beta_width)
    return q, k / 2, v, normal(2, v_heads, 3, 5), decay, beta


LINEAR = {"opset": 29, "q_num_heads": 2, "kv_num_heads": 2, "outputs": 3}


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"q_heads": 6, "decay_width": 6, "beta_width": 1}, {"q_num_heads": 6, "scale": 0.4}),
        ({"v_heads": 4, "decay_width": 4, "beta_width": 4}, {"v_num_heads": 4}),
        ({"length": 0}, {}),
        ({}, {"opset": 27, "outputs": 2}),
    ],
)
def test_linear_attention(sizes, options):
    check_with_reference("LinearAttention", *linear_operands(**sizes), **LINEAR | options)


@pytest.mark.parametrize("keep", [irfront.CORE, irfront.CORE - {ops.Loop}])
def test_lowered_linear_attention_runs_in_onnx_runtime(keep):
    proto, feeds = node_model("LinearAttention", *linear_operands(), fed=6, **LINEAR)
    lowered = irfront.lower(irfront.load(proto), keep=keep)
    assert ("Loop" in op_types(lowered)) == (ops.Loop in keep)
    expected = ReferenceEvaluator(proto).run(None, feeds)
    assert_same(run_ort(irfront.to_onnx(lowered, opset=24), feeds), expected, **CLOSE)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ({}, {"update_rule": "delta"}, "takes no decay"),
        ({"decay_width": 4}, {}, "must be 2 or 6, not 4"),
        ({"beta_width": 3}, {}, "must be 1 or 2, not 3"),
        ({"q_heads": 3}, {"q_num_heads": 3}, "3 heads cannot share 2"),
        ({"q_heads": 4}, {"q_num_heads": 4, "v_num_heads": 2}, "must equal kv_num_heads"),
        ({}, {"v_num_heads": -1}, "positive v_num_heads"),
    ],
)
def test_bad_linear_attention(sizes, options, message):
    proto, _ = node_model("LinearAttention", *linear_operands(**sizes), **LINEAR | options)
    with pytest.raises(irfront.Error, match=message):
        irfront.load(proto)
