"""The model builder, the comparison and the independent judge that all tests share."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import irfront

CNN = Path(__file__).parent.parent / "examples" / "cnn.onnxtxt"

ORT_OPSET = 24
"""The default opset of test models; ONNX Runtime has kernels for it."""


def normal(*shape, dtype=np.float32, seed=0):
    """Seeded random numbers, which differ from shape to shape."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def model(text, *, opset=ORT_OPSET, **weights):
    """A model from a graph in ONNX's text syntax, with `weights` as its initializers.

    model("(float[n, 3] x) => (float[n, 3] y) { y = Add(x, w) }", w=normal(3))
    """
    opsets = opset if isinstance(opset, dict) else {"": opset}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    proto = onnx.parser.parse_model(f"<ir_version: 11, opset_import: [{imports}]> test {text}")
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return proto


def node_model(
    op_type, *inputs, fed=1, symbolic=False, outputs=1, opset=ORT_OPSET, domain="", **attrs
):
    """A model of one node and its feeds. The first `fed` inputs are fed, the rest are constant."""
    names = ["" if array is None else f"x{k}" for k, array in enumerate(inputs)]
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    feeds = {name: array for name, array in arrays.items() if name in names[:fed]}
    results = [f"y{k}" for k in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, name="node", domain=domain, **attrs)],
        "test",
        [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(array.dtype),
                [f"{name}_{axis}" for axis in range(array.ndim)] if symbolic else array.shape,
            )
            for name, array in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(a, name) for name, a in arrays.items() if name not in feeds],
    )
    opsets = {"": ORT_OPSET, domain: opset}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph, ir_version=11, opset_imports=imports), feeds


def check_model(proto):
    """onnx's full check. It does not know an operator that ONNX Runtime puts in its domain."""
    moved = onnx.ModelProto()
    moved.CopyFrom(proto)
    strangers = [n for n in moved.graph.node if n.op_type == "SimplifiedLayerNormalization"]
    for node in strangers:
        node.domain = "unchecked"
    if strangers:
        moved.opset_import.add(domain="unchecked", version=1)
    onnx.checker.check_model(moved, full_check=True)


def ort_session(source, *, optimise=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_ort(source, feeds):
    """What ONNX Runtime, without its optimisations, gives for a `ModelProto` or a file."""
    return ort_session(source).run(None, feeds)


def run(graph, feeds, outputs=None):
    """Run a graph or a model, with every value checked against its inferred type."""
    graph = graph if isinstance(graph, irfront.Graph) else irfront.load(graph)
    return irfront.run(graph, feeds, outputs, check=True)


def op_types(graph):
    return [node.op.op_type for node in graph.nodes]


def assert_same(actual, expected, *, rtol=1e-5, atol=1e-6, of_largest=0.0):
    """Compare structure, dtype and shape, then values. Only floats get a tolerance.

    `of_largest` allows an error of that share of the largest expected magnitude.
    """
    tolerances = {"rtol": rtol, "atol": atol, "of_largest": of_largest}
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, **tolerances)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key, item in expected.items():
            assert_same(np.float32(actual[key]), np.float32(item), **tolerances)
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        if expected.dtype.kind == "U":
            expected = expected.astype(object)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" not in expected.dtype.name and expected.dtype.kind != "c":
            np.testing.assert_array_equal(actual, expected)
            return
        wide = complex if expected.dtype.kind == "c" else float
        actual, expected = actual.astype(wide), expected.astype(wide)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol, max(atol, of_largest * largest))


def check_node(op_type, *inputs, expected=None, lowers=True, rtol=1e-5, atol=1e-6, **options):
    """One node must give `expected` (a list; by default what ONNX Runtime gives), both with
    constant and with symbolic sizes, and also after lowering to CORE unless `lowers` is false.

    `options` go to `node_model`. Returns the graph with symbolic sizes.
    """
    for symbolic in (False, True):
        proto, feeds = node_model(op_type, *inputs, symbolic=symbolic, **options)
        expected = run_ort(proto, feeds) if expected is None else expected
        graph = irfront.load(proto)
        assert_same(run(graph, feeds), expected, rtol=rtol, atol=atol)
        if lowers:
            lowered = irfront.lower(graph, keep=irfront.CORE)
            assert_same(run(lowered, feeds), expected, rtol=rtol, atol=atol)
    return graph


def graph_of(nodes, inputs="", **options):
    """A model of these nodes, whose output is `y`."""
    return model(f"({inputs}) => (y) {{ {nodes} }}", **options)
