"""If, Loop, Scan and SequenceMap as models write them, against ONNX Runtime."""

import numpy as np
import pytest

import irfront
from irfront import Builder, Dim, ModelError, RunError, TensorType, ops
from tests.support import assert_same, ints, model, normal, run, run_ort

N = Dim("n")
YES, NO = np.array(True), np.array(False)


def check(proto, *runs, lowers=True):
    """Each run must match ONNX Runtime, also once lowered. Returns the graph."""
    graph = irfront.load(proto)
    graphs = [graph, irfront.lower(graph, keep=irfront.CORE)] if lowers else [graph]
    for feeds in runs:
        expected = run_ort(proto, feeds)
        for one in graphs:
            assert_same(run(one, feeds), expected)
    return graph


def shapes(graph):
    return [value.shape for value in graph.outputs]


def is_new_symbol(size, graph):
    return isinstance(size, Dim) and size.name is not None and size.name not in graph.symbols


def if_model(then, otherwise, inputs="float[n, 3] x", before="", **weights):
    return model(
        f"""(bool c, {inputs}) => (y) {{ {before}
            y = If(c) <then_branch = a () => (t) {{ {then} }},
                       else_branch = b () => (e) {{ {otherwise} }}> }}""",
        **weights,
    )


def both_ways(**feeds):
    return [{"c": YES, **feeds}, {"c": NO, **feeds}]


def test_both_branches_take_all_captures_and_no_constants():
    proto = if_model("t = Add(x, w)", "e = Neg(u)", before="u = Abs(x)", w=normal(3))
    graph = check(proto, *both_ways(x=normal(2, 3)))
    node = graph["y"].producer
    assert [value.name for value in node.inputs] == ["c", "x", "u"]
    assert node.op.captures == 2
    for body in node.op.bodies.values():
        assert [(v.name, v.shape) for v in body.inputs] == [("x", (N, 3)), ("u", (N, 3))]
    assert node.op.then_branch.nodes[0].inputs[1] is graph["w"]
    assert shapes(graph) == [(N, 3)]


def test_an_if_states_only_what_its_branches_share():
    graph = check(if_model("t = Concat<axis=0>(x, x)", "e = Neg(x)"), *both_ways(x=normal(2, 3)))
    ((rows, columns),) = shapes(graph)
    assert is_new_symbol(rows, graph)
    assert columns == 3
    ranks = if_model("t = ReduceSum<keepdims=0>(x)", "e = Neg(x)")
    assert shapes(check(ranks, *both_ways(x=normal(2, 3)))) == [None]


def test_what_a_branch_requires_binds_only_that_branch():
    proto = if_model("t = MatMul(w, x)", "e = Neg(x)", w=normal(4, 4))
    graph = check(proto, {"c": NO, "x": normal(2, 3)}, *both_ways(x=normal(4, 3)))
    assert graph.requirements == ()
    assert shapes(graph) == [(N, 3)]
    with pytest.raises(RunError, match="requires n == 4"):
        run(graph, {"c": YES, "x": normal(2, 3)})


SQUEEZE_IF_ONE = """(float[n, m] x) => (y, z) {
    size = Shape<start=1>(x)
    c = Equal(size, one)
    y, s = If(c) <
        then_branch = a () => (t, ts) { t = Squeeze(x, one)  ts = Shape<end=1>(t) },
        else_branch = b () => (e, es) { e = Identity(x)  es = Shape<start=1>(e) }>
    z = ConstantOfShape(s)
}"""


@pytest.mark.parametrize(("m", "expected"), [(1, [(N,), (N,)]), (5, [(N, 5), (5,)])])
def test_a_provable_condition_gives_the_types_and_contents_of_its_branch(m, expected):
    proto, feeds = model(SQUEEZE_IF_ONE, one=ints(1)), {"x": normal(2, m)}
    graph = irfront.load(proto, dims={"m": m})
    assert shapes(graph) == expected
    assert_same(run(graph, feeds), run_ort(proto, feeds))


@pytest.mark.parametrize("keep", [irfront.CORE, irfront.CORE - {ops.If}])
def test_lowering_drops_an_invalid_branch_that_is_never_taken(keep):
    proto, feeds = model(SQUEEZE_IF_ONE, one=ints(1)), {"x": normal(2, 5)}
    lowered = irfront.lower(irfront.load(proto, dims={"m": 5}), keep=keep)
    assert_same(run(lowered, feeds), run_ort(proto, feeds))


