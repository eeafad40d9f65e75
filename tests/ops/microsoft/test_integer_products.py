import numpy as np
import pytest

import irfront
from tests.ops.microsoft.checks import check, codes, int32s, load, scales
from tests.support import normal


def weights(*shape, dtype, seed=0):
    """Of 7 bits, since some processors saturate the sum of two products of 8 bits."""
    return codes(*shape, dtype=dtype, seed=seed) // 2


SIGNS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


@pytest.mark.parametrize(("left", "right"), SIGNS)
@pytest.mark.parametrize(
    ("columns", "c", "quantised", "attributes"),
    [
        ((), None, False, {}),
        ((5,), (5,), True, {"transB": 1}),
        ((5,), (3, 1), False, {"transA": 1, "alpha": 0.5}),
        ((), (3, 5), True, {"transA": 1, "transB": 1, "alpha": 1.5}),
    ],
)
def test_gemm(left, right, columns, c, quantised, attributes):
    a, b = codes(3, 8, dtype=left), weights(8, 5, dtype=right)
    check(
        "QGemm",
        *(a.T if attributes.get("transA") else a, scales(), left(7)),
        *(b.T if attributes.get("transB") else b, scales(*columns), weights(*columns, dtype=right)),
        c and codes(*c, dtype=np.int16).astype(np.int32),
        *((np.float32(0.7), left(100)) if quantised else ()),
        **attributes,
    )


@pytest.mark.parametrize(("left", "right"), SIGNS)
@pytest.mark.parametrize(
    ("rows", "columns", "batch", "has_zero_points"),
    [((), (), (), False), ((1,), (5,), (), True), ((3, 1), (2, 1, 5), (2,), True)],
)
def test_integer_to_float(left, right, rows, columns, batch, has_zero_points):
    operands = codes(2, 3, 8, dtype=left), weights(*batch, 8, 5, dtype=right)
    optional = (left(7), weights(*columns, dtype=right)) if has_zero_points else (None, None)
    bias = None if batch else normal(5)
    check("MatMulIntegerToFloat", *operands, scales(*rows), scales(*columns), *optional, bias)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("columns", "is_plain"), [((), True), ((), False), ((5,), False)])
def test_dynamic_product(dtype, columns, is_plain):
    optional = () if is_plain else (weights(*columns, dtype=dtype), normal(5))
    b = weights(8, 5, dtype=dtype)
    check("DynamicQuantizeMatMul", normal(2, 3, 8), b, scales(*columns), *optional)


@pytest.mark.slow(sample=2)
@pytest.mark.parametrize(
    ("dtype", "per_channel", "lengths", "is_plain", "attributes"),
    [
        (np.int8, False, None, True, {}),
        (np.uint8, False, None, False, {"direction": "reverse", "clip": 0.9}),
        (np.int8, True, None, False, {"direction": "bidirectional", "input_forget": 1}),
        (np.int8, False, (4, 2, 3), False, {"direction": "bidirectional"}),
        (np.uint8, True, (2, 0, 3), False, {}),
        (
            np.int8,
            False,
            None,
            True,
            {
                "direction": "bidirectional",
                "activations": ["Sigmoid", "Tanh", "Tanh", "HardSigmoid", "Softsign", "Tanh"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
    ],
)
def test_lstm(dtype, per_channel, lengths, is_plain, attributes):
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    shape = (count, 20) if per_channel else (count,)
    grid = scales(*shape) / 5, np.full(shape, 64 if dtype == np.uint8 else 0, dtype)
    states = normal(count, 3, 5), normal(count, 3, 5, seed=1)
    others = normal(count, 40), lengths and int32s(*lengths), *states, normal(count, 15)
    check(
        "DynamicQuantizeLSTM",
        normal(4, 3, 6),
        *(weights(count, rows, 20, dtype=dtype) for rows in (6, 5)),
        *([None] * 5 if is_plain else others),
        *grid,
        *grid,
        hidden_size=5,
        outputs=3,
        **attributes,
    )


def test_a_quantised_gemm_needs_both_parameters():
    a, b = (codes(3, 3), scales(), np.uint8(0)), (codes(3, 5), scales(), np.uint8(0))
    assert irfront.cost(load("QGemm", *a, *b)).macs == 3 * 3 * 5
    with pytest.raises(irfront.ModelError, match="given together"):
        load("QGemm", *a, *b, None, scales())
