"""Draws the numbers, names and tensors that mutations put in. Half are mild, so as to get far."""

import numpy as np
from onnx import TensorProto, helper

INTEGERS = (
    *(-(2**63), -(2**63) + 1, -(2**31) - 1, -(2**31), -1000, -65, 63, 64, 65, 255, 256, 257),
    *(1000, 2**16, 2**24 + 1, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 2, 2**63 - 1),
)
MILD_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.0, 2.5, 3.0, 0.3, 0.75, -2.0, 10.0)
FLOATS = (np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, 1e-20, 1e10, 2.0**31, 2.0**63, 65520.0)
NAMES = ("", " ", "n", "n + 1", "2*n", "-1", "?", "a/b", "../x", "é\n\x1b[0m", "\0", "x" * 300)
WORDS = (
    "NOTSET SAME_UPPER SAME_LOWER VALID constant reflect edge wrap nearest linear cubic none add "
    "mul max min sum mean forward reverse bidirectional half_pixel half_pixel_symmetric asymmetric "
    "pytorch_half_pixel align_corners tf_crop_and_resize floor ceil round_prefer_ceil not_larger "
    "not_smaller zeros border reflection avg tanh DCR CRD LEFT RIGHT up down Relu Affine Softsign "
    "ii->i ...i,...i ij,jk ij->jj -> , ( [a- LOWER UPPER TF IDF"
).split()
_USUAL_TYPES = "FLOAT DOUBLE FLOAT16 INT64 INT32 INT8 UINT8 BOOL".split()


def integer(rng):
    return rng.randint(-3, 5) if rng.random() < 0.65 else rng.choice(INTEGERS)


def size(rng):
    return rng.choice((0, 1, 1, 2, 3, 4, 7)) if rng.random() < 0.8 else rng.choice(INTEGERS)


def real(rng):
    return rng.choice(MILD_FLOATS if rng.random() < 0.6 else FLOATS)


def word(rng):
    return rng.choice(WORDS if rng.random() < 0.85 else NAMES)


def element_type(rng):
    if rng.random() < 0.6:
        return TensorProto.DataType.Value(rng.choice(_USUAL_TYPES))
    return rng.choice(TensorProto.DataType.values()[1:])


def dtype(rng):
    return helper.tensor_dtype_to_np_dtype(element_type(rng))


def shape(rng):
    return [rng.choice((0, 1, 1, 2, 2, 3, 4)) for _ in range(rng.choice((0, 0, 1, 1, 1, 2, 3, 4)))]


def array(rng, dtype, shape):
    """A tensor of small numbers, one of which may be odd."""
    count = int(np.prod(shape))
    small = np.reshape([rng.randint(-1, 4) for _ in range(count)], shape)
    result = converted(small, dtype)
    return with_odd_element(rng, result) if rng.random() < 0.5 else result


def converted(values, dtype):
    if np.dtype(dtype).kind == "O":
        return np.array([str(item) for item in values.flat], object).reshape(values.shape)
    if values.dtype.kind == "O":
        return np.ones(values.shape, dtype)
    with np.errstate(all="ignore"):
        if not (np.dtype(dtype).isbuiltin == values.dtype.isbuiltin == 1) or np.iscomplexobj(
            values
        ):
            values = values.real.astype(np.float32)
        return values.astype(dtype)


def with_odd_element(rng, values):
    values = np.array(values)
    if values.size:
        kind = values.dtype.kind
        odd = word(rng) if kind == "O" else integer(rng) if kind in "iub" else real(rng)
        values.flat[rng.randrange(values.size)] = converted(np.array(odd), values.dtype)[()]
    return values
