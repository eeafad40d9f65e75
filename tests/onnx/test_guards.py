"""A saved file refuses the sizes at which a rewritten graph would differ from the original."""

import numpy as np
import onnx.reference
import pytest

import irfront
from irfront import Dim, ops
from tests.onnx.exporter.checks import checked, written_ops
from tests.support import assert_same, ints, model, normal, op_types, ort_session, run, run_ort

LONGEST = 33025
"""The most products of 255 by 255 that fit in int32."""

MEAN = """s = Shape(t)  target = Concat<axis = 0>(s, four)  r = Reshape(x, target)
    {result} = ReduceMean<keepdims = 0>(r, first)"""
SIZES = {"four": ints(4), "first": ints(0)}


def product(nodes="", inputs="uint8[1, n] a, uint8[n, 1] b", opset=21):
    text = f"""({inputs}) => (float[1, 1] y) <float s = {{0.01}}, uint8 z = {{0}}> {{ {nodes}
        A = DequantizeLinear(a, s, z)  B = DequantizeLinear(b, s, z)  y = MatMul(A, B) }}"""
    return irfront.to_integer(irfront.load(model(text, opset=opset)))


def bytes_of(length):
    return {"a": np.full((1, length), 255, np.uint8), "b": np.full((length, 1), 255, np.uint8)}


def mean():
    nodes = MEAN.format(result="y")
    return model(f"(float[n] t, float[m, 4] x) => (float[4] y) {{ {nodes} }}", opset=21, **SIZES)


def is_guarded(graph):
    return b"irfront.guard" in irfront.to_onnx(graph).SerializeToString()


def assert_refuses(proto, feeds):
    for optimise in (False, True):
        with pytest.raises(Exception, match=r"irfront\.guard"):
            ort_session(proto, optimise=optimise).run(None, feeds)
    with pytest.raises(irfront.RunError):
        irfront.run(irfront.load(proto), feeds)


@pytest.mark.parametrize("opset", [13, 21])
def test_a_limit_that_a_pass_added_is_checked_by_the_file(opset):
    proto = checked(product(opset=opset))
    assert proto.opset_import[0].version == opset
    for optimise in (False, True):
        got = ort_session(proto, optimise=optimise).run(None, bytes_of(LONGEST))
        assert_same(got, [np.float32([[LONGEST * 2.55**2]])])
    assert_refuses(proto, bytes_of(LONGEST + 1))


@pytest.mark.parametrize("opset", [13, 21])
def test_load_reads_the_requirement_back_and_guards_do_not_pile_up(opset):
    graph = product(opset=opset)
    first = checked(graph)
    again = irfront.load(first)
    assert [str(need) for need in again.requirements] == [f"n <= {LONGEST}"]
    assert again.requirements[0].reason == graph.requirements[0].reason
    assert (op_types(again), again.outputs[0].name) == (op_types(graph), "y")
    assert written_ops(checked(again).graph) == written_ops(first.graph)
    assert_refuses(checked(irfront.simplify(again)), bytes_of(LONGEST + 1))


def test_pinned_sizes_are_checked_at_once_and_need_no_guard():
    proto = checked(product())
    assert not is_guarded(irfront.load(proto, dims={"n": LONGEST}))
    with pytest.raises(irfront.ModelError, match="the sizes break the requirement"):
        irfront.load(proto, dims={"n": LONGEST + 1})


def test_an_assumption_is_guarded_once_a_pass_may_have_used_it():
    graph = irfront.load(mean())
    empty = {"t": normal(0), "x": normal(3, 4)}
    assert_same(run_ort(checked(graph), empty), run_ort(mean(), empty))
    lowered = irfront.lower(irfront.simplify(graph), irfront.CORE)
    usual = {"t": normal(3), "x": normal(3, 4)}
    assert_same(run_ort(checked(lowered), usual), run_ort(mean(), usual))
    for each in (
        lowered,
        irfront.load(checked(lowered)),
        irfront.rename(lowered, {"n": "rows"}),
        irfront.specialize(lowered),
    ):
        assert_refuses(checked(each), empty)


def test_a_pass_that_leaves_the_sizes_alone_uses_no_assumption():
    text = """(float[1, 1, h, w] x) => (y) <float[4] scales = {1, 1, 2, 2}> {
        r = Resize(x, , scales)  y = Softsign(r) }"""
    lowered = irfront.lower(irfront.load(model(text)), {*irfront.CORE, ops.Resize})
    assert lowered.requirements
    assert "Softsign" not in op_types(lowered)
    assert not is_guarded(lowered)


def test_a_limit_that_an_assumption_implies_is_guarded():
    @irfront.rule(ops.Neg)
    def picky(b, node):
        irfront.shapes.require_at_most(1, Dim("n"), "")
        return b.emit(ops.Mul(), node.inputs[0], b.constant(-1, "float32"))

    text = f"(float[n] t, float[m, 4] x) => (y, z) {{ {MEAN.format(result='y')}  z = Neg(t) }}"
    rewritten = irfront.rewrite(irfront.load(model(text, **SIZES)), picky)
    assert_refuses(checked(rewritten), {"t": normal(0), "x": normal(3, 4)})


def test_sizes_on_which_the_model_fails_need_no_guard():
    text = f"""(float[n] t, float[m, 4] x) => (y, first_entry) {{
        {MEAN.format(result="y")}  first_entry = Gather(t, first) }}"""
    lowered = irfront.lower(irfront.load(model(text, **SIZES)), irfront.CORE)
    assert "n >= 1" in map(str, lowered.requirements)
    assert not is_guarded(lowered)


