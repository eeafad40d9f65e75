import tracemalloc

import numpy as np
import pytest

import irfront
from irfront import Dim
from irfront.display.aliases import Aliases
from irfront.display.costs import CostTable
from irfront.interpreter import Execution
from tests.support import CNN, ints, model, node_model, normal

n = Dim("n")


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "macs"),
    [
        ("MatMul", [(7, 2, 3), (3, 5)], {}, 7 * 2 * 3 * 5),
        ("MatMul", [(3,), (3,)], {}, 3),
        ("Gemm", [(3, 2), (5, 3)], {"transA": 1, "transB": 1}, 2 * 3 * 5),
        ("Conv", [(2, 4, 9), (6, 2, 3)], {"group": 2, "strides": [2]}, 2 * 6 * 4 * 2 * 3),
        ("ConvTranspose", [(1, 4, 5), (4, 3, 2)], {"strides": [2]}, 4 * 5 * 3 * 2),
        ("Einsum", [(2, 3), (3, 5), (5, 7)], {"equation": "ij,jk,kl->il"}, 2 * 3 * 5 + 2 * 5 * 7),
        ("LSTM", [(7, 2, 3), (1, 20, 3), (1, 20, 5)], {"hidden_size": 5}, 7 * 2 * 20 * (3 + 5)),
        ("Attention", [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 7)], {}, 2 * 4 * 3 * 5 * (8 + 7)),
        ("Mul", [(9,), (9,)], {}, 0),
    ],
)
def test_macs(op_type, shapes, attributes, macs):
    proto, _ = node_model(op_type, *(normal(*shape) for shape in shapes), **attributes)
    assert irfront.cost(irfront.load(proto)).macs == macs


def test_totals_are_formulas_and_shared_weights_count_once():
    text = "(float[n, 4] x) => (y) { a = MatMul(x, w) b = MatMul(a, w) y = Add(b, x) }"
    graph = irfront.load(model(text, w=normal(4, 4)))
    cost = irfront.cost(graph)
    assert (cost.macs, cost.parameters, cost.parameter_bytes) == (32 * n, 16, 64)
    assert cost.peak_bytes == 48 * n
    assert cost.nodes[graph.nodes[0]] == irfront.NodeCost(16 * n, 64, 32 * n)
    assert cost.at({"n": 10}).macs == 320


@pytest.mark.parametrize(("count", "macs"), [("ten", 160 * n), ("trips", 0)])
def test_a_loop_counts_if_its_length_is_known(count, macs):
    text = f"""(float[n, 4] x, int64 trips) => (y) {{
        y = Loop({count}, "", x) <body = b (i, go, v) => (go, next) {{ next = MatMul(v, w) }}>
    }}"""
    cost = irfront.cost(irfront.load(model(text, w=normal(4, 4), ten=np.int64(10))))
    assert (cost.macs, len(cost.uncounted)) == (macs, int(macs == 0))


SQUEEZED_IF_SINGLE = """length = Shape <start = 2> (x)  is_one = Equal(length, one)
    row = If(is_one) <
        then_branch = single () => (s) { s = Squeeze(x, two) },
        else_branch = several () => (t) { t = Transpose <perm = [0, 2, 1]> (x) }
    >"""


@pytest.mark.parametrize(
    "nodes",
    [
        f"{SQUEEZED_IF_SINGLE} y = MatMul(row, w)",
        f"""y = If(c) <else_branch = no () => (q) {{ q = Neg(x) }},
            then_branch = yes () => (p) {{ {SQUEEZED_IF_SINGLE} p = MatMul(row, w) }}>""",
        f"""count = Size(x)  has_any = Cast <to = 9> (count)
        y = If(has_any) <else_branch = no () => (q) {{ q = Neg(x) }},
            then_branch = yes () => (p) {{ {SQUEEZED_IF_SINGLE} p = MatMul(row, w) }}>""",
    ],
)
def test_where_sizes_decide_a_rank_there_is_no_formula_but_a_number(nodes):
    text = f"(bool c, float[n, 4, frames] x) => (y) {{ {nodes} }}"
    graph = irfront.load(model(text, one=ints(1), two=ints(2), w=normal(4, 5)))
    cost = irfront.cost(graph)
    assert cost.macs is None and cost.at({"n": 3}).macs is None
    for frames in (1, 7):
        sized = cost.at({"n": 3}).at({"frames": frames})
        assert sized.macs == sized.nodes[graph["y"].producer].macs == 3 * frames * 4 * 5
        peak = CostTable(sized, Aliases(graph)).peak_bytes
        assert peak >= 4 * 3 * frames * (4 + 5)


