"""Pools that are larger than the backend allows."""

import random
from functools import cache

import numpy as np
import pytest

import irfront
from irfront import Builder, TensorType, ops
from tests.support import assert_same, normal, op_types, run, run_ort
from tests.window_sweep import Case, extreme_integers, valid

pytestmark = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")

GLUE = ["Pad", "Mul", "Slice", "Reshape"]
SIZES = [(14, 14), (17, 17), (9, 20), (3, 131), (1000,), (1, 9), (11, 4, 23)]


def within(kernel, stride=None):
    def is_small(node):
        return max(node.op.kernel_shape) <= kernel and max(node.op.strides) <= (stride or kernel)

    return is_small


def undilated(node):
    return within(8)(node) and max(node.op.dilations) == 1


def planar_and_unpadded(node):
    return within(8)(node) and node.op.pads == (0, 0, 0, 0)


def square_tiles(node):
    kernel = node.op.kernel_shape
    return kernel == node.op.strides and set(kernel) in ({2}, {3})


def few_taps(node):
    return np.prod(node.op.kernel_shape) <= 16


def pools(condition):
    return [(ops.AveragePool, condition), (ops.MaxPool, condition), *GLUE]


def single(op, shape, dtype=np.float32):
    b = Builder()
    return b.finish(b.emit(op, b.input("x", TensorType(dtype, shape))))


def check_global(op, sizes, keep):
    x = normal(2, 3, *sizes) - 5
    lowered = irfront.lower(single(op, ("batch", 3, *sizes)), keep)
    reduce = np.max if isinstance(op, ops.GlobalMaxPool) else np.mean
    expected = reduce(x, tuple(range(2, x.ndim)), keepdims=True)
    assert_same(run(lowered, {"x": x}), [expected])
    assert str(lowered.outputs[0].shape[0]) == "batch"
    assert not lowered.requirements
    return lowered


def check(case, keep, *, symbolic=False):
    proto, feeds = case.model(symbolic=symbolic)
    lowered = irfront.lower(irfront.load(proto), keep)
    assert_same(run(lowered, feeds), case.expected, atol=1e-5)
    return lowered


@pytest.mark.parametrize(
    ("sizes", "stride", "expected"),
    [
        ((14, 14), 8, [(7, 7), (2, 2)]),
        ((14, 14), 2, [(2, 2), (7, 7)]),
        ((14, 14), 1, [(7, 7), (2, 2)]),
        ((17, 17), 8, [(6, 6), (3, 3)]),
        ((9, 20), 8, [(3, 5), (3, 4)]),
        ((1000,), 8, [(8,), (5,), (5,), (5,)]),
    ],
)
def test_the_chain_is_short(sizes, stride, expected):
    lowered = check_global(ops.GlobalAveragePool(), sizes, pools(within(8, stride)))
    assert [node.op.kernel_shape for node in lowered.find(ops.AveragePool)] == expected
    assert all(node.origin.nodes == ("globalaveragepool",) for node in lowered.nodes)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("op", [ops.GlobalAveragePool(), ops.GlobalMaxPool()], ids=repr)
@pytest.mark.parametrize(
    "condition", [within(8), within(2), within(5, 1), undilated, square_tiles, few_taps]
)
def test_global_pools_of_any_size(op, condition):
    for sizes in SIZES:
        check_global(op, sizes, pools(condition))


def test_some_chains_need_nothing_but_pools():
    check_global(ops.GlobalAveragePool(), (14, 56), [(ops.AveragePool, within(8))])
    for sizes in SIZES:
        check_global(ops.GlobalMaxPool(), sizes, [(ops.MaxPool, within(8))])


def test_a_long_vector_on_a_planar_backend():
    check_global(ops.GlobalAveragePool(), (131,), pools(planar_and_unpadded))