@pytest.mark.parametrize(("width", "expected"), [(1, True), (64, False)])
def test_sizes_that_no_memory_holds_need_no_guard(width, expected):
    text = f"""(float[n, {width}] x) => (y) {{
        y0 = Slice(x, first, end)  y = Neg(y0) }}"""
    graph = irfront.simplify(irfront.load(model(text, first=ints(0), end=ints(2**31 - 1))))
    assert op_types(graph) == ["Neg"]
    assert is_guarded(graph) == expected


@pytest.mark.parametrize(
    ("demand", "good", "bad"),
    [
        (lambda m, n: irfront.shapes.require_equal(m, n, ""), (2, 2), [(2, 3), (3, 2)]),
        (lambda m, n: irfront.shapes.require_divisible(m, 3, ""), (6, 1), [(4, 1)]),
        (lambda m, n: irfront.shapes.require_at_most(m * n, 6, ""), (2, 3), [(2, 4)]),
        (lambda m, n: irfront.shapes.broadcast_shapes((m,), (n,)), (1, 3), [(2, 3)]),
    ],
)
def test_what_a_rule_requires_is_guarded_on_every_output(demand, good, bad):
    @irfront.rule(ops.Neg)
    def picky(b, node):
        demand(Dim("m"), Dim("n"))
        return b.emit(ops.Mul(), node.inputs[0], b.constant(-1, "float32"))

    text = "(float[m] x, float[n] t) => (y, z, k) <int64 k = {7}> { y = Neg(x)  z = Abs(t) }"
    proto = checked(irfront.rewrite(irfront.load(model(text)), picky))
    x, t = map(normal, good)
    for each in (proto, checked(irfront.load(proto))):
        assert_same(run_ort(each, {"x": x, "t": t}), [-x, abs(t), np.array(7)])
        for m, n in bad:
            assert_refuses(each, {"x": normal(m), "t": normal(n)})


def test_a_size_that_depends_on_data():
    nodes = "a = Compress<axis = 1>(x, keep)  b = Transpose(a)"
    proto = checked(product(nodes, "uint8[1, n] x, bool[n] keep"))
    x = bytes_of(LONGEST + 1)["a"]
    assert_same(run_ort(proto, {"x": x, "keep": np.arange(x.size) < 2}), [np.float32([[13.005]])])
    for each in (proto, checked(irfront.load(proto))):
        assert_refuses(each, {"x": x, "keep": np.ones(x.size, bool)})


def test_a_subgraph_checks_its_own_requirements_only_if_it_runs():
    text = f"""(bool c, float[n] t, float[m, 4] x) => (float[4] y) {{ y = If(c) <
        then_branch = a () => (p) {{ {MEAN.format(result="p")} }},
        else_branch = b () => (q) {{ q = ReduceSum<keepdims = 0>(x, first) }}> }}"""
    lowered = irfront.lower(irfront.load(model(text, opset=21, **SIZES)), {*irfront.CORE, ops.If})
    proto, x = checked(lowered), normal(3, 4)
    again = irfront.load(proto)
    assert len(list(again.walk())) == len(list(lowered.walk()))
    for each in (proto, checked(again)):
        assert_same(run_ort(each, {"c": np.array(False), "t": normal(0), "x": x}), [x.sum(0)])
        assert_refuses(each, {"c": np.array(True), "t": normal(0), "x": x})


def test_a_node_that_only_has_the_name_of_a_guard_keeps_its_meaning():
    proto = model("(float[6] x) => (y) { y = Reshape(x, shape) }", shape=ints(2, 3))
    proto.graph.node[0].name = "irfront.guard"
    assert_same(run(proto, {"x": normal(6)}), [normal(6).reshape(2, 3)])


def test_the_reference_evaluator_refuses_too():
    evaluator = onnx.reference.ReferenceEvaluator(checked(product()))
    evaluator.run(None, bytes_of(2))
    with pytest.raises(ValueError, match="reshape"):
        evaluator.run(None, bytes_of(LONGEST + 1))


def test_stablehlo_asserts_the_same_requirements():
    assert f"n <= {LONGEST}" in irfront.to_stablehlo(product())
    assert "1 <= n" in irfront.to_stablehlo(irfront.simplify(irfront.load(mean())))


CUTS = {
    "a compound size": ("t = Concat<axis = 0>(x, x)", "t"),
    "a size from data": ("c = Cast<to = 9>(x)  t = Compress(x, c)", "x"),
    "a size from data as an input": ("c = Cast<to = 9>(x)  t = Compress(x, c)", "t"),
}


@pytest.mark.parametrize(("nodes", "start"), CUTS.values(), ids=CUTS)
def test_a_part_of_the_graph_keeps_the_limit(nodes, start):
    text = f"""(uint8[n] x) => (float y) <float s = {{0.01}}, uint8 z = {{0}}> {{
        {nodes}  T = DequantizeLinear(t, s, z)  y = MatMul(T, T) }}"""
    graph = irfront.to_integer(irfront.load(model(text, opset=21)))
    proto = irfront.to_onnx(irfront.extract(graph, [start], None))
    got = ort_session(proto).run(None, {start: np.full(LONGEST - 1, 255, np.uint8)})
    assert_same(got, [np.array((LONGEST - 1) * 2.55**2, np.float32)])
    assert_refuses(proto, {start: np.full(LONGEST + 1, 255, np.uint8)})
