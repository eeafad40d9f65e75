"""Rewrites of real models. A wrong one changes a single node, unless its name says "every"."""

from functools import lru_cache

import numpy as np

import irfront
from irfront import ops
from tests.models import zoo
from tests.verification.mutations.correct import softmax
from tests.verification.mutations.rewrites import Real, o, up
from tests.verification.mutations.wrong import layer_norm


@lru_cache(maxsize=1)
def loaded(name):
    return irfront.load(zoo.path(name))


def case(name, model, op, positions, replacement, witness=None):
    def make():
        graph = loaded(model)
        graph = graph if graph.find(op) else irfront.fuse(graph)
        return Real(f"{model}: {name}", graph, graph.find(op)[positions], replacement, witness)

    return model, make


def nth(position):
    return slice(position, position + 1)


def right_padded(mask):
    positions = mask.arange(mask.shape[-1])
    return (positions < mask.sum([-1], keepdims=True)).cast("float32")


def unsigned_weights(a, b, a_zero, b_zero):
    return o.MatMulInteger(a, b.cast("uint8"), a_zero, b_zero.cast("uint8"))


def by_reciprocal(x, scale, bias):
    centred = x - o.ReduceMean(x, [-1])
    return centred * (scale / (o.ReduceMean(centred * centred, [-1]) + 1e-12).sqrt()) + bias


def split_product(a, b):
    half = a.shape[-1] // 2
    return a.slice(-1, 0, half) @ b.slice(-2, 0, half) + a.slice(-1, half, None) @ b.slice(
        -2, half, None
    )


EVERY = slice(None)
LONG_TEXT = {"input_ids": np.random.default_rng(0).integers(0, 50257, (1, 1000))}

WRONG = [
    case("every Softmax along axis 2", "minilm", ops.Softmax, EVERY, lambda x: o.Softmax(x, axis=2)),
    case("result all zero", "minilm", ops.LayerNormalization, nth(12), lambda x, *_: x * 0),
    case("epsilon 1e-5 for 1e-12", "minilm", ops.LayerNormalization, nth(0), lambda x, s, b: layer_norm(x, 1e-5) * s + b),
    case("Gelu by tanh", "minilm", ops.Gelu, nth(3), lambda x: o.Gelu(x, approximate="tanh")),
    case("mask taken as padded on the right", "minilm", ops.Sub, nth(0), lambda one, m: one - right_padded(up(m))),
    case("only the first 64 keys", "minilm", ops.Softmax, nth(2), lambda x: o.Softmax((x.arange(x.shape[3]) < 64).where(x, -3e38))),
    case("weights read as unsigned", "minilm_int8", ops.MatMulInteger, nth(7), unsigned_weights),
    case("zero point dropped", "minilm_int8", ops.MatMulInteger, nth(30), lambda a, b, *_: o.MatMulInteger(a, b)),
    case("Relu for LeakyRelu", "piper", ops.LeakyRelu, nth(5), o.Relu),
    case("durations rounded down", "piper", ops.Ceil, nth(0), o.Floor),
    case("HardSigmoid for Sigmoid", "piper", ops.Sigmoid, nth(9), o.HardSigmoid),
    case("Relu6 for Relu", "resnet50", ops.Relu, nth(0), lambda x: o.Clip(x, 0, 6)),
    case("average for maximum", "resnet50", ops.MaxPool, nth(0), lambda x: o.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)),
    case("pool over 2 x 2 only", "resnet50", ops.GlobalAveragePool, nth(0), lambda x: o.GlobalAveragePool(x.slice(2, 0, 2).slice(3, 0, 2))),
    case("scores of one layer halved", "gpt2", ops.Softmax, nth(4), lambda x: o.Softmax(x / 2)),
    case("Softmax without its maximum", "gpt2", ops.Softmax, nth(2), lambda x: x.exp() / x.exp().sum([-1], keepdims=True), LONG_TEXT),
    case("token ids as int16", "gpt2", ops.Gather, nth(0), lambda x, i: x.gather(i.cast(np.int16).cast(np.int64))),
]  # fmt: skip

CORRECT = [
    case("every normalisation by a reciprocal", "minilm", ops.LayerNormalization, EVERY, by_reciprocal),
    case("three products split in two", "minilm", ops.MatMul, slice(0, 3), split_product),
    case("every Softmax by a reciprocal", "minilm_int8", ops.Softmax, EVERY, softmax),
    case("every Sigmoid by tanh", "piper", ops.Sigmoid, EVERY, lambda x: o.Tanh(x / 2) / 2 + 0.5),
    case("average as a sum", "resnet50", ops.GlobalAveragePool, EVERY, lambda x: (x / (x.shape[2] * x.shape[3])).sum([2, 3], keepdims=True)),
    case("every Softmax by a reciprocal", "gpt2", ops.Softmax, EVERY, softmax),
]  # fmt: skip
