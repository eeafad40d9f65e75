"""Networks with seeded weights, for kinds of work that the real models lack."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Network:
    """Writes a float32 ONNX model with one input, `x`, node by node."""

    def __init__(self, *shape: int) -> None:
        self._input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        self._nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._rng = np.random.default_rng(0)

    def constant(self, values: Any, name: str = "") -> str:
        """The name of a new initializer."""
        name = name or f"w{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weight(self, *shape: int, fan_in: int, name: str = "") -> str:
        """Random weights that keep the scale of a sum of `fan_in` products."""
        values = self._rng.standard_normal(shape, np.float32) * math.sqrt(2 / fan_in)
        return self.constant(values, name)

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """The name of a new node's output."""
        name = f"v{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], f"n{name}", **attributes))
        return name

    def conv(
        self, x: str, inputs: int, outputs: int, size: int, *, stride: int = 1, group: int = 1
    ) -> str:
        """A padded 2-D convolution with a bias."""
        w = self.weight(outputs, inputs // group, size, size, fan_in=inputs // group * size**2)
        bias = self.weight(outputs, fan_in=200)
        return self.node(
            "Conv", x, w, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=group
        )

    def batch_norm(self, x: str, channels: int, variance: float = 1) -> str:
        """A BatchNormalization for an input of about this variance."""
        scale, spread = self._rng.uniform(0.8, 1.2, (2, channels)).astype(np.float32)
        bias, mean = (self.weight(channels, fan_in=200) for _ in range(2))
        operands = self.constant(scale), bias, mean, self.constant(spread * variance)
        return self.node("BatchNormalization", x, *operands)

    def with_number(self, op_type: str, x: str, *numbers: float) -> str:
        """A node whose other operands are scalars."""
        return self.node(op_type, x, *(self.constant(np.float32(number)) for number in numbers))

    def gelu(self, x: str) -> str:
        """Gelu, as exporters write it with Erf."""
        erf = self.node("Erf", self.with_number("Div", x, math.sqrt(2)))
        return self.with_number("Mul", self.node("Mul", x, self.with_number("Add", erf, 1)), 0.5)

    def hard_swish(self, x: str) -> str:
        """HardSwish, as exporters write it with Clip."""
        ramp = self.with_number("Clip", self.with_number("Add", x, 3), 0, 6)
        return self.with_number("Div", self.node("Mul", x, ramp), 6)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        """A matrix product and a bias."""
        product = self.node("MatMul", x, self.weight(inputs, outputs, fan_in=2 * inputs))
        return self.node("Add", product, self.weight(outputs, fan_in=200))

    def add_and_normalize(self, x: str, y: str, width: int) -> str:
        """The layer normalisation of a sum."""
        scale = self.constant(np.ones(width, np.float32))
        return self.node("LayerNormalization", self.node("Add", x, y), scale)

    def transformer_layer(self, x: str, width: int, activation: Callable[[str], str]) -> str:
        """Attention with heads of 64 features, and a perceptron."""

        def split_heads(*perm: int) -> str:
            shape = self.constant([0, 0, width // 64, 64])
            heads = self.node("Reshape", self.linear(x, width, width), shape)
            return self.node("Transpose", heads, perm=perm)

        scores = self.node("MatMul", split_heads(0, 2, 1, 3), split_heads(0, 2, 3, 1))
        shares = self.node("Softmax", self.with_number("Div", scores, 8))
        y = self.node("MatMul", shares, split_heads(0, 2, 1, 3))
        y = self.node("Transpose", y, perm=[0, 2, 1, 3])
        y = self.node("Reshape", y, self.constant([0, 0, width]))
        x = self.add_and_normalize(x, self.linear(y, width, width), width)
        y = activation(self.linear(x, width, 4 * width))
        return self.add_and_normalize(x, self.linear(y, 4 * width, width), width)

    def finish(self, *shape: int) -> onnx.ModelProto:
        """The model whose output, of this shape, is that of the last node."""
        last = self._nodes[-1].output[0]
        output = helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, shape)
        graph = helper.make_graph(self._nodes, "network", [self._input], [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def mobilenet_v2() -> onnx.ModelProto:
    """The layers of MobileNetV2: depthwise and pointwise convolutions, with clipping between."""
    net = Network(1, 3, 224, 224)
    bounds = [net.constant(np.float32(bound)) for bound in (0, 6)]

    def clipped(x: str) -> str:
        return net.node("Clip", x, *bounds)

    x, channels = clipped(net.conv("x", 3, 32, 3, stride=2)), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (outputs, blocks, first_stride) in enumerate(stages):
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * channels if stage else channels
            y = clipped(net.conv(x, channels, wide, 1)) if stage else x
            y = clipped(net.conv(y, wide, wide, 3, stride=stride, group=wide))
            y = net.conv(y, wide, outputs, 1)
            x, channels = net.node("Add", x, y) if channels == outputs else y, outputs
    x = net.node("GlobalAveragePool", clipped(net.conv(x, channels, 1280, 1)))
    net.node("Gemm", net.node("Flatten", x), net.weight(1000, 1280, fan_in=1280), transB=1)
    return net.finish(1, 1000)


def mobilenet_v3() -> onnx.ModelProto:
    """The layers of MobileNetV3-Large, which add 5 x 5 filters, HardSwish and channel gates."""
    net = Network(1, 3, 224, 224)
    *_, x = _mobilenet_v3_stages(net, net.conv)
    x = net.node("GlobalAveragePool", net.hard_swish(net.conv(x, 160, 960, 1)))
    net.linear(net.hard_swish(net.linear(net.node("Flatten", x), 960, 1280)), 1280, 1000)
    return net.finish(1, 1000)


def _mobilenet_v3_stages(net: Network, conv: Callable[..., str], thinner: int = 1) -> list[str]:
    """The last result at each size, from a half of the image's to a 32nd."""
    relu = partial(net.node, "Relu")
    # The filter's size, the inner and the output channels, the stride, and whether it is gated.
    blocks = [
        (3, 16, 16, 1, False), (3, 64, 24, 2, False), (3, 72, 24, 1, False),
        (5, 72, 40, 2, True), (5, 120, 40, 1, True), (5, 120, 40, 1, True),
        (3, 240, 80, 2, False), (3, 200, 80, 1, False), (3, 184, 80, 1, False),
        (3, 184, 80, 1, False), (3, 480, 112, 1, True), (3, 672, 112, 1, True),
        (5, 672, 160, 2, True), (5, 960, 160, 1, True), (5, 960, 160, 1, True),
    ]  # fmt: skip
    stages, channels = [], 16 // thinner
    x = net.hard_swish(conv("x", 3, channels, 3, stride=2))
    for block, (size, wide, outputs, stride, is_gated) in enumerate(blocks):
        wide, outputs = wide // thinner, outputs // thinner
        stages += [x] * (stride > 1)
        activation = relu if block < 6 else net.hard_swish
        y = activation(conv(x, channels, wide, 1)) if block else x
        y = activation(conv(y, wide, wide, size, stride=stride, group=wide))
        if is_gated:
            gate = relu(net.conv(net.node("GlobalAveragePool", y), wide, wide // 4, 1))
            y = net.node("Mul", y, net.node("HardSigmoid", net.conv(gate, wide // 4, wide, 1)))
        y = conv(y, wide, outputs, 1)
        x, channels = net.node("Add", x, y) if channels == outputs else y, outputs
    return [*stages, x]


def text_detector() -> onnx.ModelProto:
    """PP-OCR's detector as exported: half a MobileNetV3 and a pyramid, with nothing folded."""
    net = Network(1, 3, 640, 640)
    # This variance keeps the activations near 1, as training would.
    conv, relu = partial(_normalized_conv, net, variance=1.5), partial(net.node, "Relu")

    def enlarged(x: str, times: int) -> str:
        return net.node("Resize", x, "", net.constant(np.float32([1, 1, times, times])))

    def gated(x: str, channels: int) -> str:
        gate = relu(net.conv(net.node("GlobalAveragePool", x), channels, channels // 4, 1))
        gate = net.node("HardSigmoid", net.conv(gate, channels // 4, channels, 1))
        return net.node("Add", x, net.node("Mul", x, gate))

    def transposed(x: str, outputs: int) -> str:
        y = net.node("ConvTranspose", x, net.weight(24, outputs, 2, 2, fan_in=24), strides=[2, 2])
        return net.node("Add", y, net.weight(1, outputs, 1, 1, fan_in=200))

    *stages, last = _mobilenet_v3_stages(net, conv, thinner=2)[1:]
    stages.append(net.hard_swish(conv(last, 80, 480, 1)))
    levels, above = [], None
    for stage, channels, times in zip(stages[::-1], (480, 56, 20, 12), (8, 4, 2, 1), strict=True):
        x = gated(conv(stage, channels, 96, 1), 96)
        above = net.node("Add", x, enlarged(above, 2)) if above else x
        levels.append(enlarged(gated(conv(above, 96, 24, 3), 24), times))
    x = relu(conv(net.node("Concat", *levels, axis=1), 96, 24, 3))
    net.node("Sigmoid", transposed(relu(net.batch_norm(transposed(x, 24), 24)), 1))
    return net.finish(1, 1, 640, 640)


def efficientnet() -> onnx.ModelProto:
    """EfficientNet-B0's blocks with HardSwish, on a large image, with nothing folded."""
    net = Network(1, 3, 512, 512)
    conv = partial(_normalized_conv, net)
    # The filter's size, the output channels, the number of blocks, and the first one's stride.
    stages = [
        (3, 16, 1, 1), (3, 24, 2, 2), (5, 40, 2, 2), (3, 80, 3, 2),
        (5, 112, 3, 1), (5, 192, 4, 2), (3, 320, 1, 1),
    ]  # fmt: skip
    x, channels = net.hard_swish(conv("x", 3, 32, 3, stride=2)), 32
    for stage, (size, outputs, blocks, first_stride) in enumerate(stages):
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = 6 * channels if stage else channels
            y = net.hard_swish(conv(x, channels, wide, 1)) if stage else x
            y = net.hard_swish(conv(y, wide, wide, size, stride=stride, group=wide))
            gate = net.conv(net.node("GlobalAveragePool", y), wide, channels // 4, 1)
            gate = net.conv(net.node("Relu", gate), channels // 4, wide, 1)
            y = conv(net.node("Mul", y, net.node("Sigmoid", gate)), wide, outputs, 1)
            x, channels = net.node("Add", x, y) if channels == outputs else y, outputs
    x = net.node("GlobalAveragePool", net.hard_swish(conv(x, channels, 1280, 1)))
    net.linear(net.node("Flatten", x), 1280, 1000)
    return net.finish(1, 1000)


def _normalized_conv(
    net: Network, x: str, inputs: int, outputs: int, size: int, variance: float = 1, **options: int
) -> str:
    return net.batch_norm(net.conv(x, inputs, outputs, size, **options), outputs, variance)


def detector() -> onnx.ModelProto:
    """A detector's layers: SiLU, pooling at three sizes, and a pyramid that grows again."""
    net = Network(1, 3, 128, 128)

    def layer(x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        y = net.conv(x, inputs, outputs, size, stride=stride)
        return net.node("Mul", y, net.node("Sigmoid", y))

    levels, x = [], layer("x", 3, 16, 3, 2)
    for width in (32, 64, 128):
        x = layer(x, width // 2, width, 3, 2)
        x = net.node("Add", x, layer(layer(x, width, width // 2, 1), width // 2, width, 3))
        levels.append(x)
    pools = [x]
    for _ in range(3):
        pools.append(net.node("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
    x = layer(net.node("Concat", *pools, axis=1), 512, 64, 1)
    twice = net.constant(np.array([1, 1, 2, 2], np.float32))
    x = net.node("Resize", x, "", twice, mode="nearest")
    x = layer(net.node("Concat", x, levels[1], axis=1), 128, 32, 3)
    w, bias = net.weight(32, 32, 2, 2, fan_in=32), net.weight(32, fan_in=200)
    x = net.node("LeakyRelu", net.node("ConvTranspose", x, w, bias, strides=[2, 2]), alpha=0.1)
    x = net.node("Resize", net.node("Add", x, levels[0]), "", twice, mode="linear")
    net.node("Sigmoid", net.conv(x, 32, 8, 1))
    return net.finish(1, 8, 64, 64)


def lstm() -> onnx.ModelProto:
    """A tagger: two bidirectional LSTM layers of 256 units over 128 steps, and a softmax."""
    steps, features, hidden, tags = 128, 128, 256, 64
    net = Network(steps, 1, features)
    x = "x"
    for _ in range(2):
        w = net.weight(2, 4 * hidden, features, fan_in=2 * features)
        r = net.weight(2, 4 * hidden, hidden, fan_in=2 * hidden)
        bias = net.weight(2, 8 * hidden, fan_in=200)
        y = net.node("LSTM", x, w, r, bias, hidden_size=hidden, direction="bidirectional")
        y = net.node("Transpose", y, perm=[0, 2, 1, 3])
        x, features = net.node("Reshape", y, net.constant([0, 0, -1])), 2 * hidden
    net.node("Softmax", net.node("MatMul", x, net.weight(features, tags, fan_in=features)))
    return net.finish(steps, 1, tags)


def big_convolution() -> onnx.ModelProto:
    """One convolution whose windows, laid side by side, would take 600 MB."""
    net = Network(1, 64, 512, 512)
    net.conv("x", 64, 64, 3)
    return net.finish(1, 64, 512, 512)


def tiny() -> onnx.ModelProto:
    """Next to no work. It lets a tool finish its imports before the clock starts."""
    net = Network(1, 3, 8, 8)
    net.node("Erf", net.conv("x", 3, 4, 3))
    return net.finish(1, 4, 8, 8)