def test_contents_that_both_branches_share_survive():
    proto = model(
        """(bool c, float[n, 3] x) => (y) {
            s = If(c) <then_branch = a () => (t) { t = Shape(x) },
                       else_branch = b () => (e) { u = Concat<axis=1>(x, x)  e = Shape(u) }>
            y = ConstantOfShape(s) }"""
    )
    graph = check(proto, *both_ways(x=normal(2, 3)))
    assert graph["y"].shape[0] == N
    assert is_new_symbol(graph["y"].shape[1], graph)


def test_a_branch_that_cannot_be_typed_fails_only_when_taken():
    proto = if_model("t = Squeeze(x, one)", "e = Neg(x)", one=ints(1))
    graph, x = irfront.load(proto), normal(2, 3)
    assert shapes(graph) == [(N, 3)]
    (node,) = graph["y"].producer.op.then_branch.nodes
    assert isinstance(node.op, ops.InvalidBranch)
    assert node.op.graph.reads == ("x", "one")
    assert node.op.graph.serialized == proto.graph.node[0].attribute[0].g.SerializeToString()
    assert_same(run(graph, {"c": NO, "x": x}), [-x])
    with pytest.raises(RunError, match='invalid for these sizes: Squeeze "t"'):
        run(graph, {"c": YES, "x": x})


@pytest.mark.parametrize(
    ("then", "otherwise", "message"),
    [
        ("t = Squeeze(x, one)", "e = Squeeze(x, one)", "Squeeze"),
        ("t = Neg(x)", "e = Cast<to=7>(x)", "its branches disagree"),
        ("t = Neg(nothing)", "e = Neg(x)", '"nothing", which nothing defines'),
        ("t = Flatten<axis=1.0>(x)", "e = Neg(x)", '"axis" must be INT, not FLOAT'),
        ("u = Neg(t)  t = Neg(u)", "e = Neg(x)", "has a cycle"),
    ],
)
def test_an_if_that_is_wrong_for_all_sizes_is_refused(then, otherwise, message):
    with pytest.raises(ModelError, match=message):
        irfront.load(if_model(then, otherwise, one=ints(1)))


def loop_model(body, *, outputs="y, ys", start="count, , x", before="", extra="", **weights):
    return model(
        f"""(int64 count, float[n, 3] x {extra}) => ({outputs}) {{ {before}
            y, ys = Loop({start}) <body = b (int64 i, bool c, v) => (c2, v2, o) {{
                {body if "c2 =" in body else body + " c2 = Identity(c)"} }}> }}""",
        **weights,
    )


def trips(*counts, rows=2):
    return [{"count": np.array(count), "x": normal(rows, 3)} for count in counts]


def test_a_loop_keeps_the_sizes_that_stay():
    graph = check(loop_model("v2 = Add(v, x)  o = Transpose(v)"), *trips(1, 3))
    (carried, (length, *item)) = shapes(graph)
    assert (carried, item) == ((N, 3), [3, N])
    assert is_new_symbol(length, graph)


@pytest.mark.parametrize(
    ("before", "scanned", "shape"),
    [
        ("", "Transpose(v)", (0, 3, 2)),
        ("", "Concat<axis=0>(v, x)", (0, 4, 3)),
        ("s = Shape(x)  r = Add(s, s)", "ConstantOfShape(r)", (0, 4, 6)),
        ("k = NonZero(x)  r = Concat<axis=1>(k, k)", "Concat<axis=1>(r, r)", (0, 2, 24)),
        ("", "NonZero(v)", (0, 2, 0)),
    ],
)
@pytest.mark.parametrize("count", [0, -2])
def test_a_loop_that_never_runs_gives_the_stated_shapes(before, scanned, shape, count):
    graph = irfront.load(loop_model(f"v2 = Neg(v)  o = {scanned}", before=before))
    (feeds,) = trips(count)
    for results in (run(graph, feeds), irfront.run(graph, feeds)):
        assert_same(results[0], feeds["x"])
        assert results[1].shape == shape


@pytest.mark.parametrize("scanned", ["o = Add(v, z)", "o = Pad(v, crop)"])
def test_a_loop_that_never_runs_needs_nothing_of_its_sizes(scanned):
    proto = loop_model(f"v2 = Neg(v)  {scanned}", extra=", float[m, 3] z", crop=ints(-4, 0, 0, 0))
    (feeds,) = trips(0)
    assert run(proto, {**feeds, "z": normal(5, 3)})[1].size == 0


def test_a_trip_count_that_is_a_size_gives_exact_lengths():
    proto = loop_model(
        "v2 = Concat<axis=0>(v, x)  o = Gather(x, i)",
        start="rows, , x",
        before="s = Shape(x)  rows = Gather(s, zero)",
        zero=np.int64(0),
    )
    assert shapes(check(proto, *trips(0, rows=3))) == [(N * N + N, 3), (N, 3)]


