"""Names, defaults, declared types, and the errors and limits of a whole graph."""

import gc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import irfront
from irfront import Dim, ModelError, ModelWarning
from irfront.onnx.limits import MAX_NESTING
from tests.onnx.model_files import MIB, linux_only, run_capped
from tests.support import assert_same, graph_of, ints, model, normal, op_types, run, run_ort

N = Dim("n")


def simple(nodes, **options):
    return model(f"(float[n, 3] x) => (y) {{ {nodes} }}", **options)


def test_every_top_level_name_can_be_looked_up_and_none_is_taken_by_a_generated_one():
    proto = simple(
        """a = Softmax<axis = 0>(x)  const = Constant<value = float {2}>()
           "a/Softmax" = Mul(a, const)  const_1 = Constant<value = int64 {5}>()
           y = Neg("a/Softmax")""",
        opset=11,
        unused=normal(2),
    )
    graph = irfront.load(proto)
    assert graph["a/Softmax"].producer.op.op_type == "Mul"
    assert (graph["const"].constant, graph["const_1"].constant) == (2, 5)
    assert_same(graph["unused"].constant, normal(2))


def test_a_node_keeps_its_name_even_if_an_unnamed_one_comes_first():
    graph = irfront.load(simple("a = Neg(x)  [a] b = Neg(a)  [a] y = Neg(b)"))
    assert [node.name for node in graph.nodes] == ["a_1", "a", "a_2"]


def test_outputs_keep_name_and_position():
    proto = model(
        "(float[3] x) => (w, x, a, k, a) { a = Neg(x)  k = Constant<value_int = 5>() }", w=normal(2)
    )
    graph, x = irfront.load(proto), normal(3)
    assert [value.name for value in graph.outputs] == ["w", "x", "a", "k", "a"]
    assert_same(run(graph, {"x": x}), [normal(2), x, -x, np.int64(5), -x])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": (1, 3)}, "shapes must be a dict"),
        ({"dims": {0: 1}}, "dims must be a dict with names"),
        ({"shapes": {"xx": (1, 3)}}, 'no input named "xx"; did you mean "x"'),
        ({"shapes": {"x": (-1, 3)}}, 'the shape given for input "x" is wrong'),
        ({"dims": {"batch": 1}}, 'no symbol named "batch"'),
        ({"dims": {"n": -1}}, "must be pinned to an integer >= 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(simple("y = Neg(x)"), **options)


def test_sizes_without_a_name_each_get_a_symbol_of_their_own():
    proto = model("(float[?, a, b, c, x_0] x) => (x) {}")
    dims = proto.graph.input[0].type.tensor_type.shape.dim
    dims[1].dim_param, dims[2].dim_value, dims[3].dim_param = "?", -1, "past + 1"
    proto.graph.output[0].ClearField("type")
    assert irfront.load(proto).symbols == ("x_0_1", "x_1", "x_2", "past + 1", "x_0")


def with_default(declared="int64[2]"):
    return model(f"(float[6] x, {declared} s) => (y) {{ y = Reshape(x, s) }}", s=ints(2, 3))


def test_a_default_can_be_overridden_so_its_contents_are_not_relied_on():
    graph = irfront.load(with_default())
    assert run(graph, {"x": normal(6)})[0].shape == (2, 3)
    assert run(graph, {"x": normal(6), "s": ints(6, 1)})[0].shape == (6, 1)


@pytest.mark.parametrize(("ir_version", "freeze"), [(3, False), (8, True)])
def test_a_default_is_a_constant_in_old_files_and_on_request(ir_version, freeze):
    proto = with_default()
    proto.ir_version = ir_version
    graph = irfront.load(proto, freeze_defaults=freeze)
    assert [value.name for value in graph.inputs] == ["x"]
    assert graph["y"].shape == (2, 3)


def test_a_default_outweighs_a_declared_type_that_it_contradicts():
    with pytest.warns(ModelWarning, match=r'"s" is i64\[2\], not i64\[5\]'):
        graph = irfront.load(with_default("int64[5]"))
    assert run(graph, {"x": normal(6)})[0].shape == (2, 3)


STALE = """(float[n, 3] x) => (float[n, 4] y) <int32[n, 3] a, float[n] b, float[?, 3] c> {
    a = Neg(x)  b = Neg(a)  c = Neg(b)  y = Neg(c) }"""


def test_wrong_declared_types_give_one_warning_and_no_wrong_type():
    with pytest.warns(ModelWarning) as caught:
        graph = irfront.load(model(STALE))
    (warning,) = caught
    assert str(warning.message).endswith(
        '"y" is f32[n, 3], not f32[n, 4]; "a" is f32[n, 3], not i32[n, 3]; '
        '"b" is f32[n, 3], not f32[n]'
    )
    assert warning.filename == __file__
    assert {graph[name].shape for name in "abcy"} == {(N, 3)}


def test_declared_types_are_not_compared_once_shapes_are_replaced(recwarn):
    assert irfront.load(model(STALE), shapes={"x": (2, 5)})["y"].shape == (2, 5)
    assert not recwarn


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "a = Add(x, b)  b = Abs(a)  y = Neg(b)",
            'cycle: Add "a" -> "a" -> Abs "b" -> "b" -> Add "a"$',
        ),
        ("y = Neg(y)", 'cycle: Neg "y" -> "y" -> Neg "y"$'),
        (
            "a = Neg(y)  y = If(x) <then_branch = g () => (a) {}, else_branch = g () => (x) {}>",
            'cycle: Neg "a" -> "a" -> If "y" -> "y" -> Neg "a"$',
        ),
        ("y = Add(x, z)", 'Add "y" reads "z", which nothing defines'),
        ("a = Neg(x)", 'nothing defines the output "y"'),
        ("y = Neg(x)  y = Abs(x)", '"y" is defined twice'),
        ("x = Neg(x)  y = Abs(x)", '"x" is defined twice'),
        ("y, y = Split<num_outputs = 2>(x)", '"y" is defined twice'),
        ("y = Flatten<axis = [1]>(x)", '^Flatten "y": the attribute "axis" must be INT, not INTS'),
        ("y = Flatten<axes = 1>(x)", 'no attribute named "axes"; did you mean "axis"'),
        ("y = Flatten<axis: int = @k>(x)", "a reference outside a function"),
        ("y = Cast(x)", '^Cast "y": the attribute "to" is missing'),
        ('y = Gelu<approximate = "no">(x)', '^Gelu "y": approximate must be one of'),
        ("y = Loop(x) <body = g () => () {}>", r'"g" must have 2 input\(s\), not 0'),
    ],
)
def test_malformed_graphs_are_refused(nodes, message):
    with pytest.raises(ModelError, match=message):
        irfront.load(simple(nodes))
    assert gc.isenabled()


