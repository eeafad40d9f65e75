import numpy as np
import pytest

import irfront
from irfront import Dim
from tests.ops.microsoft.checks import check, contrib_model, int32s, load
from tests.support import assert_same, model, normal, run_ort

HEADS = {"num_heads": 4, "kv_num_heads": 2}
SIZE = 32

# The queries, the rows of the past, each sequence's length afterwards, and the total length.
STEPS = {
    "prompt": (4, None, (4, 2), 4),
    "prompt_on_empty_cache": (4, 0, (3, 4), 4),
    "prompt_in_fixed_cache": (4, 7, (4, 1), 4),
    "token": (1, 5, (6, 3), 6),
    "token_in_fixed_cache": (1, 7, (2, 5), 5),
    "chunk": (3, 2, (5,), 5),
    "chunk_in_fixed_cache": (2, 7, (5,), 5),
}


def operands(step, *, is_packed=False):
    length, past, lengths, total = STEPS[step]
    batch = len(lengths)
    qkv = [normal(batch, length, heads * SIZE, seed=k) for k, heads in enumerate((4, 2, 2))]
    cache = [None if past is None else normal(batch, 2, past, SIZE, seed=k) for k in (0, 1)]
    qkv = [np.concatenate(qkv, 2), None, None] if is_packed else qkv
    return [*qkv, *cache, int32s(*lengths) - 1, np.int32(total)]


def tables(pairs=SIZE // 2):
    angles = normal(9, pairs)
    return np.cos(angles), np.sin(angles)


def check_step(*inputs, fed=7, outputs=3, **options):
    return check("GroupQueryAttention", *inputs, fed=fed, outputs=outputs, **HEADS, **options)


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_steps(step):
    check_step(*operands(step))
    check_step(*operands(step, is_packed=True), *tables(), do_rotary=1, local_window_size=2, fed=6)


SOME_STEPS = ["prompt", "token_in_fixed_cache", "chunk"]


@pytest.mark.slow
@pytest.mark.parametrize("step", SOME_STEPS[:2])
@pytest.mark.parametrize(
    "attributes",
    [
        {"softcap": 1.5, "scale": 0.4},
        {"smooth_softmax": 1},
        {"causal": 0},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"qk_output": 2, "outputs": 4},
    ],
    ids=lambda attributes: next(iter(attributes)),
)
def test_attributes(step, attributes):
    check_step(*operands(step), *tables(8), fed=6, **attributes)


@pytest.mark.slow
@pytest.mark.parametrize("step", SOME_STEPS)
@pytest.mark.parametrize("extra", ["positions", "bias", "sink"])
def test_optional_inputs(step, extra):
    length, _, lengths, total = STEPS[step]
    positions = np.random.default_rng(0).integers(0, 5, (len(lengths), length))
    optional = {
        "positions": [positions],
        "bias": [None, normal(1, 4, length, total)],
        "sink": [None, normal(len(lengths), 1, length, total), normal(4)],
    }[extra]
    check_step(*operands(step), *tables(), *optional, do_rotary=1, softcap=2.0, fed=6)


@pytest.mark.slow
def test_half_precision():
    inputs = [x.astype(np.float16) if x.dtype == np.float32 else x for x in operands("token")]
    check_step(*inputs, of_largest=2e-3)


def test_a_cache_shared_with_another_layer():
    q, k, v, *others = operands("chunk_in_fixed_cache")
    check_step(q, k[:, :0], v[:, :0], *others, *tables(), do_rotary=1, fed=1)


