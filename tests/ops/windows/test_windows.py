"""The geometry that all pools and convolutions share."""

import numpy as np
import pytest

import irfront
from irfront import Builder, Dim, TensorType, ops
from irfront.ops.windows import correlation
from tests.support import assert_same, node_model, normal, run, run_ort
from tests.window_sweep import FAMILY, POOLS, Case, sweep, valid

quiet = pytest.mark.filterwarnings("ignore::irfront.ModelWarning")


def counting(*sizes):
    return np.arange(1, np.prod(sizes) + 1, dtype=np.float32).reshape(1, 1, *sizes)


def pooled(op_type, x, **attributes):
    return run(*node_model(op_type, x, **attributes))[0][0, 0].tolist()


def typed(op, *shapes):
    b = Builder()
    inputs = [b.input(f"x{k}", TensorType(np.float32, shape)) for k, shape in enumerate(shapes)]
    return b.finish(b.emit(op, *inputs))


@pytest.mark.parametrize(
    ("op_type", "n", "k", "s", "attributes", "expected"),
    [
        ("MaxPool", 5, 2, 2, {"auto_pad": "VALID", "ceil_mode": 1}, [2, 4, 5]),
        ("MaxPool", 4, 1, 2, {"auto_pad": "SAME_UPPER", "ceil_mode": 1}, [1, 3]),
        ("MaxPool", 6, 2, 3, {"ceil_mode": 1}, [2, 5]),
        ("AveragePool", 6, 3, 2, {"ceil_mode": 1}, [2, 4, 5.5]),
        ("AveragePool", 6, 3, 2, {"ceil_mode": 1, "count_include_pad": 1}, [2, 4, 5.5]),
        ("AveragePool", 2, 2, 1, {"pads": [2, 0], "count_include_pad": 1}, [0, 0.5, 1.5]),
        ("AveragePool", 2, 1, 1, {"pads": [1, 1], "count_include_pad": 1}, [0, 1, 2, 0]),
        ("LpPool", 2, 1, 1, {"pads": [1, 1]}, [0, 1, 2, 0]),
    ],
)
def test_documented_examples(op_type, n, k, s, attributes, expected):
    assert pooled(op_type, counting(n), kernel_shape=[k], strides=[s], **attributes) == expected


def test_last_window_that_starts_in_the_end_padding_is_dropped():
    window = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    assert pooled("MaxPool", counting(5, 5), **window) == [[1, 3, 5], [11, 13, 15], [21, 23, 25]]


def test_same_allows_for_dilation_and_warns():
    window = {"kernel_shape": [2], "dilations": [2], "auto_pad": "SAME_UPPER"}
    with pytest.warns(irfront.ModelWarning, match='AveragePool "node".*dilations'):
        assert pooled("AveragePool", counting(5), **window) == [2, 2, 3, 4, 4]


def test_negative_same_padding_is_clamped_and_warns_from_minus_two():
    window = {"kernel_shape": [1], "strides": [3], "auto_pad": "SAME_UPPER"}
    assert pooled("MaxPool", counting(2), **window) == [1]
    with pytest.warns(irfront.ModelWarning, match="negative"):
        assert pooled("MaxPool", counting(3), **window) == [1]


def test_empty_auto_pad_is_not_set():
    assert pooled("MaxPool", counting(2), kernel_shape=[2], pads=[1, 0], auto_pad="") == [1, 2]


def test_auto_pad_overrides_pads_and_warns():
    with pytest.warns(irfront.ModelWarning, match="pads are ignored"):
        maxima = pooled("MaxPool", counting(3), kernel_shape=[2], pads=[1, 1], auto_pad="VALID")
    assert maxima == [2, 3]


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("MaxPool", {"kernel_shape": [1], "pads": [1, 1]}, "nothing but padding"),
        ("AveragePool", {"kernel_shape": [1], "pads": [1, 1]}, "nothing but padding"),
        ("MaxPool", {"kernel_shape": [2], "dilations": [3], "pads": [1, 1]}, "nothing but padding"),
        ("MaxPool", {"kernel_shape": [3], "strides": [2]}, "no window fits along axis 2"),
        ("MaxPool", {"kernel_shape": [1, 1]}, "must have rank 4"),
        ("MaxPool", {"kernel_shape": [0]}, "kernel_shape must be from 1"),
        ("MaxPool", {"kernel_shape": [1], "strides": [0]}, "strides must be from 1"),
        ("MaxPool", {"kernel_shape": [1], "dilations": [2**62]}, "dilations must be from 1"),
        ("MaxPool", {"kernel_shape": [1], "pads": [-1, 0]}, "pads must be from 0"),
        ("MaxPool", {"kernel_shape": [1], "pads": [0]}, "pads must have 2 entries"),
        ("MaxPool", {"kernel_shape": [1], "auto_pad": "SAME"}, "auto_pad must be one of"),
        ("LpPool", {"kernel_shape": [1], "p": 0}, "p must be 1 or more"),
    ],
)
def test_invalid_windows_are_refused(op_type, attributes, message):
    with pytest.raises(irfront.ModelError, match=message):
        irfront.load(node_model(op_type, counting(2), **attributes)[0])


