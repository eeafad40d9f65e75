import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model, normal

X = normal(2, 6, 3, 4) * 2 + 1


def parameters(*shape, count=2, dtype="f4"):
    return [abs(normal(*shape, seed=k, dtype=dtype)) + 0.5 for k in range(count)]


def standardized(x, axes, epsilon=1e-5):
    x = x.astype("f8")
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("opset", [7, 9, 14, 15])
@pytest.mark.parametrize("x", [X, X[:, :, 0, 0], X[:0]])
def test_batch_normalization(opset, x):
    check_node("BatchNormalization", x, *parameters(6, count=4), fed=5, epsilon=0.1, opset=opset)


def test_batch_normalization_of_a_vector_has_one_channel():
    inputs = np.float32([1, 3]), *np.float32([[2], [1], [1], [4]])
    check_node("BatchNormalization", *inputs, epsilon=0.0, expected=[np.float32([1, 3])])


def test_batch_normalization_in_training():
    options = {"training_mode": 1, "momentum": 0.7, "outputs": 3}
    check_node("BatchNormalization", X, *parameters(6, count=4), fed=5, **options)


@pytest.mark.parametrize(("opset", "outputs"), [(6, 1), (6, 5), (7, 5), (9, 5)])
def test_old_batch_normalization_in_training(opset, outputs):
    scale, bias, mean, variance = inputs = parameters(6, count=4)
    axes = (0, 2, 3)
    y = standardized(X, axes) * scale[:, None, None] + bias[:, None, None]
    running = [0.9 * mean + 0.1 * X.mean(axes), 0.9 * variance + 0.1 * X.var(axes)]
    expected = [y.astype("f4"), *running, X.mean(axes), X.var(axes)][:outputs]
    check_node("BatchNormalization", X, *inputs, opset=opset, outputs=outputs, expected=expected)


@pytest.mark.parametrize("spatial", [0, 1])
def test_is_test(spatial):
    inputs = parameters(6, count=4)
    scale, bias, mean, variance = (one[:, None, None] for one in inputs)
    y = (X - mean) / np.sqrt(variance + 1e-5) * scale + bias
    check_node("BatchNormalization", X, *inputs, opset=6, is_test=1, spatial=spatial, expected=[y])


def test_parameters_for_each_element():
    check_node("BatchNormalization", X, *parameters(6, 3, 4, count=4), opset=7, spatial=0)


def test_parameters_may_be_wider_than_the_data():
    inputs = np.float16([[2048]]), *np.float32([[1], [0], [2047.5], [1]])
    check_node("BatchNormalization", *inputs, epsilon=0.0, expected=[np.float16([[0.5]])])


@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize("x", [X, X[:, :, 0]])
def test_group_normalization(opset, x):
    inputs = parameters(2 if opset == 18 else 6)
    scale, bias = (np.repeat(one, 6 // len(one)).reshape(6, *[1] * (x.ndim - 2)) for one in inputs)
    y = (standardized(x.reshape(2, 2, -1), 2).reshape(x.shape) * scale + bias).astype("f4")
    check_node("GroupNormalization", x, *inputs, fed=3, num_groups=2, opset=opset, expected=[y])


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_trailing_axes(axis):
    inputs = parameters(*X.shape[axis:])
    check_node("LayerNormalization", X, *inputs, fed=3, axis=axis, epsilon=0.1, outputs=3)
    check_node("RMSNormalization", X, inputs[0], axis=axis, epsilon=0.1)


def test_scales_broadcast():
    scale = normal(2, 1, 3, 1)
    expected = [(standardized(X, 3) * scale).astype("f4")]
    check_node("LayerNormalization", X, scale, fed=2, expected=expected)


@pytest.mark.parametrize(
    ("dtype", "offset", "spread", "atol"),
    [("f2", 0, 1e3, 4e-3), ("f4", 1e3, 1, 1e-3), ("f8", 1e9, 1, 1e-6)],
)
def test_statistics_survive_large_values(dtype, offset, spread, atol):
    x = (normal(2, 3, 64, dtype="f8") * spread + offset).astype(dtype)
    ones, zeros = np.ones(3, dtype), np.zeros(3, dtype)
    options = {"expected": [standardized(x, 2).astype(dtype)], "atol": atol}
    check_node("LayerNormalization", x, ones[:1], **options)
    check_node("InstanceNormalization", x, ones, zeros, **options)
    check_node("GroupNormalization", x, ones, zeros, num_groups=3, **options)
    options["expected"] = [standardized(x, 2, epsilon=0).astype(dtype)]
    check_node("MeanVarianceNormalization", x, axes=[-1], **options)


def test_rms_normalization_takes_the_type_of_its_scale():
    x, scale = np.float16([300, -300]), np.float32([2, 3])
    check_node("RMSNormalization", x, scale, expected=[np.float32([2, -3])])


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_leaves_zeros(p):
    check_node("LpNormalization", X * np.float32([0, 1, 1, 1]), axis=1, p=p)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 15])
def test_lrn(size):
    windows = [X[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(6)]
    sums = np.stack([(window**2).sum(1) for window in windows], 1)
    expected = [X / (2 + 0.5 / size * sums) ** 0.75]
    check_node("LRN", X, size=size, alpha=0.5, bias=2.0, expected=expected)


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_empty(shape):
    x = normal(*shape)
    check_node("InstanceNormalization", x, *parameters(shape[1]), expected=[x])
    check_node("GroupNormalization", x, *parameters(shape[1]), num_groups=2, expected=[x])
    check_node("LayerNormalization", x, *parameters(shape[2]), expected=[x])
    check_node("LRN", x, size=3, expected=[x])


@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("BatchNormalization", parameters(5, count=4), {}, r"must have shape \[6\]"),
        ("BatchNormalization", parameters(6, count=4), {"outputs": 3}, "at most 1 output"),
        ("GroupNormalization", parameters(6), {"num_groups": 4}, "do not divide into 4"),
        ("GroupNormalization", parameters(6), {"num_groups": 0}, "must be positive"),
        ("GroupNormalization", parameters(6), {"num_groups": 0, "opset": 18}, "must be positive"),
        ("LayerNormalization", parameters(3), {}, "does not broadcast"),
        ("LpNormalization", [], {"p": 3}, "must be one of 1, 2"),
        ("MeanVarianceNormalization", [], {"axes": [4]}, "out of range"),
        ("LRN", [], {"size": 0}, "must be positive"),
    ],
)
def test_bad_nodes(name, inputs, options, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model(name, X, *inputs, **options)[0])


def test_only_the_importer_takes_a_stash_type_that_is_no_float():
    b = irfront.Builder()
    with pytest.raises(irfront.Error, match="stash_type must be"):
        b.emit(
            irfront.ops.LayerNormalization(stash_type="i8"), *map(b.constant, (X, *parameters(4)))
        )


def test_lrn_runs_with_a_window_of_any_width():
    x = normal(1, 600, 1)
    proto, feeds = node_model("LRN", x, size=1201, alpha=0.5)
    (y,) = irfront.run(irfront.load(proto), feeds)
    np.testing.assert_allclose(y, x / (1 + 0.5 / 1201 * (x**2).sum()) ** 0.75, rtol=1e-5)
