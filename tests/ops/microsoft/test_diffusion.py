"""ONNX Runtime has no CPU kernel for these, so the judge is the graph that each replaces."""

import pytest

from tests.ops.microsoft.checks import check
from tests.support import graph_of, normal, run_ort

IMAGES, GAMMA, BETA = normal(2, 3, 4, 6), normal(6), normal(6, seed=1)
TO_NCHW, TO_NHWC = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"


def unfused(nodes, **constants):
    return run_ort(graph_of(nodes, **constants), {})


def group_norm(x, activation):
    nodes = f"""first = {TO_NCHW}(x)
        norm = GroupNormalization<num_groups = 2, epsilon = 0.1>(first, gamma, beta)
        gate = Sigmoid(norm)  silu = Mul(norm, gate)
        y = {TO_NHWC}({"silu" if activation else "norm"})"""
    return unfused(nodes, x=x, gamma=GAMMA, beta=BETA)[0]


@pytest.mark.parametrize(("last", "activation"), [(1, 1), (0, 0)])
def test_group_norm(last, activation):
    order = (0, 1, 2, 3) if last else (0, 3, 1, 2)
    x, y = IMAGES.transpose(order), group_norm(IMAGES, activation).transpose(order)
    options = {"groups": 2, "epsilon": 0.1, "activation": activation, "channels_last": last}
    check("GroupNorm", x, GAMMA, BETA, expected=[y], **options)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("shape", [(2, 6), (2, 1, 1, 6), IMAGES.shape])
def test_skip_group_norm(shape):
    skip, bias = normal(*shape, seed=2), normal(6, seed=3)
    total = IMAGES + (skip[:, None, None] if skip.ndim == 2 else skip) + bias
    options = {"groups": 2, "epsilon": 0.1, "activation": 1, "outputs": 2}
    expected = [group_norm(total, 1), total]
    check("SkipGroupNorm", IMAGES, GAMMA, BETA, skip, bias, expected=expected, **options)


def test_biases():
    x, skip = IMAGES
    nodes = """sum = Add(x, bias)  left, right = Split<axis = 2, num_outputs = 2>(sum)
        gate = Gelu(right)  y = Mul(left, gate)"""
    check("BiasSplitGelu", x, BETA, expected=unfused(nodes, x=x, bias=BETA))
    check("BiasAdd", x, BETA, skip, expected=[x + BETA + skip])


def test_convolution():
    w = normal(6, 2, 3, 3)
    nodes = f"""first = {TO_NCHW}(x)  filters = {TO_NCHW}(w)
        z = Conv<group = 2, pads = [1, 0, 0, 2], strides = [1, 2]>(first, filters, bias)
        y = {TO_NHWC}(z)"""
    expected = unfused(nodes, x=IMAGES, w=w, bias=BETA)
    check(
        "NhwcConv", IMAGES, w, BETA, expected=expected, group=2, pads=[1, 0, 0, 2], strides=[1, 2]
    )