def test_huge_window_over_a_small_input_is_cheap():
    window = {"kernel_shape": [2**30], "strides": [2**29], "pads": [2**30 - 1] * 2}
    case = run(*node_model("MaxPool", counting(3), outputs=2, **window))
    assert [result.ravel().tolist() for result in case] == [[1, 3, 3], [0, 2, 2]]


@pytest.mark.slow
@quiet
@pytest.mark.parametrize("op_type", FAMILY)
def test_sweep_matches_a_plain_loop(op_type):
    """`run` compares each inferred shape with the result, and the feeds with the requirements."""
    for number, case in enumerate(sweep(op_type)):
        proto, feeds = case.model(symbolic=number % 3 == 1)
        if case.expected:
            assert_same(run(proto, feeds), case.expected, atol=1e-5)
        else:
            with pytest.raises(irfront.Error, match=r"cannot take these inputs|feeds do not suit"):
                run(proto, feeds)


def runtime_differs(case):
    axes = range(len(case.sizes))
    if case.op_type == "ConvTranspose":
        extras = irfront.load(case.model()[0]).nodes[0].op.output_padding
        return any(extras[k] >= case.strides[k] for k in axes)
    if "SAME" in case.auto_pad:
        return max(case.dilations) > 1 or min(map(case.same_total, axes)) < 0
    return case.op_type in POOLS and any(max(case.pads(k)) >= case.kernel[k] for k in axes)


@pytest.mark.slow(sample=1)
@quiet
@pytest.mark.parametrize("op_type", FAMILY)
def test_sweep_matches_onnx_runtime_where_no_difference_is_documented(op_type):
    cases = [case for case in valid(op_type, 250) if not runtime_differs(case)]
    assert len(cases) > 100
    for case in cases:
        proto, feeds = case.model()
        assert_same(run(proto, feeds), run_ort(proto, feeds), atol=1e-5)


@quiet
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("elements", [1, 40, 2**19])
def test_results_do_not_depend_on_the_tiles(op_type, elements, monkeypatch):
    monkeypatch.setattr(correlation, "TILE_ELEMENTS", elements)
    monkeypatch.setattr(correlation, "_FEW_ELEMENTS", 0)
    for case in valid(op_type, 60):
        assert_same(run(*case.model()), case.expected, atol=1e-5)


def test_defaults_are_filled_in():
    graph = typed(ops.Conv(), (1, 2, 5, 5), (4, 2, 3, 2))
    assert graph.nodes[0].op == ops.Conv(
        kernel_shape=(3, 2), strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0)
    )


@pytest.mark.parametrize(
    ("size", "stride", "auto_pad", "pads"),
    [
        (7, 2, "NOTSET", (2, 1)),
        ("n", 1, "NOTSET", (2, 1)),
        (2 * Dim("n"), 2, "NOTSET", (1, 1)),
        ("n", 2, "SAME_LOWER", None),
    ],
)
def test_auto_pad_becomes_explicit_once_that_is_exact(size, stride, auto_pad, pads):
    pool = ops.MaxPool(kernel_shape=(4,), strides=(stride,), auto_pad="SAME_LOWER", ceil_mode=True)
    op = typed(pool, ("batch", 1, size)).nodes[0].op
    assert (op.auto_pad, op.pads, op.ceil_mode) == (auto_pad, pads, False)


def test_repeated_halving_stays_one_division():
    b = Builder()
    x = b.input("x", TensorType(np.float32, ("batch", 1, "height")))
    x = b.emit(ops.Conv(strides=(2,), pads=(3, 3)), x, b.constant(normal(1, 1, 7)))
    for _ in range(4):
        x = b.emit(ops.MaxPool(kernel_shape=(3,), strides=(2,), pads=(1, 1)), x)
    assert str(x.shape[2]) == "(height + 31) // 32"


@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3], "strides": [2]},
        {"kernel_shape": [2], "strides": [3], "pads": [0, 2]},
        {"kernel_shape": [2], "strides": [2], "dilations": [5], "pads": [5, 1]},
        {"kernel_shape": [3], "dilations": [4], "pads": [7, 2], "ceil_mode": 1},
    ],
)
def test_requirements_admit_exactly_the_valid_sizes(window):
    graph = irfront.load(node_model("MaxPool", counting(1), symbolic=True, **window)[0])
    for n in range(12):
        if expected := Case("MaxPool", counting(n), **window).expected:
            assert_same(run(graph, {"x0": counting(n)}), expected)
        else:
            with pytest.raises(irfront.RunError, match="feeds do not suit"):
                run(graph, {"x0": counting(n)})


def test_rank_is_taken_from_the_kernel():
    assert len(typed(ops.MaxPool(kernel_shape=(2, 2)), None).outputs[0].shape) == 4
    assert typed(ops.Conv(), None, (4, 2, 3)).outputs[0].shape[1] == 4
    assert typed(ops.Conv(), None, None).outputs[0].shape is None
