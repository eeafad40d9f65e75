"""Every element type in every storage, judged by onnx's encoder and by bytes worked out here."""

import ml_dtypes
import numpy as np
import pytest
from onnx import ModelProto, TensorProto, helper, numpy_helper

import irfront
from irfront.errors import ExportError, ModelError
from irfront.ir import dtypes
from irfront.onnx.files.reading import ModelFile
from irfront.onnx.protos.tensors import decode_tensor, dtype_from_onnx, dtype_to_onnx, encode_tensor
from tests.support import assert_same, model

NUMERIC = [code for code in sorted(helper.get_all_tensor_dtypes()) if code != TensorProto.STRING]
SHAPES = [(), (0,), (2, 0, 3), (1,), (2,), (3,), (4,), (5,), (7, 9)]
type_name = TensorProto.DataType.Name


def sample(code, shape):
    """Finite values from all over the range of a type."""
    dtype, rng = helper.tensor_dtype_to_np_dtype(code), np.random.default_rng(code)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype.name:
        return rng.integers(-(2**63), 2**63, shape).astype(dtype)
    real, imaginary = rng.normal(0, 3, (2, *shape))
    if code == TensorProto.FLOAT8E8M0:
        real = 2 ** np.round(real)
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def test_the_element_types_are_those_of_onnx():
    assert {dtype_from_onnx(code) for code in range(1, 29)} == dtypes.ALL
    assert [dtype_to_onnx(dtype_from_onnx(code)) for code in range(1, 29)] == [*range(1, 29)]
    for code in (0, 29, -1):
        with pytest.raises(ModelError, match="element type"):
            dtype_from_onnx(code)


@pytest.mark.parametrize("code", NUMERIC, ids=type_name)
def test_raw_storage(code):
    for shape in SHAPES:
        array = sample(code, shape)
        proto = numpy_helper.from_array(array, "t")
        assert_same_bits(decode_tensor(proto), array)
        assert encode_tensor(array, "t") == proto
        assert encode_tensor(array.T).raw_data == numpy_helper.from_array(array.T.copy()).raw_data


@pytest.mark.parametrize("code", NUMERIC, ids=type_name)
def test_typed_storage(code):
    for shape in SHAPES:
        array = sample(code, shape)
        proto = helper.make_tensor("t", code, shape, array.ravel(), raw=False)
        assert not proto.raw_data
        assert_same_bits(decode_tensor(proto), array)


@pytest.mark.parametrize(
    ("dtype", "values", "raw"),
    [
        (ml_dtypes.int4, [-8, 7, -1], [0x78, 0x0F]),
        (ml_dtypes.int2, [-2, -1, 0, 1, -1], [0b01_00_11_10, 0b11]),
        (ml_dtypes.float4_e2m1fn, [0.5, -6], [0xF1]),
        (ml_dtypes.float6_e2m3fn, [0.125, -7.5, 1], [0b11_000001, 0b1000_1111, 0b00]),
    ],
)
def test_packing_starts_at_the_lowest_bit(dtype, values, raw):
    proto = encode_tensor(np.array(values, dtype))
    assert list(proto.raw_data) == raw
    assert decode_tensor(proto).astype(float).tolist() == values


def test_strings_keep_every_character():
    array = np.array([["", "naïve"], ["ends in NUL\0", "日本"]], object)
    proto = encode_tensor(array)
    assert proto.string_data == [text.encode() for text in array.flat]
    assert_same(decode_tensor(proto), array)
    assert_same(decode_tensor(encode_tensor(np.array("alone"))), np.array("alone", object))
    with pytest.raises(ExportError, match="UTF-8"):
        encode_tensor(np.array(["\ud800"], object))


def test_any_nonzero_boolean_is_true():
    for data in ({"raw_data": b"\0\2\xff"}, {"int32_data": [0, 2, 256]}):
        array = decode_tensor(TensorProto(data_type=TensorProto.BOOL, dims=[3], **data))
        assert array.view(np.uint8).tolist() == [0, 1, 1]


