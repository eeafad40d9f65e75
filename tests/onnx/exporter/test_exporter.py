"""What an exported model holds: names, notes, types, weights, subgraphs and foreign nodes."""

import numpy as np
import onnx
import pytest
from attrs import frozen
from onnx import helper

import irfront
from irfront import Builder, TensorType, ops
from irfront.ir.data import LazyData
from tests.fuzz.trial import steps_passed
from tests.onnx.exporter.checks import checked
from tests.onnx.model_files import linux_only
from tests.support import (
    assert_same,
    graph_of,
    ints,
    model,
    node_model,
    normal,
    ort_session,
    run,
    run_ort,
)


def names(values):
    return [value.name for value in values]


def opsets(proto):
    return {entry.domain: entry.version for entry in proto.opset_import}


def defined_names(graph):
    found = names([*graph.input, *graph.initializer])
    for node in graph.node:
        found += node.output
        found += [name for a in node.attribute if a.HasField("g") for name in defined_names(a.g)]
    return found


def test_names_notes_and_metadata_survive():
    source = model("(float[n, 3] x) => (float[n, 3] y) { t = Add(x, w) y = Relu(t) }", w=normal(3))
    source.graph.value_info.append(helper.make_tensor_value_info("t", 1, None))
    source.producer_name, source.producer_version = "maker", "7"
    source.domain, source.model_version = "org.example", 3
    source.graph.node[0].name = "sum"

    def parts(proto):
        graph = proto.graph
        return [proto, graph, graph.node[0], graph.input[0], graph.output[0], graph.value_info[0]]

    for number, part in enumerate([*parts(source), source.graph.initializer[0]]):
        part.doc_string = f"doc {number}"
        part.metadata_props.add(key="number", value=str(number))
    result = checked(irfront.load(source))
    for old, new in zip(parts(source), parts(result), strict=True):
        assert (new.doc_string, new.metadata_props) == (old.doc_string, old.metadata_props)
    assert irfront.load(result).metadata.values["w"].doc == "doc 6"
    assert (result.producer_name, result.producer_version) == ("maker", "7")
    assert (result.domain, result.model_version, result.graph.name) == ("org.example", 3, "test")
    assert (result.graph.node[0].name, result.graph.node[0].input) == ("sum", ["x", "w"])


def test_every_type_is_written():
    text = "(float[n, 3] x) => (float[?, ?] y) { t = Concat<axis=0>(x, x) y = Transpose(t) }"
    graph = checked(irfront.load(model(text))).graph
    written = [helper.printable_value_info(v) for v in (*graph.value_info, *graph.output)]
    assert [text.replace(" * ", "*") for text in written] == [
        "%t[FLOAT, 2*nx3]",
        "%y[FLOAT, 3x2*n]",
    ]


def test_items_of_different_sizes_claim_no_common_one():
    text = """(float[2] a, float[3] b) => (seq(float[?]) s) { s = SequenceConstruct(a, b) }"""
    item = checked(irfront.load(model(text))).graph.output[0].type.sequence_type.elem_type
    assert [dim.WhichOneof("value") for dim in item.tensor_type.shape.dim] == [None]


def test_an_unknown_rank_is_the_declared_one_or_absent():
    text = "(float[6] x, int64[k] shape) => (float%s y) { y = Reshape(x, shape) }"
    declared = checked(irfront.load(model(text % "[2, 3]")))
    assert len(declared.graph.output[0].type.tensor_type.shape.dim) == 2
    unknown = irfront.to_onnx(irfront.load(model(text % "[]")))
    assert not unknown.graph.output[0].type.tensor_type.HasField("shape")
    assert run_ort(unknown, {"x": normal(6), "shape": ints(3, 1, 2)})[0].shape == (3, 1, 2)


def test_defaults_stay_overridable():
    text = "(float[3] x, float[3] w) => (float[3] y) { y = Sub(x, w) }"
    proto, x, w = checked(irfront.load(model(text, w=normal(3, seed=1)))), normal(3), normal(3) * 3
    assert_same(run_ort(proto, {"x": x}), [x - normal(3, seed=1)])
    assert_same(run_ort(proto, {"x": x, "w": w}), [x - w])


