"""A reproducer holds the user's numbers only where the fault needs them, and no metadata."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import irfront
from tests.support import assert_same, model, run_ort

SECRET = np.float32([1.2345, -2.3456, 3.4567])
FEED = np.float32([7.6543, 8.7654, -9.8765])


def wrong_at(op_type, when=lambda graph, feeds: True):
    """A backend whose results are off by one if the graph has this operator."""

    def backend(graph):
        def run(feeds):
            error = bool(graph.find(op_type)) and bool(when(graph, feeds))
            return [y + np.asarray(error, y.dtype) for y in irfront.run(graph, feeds)]

        return run

    return backend


def saved(proto, backend, folder, feeds=None, **options):
    """The report, and all the bytes of its reproducer."""
    report = irfront.verify_backend(irfront.load(proto, **options), backend, feeds or {"x": FEED})
    report.reproducer.save(folder)
    return report, b"".join(path.read_bytes() for path in folder.rglob("*.*"))


def holds(content, numbers):
    return any(number.tobytes() in content for number in numbers)


def unary(body, **weights):
    return model(f"(float[3] x) => (float[3] y) {{ {body} }}", **weights)


def test_weights_feeds_and_what_is_computed_from_them_are_replaced(tmp_path):
    proto = unary("n = Neg(w) s = Add(x, w) y = Mul(s, n)", w=SECRET)
    report, content = saved(proto, wrong_at("Mul"), tmp_path)
    assert not holds(
        content, [*SECRET, *-SECRET, *FEED, *FEED + SECRET, *(FEED + SECRET) * -SECRET]
    )
    assert report.reproducer.private == () and "holds seeded numbers" in str(report)
    x, y = (
        numpy_helper.to_array(onnx.load_tensor(tmp_path / f"test_data_set_0/{role}_0.pb"))
        for role in ("input", "output")
    )
    assert_same(run_ort(onnx.load(tmp_path / "model.onnx"), {"s": x}), [y])


def test_only_the_numbers_that_the_fault_needs_stay_and_are_named(tmp_path):
    def has_the_bias(graph, feeds):
        return any(np.array_equal(v.constant, SECRET * 2) for v in graph.constants)

    proto = unary("y = Sum(x, w, bias)", w=SECRET, bias=SECRET * 2)
    report, content = saved(proto, wrong_at("Sum", has_the_bias), tmp_path)
    assert report.reproducer.private == ("bias",) and 'your own numbers in "bias"' in str(report)
    assert holds(content, SECRET * 2) and not holds(content, [*SECRET, *FEED])


@pytest.mark.parametrize("trigger", [lambda x: x > 1000, np.isinf], ids=["large", "infinite"])
def test_a_fault_that_needs_a_kind_of_number_gets_seeded_ones_of_that_kind(trigger, tmp_path):
    feed = np.float32([3456.789, np.inf, 2.345678])
    backend = wrong_at("Tanh", lambda _, feeds: trigger(feeds["x"]).any())
    report, content = saved(unary("y = Tanh(x)"), backend, tmp_path, {"x": feed})
    assert report.reproducer.private == () and not holds(content, feed[::2])


def test_integers_are_replaced_but_shapes_are_not(tmp_path):
    text = "(int64[2, 2] x) => (int64[4, 1] y) { s = Add(x, w) y = Reshape(s, shape) }"
    w, x = np.array([123456789, 987654321]), np.arange(4).reshape(2, 2) + 555555555
    backend = wrong_at("Reshape", lambda graph, _: graph.find("Add"))
    report, content = saved(model(text, w=w, shape=np.array([-1, 1])), backend, tmp_path, {"x": x})
    assert report.reproducer.private == () and not holds(content, [*w, *x.flat])
    assert report.reproducer.graph["shape"].constant.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("op_type", "node"),
    [
        ("Scaler", "ai.onnx.ml.Scaler<offset = [1.2345], scale = [3.4567]>(x)"),
        (
            "LabelEncoder",
            'ai.onnx.ml.LabelEncoder<keys_strings = ["SECRET"], values_floats = [1.2345]>(word)',
        ),
    ],
)
def test_weights_in_attributes_are_replaced(op_type, node, tmp_path):
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 4]>
        g (float[3] x, string[3] word) => (float[3] y) {{ y = {node} }}""")
    feeds = {"x": FEED, "word": ["SECRET"] * 3}
    report, content = saved(proto, wrong_at(op_type), tmp_path, feeds)
    assert report.reproducer.private == ()
    assert not holds(content, SECRET) and b"SECRET" not in content


