"""Take a quantised CNN to what an int8 accelerator runs: static, integer, NHWC, small kernels."""

import argparse
import sys

import irfront
from irfront import Graph, Node, ops

WINDOWS = ["ConvInteger", "ConvTransposeInteger", "MaxPool", "AveragePool"]
ARITHMETIC = ["MatMulInteger", "MatMul", "Requantize", "Lookup", "Add", "Sub", "Mul", "Max", "Min"]
ARITHMETIC += ["MulShift", "Div", "Abs", "Less", "Greater", "Where"]
MOVEMENT = ["Cast", "Clip", "Concat", "Gather", "Pad", "Reshape", "Resize", "Slice", "Transpose"]


def is_supported(node: Node) -> bool:
    """The accelerator has integers only, and kernels and strides up to 8."""
    window = [node.op.attributes.get(name) or [1] for name in ("kernel_shape", "strides")]
    is_integer = all(value.dtype.kind in "iub" for value in (node.inputs[0], *node.outputs))
    return is_integer and max(map(max, window)) <= 8


def compile_model(graph: Graph, dims: dict[str, int]) -> Graph:
    """Each step is verified against the one before. Only `to_integer` may round differently."""
    if unpinned := [symbol for symbol in graph.symbols if symbol not in dims]:
        raise irfront.Error(f"give a size for each of {unpinned}, as in {unpinned[0]}=1")
    interface = {value.name for value in (*graph.inputs, *graph.outputs)}
    target: irfront.Keep = [
        *((name, is_supported) for name in [*WINDOWS, *ARITHMETIC, *MOVEMENT, "DepthToSpace"]),
        (ops.QuantizeLinear, lambda node: node.inputs[0].name in interface),
        (ops.DequantizeLinear, lambda node: node.outputs[0].name in interface),
    ]
    steps = {
        "specialize": lambda graph: irfront.specialize(graph, dims=dims),
        "simplify": irfront.simplify,
        "to_integer": irfront.to_integer,
        "lower": lambda graph: irfront.lower(graph, target),
        "channels_last": irfront.channels_last,
    }
    for name, step in steps.items():
        before, graph = graph, step(graph)
        report = irfront.verify(before, graph, quantization_steps=int(name == "to_integer"))
        print(f"{name}: {len(graph.nodes)} nodes. {report}")
        if not report:
            raise irfront.Error(f"{name} changed the results")
    return graph


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("sizes", nargs="*", metavar="SYMBOL=SIZE")
    parser.add_argument("-o", "--output", help="save the result to this file")
    options = parser.parse_args()
    try:
        pinned = {name: int(size) for name, size in (text.split("=") for text in options.sizes)}
        compiled = compile_model(irfront.load(options.model), pinned)
        if options.output:
            irfront.save(compiled, options.output, for_onnxruntime=False)
    except (irfront.Error, ValueError) as error:
        sys.exit(f"error: {error}")
