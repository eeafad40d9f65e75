import numpy as np
import pytest
from onnx.numpy_helper import from_array

import irfront
from irfront import ops
from tests.ops.ml.checks import DOMAIN, check, floats, refuses, texts
from tests.support import assert_same, ints, run_ort

COLUMNS = {
    "floats": floats(2.5, 0, -1, 8),
    "int64s": ints(2**60 + 1, 0, -4, 2**60),
    "strings": texts("b", "", "é", "B"),
}


@pytest.mark.parametrize("x", [texts(["a", "c"], ["b", "a"]), ints(2, 5, 1), ints(), np.int64(1)])
def test_category_mapper_and_the_first_label_encoder(x):
    check("CategoryMapper", x, cats_strings=["a", "b", "a"], cats_int64s=[1, 2, 2])
    check("LabelEncoder", x, classes_strings=["a", "b", "a"], default_int64=9, default_string="?")


@pytest.mark.parametrize("opset", [2, 4])
@pytest.mark.parametrize("keys", COLUMNS)
@pytest.mark.parametrize("values", COLUMNS)
def test_label_encoder(opset, keys, values):
    table = {f"keys_{keys}": COLUMNS[keys][:3], f"values_{values}": COLUMNS[values][:0:-1]}
    table = {name: column.tolist() for name, column in table.items()}
    x = COLUMNS[keys].reshape(2, 2)
    check("LabelEncoder", x, opset=opset, **table)
    defaults = {"default_float": 4.0, "default_int64": 6, "default_string": "?"}
    check("LabelEncoder", x, opset=opset, **table, **defaults)


def test_label_encoder_with_tensors():
    values = {"keys_int64s": [1], "values_tensor": from_array(np.float64([0.1]))}
    check("LabelEncoder", ints(1, 2), opset=4, **values, default_float=5.0)
    check("LabelEncoder", ints(1, 2), opset=4, **values, default_tensor=from_array(np.float64([3])))


def test_equal_keys_and_nan():
    table = {"keys_floats": [1.0, 1.0, np.nan, 0.0], "values_int64s": [1, 2, 3, 4]}
    x = floats(1, -np.nan, -0.0, np.inf)
    check("LabelEncoder", x, opset=4, **table, expected=[ints(2, 3, 4, -1)])
    check("LabelEncoder", x, opset=2, **table, expected=[ints(1, 3, 4, -1)])
    check("LabelEncoder", x[:1], opset=2, **table)


@pytest.mark.parametrize(("keys", "opset"), [((5, 6), 2), ((5, 5), 4)])
def test_equal_keys_are_not_exported_to_a_version_that_takes_the_first(keys, opset):
    b = irfront.Builder()
    x = b.input("x", irfront.TensorType(np.int64, (1,)))
    graph = b.finish([b.emit(ops.LabelEncoder(keys_int64s=keys, values_int64s=(1, 2)), x)])
    exported = irfront.to_onnx(graph)
    assert {entry.domain: entry.version for entry in exported.opset_import}[DOMAIN] == opset
    assert_same(run_ort(exported, {"x": ints(0)}), [ints(-1)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_one_hot_numbers(dtype):
    x = np.array([[1.7, -0.5], [5, -2.5]]).astype(dtype)
    expected = [floats([[0, 0, 1], [1, 0, 0]], [[0, 0, 0], [0, 1, 0]])]
    check("OneHotEncoder", x, cats_int64s=[0, -2, 1], expected=expected, lowers=True)


def test_one_hot_strings():
    check("OneHotEncoder", texts("b", "z", "a"), cats_strings=["a", "b"], lowers=True)
    check("OneHotEncoder", texts(), cats_strings=["a", "b"], lowers=True)


@pytest.mark.parametrize(
    ("reason", "attributes"),
    [("twice", {"cats_int64s": [1, 0, 1]}), ("unknown", {"cats_int64s": [1, 0], "zeros": 0})],
)
def test_one_hot_without_a_formula(reason, attributes):
    graph = check("OneHotEncoder", floats(1.5, 0), **attributes)
    with pytest.raises(irfront.LoweringError, match=reason):
        irfront.lower(graph, keep=irfront.CORE)


def test_refusals():
    refuses("'z' is not one", "OneHotEncoder", texts("z"), cats_strings=["a"], zeros=0, at_run=True)
    refuses("exactly one of", "OneHotEncoder", ints(1))
    refuses("must have 2 entries", "CategoryMapper", ints(1), cats_int64s=[1, 2])
    table = {"opset": 4, "keys_int64s": [1], "values_floats": [2.0]}
    refuses("must be one of i64", "LabelEncoder", floats(1), **table)
    refuses("single f32", "LabelEncoder", ints(1), **table, default_tensor=from_array(ints(1)))
    refuses("must have 2 entries", "LabelEncoder", ints(1), **table | {"keys_int64s": [1, 2]})