def test_a_failure_inside_an_upgrade_speaks_only_of_the_models_node():
    proto = simple("i = Cast<to = 7>(x)  y = Softmax<axis = 0>(i)", opset=11)
    with pytest.raises(ModelError) as raised:
        irfront.load(proto)
    first, cause, operand = str(raised.value).splitlines()
    assert (first, operand) == ('Softmax "y" cannot take these inputs', '  input is "i": i64[n, 3]')
    assert "is i64, but must be one of" in cause


def chain(step, length, **weights):
    nodes = " ".join(step.format(a=f"t{k}", b=f"t{k + 1}") for k in range(length))
    return model(f"(float[n] t0) => (t{length}) {{ {nodes} }}", **weights)


DOUBLE = "{b} = Concat<axis = 0>({a}, {a})"
SQUARE = "{b}u = Unsqueeze({a}, one)  {b}m = Mul({b}u, {a})  {b} = Reshape({b}m, flat)"


@pytest.mark.parametrize(("step", "length", "size"), [(DOUBLE, 600, 0), (SQUARE, 40, 1)])
def test_sizes_that_outgrow_the_algebra_go_on_as_new_symbols(step, length, size):
    graph = irfront.load(chain(step, length, one=ints(1), flat=ints(-1)))
    assert len(str(graph.outputs[0].type)) < 200
    assert run(graph, {"t0": np.ones(size, np.float32)})[0].shape == (size,)


