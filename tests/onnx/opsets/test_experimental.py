import pytest

import irfront
from tests.onnx.importer.nonstandard import check_nonstandard
from tests.support import ints, model, node_model, normal, op_types

IMAGE = normal(2, 3, 4, 5)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("Affine", [], {}),
        ("Affine", [], {"alpha": 2.0, "beta": -3.0}),
        ("Crop", [], {"border": [1, 0, 2, 1]}),
        ("Crop", [], {"border": [0, 2, 0, 0]}),
        ("Crop", [], {"border": [1, 2, 3, 3], "scale": [2, 3]}),
        ("DynamicSlice", [ints(1, -3), ints(9, -1), ints(1, 3)], {}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
        ("LayerNormalization", [normal(5), normal(5, seed=1)], {"opset": 11}),
        ("LayerNormalization", [normal(4, 5)], {"axis": 2, "outputs": 3, "opset": 16}),
        ("MeanVarianceNormalization", [], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 1}),
        ("MeanVarianceNormalization", [], {"normalize_variance": 0}),
        ("MemcpyFromHost", [], {"opset": 17}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 60.0}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", [], {"alpha": 0.25, "opset": 9}),
    ],
)
def test_it_agrees_with_onnx_runtime(op_type, operands, attributes, symbolic):
    proto, feeds = node_model(
        op_type, IMAGE, *operands, symbolic=symbolic, **{"opset": 8, **attributes}
    )
    check_nonstandard(proto, feeds, f'{op_type} "node" is not part of opset')


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Crop", {"border": [3, 0, 3, 0]}, "wider than the image"),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [4, 2]}, "higher than the image"),
        ("Crop", {"border": [-1, 0, 0, 0]}, "negative"),
        ("ImageScaler", {"bias": [1.0]}, "1 biases for 3 channels"),
        ("ScaledTanh", {"alpha": 1.0}, '"beta" is missing'),
        ("Scale", {"factor": 1.0}, 'no attribute named "factor"'),
        ("Affine", {"opset": 10}, "unsupported operators"),
    ],
)
def test_what_onnx_runtime_refuses_is_refused(op_type, attributes, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model(op_type, IMAGE, **{"opset": 8, **attributes})[0])


def test_a_local_function_of_the_same_name_wins():
    text = """(float x) => (y) { y = Scale(x) }
    <domain: "", opset_import: ["": 9]> Scale (p) => (q) { q = Neg(p) }"""
    assert op_types(irfront.load(model(text, opset=9))) == ["Neg"]
