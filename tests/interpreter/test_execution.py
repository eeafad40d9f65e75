from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest

import irfront
from tests.support import assert_same, graph_of, ints, model, normal, run


def load(text, **weights):
    return irfront.load(model(text, **weights))


def product():
    return load("(float[n, k] a, float[m, n] b) => (y) { [mm] t = MatMul(a, b) y = Neg(t) }")


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"a": normal(2, 3)}, 'input "b": .* has no feed'),
        ({"a": normal(2, 3), "b": normal(3, 2), "bb": 1}, 'did you mean "b"'),
        (
            {"a": normal(2, 3, dtype=float), "b": normal(3, 2)},
            r'"a" must be f32.*, not f64\[2, 3\]',
        ),
        ({"a": normal(2), "b": normal(3, 2)}, r'"a" must be f32\[n, k\], not f32\[2\]'),
        ({"a": normal(2, 3), "b": normal(3, 4)}, r'"b" must be .* n is 2 \(axis 0 of "a"\)'),
        (
            {"a": normal(2, 3), "b": normal(4, 2)},
            r'"mm" requires k == m.* m is 4 \(axis 0 of "b"\)',
        ),
        ({"a": [[1], [1, 2]], "b": normal(3, 2)}, "not an array"),
        ([normal(2, 3), normal(3, 2)], "must map input names"),
    ],
)
def test_wrong_feeds(feeds, message):
    with pytest.raises(irfront.RunError, match=message):
        run(product(), feeds)


def test_python_numbers_take_the_input_type_if_they_fit():
    graph = load("(uint8[n] x) => (y) { y = Identity(x) }")
    assert_same(run(graph, {"x": [1, 255]}), [np.uint8([1, 255])])
    for feed in ([256], [1.5], ["1"]):
        with pytest.raises(irfront.RunError, match="not all u8"):
            run(graph, {"x": feed})


def test_any_values_can_be_asked_for():
    a, b = normal(2, 3), normal(3, 2)
    assert_same(run(product(), {"a": a, "b": b}, ["t", "a"]), [a @ b, a])


def test_results_belong_to_the_caller():
    graph = load(
        """(float[2] x) => (a, b, c, d) {
            a = Identity(x) b = Neg(x) c = Identity(b) d = Identity(w)
        }""",
        w=normal(2),
    )
    x = normal(2)
    results = run(graph, {"x": x})
    for number, result in enumerate(results):
        result[:] = number
    assert [result[0] for result in results] == [0, 1, 2, 3]
    assert_same([x, graph["w"].constant], [normal(2), normal(2)])


def test_a_failing_kernel_is_named():
    graph = load("(int64[1] i) => (y) { [lookup] y = Gather(w, i) }", w=normal(3))
    with pytest.raises(irfront.RunError, match=r'Gather "lookup" failed: .*3'):
        run(graph, {"i": ints(3)})


def test_operands_of_unknown_rank_that_do_not_fit_get_the_type_rules_message():
    graph = load("(float[] a, float[] b) => (y) { y = Add(a, b) }")
    with pytest.raises(irfront.RunError, match="do not broadcast"):
        run(graph, {"a": normal(2), "b": normal(3)})


def test_check_catches_a_kernel_that_breaks_its_type_rule():
    @attrs.frozen
    class Shorten(irfront.Op):
        def infer(self, x):
            return x.type

        def compute(self, x):
            return x[1:]

    b = irfront.Builder()
    graph = b.finish(b.emit(Shorten(), b.input("x", irfront.TensorType(np.float32, ("n",)))))
    assert irfront.run(graph, {"x": normal(3)})[0].shape == (2,)
    with pytest.raises(irfront.RunError, match=r"must be f32\[n\], not f32\[2\]"):
        irfront.run(graph, {"x": normal(3)}, check=True)


def test_random_draws_follow_the_seed():
    graph = load("() => (y) { y = RandomNormal<shape=[4]>() }")
    first, again, other = (irfront.run(graph, {}, seed=seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_threads_can_share_a_graph():
    graph = product()

    def work(n):
        a, b = normal(n, 3), normal(3, n)
        assert_same(run(irfront.lower(graph, ["MatMul", "Mul"]), {"a": a, "b": b}), [-(a @ b)])

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(1, 40)))) == 39


def test_an_operand_of_unknown_rank_is_checked_when_it_is_there():
    graph = irfront.load(graph_of("y = ReverseSequence(x, n)", "float[2, 2] x, int64[] n"))
    with pytest.raises(irfront.RunError, match="rank 1"):
        irfront.run(graph, {"x": normal(2, 2), "n": np.ones((2, 2), np.int64)})


def test_a_result_of_unknown_rank_keeps_to_the_limit():
    graph = irfront.load(graph_of("y = ConstantOfShape(s)", "int64[n] s"))
    with pytest.raises(irfront.RunError, match="at most 32"):
        irfront.run(graph, {"s": np.ones(33, np.int64)})


@pytest.mark.parametrize(
    ("shape", "message"), [([1] * 33, "at most 32"), ([2**24] * 2, "past the limit")]
)
def test_a_fed_shape_past_the_limits_is_refused(shape, message):
    graph = irfront.load(graph_of("y = Expand(x, s)", "float x, int64[n] s"))
    with pytest.raises(irfront.RunError, match=message):
        irfront.run(graph, {"x": np.float32(1), "s": ints(*shape)})