def test_a_constant_size_past_int64_is_refused():
    with pytest.raises(ModelError, match="the limit of int64"):
        irfront.load(chain(DOUBLE, 70), dims={"n": 3})


def tower(body, height):
    """Functions F0 to F`height`, each with `body` around calls of the next, and the last empty."""
    header = '<domain: "lib", opset_import: ["": 21, "lib": 1]>'
    functions = [
        f"{header} F{k} <g> (a) => (b) {{ {body.replace('NEXT', f'lib.F{k + 1}')} }}"
        for k in range(height)
    ]
    last = f"{header} F{height} (a) => (b) {{ b = Neg(a) }}"
    graph = "(float[n] x) => (y) { y = lib.F0(x) }"
    return model("\n".join([graph, *functions, last]), opset={"": 21, "lib": 1})


LOOP_AROUND = """one = Constant<value = int64 {1}>()
    b = Loop(one, , a) <body = g (int64 i, bool c, v) => (c, w) { w = NEXT(v) }>"""


@pytest.mark.parametrize(("body", "levels"), [("b = NEXT(a)", 1), (LOOP_AROUND, 2)])
def test_nesting_works_up_to_its_limit(body, levels):
    height = (MAX_NESTING - 1) // levels
    assert_same(run(tower(body, height), {"x": normal(2)}), [-normal(2)])
    with pytest.raises(ModelError, match=f"nest more than {MAX_NESTING} deep"):
        irfront.load(tower(body, height + 1))


DOUBLED_GRAPH = """b = NEXT<g = h () => (r) {
    r = If(a) <then_branch: graph = @g, else_branch: graph = @g> }>(a)"""


def doubled_graphs():
    proto = tower(DOUBLED_GRAPH, 28)
    use = proto.functions[-1].node[0]
    use.op_type = "If"
    use.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH, ref_attr_name="g")
    return proto


def long_cycle(length=20_000):
    proto = simple("")
    for k in range(length):
        proto.graph.node.add(op_type="Neg", input=[f"t{k}"], output=[f"t{(k + 1) % length}"])
    return proto


@pytest.mark.slow
@linux_only
def test_hostile_graphs_are_settled_within_caps_on_memory_and_time(tmp_path):
    endless = """y = Loop(many, , one) <body = g (int64 i, bool c, v) => (c, w) {
        w = Add(v, v) }>"""
    huge = "s = ConstantOfShape(big)  t = Expand(one, big)  u = Add(s, t)  y = Shape(u)"
    weights = {"many": np.int64(2**62), "one": np.float32(1), "big": ints(2**20, 2**20)}
    cases = {
        "calls": (tower("t = NEXT(a)  b = NEXT(t)", 60), "more than 5,000,000 nodes"),
        "graphs": (doubled_graphs(), "more than 5,000,000 nodes"),
        "depth": (tower("b = NEXT(a)", 5000), "nest more than"),
        "cycle": (long_cycle(), "... (20000 nodes)"),
        "loop": (simple(endless, **weights), "f32[]"),
        "tensor": (simple(huge, **weights), "i64[2]"),
        "sequence": (simple("s = ConstantOfShape(big)  y = SplitToSequence(s)", **weights), "seq"),
    }
    for name, (proto, _) in cases.items():
        (tmp_path / name).write_bytes(proto.SerializeToString())
    report = run_capped(
        """
        result = {}
        for path in pathlib.Path().iterdir():
            try:
                result[path.name] = str(irfront.load(path)["y"].type)
            except irfront.Error as error:
                result[path.name] = str(error)
        """,
        tmp_path,
    )
    for name, (_, expected) in cases.items():
        assert expected in report["result"][name]
    assert report["peak"] - report["start"] < 150 * MIB


def test_a_subgraph_of_an_old_file_lists_its_weights_as_inputs():
    proto = simple(
        "y = Loop(two, , x) <body = g (int64 i, bool c, v) => (c, w) { w = Mul(v, k) }>", two=2
    )
    body = proto.graph.node[0].attribute[0].g
    body.initializer.append(helper.make_tensor("k", TensorProto.FLOAT, [], [3]))
    body.input.append(helper.make_tensor_value_info("k", TensorProto.FLOAT, []))
    assert_same(run(proto, {"x": normal(2, 3)}), [9 * normal(2, 3)])


