import numpy as np

from irfront import Builder, Dim, TensorType
from irfront.ir.term import Term, concat
from irfront.ops.terms.bodies import branch, loop
from tests.support import assert_same, normal, run

N = Dim("n")


def start():
    b = Builder()
    return b, Term(b, b.input("x", TensorType("float32", (N, 3))))


def test_a_loop_carries_stacks_and_captures():
    b, x = start()

    def step(index, carried, captured):
        (total, seen), (x, nothing, half) = carried, captured
        assert nothing is None
        total = total + x.gather(index) * half
        return [total, concat([seen, total])], [total]

    initial = [x.constant(np.zeros(3)), x.constant([])]
    finals, stacks = loop(x.size(N), initial, step, captures=[x, None, x.constant(0.5)])
    graph = b.finish([term.value for term in (*finals, *stacks)])
    assert [value.shape for value in graph.outputs] == [(3,), (3 * N,), (N, 3)]
    for rows in (0, 4):
        feed = normal(rows, 3)
        sums = np.cumsum(feed / 2, axis=0)
        assert_same(run(graph, {"x": feed}), [feed.sum(0) / 2, sums.ravel(), sums])


def test_a_branch_is_chosen_at_run_time():
    b, x = start()
    (y,) = branch(x.sum([0, 1]) > 0, lambda c: [c[0] * 2], lambda c: [-c[0]], captures=[x])
    graph, feed = b.finish(y.value), abs(normal(2, 3))
    assert y.shape == (N, 3)
    assert_same(run(graph, {"x": feed}), [2 * feed])
    assert_same(run(graph, {"x": -feed}), [feed])
