"""Networks with seeded weights, for the kinds of file that the real models lack."""

from functools import partial

import onnx
from onnx import helper

from benchmarks.networks import Network


def small_cnn(width: int = 17) -> onnx.ModelProto:
    """About 100 nodes and 3 MB. Few of its nodes are alike."""
    net = Network(1, 3, 224, 224)
    x, channels = net.node("Relu", net.conv("x", 3, width, 3, stride=2)), width
    for block in range(13):
        outputs, stride = width * (2 + block // 2), 2 if block % 4 == 0 else 1
        y = net.node("Relu", net.conv(x, channels, 4 * channels, 1))
        y = net.conv(y, 4 * channels, 4 * channels, 3, stride=stride, group=4 * channels)
        y = net.node("Mul", y, net.node("HardSigmoid", y))
        y = net.conv(y, 4 * channels, outputs, 1)
        x, channels = net.node("Add", x, y) if block % 2 else y, outputs
    x = net.node("Flatten", net.node("GlobalAveragePool", x))
    net.node("Gemm", x, net.weight(10, channels, fan_in=channels), transB=1)
    return net.finish(1, 10)


def perceptron() -> onnx.ModelProto:
    """Nine nodes and 70 kB, where the fixed cost of a load shows."""
    net = Network("batch", 64)
    x, features = "x", 64
    for outputs in (96, 64, 48, 32):
        weight, bias = net.weight(features, outputs, fan_in=features), net.weight(outputs, fan_in=1)
        x, features = net.node("Relu", net.node("Gemm", x, weight, bias)), outputs
    net.node("Softmax", x)
    return net.finish("batch", features)


def constant_nodes() -> onnx.ModelProto:
    """A wider `small_cnn` with its weights in Constant nodes, as Paddle2ONNX writes them."""
    model = small_cnn(48)
    graph = model.graph
    nodes = [helper.make_node("Constant", [], [w.name], value=w) for w in graph.initializer]
    model.graph.CopyFrom(
        helper.make_graph([*nodes, *graph.node], graph.name, graph.input, graph.output)
    )
    return model


def large_encoder() -> onnx.ModelProto:
    """Eleven transformer layers of width 768, whose 300 MB of weights are inside the file."""
    x, width = "x", 768
    net = Network("batch", "length", width)
    for _ in range(11):
        x = net.transformer_layer(x, width, partial(net.node, "Relu"))
    return net.finish("batch", "length", width)