def test_outputs_keep_name_and_position():
    b = Builder()
    x, w = b.input("x", TensorType("float32", (3,))), b.constant(normal(3, seed=1), name="w")
    y = b.emit(ops.Add(), x, w, name="y")
    proto = checked(b.finish([y, x, w, y, b.rename(w, "v")]))
    assert names(proto.graph.output) == ["y", "x", "w", "y", "v"]
    x, w = normal(3), w.constant
    assert_same(run_ort(proto, {"x": x}), [x + w, x, w, x + w, w])


def test_constants_are_told_apart_by_data_not_by_name():
    b = Builder()
    x = b.input("x", TensorType("float32", (3,)))
    first, second = (b.constant(normal(3, seed=seed), name="w") for seed in (1, 2))
    terms = [first, second, b.rename(first, "again"), b.constant(normal(3, seed=3), name="x")]
    proto = checked(b.finish(b.emit(ops.Sum(), x, *terms)))
    assert len(proto.graph.initializer) == 3
    assert_same(run_ort(proto, {"x": normal(3)}), [normal(3) + sum(t.constant for t in terms)])


def test_an_output_cannot_take_an_inputs_name():
    b = Builder()
    b.input("x", TensorType("float32", ()))
    with pytest.raises(irfront.ExportError, match='"x" has another value\'s name'):
        irfront.to_onnx(b.finish(b.constant(1.0, name="x")))


def test_saving_reads_a_lazy_weight_once_and_keeps_nothing(tmp_path):
    class Counted(LazyData):
        reads = 0

        def produce(self):
            self.reads += 1
            return normal(64, 64)

    b, data = Builder(), Counted(np.dtype("float32"), (64, 64))
    x = b.input("x", TensorType("float32", (64,)))
    graph = b.finish(b.emit(ops.MatMul(), x, b.constant(data)))
    irfront.save(graph, tmp_path / "m.onnx", 17, external_data=True)
    assert (data.reads, len(list(tmp_path.iterdir()))) == (1, 2)
    expected = [normal(64) @ normal(64, 64)]
    assert_same(run_ort(tmp_path / "m.onnx", {"x": normal(64)}), expected, atol=1e-4)
    data.peek()
    assert data.reads == 2


def test_bodies_define_each_name_once():
    source = model(
        """(int64 n, float[2] x) => (float[2] y, float[?, 2] all) {
            t = Neg(x)
            y, all = Loop(n, , x) <body = body(int64 i, bool go, float[2] x)
                => (bool go, float[2] u, float[2] u) {
                    even = Cast<to=9>(i)
                    u = If(even) <
                        then_branch = a() => (float[2] r) { r = Mul(x, w) },
                        else_branch = b() => (float[2] r) { r = Sub(x, t) }>
                }>
        }""",
        w=normal(2, seed=1),
    )
    proto = checked(irfront.load(source))
    defined = defined_names(proto.graph)
    assert len(defined) == len(set(defined))
    assert [list(node.output) for node in proto.graph.node] == [["t"], ["y", "all"]]
    x, w = normal(2), normal(2, seed=1)
    rows = np.stack([2 * x, 2 * x * w])
    assert_same(run_ort(proto, {"n": np.array(2), "x": x}), [rows[1], rows])
    assert_same(run_ort(proto, {"n": np.array(0), "x": x}), [x, rows[:0]])


def test_a_branch_may_return_captures_and_constants():
    b = Builder()
    flag, x = b.input("flag", TensorType(bool, ())), b.input("x", TensorType("float32", (2,)))
    w = b.constant(normal(2, seed=1))

    def branch(swapped):
        body = Builder("branch", parent=b)
        results = [body.input("inner", x.type), w]
        return body.finish(results[::-1] if swapped else results)

    op = ops.If(branch(False), branch(True), captures=1)
    both, first = (b.emit_many(op, flag, x, outputs=count) for count in (2, 1))
    proto = checked(b.finish([*both, *first]))
    results = run_ort(proto, {"flag": np.array(False), "x": normal(2)})
    assert_same(results, [w.constant, normal(2), w.constant])


def test_an_omitted_output_that_onnx_requires_gets_a_name():
    b = Builder()
    x = b.input("x", TensorType("float32", (4,)))
    _, indices = b.emit_many(ops.TopK(), x, b.constant(ints(2)), outputs=[None, "indices"])
    results = run_ort(checked(b.finish(indices)), {"x": np.float32([1, 4, 2, 3])})
    assert_same(results, [ints(1, 3)])