def test_bit_patterns_may_be_given_signed():
    proto = TensorProto(data_type=TensorProto.FLOAT16, dims=[2], int32_data=[0xC000, -0x4000])
    assert decode_tensor(proto).tolist() == [-2, -2]


def test_big_endian_arrays_are_written_little_endian():
    assert encode_tensor(np.array([1], ">i4")).raw_data == b"\1\0\0\0"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [2, 3], "raw_data": bytes(20)}, r"f32\[2, 3\] needs 24 bytes, but there are 20"),
        ({"dims": [2], "raw_data": bytes(12)}, "needs 8 bytes, but there are 12"),
        ({"dims": [2], "float_data": [1]}, "needs 2 values in float_data, but there are 1"),
        ({"dims": [2], "int64_data": [1, 2]}, "float_data, but there are 0"),
        ({"dims": [10**6, 10**6]}, "does not fit its dims"),
        ({"dims": [2], "data_type": 14, "float_data": [1, 2]}, "needs 4 values"),
        ({"dims": [3], "data_type": 22, "int32_data": [1, 2, 3]}, "needs 2 values"),
        ({"dims": [2], "data_type": 8, "string_data": [b"a"]}, "needs 2 strings"),
        ({"data_type": 8, "string_data": [b"\xff"]}, "not UTF-8"),
        ({"data_type": 2, "int32_data": [256]}, "256 in int32_data does not fit u8"),
        ({"data_type": 27, "int32_data": [64]}, "64 in int32_data does not fit"),
        ({"dims": [-1, -1], "float_data": [1]}, "negative"),
        ({"dims": [0, 2**62, 2**62]}, "too large"),
        ({"dims": [1] * 33, "float_data": [1]}, "rank of 33 is past the limit of 32"),
        ({"data_type": 0}, "type is missing"),
        ({"data_type": 99}, "type 99 is unknown"),
        ({"float_data": [1], "segment": {"begin": 0, "end": 1}}, "segment"),
    ],
)
def test_malformed_tensors_are_named(fields, message):
    proto = model("(float x) => (float y) { y = Add(x, w) }")
    proto.graph.initializer.add(**{"name": "w", "data_type": 1, **fields})
    with pytest.raises(ModelError, match=f'tensor "w".*{message}'):
        irfront.load(proto)


def sparse(values, indices, dims):
    return helper.make_sparse_tensor(
        numpy_helper.from_array(np.asarray(values), "w"),
        numpy_helper.from_array(np.asarray(indices)),
        dims,
    )


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], np.int8([1, 5])])
def test_a_sparse_initializer_is_a_constant(indices):
    proto = model("(float x) => (float[2, 3] y) { y = Add(x, w) }")
    proto.graph.sparse_initializer.append(sparse(np.float32([4, -7]), indices, [2, 3]))
    results = irfront.run(irfront.load(proto), {"x": np.float32(1)})
    assert_same(results, [np.float32([[1, 5, 1], [1, 1, -6]])])


def test_sparse_strings_and_empty_sparse_tensors():
    file = ModelFile(ModelProto())
    strings = sparse(np.array(["b", "a"], object), [2, 0], [3])
    assert file.sparse_tensor(strings).read().tolist() == ["a", "", "b"]
    nothing = sparse(np.float32([]), np.int64([]), [2])
    nothing.ClearField("indices")
    assert file.sparse_tensor(nothing).read().tolist() == [0, 0]


@pytest.mark.parametrize(
    ("values", "indices", "message"),
    [
        ([1.0], [6], "index 6 is outside"),
        ([1.0], [-1], "index -1 is outside"),
        ([1.0], [[0, 3]], r"index \[0, 3\] is outside"),
        ([1.0, 2.0], [4, 4], "twice"),
        ([1.0, 2.0], [4], "cannot place 2 values"),
        ([1.0], [[0, 0, 0]], "cannot place"),
        ([1.0], [1.0], "indices are f64"),
        ([[1.0]], [1], "not 1-D"),
    ],
)
def test_sparse_indices_are_checked_at_load(values, indices, message):
    with pytest.raises(ModelError, match=f'tensor "w".*{message}'):
        ModelFile(ModelProto()).sparse_tensor(sparse(values, indices, [2, 3]))