@cache
def large_windows(op_type, count):
    rng, cases = random.Random(op_type), []
    for seed in range(count):
        rank = rng.choice([1, 1, 2])
        kernel = [rng.choice([1, 3, 9, 11, 12, 13, 16, 17, 22]) for _ in range(rank)]
        strides = [rng.choice([1, 1, 2, 3, 11, 16, k]) for k in kernel]
        dilations = [rng.choice([1, 1, 1, 2]) for _ in kernel]
        sizes = [k * d + rng.choice([0, 1, 7, 24]) for k, d in zip(kernel, dilations, strict=True)]
        window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
        window |= {"pads": [rng.choice([0, 0, k // 2]) for k in kernel * 2]}
        window |= {"ceil_mode": rng.randrange(2)}
        if op_type == "AveragePool":
            window["count_include_pad"] = rng.randrange(2)
        if (case := Case(op_type, normal(1, 2, *sizes, seed=seed) - 3, **window)).expected:
            cases.append(case)
    return cases


@pytest.mark.slow
@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize("condition", [within(8), within(3, 2), undilated, planar_and_unpadded])
def test_any_window(op_type, condition):
    for case in large_windows(op_type, 25):
        check(case, pools(condition))


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool"])
def test_any_window_on_symbolic_sizes(op_type):
    others = [cls for cls in irfront.CORE if cls not in (ops.AveragePool, ops.MaxPool, ops.Conv)]
    for case in large_windows(op_type, 12):
        check(case, [*pools(within(8)), *others], symbolic=True)


def test_symbolic_sizes_need_no_shape_computations():
    case = Case("AveragePool", normal(1, 2, 50, 37), kernel_shape=[16, 12], strides=[16, 4])
    lowered = check(case, pools(within(8)), symbolic=True)
    assert op_types(lowered) == ["AveragePool", "AveragePool"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", [["Conv"], [("Conv", within(8))], ["MatMul"]])
def test_an_average_without_any_pool(backend):
    for sizes in SIZES:
        check_global(ops.GlobalAveragePool(), sizes, [*backend, *GLUE])
    for case in [*large_windows("AveragePool", 10), *valid("AveragePool", 10)]:
        check(case, [*backend, *GLUE])


@pytest.mark.parametrize("keep", [pools(within(8)), ["MatMul", *GLUE]], ids=["pools", "matmul"])
def test_an_infinity_stays_in_its_windows(keep):
    x = normal(1, 1, 40)
    x[0, 0, 2] = np.inf
    check(Case("AveragePool", x, kernel_shape=[11]), keep)


def test_onnx_runtime_runs_a_chain():
    x = normal(2, 3, 17, 131)
    lowered = check_global(ops.GlobalAveragePool(), (17, 131), pools(within(8)))
    assert_same(run_ort(irfront.to_onnx(lowered), {"x": x}), [x.mean((2, 3), keepdims=True)])


@pytest.mark.parametrize("backend", ["AveragePool", "Conv"])
@pytest.mark.parametrize("counts_pads", [False, True])
def test_a_kernel_beyond_the_input_is_cut_to_it(backend, counts_pads):
    """As in the head of transformers' EfficientNet, where padding to it would take gigabytes."""
    window = {"kernel_shape": (1280, 1280), "strides": (1280, 1280), "ceil_mode": True}
    graph = single(ops.AveragePool(count_include_pad=counts_pads, **window), ("n", 3, 7, 7))
    lowered, x = irfront.lower(graph, [(backend, within(8)), *GLUE]), normal(2, 3, 7, 7)
    assert op_types(lowered) == [backend]
    assert_same(run(lowered, {"x": x}), [x.mean((2, 3), keepdims=True)])


def test_integer_maxima_chain():
    x = extreme_integers((2, 3, 17, 20), np.int8)
    lowered = irfront.lower(single(ops.GlobalMaxPool(), x.shape, x.dtype), pools(within(8)))
    assert_same(run(lowered, {"x": x}), [x.max((2, 3), keepdims=True)])


def test_integer_means_are_never_rounded_twice():
    graph = single(ops.AveragePool(kernel_shape=(14, 14)), (1, 3, 14, 14), np.int8)
    with pytest.raises(irfront.LoweringError, match="round its integers more than once"):
        irfront.lower(graph, pools(within(8)))
    x = extreme_integers((1, 2, 40), np.int8)
    check(Case("AveragePool", x, kernel_shape=[4], strides=[12]), pools(within(8)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("sizes", [*SIZES, (200, 200)])
def test_integer_sums_are_exact(dtype, sizes):
    x = extreme_integers((1, 3, *sizes), dtype)
    x[0, 0], x[0, 1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    axes, b = tuple(range(2, x.ndim)), Builder()
    wide = b.emit(ops.Cast(to="int32"), b.input("x", TensorType(dtype, x.shape)))
    graph = b.finish(b.emit(ops.ReduceSum(), wide, b.constant(axes, "int64")))
    lowered = irfront.lower(graph, [*pools(within(8)), "Cast"])
    assert_same(run(lowered, {"x": x}), [x.sum(axes, np.int32, keepdims=True)])


@pytest.mark.parametrize(("kernel", "stride"), [(12, 4), (9, 1), (13, 13), (13, 1)])
def test_integer_window_sums_are_exact(kernel, stride):
    x, b = extreme_integers((1, 2, 40), np.uint8), Builder()
    wide = b.emit(ops.Cast(to="int32"), b.input("x", TensorType(x.dtype, x.shape)))
    centred = b.emit(ops.Sub(), wide, b.constant(7, "int32"))
    scaled = b.emit(ops.Mul(), centred, b.constant(kernel, "int32"))
    graph = b.finish(b.emit(ops.AveragePool(kernel_shape=(kernel,), strides=(stride,)), scaled))
    lowered = irfront.lower(graph, [*pools(within(8)), "Cast", "Sub"])
    windows = np.lib.stride_tricks.sliding_window_view(np.int32(x) - 7, kernel, 2)[:, :, ::stride]
    assert_same(run(lowered, {"x": x}), [windows.sum(3, np.int32)])


def test_a_long_sliding_maximum_takes_few_stages():
    case = Case("MaxPool", normal(1, 1, 1030), kernel_shape=[1009])
    assert len(check(case, [(ops.MaxPool, within(8))]).nodes) < 8


def test_the_indices_of_a_maximum_do_not_chain():
    graph = irfront.load(Case("MaxPool", normal(1, 1, 20), kernel_shape=[9], outputs=2).model()[0])
    with pytest.raises(irfront.LoweringError, match="is_small"):
        irfront.lower(graph, pools(within(8)))
