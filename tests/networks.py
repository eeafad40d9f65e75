"""CNNs of the usual kinds with seeded weights, and ONNX Runtime's quantiser for them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from tests.support import ints, model, normal


class Network:
    """Writes a model layer by layer. Each method returns the name of its result."""

    def __init__(self, rank=2):
        self.rank, self.lines, self.weights, self.channels = rank, [], {}, {"x": 3}

    def add(self, op, *inputs, channels=None):
        name = f"v{len(self.lines)}"
        names = [x if isinstance(x, str) else f"{name}_{k}" for k, x in enumerate(inputs)]
        self.weights |= {n: x for n, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        self.lines.append(f"[node_{name}] {name} = {op}({', '.join(names)})")
        self.channels[name] = channels or self.channels[inputs[0]]
        return name

    def parameters(self, *shape):
        weights = normal(*shape, seed=len(self.lines)) * np.float32(np.prod(shape[1:]) ** -0.5)
        return weights, normal(shape[0], seed=len(self.lines)) / 5

    def conv(self, x, filters, kernel=1, stride=1, group=1):
        pads, strides = [kernel // 2] * 2 * self.rank, [stride] * self.rank
        parameters = self.parameters(filters, self.channels[x] // group, *[kernel] * self.rank)
        op = f"Conv<pads={pads}, strides={strides}, group={group}>"
        return self.add(op, x, *parameters, channels=filters)

    def upsample(self, x, filters):
        weights, _ = self.parameters(self.channels[x], filters, *[2] * self.rank)
        return self.add(f"ConvTranspose<strides={[2] * self.rank}>", x, weights, channels=filters)

    def dense(self, x, units):
        parameters = self.parameters(units, self.channels[x])
        return self.add("Gemm<transB=1>", x, *parameters, channels=units)

    def relu6(self, x):
        return self.add("Clip", x, np.float32(0), np.float32(6))

    def excite(self, x, *, dense=False):
        """Squeeze and excitation, by convolutions or by dense layers."""
        channels, gate = self.channels[x], self.add("GlobalAveragePool", x)
        if dense:
            gate = self.dense(self.add("Relu", self.dense(self.add("Flatten", gate), 4)), channels)
            gate = self.add("Reshape", self.add("Sigmoid", gate), ints(0, -1, *[1] * self.rank))
        else:
            gate = self.conv(self.add("Relu", self.conv(gate, channels // 4)), channels)
            gate = self.add("HardSigmoid", gate)
        return self.add("Mul", x, gate)

    def finish(self, *outputs):
        sizes = ", ".join(["depth", "height", "width"][-self.rank :])
        header = f"(float[batch, 3, {sizes}] x) => ({', '.join(outputs)})"
        proto = model(f"{header} {{ {' '.join(self.lines)} }}", opset=19, **self.weights)
        return onnx.shape_inference.infer_shapes(proto)


def mobilenet(blocks=((8, 1), (12, 2), (12, 1)), classes=10):
    """Inverted residuals, one for each number of channels and stride."""
    net = Network()
    x = net.add("HardSwish", net.conv("x", 8, 3, 2))
    for number, (channels, stride) in enumerate(blocks):
        wide = 4 * net.channels[x]
        y = net.relu6(net.conv(net.relu6(net.conv(x, wide)), wide, 3, stride, group=wide))
        y = net.conv(net.excite(y) if number % 2 else y, channels)
        x = net.add("Add", x, y) if stride == 1 and channels == net.channels[x] else y
    features = net.add("Flatten", net.add("GlobalAveragePool", net.relu6(net.conv(x, 4 * wide))))
    return net.finish(net.dense(features, classes))


def segmenter(rank=2):
    """Residuals, both kinds of excitation, and an upsampling head with a skip connection."""
    net, twos = Network(rank), [2] * rank
    skip = net.add("Relu", net.conv("x", 8, 3))
    x = net.add(f"MaxPool<kernel_shape={twos}, strides={twos}>", skip)
    for dense in (False, True):
        y = net.excite(net.conv(net.add("Relu", net.conv(x, 8, 3)), 8, 3), dense=dense)
        x = net.add("Relu", net.add("Add", x, y))
    x = net.add(f"AveragePool<kernel_shape={[3] * rank}, pads={[1] * 2 * rank}>", x)
    larger = net.add("Resize", x, "", np.float32([1, 1, *twos]))
    joined = net.add("Concat<axis=1>", larger, skip, channels=16)
    return net.finish(net.add("Sigmoid", net.conv(joined, 2, 3)), net.upsample(x, 5))


def quantized(proto, feeds, form="QDQ", activations="QUInt8", per_channel=True):
    """`proto` after ONNX Runtime's static quantisation, calibrated on `feeds`."""

    class Reader(quantization.CalibrationDataReader):
        remaining = iter([feeds])

        def get_next(self):
            return next(self.remaining, None)

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(proto, source)
        quantization.quantize_static(
            source,
            result,
            Reader(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            per_channel=per_channel,
        )
        return onnx.load(result)
