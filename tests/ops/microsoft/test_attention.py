from functools import partial

import numpy as np
import pytest

import irfront
from irfront import Dim
from tests.ops.microsoft.checks import check, codes, contrib_model, int32s, load, scales
from tests.support import assert_same, ints, normal, run_ort


def mask_for(form, keys):
    """For a batch of 2 with 3 queries."""
    return {
        "none": None,
        "ends": int32s(keys, 2),
        "spans": int32s(keys, 2, 1, 0),
        "packed": int32s(keys, 2, 0, 3, 6, 0, keys, 2 * keys),
        "keys": int32s([1] * keys, [1, 0] + [2] * (keys - 2)),
        "pairs": (normal(2, 3, keys) > 0).astype(np.int32) | (np.arange(keys) == 0),
        "placeholder": int32s([0], [1]),
    }[form]


FORMS = ["none", "ends", "spans", "packed", "keys", "pairs", "placeholder"]
X = normal(2, 3, 6)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("past", [None, 2])
def test_attention(form, past):
    keys = 3 + (past or 0)
    cache, bias = (normal(2, 2, 2, past, 4), None) if past else (None, normal(1, 2, 3, keys))
    attributes = {"scale": 0.3, "mask_filter_value": -3.0, "unidirectional": 1} if past else {}
    inputs = X, normal(6, 24), normal(24), mask_for(form, keys), cache, bias
    fed = 1 if form == "placeholder" else 6
    check("Attention", *inputs, num_heads=2, outputs=2 if past else 1, fed=fed, **attributes)


def test_values_of_another_width():
    check("Attention", X, normal(6, 22), normal(22), num_heads=2, qkv_hidden_sizes=[8, 8, 6])


def test_a_query_whose_keys_are_all_masked():
    inputs = X, normal(6, 24), normal(24), int32s([0, 0, 0], [0, 1, 1])
    # Adding -10000 leaves the scores only three decimals.
    check("Attention", *inputs, num_heads=2, unidirectional=1, outputs=2, of_largest=1e-3)


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_left_padding_with_the_lowest_number(unidirectional):
    mask, lowest = int32s([0, 0, 0, 1, 1], [0] * 5), float(np.finfo(np.float32).min)
    inputs = X, normal(6, 24), normal(24), mask, normal(2, 2, 2, 2, 4)
    attributes = {"unidirectional": unidirectional, "mask_filter_value": lowest}
    check("Attention", *inputs, num_heads=2, outputs=2, **attributes)


PAST = normal(2, 2, 2, 2, 8)
QKV = [normal(2, 1, 16, seed=k) for k in range(3)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Attention", [X, normal(6, 48), normal(48), None, PAST], {"outputs": 2}),
        ("MultiHeadAttention", [*QKV, None, None, None, *PAST], {"outputs": 3}),
        (
            "GroupQueryAttention",
            [*QKV, *PAST, int32s(2, 2), np.int32(3)],
            {"outputs": 3, "kv_num_heads": 2},
        ),
    ],
)
def test_an_export_attends_to_the_past_without_a_present(op_type, inputs, options):
    proto, feeds = contrib_model(op_type, *inputs, num_heads=2, **options)
    expected = run_ort(proto, feeds)[:1]
    del proto.graph.node[0].output[1:], proto.graph.output[1:]
    assert_same(run_ort(irfront.to_onnx(irfront.load(proto)), feeds), expected)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(("dtype", "columns"), [(np.uint8, ()), (np.int8, (24,))])
@pytest.mark.parametrize("is_plain", [False, True])
def test_quantised_attention(dtype, columns, is_plain):
    required = codes(2, 3, 6), codes(6, 24, dtype=dtype) // 2, normal(24)
    required += np.float32(0.01), scales(*columns) / 5
    zero_points = np.uint8(128), codes(*columns, dtype=dtype) // 4
    optional = () if is_plain else (mask_for("keys", 5), *zero_points, normal(2, 2, 2, 2, 4))
    attributes = {} if is_plain else {"outputs": 2, "unidirectional": 1, "scale": 0.2}
    check("QAttention", *required, *optional, num_heads=2, **attributes)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("form", ["none", "ends", "packed", "keys", "pairs"])