SQUEEZE_IF_ONE = """(float[2, 3] x, bool flag) => (float[?, ?] y) {
    t = Neg(x)
    y = If(%s) <
        then_branch = a() => (float[?] r) { %s },
        else_branch = b() => (float[?, ?] r) { r = Identity(t) }>
}"""


def test_an_untypeable_branch_is_written_unchanged():
    source = model(SQUEEZE_IF_ONE % ("flag", "r = Squeeze(t, axes)"), opset=13, axes=ints(1))
    proto = irfront.to_onnx(irfront.load(source))
    (branch,) = [a.g for a in proto.graph.node[-1].attribute if a.name == "then_branch"]
    assert [(n.op_type, list(n.input)) for n in branch.node] == [("Squeeze", ["t", "axes"])]
    assert names(proto.graph.initializer) == ["axes"]
    feeds = {"x": normal(2, 3), "flag": np.array(False)}
    assert_same(run(proto, feeds), [-feeds["x"]])


def test_an_untypeable_branch_of_an_old_opset_goes_only_if_it_never_runs():
    squeeze = "r = Squeeze<axes=[1]>(t)"
    never = model(SQUEEZE_IF_ONE % ("no", squeeze), opset=11, no=False)
    feeds = {"x": normal(2, 3), "flag": np.array(True)}
    assert_same(run_ort(checked(irfront.load(never)), feeds), [-feeds["x"]])
    with pytest.raises(irfront.ExportError, match="Squeeze is kept as opset 11 has it"):
        irfront.to_onnx(irfront.load(model(SQUEEZE_IF_ONE % ("flag", squeeze), opset=11)))


def test_opaque_nodes_are_written_unchanged():
    source = model(
        """(float[2] x) => (float[2] y) {
            t = Identity(x)
            y = acme.Run(t, , w) <
                i = 3, f = 0.5, s = "text", is = [1, 2], fs = [0.25], ss = ["a", "b"],
                tensor = float[1] {2}, body = g() => (float[2] r) { r = Add(t, w) }>
        }""",
        opset={"": 18, "acme": 4},
        w=normal(2),
    )
    graph = irfront.load(source, strict=False)
    proto = checked(graph)
    old, new = source.graph.node[1], proto.graph.node[1]
    assert opsets(proto) == {"": 18, "acme": 4}
    assert (new.domain, new.op_type, new.input) == ("acme", "Run", ["t", "", "w"])
    assert new.attribute[:6] == old.attribute[:6]
    assert_same(onnx.numpy_helper.to_array(new.attribute[6].t), np.float32([2]))
    assert new.attribute[7] == old.attribute[7]

    @irfront.rule(ops.Identity)
    def no_identity(b, node):
        return node.inputs[0]

    (node,) = checked(irfront.rewrite(graph, no_identity)).graph.node
    assert node.attribute[7].g.node[0].input == ["x", "w"]


def test_an_opaque_node_is_not_given_another_meaning():
    text = "(float[2, 3] x) => (float[2, 3] y) { y = RMSNormalization(x, w) }"
    graph = irfront.load(model(text, opset=14, w=normal(3)), strict=False)
    assert opsets(irfront.to_onnx(graph)) == {"": 14}
    with pytest.raises(irfront.ExportError, match="RMSNormalization is kept as opset 14"):
        irfront.to_onnx(graph, 23)


def test_a_users_operator_is_written_from_its_fields():
    @irfront.register
    @frozen
    class Rescale(irfront.Op):
        domain = "test.export"
        factor: float
        axes: tuple[int, ...] = (1, 2)
        label: str = "a"
        exact: bool = True
        limit: int | None = None

        def infer(self, x):
            return x.type

    text = "(float[2] x) => (float[2] y) { y = test.export.Rescale<factor=1.5>(x) }"
    proto = checked(irfront.load(model(text, opset={"": 13, "test.export": 2})))
    written = {a.name: helper.get_attribute_value(a) for a in proto.graph.node[0].attribute}
    assert written == {"factor": 1.5, "axes": [1, 2], "label": b"a", "exact": 1}
    assert opsets(proto) == {"": 13, "test.export": 2}
    assert irfront.load(proto).nodes[0].op == Rescale(1.5)