def test_a_condition_ends_the_loop_even_without_a_condition_operand():
    proto = loop_model(
        "v2 = Neg(v)  o = Identity(i)  c2 = Less(i, two)", start="nine, , x", two=2, nine=9
    )
    graph = check(proto, *trips(0))
    assert is_new_symbol(graph["ys"].shape[0], graph)


def test_declared_body_types_do_not_hide_a_change_of_shape():
    proto = model(
        """(int64 count, float[n, 3] x) => (y) {
            y = Loop(count, , x) <body = b (int64 i, bool c, double[1, 1, 1] v) => (c, v2) {
                v2 = Concat<axis=1>(v, v) }> }"""
    )
    graph = irfront.load(proto)
    assert graph["y"].shape[0] == N
    assert is_new_symbol(graph["y"].shape[1], graph)
    for feeds in trips(0, 1, 3):
        assert_same(run(graph, feeds), [np.tile(feeds["x"], 2 ** feeds["count"])])


def test_a_carried_value_may_change_its_rank():
    proto = loop_model("v2 = Unsqueeze(v, zero)  o = Identity(i)", zero=ints(0))
    assert check(proto, *trips(1, 3))["y"].shape is None


def test_sizes_made_in_one_iteration_do_not_hold_in_the_next():
    proto = model(
        """(int64 count, float[n] x) => (y, z) {
            y, z = Loop(count, , x, x) <body = b (int64 i, bool c, v, w) => (c2, v2, w2) {
                c2 = Identity(c)
                mean = ReduceMean(v)
                above = Greater(v, mean)
                v2 = Compress(v, above)
                w2 = Identity(v) }> }"""
    )
    runs = [{"count": np.array(count), "x": normal(20)} for count in range(4)]
    graph = check(proto, *runs, lowers=False)
    ((y,), (z,)) = shapes(graph)
    assert is_new_symbol(y, graph) and is_new_symbol(z, graph) and y != z


def test_a_scan_output_must_keep_its_shape():
    graph = irfront.load(loop_model("v2 = Concat<axis=0>(v, x)  o = Neg(v)"))
    assert run(graph, *trips(1))[1].shape == (1, 2, 3)
    with pytest.raises(RunError, match='"o" changes shape'):
        run(graph, *trips(2))


def test_a_long_chain_of_carried_values_is_widened_soundly():
    count = 40
    carried = [f"v{k}" for k in range(count)]
    proto = model(
        f"""(int64 count, float[n, 3] x) => ({", ".join(f"y{k}" for k in range(count))}) {{
            {", ".join(f"y{k}" for k in range(count))} = Loop(count, , {", ".join(["x"] * count)}) <
                body = b (int64 i, bool c, {", ".join(carried)})
                => (c, grown, {", ".join(carried[:-1])}) {{ grown = Concat<axis=0>(v0, x) }}> }}"""
    )
    results = run(proto, *trips(count + 1))
    assert [len(y) for y in results] == [2 * (count + 2 - k) for k in range(count)]


def nested_loops(depth):
    body = f"r{depth} = Concat<axis=0>(v{depth}, x)"
    for k in reversed(range(depth)):
        # Each loop starts from `x`, so that it must be widened in every round of the outer ones.
        body = f"""u{k} = Loop(count, , x) <body = b (int64 i{k}, bool c{k}, v{k + 1})
                   => (c{k}, r{k + 1}) {{ {body} }}>
                   r{k} = Concat<axis=0>(u{k}, {f"v{k}" if k else "x"})"""
    return model(f"(int64 count, float[n, 3] x) => (r0) {{ {body} }}")


@pytest.mark.slow
def test_deeply_nested_loops_are_widened_in_bounded_time_and_keep_their_names():
    graph = irfront.load(nested_loops(25))
    assert graph["r0"].shape[1] == 3
    assert {node.name for node in graph.walk()} == {
        *(f"u{k}" for k in range(25)),
        *(f"r{k}" for k in range(26)),
    }
    assert run(graph, *trips(1))[0].shape == (2 * 27, 3)