@pytest.mark.parametrize("kind", ["cross", "cached", "growing"])
def test_multi_head(form, kind):
    past, attributes = [], {"outputs": 3}
    if kind == "cross":
        k, v, bias = normal(2, 5, 8), normal(2, 5, 6), normal(22)
    elif kind == "cached":
        k, v, bias = normal(2, 2, 5, 4), normal(2, 2, 5, 4, seed=1), normal(24)
        attributes = {"scale": 0.2}
    else:
        k, v, bias = normal(2, 3, 8, seed=1), normal(2, 3, 8, seed=2), None
        past = [normal(2, 1, 3, 5), normal(2, 2, 2, 4), normal(2, 2, 2, 4, seed=1)]
        attributes |= {"unidirectional": 1, "mask_filter_value": -2.0}
    inputs = normal(2, 3, 8), k, v, bias, mask_for(form, 5), *past
    check("MultiHeadAttention", *inputs, num_heads=2, fed=8, **attributes)


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_the_scores_of_multi_head(unidirectional):
    qkv = [normal(2, 3, 8, seed=k) for k in range(3)]
    inputs = *qkv, None, mask_for("keys", 3), normal(2, 2, 3, 3)
    options = {"num_heads": 2, "outputs": 4, "unidirectional": unidirectional}
    check("MultiHeadAttention", *inputs, compare=partial(assert_same, atol=1e-5), **options)


def test_stacked_inputs_equal_separate_ones():
    qkv = [normal(2, 3, 8, seed=k) for k in range(3)]
    expected = run_ort(*contrib_model("MultiHeadAttention", *qkv, num_heads=2))
    stacked = np.stack([x.reshape(2, 3, 2, 4) for x in qkv], axis=3)
    check("MultiHeadAttention", stacked, num_heads=2, expected=expected)
    check("MultiHeadAttention", qkv[0], stacked[:, :, :, 1:], num_heads=2, expected=expected)


def test_the_cache_grows_by_the_queries():
    inputs = X, normal(6, 24), normal(24), None, normal(2, 2, 2, 2, 4)
    proto, _ = contrib_model("Attention", *inputs, num_heads=2, outputs=2, fed=5)
    graph = irfront.load(proto, shapes={"x0": [2, "seq", 6], "x4": [2, 2, 2, "past", 4]})
    seq, past = Dim("seq"), Dim("past")
    assert graph.outputs[1].shape == (2, 2, 2, past + seq, 4)
    assert irfront.cost(graph).macs == 2 * seq * (6 * 24 + 2 * 8 * (past + seq))


@pytest.mark.parametrize(
    ("interleaved", "positions"), [(0, ints(2)), (1, ints([4, 0, 1], [2, 2, 6]))]
)
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 16), {}),
        ((2, 2, 3, 8), {}),
        ((2, 3, 16), {"num_heads": 2, "rotary_embedding_dim": 4}),
        ((2, 2, 3, 8), {"num_heads": 2, "rotary_embedding_dim": 6}),
    ],
)
def test_rotary(interleaved, positions, shape, attributes):
    tables = [normal(7, attributes.get("rotary_embedding_dim", 8) // 2, seed=k) for k in (0, 1)]
    inputs = normal(*shape), positions, *tables
    check("RotaryEmbedding", *inputs, interleaved=interleaved, fed=2, **attributes)


def test_refusals():
    inputs = X, normal(6, 24), normal(24)
    for mode in ("do_rotary", "past_present_share_buffer"):
        with pytest.raises(irfront.Error, match=f"does not support its {mode}"):
            load("Attention", *inputs, num_heads=2, **{mode: 1})
    with pytest.raises(irfront.ModelError, match="must have 2, 4 or 8 elements"):
        load("Attention", *inputs, int32s(1, 1, 1), num_heads=2)
    with pytest.raises(irfront.ModelError, match="does not divide into 3 heads"):
        load("Attention", *inputs, num_heads=3)
    with pytest.raises(irfront.Error, match="does not support its cache_indirection"):
        load("MultiHeadAttention", X, X, X, *[None] * 6, int32s(0), num_heads=2)
    with pytest.raises(irfront.ModelError, match="must have rank"):
        load("MultiHeadAttention", X[0], X, X, num_heads=2)
    with pytest.raises(irfront.ModelError, match="as many keys as queries"):
        load("MultiHeadAttention", X[:, :2], X, X, num_heads=2, unidirectional=1)
    with pytest.raises(irfront.Error, match="does not support its scale"):
        load("RotaryEmbedding", X, ints(0), normal(7, 3), normal(7, 3), scale=2.0)
