import jax
import numpy as np
import pytest

import irfront
from tests.mlir.stablehlo.checks import check_model, refusals
from tests.mlir.stablehlo.compilers import xla
from tests.support import assert_same, ints, model, node_model, normal

TRUE, FALSE = np.array(True), np.array(False)


def branches(then, otherwise, **weights):
    return model(
        f"""(bool c, float[n] x) => (float[] y) {{
            y = If<then_branch = t () => (float[] a) {{ {then} }},
                   else_branch = e () => (float[] b) {{ {otherwise} }}>(c)
        }}""",
        **weights,
    )


def test_branches_read_outer_values_and_sizes():
    proto = branches("a = Softmax(x)", "s = Shape(x) b = Expand(w, s)", w=normal(1))
    check_model(proto, *({"c": c, "x": normal(n)} for c in (TRUE, FALSE) for n in (2, 5)))


def test_branches_of_different_sizes_are_refused():
    proto = branches("a = Neg(x)", "b = Concat<axis = 0>(x, x)")
    assert refusals(proto) == ['If "y": its branches differ in shape']


def test_a_branch_may_have_the_right_size_only_when_it_is_taken():
    proto = model(
        """(float[n] x) => (float[] y) {
            n = Shape(x) c = Equal(n, four)
            y = If<then_branch = t () => (float[] a) { a = Neg(w) },
                   else_branch = e () => (float[] b) { b = Neg(x) }>(c)
        }""",
        w=normal(4),
        four=ints(4),
    )
    check_model(proto, *({"x": normal(n, seed=1)} for n in (2, 4, 7)))


def test_what_a_branch_requires_binds_only_that_branch():
    proto = branches("a = Neg(x)", "b = MatMul(w, x)", w=normal(4, 4))
    runs = [(FALSE, 4), (TRUE, 4), (TRUE, 6), (TRUE, 0)]
    check_model(proto, *({"c": c, "x": normal(n)} for c, n in runs))
    spoiled = xla(irfront.load(proto))({"c": FALSE, "x": normal(6)})
    assert_same(spoiled, [np.full(6, np.nan, np.float32)])


def test_sizes_may_choose_the_branch_that_suits_them():
    proto = model(
        """(float[k, n] x) => (float[] y) {
            n = Shape<start = 1>(x) c = Less(n, limit)
            y = If<then_branch = t () => (float[] a) { p = Slice(w, zero, n) a = Add(x, p) },
                   else_branch = e () => (float[] b) { b = Neg(x) }>(c)
        }""",
        w=normal(4),
        zero=ints(0),
        limit=ints(6),
    )
    check_model(proto, {"x": normal(2, 3)}, {"x": normal(3, 9)})
    with pytest.raises(jax.errors.JaxRuntimeError, match='a branch of If "y" requires'):
        xla(irfront.load(proto))({"x": normal(2, 5)})


@pytest.mark.parametrize("unsafe", ["b = Div(seven, n)", "b = Mod(seven, n)", "b = ArgMax(x)"])
def test_a_branch_may_guard_against_an_empty_tensor(unsafe):
    proto = model(
        f"""(float[n] x) => (int64[] y) {{
            n = Shape(x) c = Equal(n, o)
            y = If<then_branch = t () => (int64[] a) {{ a = Neg(seven) }},
                   else_branch = e () => (int64[] b) {{ {unsafe} }}>(c)
        }}""",
        o=ints(0),
        seven=ints(7),
    )
    check_model(proto, {"x": normal(0)}, {"x": normal(3)})


def test_a_refusal_names_the_node_in_the_branch():
    proto = branches("a = RandomUniformLike(x)", "b = Neg(x)")
    (line,) = refusals(proto)
    assert line.startswith('RandomUniformLike "a": it draws random numbers')


def test_a_loop_ends_at_its_trip_count_or_its_condition():
    proto = model(
        """(int64 trips, bool c, float[n] x) => (float[] y) {
            y = Loop<body = b (int64 i, bool going, float[] v) => (bool more, float[] w) {
                w = Add(v, x) total = ReduceSum<keepdims = 0>(w) more = Less(total, limit)
            }>(trips, c, x)
        }""",
        limit=np.float32(10),
    )
    runs = [(2, TRUE), (100, TRUE), (0, TRUE), (-1, TRUE), (5, FALSE)]
    x = np.ones(2, np.float32)
    check_model(proto, *({"trips": np.array(trips), "c": c, "x": x} for trips, c in runs))


def test_a_loop_stacks_a_symbolic_number_of_results():
    proto = model(
        """(float[t, n] x) => (float[] y) {
            s = Shape(x) t = Gather(s, zero)
            y = Loop<body = b (int64 i, bool going) => (bool more, float[] row) {
                more = Identity(going) item = Gather(x, i) row = Neg(item)
            }>(t, "")
        }""",
        zero=np.int64(0),
    )
    compiled = xla(irfront.load(proto))
    for x in (normal(3, 2), normal(1, 4), normal(0, 2)):
        assert_same(compiled({"x": x}), [-x])


def test_nested_scans():
    proto = model(
        """(float[n] start, float[a, b, n] x) => (float[] last, float[] y) {
            last, y = Scan<num_scan_inputs = 1, scan_output_axes = [1], body = outer
              (float[] s, float[] rows) => (float[] s2, float[] sums) {
                s2, sums = Scan<num_scan_inputs = 1, scan_input_directions = [1], body = inner
                  (float[] u, float[] row) => (float[] u2, float[] out) {
                    u2 = Add(u, row) out = Tanh(u2)
                }>(s, rows)
            }>(start, x)
        }"""
    )
    check_model(proto, *({"start": normal(n), "x": normal(a, 3, n)} for a, n in [(2, 4), (3, 1)]))


def test_a_carried_value_that_grows_is_refused():
    proto = model(
        """(float[n] x) => (float[] y) {
            y = Loop<body = b (int64 i, bool going, float[] v) => (bool more, float[] w) {
                more = Identity(going) w = Concat<axis = 0>(v, x)
            }>(three, "", x)
        }""",
        three=np.int64(3),
    )
    assert refusals(proto) == ['Loop "y": the carried "w" changes its shape']


def test_an_lstm_serves_every_length():
    weights = normal(2, 12, 4), normal(2, 12, 3), normal(2, 24)
    layer = {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    proto, feeds = node_model("LSTM", normal(5, 2, 4), *weights, symbolic=True, **layer)
    check_model(proto, feeds, {"x0": normal(1, 3, 4)})