def test_what_is_counted_at_given_sizes_is_not_called_uncounted():
    text = f"(float[n, 4, frames] x) => (y) {{ {SQUEEZED_IF_SINGLE} y = MatMul(row, w) }}"
    cost = irfront.cost(irfront.load(model(text, one=ints(1), two=ints(2), w=normal(4, 5))))
    assert cost.uncounted and not cost.at({"n": 3, "frames": 7}).uncounted
    assert "Not counted" not in str(cost)


def test_sizes_at_which_the_graph_cannot_run_give_a_lower_bound():
    text = f"""(float[n, 4, frames] x, float[n, 4] a, int64[k] shape) => (y, z) {{
        {SQUEEZED_IF_SINGLE} r = Reshape(row, shape) y = MatMul(r, w) z = MatMul(a, w) }}"""
    cost = irfront.cost(irfront.load(model(text, one=ints(1), two=ints(2), w=normal(4, 5))))
    sized = cost.at({"n": 3, "frames": 7, "k": 128})  # No tensor has that many axes.
    assert sized.macs == 3 * 4 * 5 and sized.uncounted
    assert "Not counted" in str(cost)


def test_an_if_that_decides_no_rank_leaves_the_formula():
    text = """(float[n, 4] x, int64[k] shape) => (y) { count = Size(x)  c = Cast <to = 9> (count)
        t = If(c) <then_branch = a () => (p) { p = Neg(x) },
            else_branch = b () => (q) { q = Abs(x) }>
        u = MatMul(t, w)  r = Reshape(u, shape)  y = MatMul(r, w) }"""
    assert irfront.cost(irfront.load(model(text, w=normal(4, 5)))).macs == 20 * n


def test_a_branch_counts_even_if_the_other_cannot():
    text = """(bool c, float[n, 4] x, bool[n] rows) => (y) {
        y = If(c) <then_branch = every () => (p) { p = MatMul(x, w) },
            else_branch = some () => (q) { s = Compress <axis = 0> (x, rows) q = MatMul(s, w) }>
    }"""
    cost = irfront.cost(irfront.load(model(text, w=normal(4, 5))))
    assert repr(cost) == "<Cost: at least 20 * n MACs, 20 parameters>"


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 3, 5, 4), (16, 3, 200, 150)])
def test_the_peak_is_what_the_interpreter_holds(shape):
    graph, pixels = irfront.load(CNN), normal(*shape)
    sizes = dict(zip(graph.symbols, (shape[0], *shape[2:]), strict=True))
    execution = Execution(graph, [pixels], graph.outputs)
    held = max(sum(array.nbytes for array in execution.values.values()) for _ in execution.steps())
    assert irfront.cost(graph).at(sizes).peak_bytes == held
    tracemalloc.start()
    irfront.run(graph, {"pixels": pixels})
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated <= 1.5 * held + 2**20


def test_a_node_that_reads_an_input_of_unknown_size_is_uncounted():
    text = "(seq(float[2]) s, float[] x) => (y, z) { y = SequenceLength(s) z = Size(x) }"
    graph = irfront.load(model(text))
    assert set(irfront.cost(graph).uncounted) == set(graph.nodes)


def test_at_takes_only_sizes():
    with pytest.raises(irfront.Error, match='the size of "batch" must be an integer >= 0'):
        irfront.cost(irfront.load(CNN)).at({"batch": -1})


def test_at_refuses_an_unknown_symbol():
    with pytest.raises(irfront.UnknownNameError, match='did you mean "batch"'):
        irfront.cost(irfront.load(CNN)).at({"bacth": 1})


def test_at_takes_symbols_that_depend_on_data_or_cost_nothing():
    graph = irfront.load(model("(float[4] x, float[m] unused) => (y) { y = NonZero(x) }"))
    count = graph["y"].shape[1].name
    assert irfront.cost(graph).at({count: 3}).at({"m": 0}).peak_bytes == 4 * 4 + 3 * 8


def test_at_cannot_change_a_size_that_it_has_put_in():
    cost = irfront.cost(irfront.load(CNN)).at({"batch": 2})
    assert cost.at({"batch": 2}) == cost
    with pytest.raises(irfront.Error, match='"batch" is already 2'):
        cost.at({"batch": 3})