def test_a_repeated_op_is_typed_anew_when_its_inputs_say_more():
    proto = model(
        """(float[n] x, float[m] z, float[2] s, float[2] t) => (a, b, c, d, e) {
            a = Add(x, x)  b = Add(a, a)  c = Add(b, z)  d = Add(s, t)  e = Add(w, w) }""",
        w=np.float32([1, 2]),
    )
    graph = irfront.load(proto)
    assert [graph[name].shape for name in "abd"] == [(N,), (N,), (2,)]
    assert graph["c"].shape[0].symbols == {"m", "n"}
    assert graph["e"].known.tolist() == [2, 4]


def test_a_node_without_outputs_is_dropped():
    proto = graph_of("z = Reshape(x, s) y = Neg(x)", "float[2] x", s=ints(0), opset=9)
    proto.graph.node[0].output[0] = ""
    assert op_types(irfront.load(irfront.to_onnx(irfront.load(proto)))) == ["Neg"]


def test_a_newer_ir_version_is_read_with_a_warning():
    proto = graph_of("y = Neg(x)", "float x")
    proto.ir_version = 14
    irfront.load(proto)
    proto.ir_version += 1
    with pytest.warns(ModelWarning, match=f"IR version {proto.ir_version}, which is newer"):
        assert op_types(irfront.load(proto)) == ["Neg"]


def test_one_name_for_unequal_sizes_points_to_shapes():
    proto = graph_of("y = Concat<axis = 0>(a, b)", "float[n] a, float[n] b")
    feeds = {"a": normal(2), "b": normal(3)}
    with pytest.raises(irfront.RunError, match=r'n is 2 \(axis 0 of "a"\).*shapes='):
        run(proto, feeds)
    assert_same(run(irfront.load(proto, shapes={"b": ["m"]}), feeds), run_ort(proto, feeds))


@pytest.mark.parametrize(
    ("nodes", "opset"),
    [
        ('y, "", "", "", "" = BatchNormalization(x, v, v, v, v)', 7),
        ('y, "", "" = BatchNormalization(x, v, v, v, v)', 15),
        ('y, "" = Dropout(x)', 7),
        ('y, "" = Dropout(x, "", "")', 13),
        ('"", "", y = LayerNormalization(x, v, "")', 17),
        ('"", y = Split<axis = 1>(x)', 11),
        ('y, "" = Split<axis = 1>(x)', 11),
        ('y, "" = Split<axis = 1, num_outputs = 2>(x, "")', 18),
    ],
)
def test_an_empty_name_is_an_omitted_input_or_output(nodes, opset):
    """The expected value is ONNX Runtime's for the node without them, or with real names."""
    named = nodes.replace('"", "", y', "a, b, y").replace(', "")', ")")
    named = named.replace('""', "a") if "Split" in nodes else named.replace(', ""', "")
    proto, plain = (
        graph_of(text, "float[3, 2] x", opset=opset, v=np.float32([2, 3]))
        for text in (nodes, named)
    )
    graph, feeds = irfront.load(proto), {"x": normal(3, 2)}
    expected = run_ort(plain, feeds)
    assert_same(run(graph, feeds), expected)
    assert_same(run(irfront.lower(graph, irfront.CORE), feeds), expected)
    assert_same(run_ort(irfront.to_onnx(graph), feeds), expected)


def test_a_given_symbol_that_the_model_forces_to_one_number_is_reported():
    source = model("(float[1, 6] x) => (y) <int64[3] s = {1, 2, 3}> { [flat] y = Reshape(x, s) }")
    with pytest.warns(irfront.ModelWarning, match='Reshape "flat" forces "batch" to be 1'):
        irfront.load(source, shapes={"x": ("batch", 6)})


@pytest.mark.filterwarnings("error")
def test_a_given_symbol_that_is_only_restricted_is_not_reported():
    source = model("(float[1, 6] x) => (y) <int64[2] s = {-1, 4}> { y = Reshape(x, s) }")
    assert irfront.load(source, shapes={"x": ("batch", 6)}).requirements