def branching(other):
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
        g (float[3] x, bool c) => (float[3] y) {{ y = If(c) <
            then_branch = t () => (float[3] a) {{
                k = Constant<value = float[3] {{1.2345, -2.3456, 3.4567}}>() a = Add(x, k) }},
            else_branch = e () => (float[3] b) {{ b = {other} }}> }}""")
    for branch in (attribute.g for attribute in proto.graph.node[0].attribute):
        branch.doc_string = branch.output[0].doc_string = "SECRET"
        for node in branch.node:
            node.doc_string = "SECRET"
            node.metadata_props.add(key="stack_trace", value="SECRET")
    return proto


@pytest.mark.parametrize("other", ["Neg(x)", "my.Op<w = float[1] {1.2345}>(x)"])
def test_subgraphs_lose_their_weights_and_metadata(other, tmp_path):
    feeds = {"x": FEED, "c": True}
    report, content = saved(branching(other), wrong_at("If"), tmp_path, feeds, strict=False)
    assert report.reproducer.private == ()
    assert not holds(content, SECRET) and b"SECRET" not in content
    assert b"SECRET" not in irfront.to_onnx(report.reproducer.graph).SerializeToString()


def test_an_opaque_branch_that_the_fault_needs_is_named(tmp_path):
    backend = wrong_at("If", lambda graph, _: any(n.op.op_type == "Op" for n in graph.walk()))
    feeds = {"x": FEED, "c": True}
    report, content = saved(branching("my.Op(x)"), backend, tmp_path, feeds, strict=False)
    assert report.reproducer.private == (report.reproducer.graph.nodes[0].name,)
    assert b"SECRET" not in content


def test_a_fault_that_no_piece_shows_leaks_nothing(tmp_path):
    backend = wrong_at("Mul", lambda graph, _: graph.name != "reproducer")
    report, content = saved(unary("y = Mul(x, w)", w=SECRET), backend, tmp_path)
    assert "needs the whole graph" in str(report) and not holds(content, [*SECRET, *FEED])


def test_a_tree_loses_its_thresholds_and_leaves_and_names_what_it_keeps(tmp_path):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
        g (float[1, 3] x) => (float[1, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
            nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [2, 0, 0],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [1.2345, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_ids = [0, 0],
            target_treeids = [0, 0], target_nodeids = [1, 2], target_weights = [-2.3456, 3.4567]
        >(x) }""")
    report, content = saved(proto, wrong_at("TreeEnsembleRegressor"), tmp_path, {"x": FEED[None]})
    assert not holds(content, [*SECRET, *FEED])
    assert report.reproducer.private and all(n.endswith("ids") for n in report.reproducer.private)


def test_the_saved_case_has_the_operand_types_on_which_the_backend_failed(tmp_path):
    proto = model("(uint8[1, 2] x) => (y) { y = MatMulInteger(x, w) }", w=np.int8([[3], [-5]]))
    backend = wrong_at("MatMulInteger", lambda graph, _: graph.constants[0].dtype == np.int8)
    saved(proto, backend, tmp_path, {"x": np.uint8([[1, 2]])})
    assert not irfront.verify_backend(irfront.load(tmp_path / "model.onnx"), backend)