def compare_rows(queries, tokens):
    """Compares so many rows of each sequence's output and cache; the others are unspecified."""

    def compare(results, expected):
        for result, wanted, counts in zip(
            results, expected, (queries, tokens, tokens), strict=True
        ):
            assert result.shape == wanted.shape
            for item, rows in enumerate(counts):
                assert_same(result[item, ..., :rows, :], wanted[item, ..., :rows, :], atol=1e-5)

    return compare


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(
    ("length", "capacity", "lengths", "resident"),
    [
        (1, 3, (2, 8), (2, 3)),
        (1, 5, (5, 6), (5, 3)),
        (1, 5, (7, 9), (4, 3)),
        (7, 4, (7, 7), (3, 3)),
        (5, 4, (9,), (3,)),
    ],
)
def test_a_sliding_cache(length, capacity, lengths, resident):
    batch, total = len(lengths), max(lengths)
    has_bias = total == 9
    cache = [normal(batch, 2, capacity, SIZE, seed=k) for k in (0, 1)]
    inputs = normal(batch, length, 8 * SIZE), None, None, *cache, int32s(*lengths) - 1
    inputs += np.int32(total), *tables(), None, normal(1, 4, length, total) if has_bias else None
    compare = compare_rows(np.minimum(lengths, length), resident)
    check_step(*inputs, do_rotary=1, local_window_size=3, sliding_window_cache=1, compare=compare)


@pytest.mark.slow
@pytest.mark.parametrize("sliding", [0, 1])
def test_unused_rows_of_the_past_are_not_read(sliding):
    inputs = operands("token_in_fixed_cache")
    for cache in inputs[3:5]:
        cache[:, :, 4:] = np.nan
    compare = compare_rows((1, 1), (2, 5))
    check_step(*inputs, local_window_size=3, sliding_window_cache=sliding, compare=compare)


@pytest.mark.slow
def test_padded_chunks():
    qkv = [normal(2, 3, heads * SIZE, seed=k) for k, heads in enumerate((4, 2, 2))]
    inputs = *qkv, normal(2, 2, 6, SIZE), normal(2, 2, 6, SIZE, seed=1), int32s(3, 2), np.int32(6)
    inputs += *tables(), *[None] * 7, int32s(2, 1)
    check_step(*inputs, do_rotary=1, compare=compare_rows((2, 1), (4, 3)))


@pytest.mark.slow
def test_normalised_queries_and_keys():
    def normalised(x, weight, epsilon):
        heads = x.reshape(*x.shape[:2], -1, SIZE)
        root = np.sqrt((heads**2).mean(-1, keepdims=True) + np.float32(epsilon))
        return (heads / root * weight).reshape(x.shape)

    q, k, *others = *operands("token"), *tables()
    weights = normal(SIZE), normal(SIZE, seed=1)
    prepared = normalised(q, weights[0], 0.1), normalised(k, weights[1], 0.5), *others
    expected = run_ort(
        *contrib_model("GroupQueryAttention", *prepared, outputs=3, do_rotary=1, **HEADS)
    )
    epsilons = {"qk_norm_epsilon": 0.1, "k_norm_epsilon": 0.5}
    check_step(q, k, *others, *[None] * 5, *weights, do_rotary=1, expected=expected, **epsilons)


def test_the_rows_of_the_cache_are_exact():
    proto = model(
        """(float[b, seq, 64] qkv, float[b, 2, past, 8] k, float[b, 2, past, 8] v,
            int32[b] lengths, int64[b, total] mask) => (y, keys, values) {
            size = Shape<start=1>(mask) count = Cast<to=6>(size)
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>
                (qkv, , , k, v, lengths, count)
        }""",
        opset={"": 21, "com.microsoft": 1},
    )
    past, seq, total = map(Dim, ["past", "seq", "total"])
    assert irfront.load(proto)["keys"].shape[2] == irfront.shapes.maximum(past, total)
    growing = irfront.load(proto, shapes={"mask": ["b", past + seq]})
    for graph in (growing, irfront.load(irfront.to_onnx(growing))):
        assert graph["keys"].shape[2] == graph["values"].shape[2] == past + seq
    assert irfront.load(proto, dims={"past": 64, "total": 9})["keys"].shape[2] == 64


@pytest.mark.parametrize(
    "attributes",
    [{"k_quant_type": "PER_TENSOR"}, {"kv_cache_bit_width": 4}],
)
def test_refusals(attributes):
    with pytest.raises(irfront.Error, match=f"does not support its {next(iter(attributes))}"):
        load("GroupQueryAttention", *operands("token"), **HEADS, **attributes)
