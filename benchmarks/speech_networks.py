"""Networks for speech, with seeded weights."""

from itertools import pairwise

import numpy as np
import onnx

from benchmarks.networks import Network

_VOICE_DETECTOR = """
<ir_version: 9, opset_import: ["": 18]>
detector (float[batch, samples] x, float[2, batch, 128] state, int64 rate)
    => (float[batch, 1] voice, float[2, batch, 128] next) {
    wide = Constant<value_int=16000>()
    is_wide = Equal(rate, wide)
    voice, next = If(is_wide) <then_branch = WIDE, else_branch = NARROW>
}
"""
# Each `$` becomes the name of the branch. Tracing leaves an If wherever the code tests a size.
_BRANCH = """$ () => ($voice, $next) {
    $padded = Pad<mode="reflect">(x, $pads)
    $signal = Unsqueeze($padded, one)
    $spectrum = Conv<strides=[HOP]>($signal, $basis)
    $real = Slice($spectrum, zero, $bins, one)
    $imaginary = Slice($spectrum, $bins, end, one)
    $real2 = Pow($real, square)
    $imaginary2 = Pow($imaginary, square)
    $power = Add($real2, $imaginary2)
    $e0 = Sqrt($power)
    $c1 = Conv<pads=[1, 1]>($e0, $w1, $b1)
    $e1 = Relu($c1)
    $c2 = Conv<pads=[1, 1], strides=[2]>($e1, $w2, $b2)
    $e2 = Relu($c2)
    $c3 = Conv<pads=[1, 1], strides=[2]>($e2, $w3, $b3)
    $e3 = Relu($c3)
    $c4 = Conv<pads=[1, 1]>($e3, $w4, $b4)
    $e4 = Relu($c4)
    $frames = Shape<start=2>($e4)
    $is_single = Equal($frames, one)
    $features = If($is_single) <
        then_branch = single () => ($squeezed) { $squeezed = Squeeze($e4, two) },
        else_branch = several () => ($mean) { $mean = ReduceMean<keepdims=0>($e4, two) }
    >
    $step = Unsqueeze($features, zero)
    $kept = Size(state)
    $has_state = Cast<to=9>($kept)
    $h, $c = If($has_state) <
        then_branch = resumed () => ($h1, $cell1) {
            $h0 = Slice(state, zero, one)
            $c0 = Slice(state, one, two)
            "", $h1, $cell1 = LSTM<hidden_size=128>($step, $w, $r, $b, "", $h0, $c0)
        },
        else_branch = fresh () => ($h2, $cell2) {
            "", $h2, $cell2 = LSTM<hidden_size=128>($step, $w, $r, $b)
        }
    >
    $next = Concat<axis=0>($h, $c)
    $row = Squeeze($h, zero)
    $column = Unsqueeze($row, two)
    $active = Relu($column)
    $score = Conv($active, $w5, $b5)
    $chance = Sigmoid($score)
    $voice = ReduceMean<keepdims=0>($chance, two)
}"""


def voice_detector() -> onnx.ModelProto:
    """The layers of Silero VAD: tiny nodes and an LSTM cell, in a branch for each sample rate."""
    net, text = Network(), _VOICE_DETECTOR
    for name, numbers in {"zero": [0], "one": [1], "two": [2], "end": [2**62]}.items():
        net.constant(numbers, name)
    net.constant(np.float32(2), "square")
    for branch, window in (("wide_", 256), ("narrow_", 128)):
        body = _BRANCH.replace("HOP", str(window // 2)).replace("$", branch)
        text = text.replace(branch[:-1].upper(), body)
        bins = window // 2 + 1
        net.constant([0, 0, 0, window // 4], f"{branch}pads")
        net.constant([bins], f"{branch}bins")
        shapes = {"basis": (2 * bins, 1, window), "w5": (1, 128, 1), "b5": (1,)}
        shapes |= {"w": (1, 512, 128), "r": (1, 512, 128), "b": (1, 1024)}
        for layer, (inputs, outputs) in enumerate(pairwise([bins, 128, 64, 64, 128]), start=1):
            shapes |= {f"w{layer}": (outputs, inputs, 3), f"b{layer}": (outputs,)}
        for name, shape in shapes.items():
            net.weight(*shape, fan_in=400, name=branch + name)
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(net.constants)
    return model


def speech_encoder() -> onnx.ModelProto:
    """The layers of wav2vec 2.0 on two seconds of sound, with four of its twelve transformers."""
    channels, width, frames = 512, 768, 99
    net = Network(1, 1, 32000)
    x = net.node("Conv", "x", net.weight(channels, 1, 10, fan_in=10), strides=[5])
    scale, bias = net.weight(channels, fan_in=2), net.weight(channels, fan_in=200)
    x = net.gelu(net.node("InstanceNormalization", x, scale, bias))
    for size in (3, 3, 3, 3, 2, 2):
        w = net.weight(channels, channels, size, fan_in=channels * size)
        x = net.gelu(net.node("Conv", x, w, strides=[2]))
    x = net.linear(net.node("Transpose", x, perm=[0, 2, 1]), channels, width)

    w = net.weight(width, width // 16, 128, fan_in=width // 16 * 128)
    y = net.node("Conv", net.node("Transpose", x, perm=[0, 2, 1]), w, group=16, pads=[64, 63])
    x = net.add_and_normalize(x, net.node("Transpose", net.gelu(y), perm=[0, 2, 1]), width)
    for _ in range(4):
        x = net.transformer_layer(x, width, net.gelu)
    return net.finish(1, frames, width)
