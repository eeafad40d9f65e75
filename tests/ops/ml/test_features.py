import numpy as np
import pytest

import irfront
from tests.ops.ml.checks import DOMAIN, FEATURE_DTYPES, check, floats, refuses, texts
from tests.support import assert_same, ints, model, normal, run_ort

NAN = np.nan


@pytest.mark.parametrize("shape", [(4,), (2, 4), (2, 3, 4)])
@pytest.mark.parametrize("indices", [ints(3, 0, 3), ints([2], [1]), np.int64(2)])
def test_extracted_features(shape, indices):
    check("ArrayFeatureExtractor", normal(*shape), indices, fed=2, lowers=True)


def test_extracted_strings_and_nothing():
    check("ArrayFeatureExtractor", texts(["a", "b"]), ints(1), lowers=True)
    check("ArrayFeatureExtractor", normal(2, 3), ints(), expected=[normal(2, 0)], lowers=True)


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range(index):
    refuses("out of range", "ArrayFeatureExtractor", normal(2, 3), ints(index), fed=2, at_run=True)


@pytest.mark.parametrize("dtype", FEATURE_DTYPES)
def test_binarizer(dtype):
    x, expected = np.array([-2, -1, 0], dtype), np.array([0, 1, 1], dtype)
    check("Binarizer", x, threshold=-1.5, expected=[expected], lowers=True)


def test_binarizer_at_its_threshold():
    check("Binarizer", floats(0.1, 0.2, 0), threshold=0.1, lowers=True)
    check("Binarizer", np.float32(NAN), expected=[np.float32(0)], lowers=True)


@pytest.mark.parametrize("dtype", FEATURE_DTYPES)
@pytest.mark.parametrize("shapes", [[(2, 3), (2, 1), (2, 2, 2)], [(2,), (1, 4), (3,)]])
def test_joined_features_are_cut_or_padded(dtype, shapes):
    inputs = [(9 * normal(*shape)).astype(dtype) for shape in shapes]
    check("FeatureVectorizer", *inputs, fed=3, inputdimensions=[2, 3, 4], lowers=True)


@pytest.mark.parametrize("marker", [NAN, 2.0])
@pytest.mark.parametrize("fill", [[7.0], [7.0, 8.0, 9.0]])
def test_imputer(marker, fill):
    x = floats([NAN, 2, 0], [2, 1, NAN])
    check("Imputer", x, replaced_value_float=marker, imputed_value_floats=fill, lowers=True)


def test_imputer_of_integers():
    check("Imputer", ints([0, 2], [2, 0]), imputed_value_int64s=[5, 6], lowers=True)
    x, beyond = np.int32([0, 1]), {"replaced_value_int64": 2**32, "imputed_value_int64s": [5]}
    check("Imputer", x, **beyond, expected=[x], lowers=True)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm):
    x = floats([1, -4, 2], [0, 0, 0], [-1, -2, -4], [0, -1, -2], [NAN, 1, 2])
    for rows in (x, x[0], x[:0], *(x[:4].astype(dtype) for dtype in FEATURE_DTYPES[1:])):
        check("Normalizer", rows, norm=norm, lowers=True)


def test_an_exported_normalizer_keeps_its_signs_in_onnx_runtime():
    nodes = f'a = Neg(x) b = {DOMAIN}.Normalizer<norm="L2">(a) y = Neg(b)'
    proto = model(f"(float[n, 2] x) => (float[n, 2] y) {{ {nodes} }}", opset={"": 24, DOMAIN: 1})
    exported = irfront.to_onnx(irfront.load(proto))
    assert_same(run_ort(exported, {"x": floats([3, -4])}), [floats([0.6, -0.8])])


def test_normalizer_does_not_overflow():
    check("Normalizer", floats(3e30, 4e30), norm="L2", expected=[floats(0.6, 0.8)], lowers=True)


@pytest.mark.parametrize("dtype", FEATURE_DTYPES)
@pytest.mark.parametrize("count", [1, 2])
def test_scaler(dtype, count):
    x = np.array([[10**8 + 1, 2], [3, -4]], dtype)
    check("Scaler", x, offset=[1e8, 0.5][:count], scale=[2.0, -3.0][:count], lowers=True)


@pytest.mark.parametrize(
    ("message", "op_type", "x", "attributes"),
    [
        ("each of the 2 scales", "Scaler", normal(2, 3), {"scale": [1.0, 2.0]}),
        ("each of the 2 imputed", "Imputer", normal(3), {"imputed_value_floats": [1.0, 2.0]}),
        ("needs imputed_value_int64s", "Imputer", ints(1), {"imputed_value_floats": [1.0]}),
        ("rank 1 or 2", "Normalizer", normal(1, 2, 3), {}),
        ("must have 1 entries", "FeatureVectorizer", normal(2), {"inputdimensions": [1, 1]}),
        ("negative", "FeatureVectorizer", normal(2), {"inputdimensions": [-1]}),
    ],
)
def test_refusals(message, op_type, x, attributes):
    refuses(message, op_type, x, **attributes)