def test_bodies_may_be_unsorted_and_read_from_any_level():
    text = """(int64 count, float[n, 3] x) => (y) {{ {} }}"""
    inner = """v2 = If(odd) <then_branch = a () => (t) {{ {} }},
                             else_branch = b () => (e) {{ e = Sub(v, u) }}>"""
    steps = ["rest = Mod(i, two)", "odd = Cast<to=9>(rest)", "c2 = Identity(c)"]
    then = ["p = Mul(v, u)", "t = Add(p, x)"]

    def build(order):
        body = " ".join(order([*steps, inner.format(" ".join(order(then)))]))
        loop = f"y = Loop(count, , x) <body = b (int64 i, bool c, v) => (c2, v2) {{ {body} }}>"
        return model(text.format(" ".join(order(["u = Abs(x)", loop]))), two=2)

    (feeds,) = trips(4)
    assert_same(run(build(reversed), feeds), run_ort(build(list), feeds))


def test_a_body_may_shadow_outer_names():
    proto = model(
        """(int64 count, float[n, 3] x) => (y, t) {
            t = Neg(x)
            y = Loop(count, , t) <body = b (int64 i, bool c, x) => (c, y) {
                t = Add(x, x)
                y = Add(t, x) }> }"""
    )
    graph, (feeds,) = irfront.load(proto), trips(2)
    assert_same(run(graph, feeds), [-9 * feeds["x"], -feeds["x"]])
    assert graph["t"].producer.op == ops.Neg()
    names = [value.name for node in graph.walk() for value in node.outputs]
    assert len(set(names)) == len(names)


def test_a_name_that_a_body_reads_before_it_defines_it_is_the_outer_one():
    proto = if_model("u = Add(u, x)  t = Neg(u)", "e = Neg(x)", before="u = Abs(x)")
    with pytest.warns(irfront.ModelWarning, match='reads "u" before defining it'):
        graph = irfront.load(proto)
    x = normal(2, 3)
    assert_same(run(graph, {"c": YES, "x": x}), [-(abs(x) + x)])


def scan_model(attributes="", *, opset=21):
    return model(
        f"""(float[m] s, float[n, m] a, float[m, n] b) => (last, ys, zs) {{
            k = Neg(s)
            last, ys, zs = Scan(s, a, b) <num_scan_inputs = 2, {attributes}
                body = g (float[m] v, float[m] p, float[m] q) => (v2, y, z) {{
                    t = Mul(v, p)  v2 = Add(t, q)  y = Add(v2, k)
                    z = Concat<axis=0>(p, v) }}> }}""",
        opset=opset,
    )


def scan_feeds(n):
    return {"s": normal(2), "a": normal(n, 2), "b": normal(2, n)}


@pytest.mark.parametrize("opset", [11, 21])
def test_scan_follows_its_axes_and_directions(opset):
    attributes = """scan_input_axes = [0, -1], scan_input_directions = [1, 0],
                    scan_output_axes = [-1, 0], scan_output_directions = [0, 1],"""
    graph = check(scan_model(attributes, opset=opset), scan_feeds(3))
    m = Dim("m")
    assert shapes(graph) == [(m,), (m, N), (N, 2 * m)]
    assert graph["ys"].producer.op.scan_input_axes == (0, 1)


@pytest.mark.parametrize("dims", [{}, {"n": 0}])
def test_a_scan_over_nothing_gives_empty_outputs(dims):
    proto = scan_model("scan_input_axes = [0, 1], scan_output_axes = [1, 0],")
    graph, feeds = irfront.load(proto, dims=dims), scan_feeds(0)
    for one in (graph, irfront.lower(graph, keep=irfront.CORE)):
        assert_same(run(one, feeds), [feeds["s"], normal(2, 0), normal(0, 4)])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("scan_input_axes = [0],", "must have 2 entries"),
        ("scan_input_axes = [0, 2],", "axis 2 is out of range"),
        ("scan_input_axes = [0, 1], scan_output_axes = [0, 2],", "axis 2 is out of range"),
        ("scan_input_axes = [0, 1], scan_input_directions = [0, 2],", "0 or 1"),
    ],
)
def test_scan_refuses_bad_attributes(attributes, message):
    with pytest.raises(ModelError, match=message):
        irfront.load(scan_model(attributes))


@pytest.mark.parametrize("lengths", ["lengths", '""'])
def test_scan_8_takes_each_row_of_a_batch_along_its_own_length(lengths):
    proto = model(
        f"""(int64[b] lengths, float[b, 2] s, float[b, n, 2] x, float[2] k) => (last, ys) {{
            last, ys = Scan({lengths}, s, x, x) <num_scan_inputs = 2, directions = [0, 1],
                body = g (float[2] v, float[2] p, float[2] q) => (float[2] v2, float[2] y) {{
                    t = Mul(v, p)  v2 = Add(t, q)  y = Add(v2, k) }}> }}""",
        opset=8,
    )
    feeds = {"lengths": ints(4, 1, 3), "s": normal(3, 2), "x": normal(3, 4, 2), "k": normal(2)}
    assert shapes(check(proto, feeds)) == [(Dim("b"), 2), (Dim("b"), N, 2)]