def test_the_ml_domain_keeps_its_opset():
    text = """(int64[2] x) => (float[2] y) {
        y = ai.onnx.ml.LabelEncoder<keys_int64s=%s, values_floats=[0.5, 2.0]>(x)
    }"""
    proto = checked(irfront.load(model(text % "[3, 4]", opset={"": 15, "ai.onnx.ml": 2})))
    assert (opsets(proto), proto.ir_version) == ({"": 15, "ai.onnx.ml": 2}, 8)
    assert_same(ort_session(proto).run(None, {"x": ints(4, 3)}), [np.float32([2, 0.5])])


@pytest.mark.parametrize("opset", [12, 30, 0, "17", 17.5])
def test_an_impossible_opset_is_refused(opset):
    graph = irfront.load(model("(float[2] x) => (float[2] y) { y = Relu(x) }"))
    with pytest.raises(irfront.ExportError, match=f"from 13 to {onnx.defs.onnx_opset_version()}"):
        irfront.to_onnx(graph, opset)


def test_a_model_is_no_graph():
    with pytest.raises(irfront.Error, match="needs a Graph"):
        irfront.to_onnx(onnx.ModelProto())


@linux_only
def test_a_tree_ensemble_on_one_sample_is_exported_strictly():
    nodes = """y = ai.onnx.ml.TreeEnsemble<
      n_targets = 1, tree_roots = [0], nodes_featureids = [1], nodes_modes = uint8[1] {0},
      nodes_splits = float[1] {0}, nodes_truenodeids = [0], nodes_trueleafs = [1],
      nodes_falsenodeids = [1], nodes_falseleafs = [1], leaf_targetids = [0, 0],
      leaf_weights = float[2] {3, 5}>(x)"""
    proto = graph_of(nodes, "float[2] x", opset={"": 21, "ai.onnx.ml": 5})
    assert "verify export" in steps_passed(proto)


@linux_only
def test_an_old_dropout_draws_the_same_after_an_export():
    proto, _ = node_model("Dropout", normal(40), outputs=2, opset=6)
    assert "verify export" in steps_passed(proto)


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
def test_an_export_gives_no_meaning_to_an_operator_without_an_opset():
    graph = irfront.load(graph_of("y = Neg(x)", "float x", opset={"acme": 1}), strict=False)
    with pytest.raises(irfront.ExportError, match="cannot be converted"):
        irfront.to_onnx(graph)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("TopK", [normal(4), np.int64(2)], {"outputs": 2}),
        ("TopK", [normal(2, 4), ints(0)], {"outputs": 2}),
        ("StringNormalizer", [np.array([["a", "b"]], object)], {"symbolic": True}),
        ("Resize", [normal(3), None, np.float32([2])], {"keep_aspect_ratio_policy": "not_larger"}),
        ("Compress", [np.float32(3), np.array([True])], {}),
        ("Dropout", [normal(4), np.float32([0.5]), np.array([False])], {}),
        ("DFT", [normal(1, 4, 1), None, ints(1)], {}),
        ("Range", [ints(0), ints(5), ints(2)], {}),
        ("Unsqueeze", [normal(4), np.int64(0)], {}),
        ("HannWindow", [np.int64(0)], {"fed": 0}),
        (
            "TfIdfVectorizer",
            [np.int64(7)],
            {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
            | {"ngram_counts": [0], "ngram_indexes": [0], "pool_int64s": [7]},
        ),
        ("MeanVarianceNormalization", [normal(2, 3, dtype=np.float64)], {"axes": [1]}),
        ("Pad", [normal(2, 3), ints(1, 2), None, np.int32([-1])], {}),
        ("STFT", [normal(1, 9, 2), np.int64(2), normal(4)], {}),
        ("STFT", [normal(1, 9), np.int64(2), normal(4)], {}),
        ("GatherND", [normal(2, 3), np.zeros((2, 4, 0), np.int64)], {"batch_dims": 1}),
        ("Resize", [normal(2, 3), None, None, ints(4)], {"axes": [1], "fed": 4, "symbolic": True}),
        ("OneHot", [np.int64(1), np.int64(3), np.float32([2, 5])], {}),
        ("Attention", [normal(1, 1, 2, 4, seed=k) for k in range(3)], {"outputs": 2}),
    ],
)
def test_what_is_read_leniently_is_exported_strictly(op_type, inputs, attributes):
    proto, feeds = node_model(op_type, *inputs, **attributes)
    exported = irfront.to_onnx(irfront.load(proto))
    onnx.checker.check_model(exported, full_check=True)
    assert_same(run_ort(exported, feeds), run(proto, feeds), atol=1e-5)