def test_sequence_map_marks_the_sizes_that_differ_between_items():
    proto = model(
        """(seq(float[k, 3]) items, float[3] w, float[n] x) => (ys, zs) {
            ys, zs = SequenceMap(items, w) <body = b (float[k, 3] v, float[3] u) => (y, z) {
                p = Mul(v, u)  y = Transpose(p)  z = Neg(x) }> }"""
    )
    graph = irfront.load(proto)
    assert [str(v.type) for v in graph.outputs] == ["sequence<f32[3, ?]>", "sequence<f32[n]>"]
    items, w, x = [normal(2, 3), normal(4, 3)], normal(3), normal(5)
    results = run(graph, {"items": items, "w": w, "x": x})
    assert_same(results, [[(item * w).T for item in items], [-x, -x]])
    assert run(graph, {"items": [], "w": w, "x": x}) == [[], []]


def hand_made_body(shape, step):
    """A Loop body from a builder that knows nothing of the outer graph."""
    b = Builder()
    b.input("i", TensorType("int64", ()))
    going = b.input("c", TensorType("bool", ()))
    return b.finish([going, *step(b, b.input("v", TensorType("float32", shape)))])


def hand_made_loop(body, shape=("n", "k")):
    b = Builder()
    count, x = b.input("count", TensorType("int64", ())), b.input("x", TensorType("float32", shape))
    found = b.emit(ops.NonZero(), x)
    results = b.emit_many(ops.Loop(body), count, None, x, outputs=len(body.outputs) - 1)
    return b.finish([*results, b.emit(ops.Neg(), found)])


def test_the_symbols_of_a_hand_made_body_are_its_own():
    def step(b, v):
        return [b.emit(ops.Concat(axis=1), v, v), b.emit(ops.ReduceSum(), v, b.constant([1]))]

    graph = hand_made_loop(hand_made_body(("k", "n"), step))
    assert graph.outputs[0].shape[0] == N
    assert is_new_symbol(graph.outputs[0].shape[1], graph)
    assert graph.outputs[1].shape[1:] == (N, 1)
    assert [y.shape for y in run(graph, *trips(2))[:2]] == [(2, 12), (2, 2, 1)]
    assert [y.shape for y in run(graph, *trips(0))[:2]] == [(2, 3), (0, 2, 1)]


def test_data_dependent_symbols_of_a_hand_made_body_do_not_meet_the_outer_ones():
    def step(b, v):
        return [v, b.emit(ops.NonZero(), b.emit(ops.Concat(axis=0), v, v))]

    graph = hand_made_loop(hand_made_body(("a", "b"), step))
    assert [y.shape for y in run(graph, *trips(2))] == [(2, 3), (2, 2, 12), (2, 6)]


@pytest.mark.parametrize(
    ("shape", "step", "message"),
    [
        (("a",), lambda b, v: [v], r'input "v" is f32\[a\], but is given f32\[2, 3\]'),
        ((2, 4), lambda b, v: [v], "is given 3 in place of 4"),
        (("a", "a"), lambda b, v: [v], "is given 3 in place of a"),
        ((2, 3), lambda b, v: [b.emit(ops.Transpose(), v)], "turns a carried size of 2 into 3"),
        ((2, 3), lambda b, v: [b.emit(ops.Shape(), v)], r"is given i64\[2\]"),
        ((2, 3), lambda b, v: [], "must have 2 or more outputs"),
    ],
)
def test_a_hand_made_body_must_fit_its_operands(shape, step, message):
    with pytest.raises(ModelError, match=message):
        hand_made_loop(hand_made_body(shape, step), (2, 3))


@pytest.mark.parametrize("fits_first", [False, True])
def test_a_branch_that_resizes_unless_it_fits_has_an_exact_size(fits_first):
    branches = ["Identity(w)", "Resize(w, , , n)"][:: 1 if fits_first else -1]
    proto = model(
        f"""(float[n] x) => (y) {{ n = Shape(x) fits = Equal(n, four) other = Not(fits)
            y = If({"fits" if fits_first else "other"}) <
                then_branch = a () => (t) {{ t = {branches[0]} }},
                else_branch = b () => (e) {{ e = {branches[1]} }}> }}""",
        w=normal(4),
        four=ints(4),
    )
    assert shapes(check(proto, {"x": normal(4)}, {"x": normal(8)})) == [(N,)]
