"""Take a quantised CNN to what an int8 accelerator runs: static, integer, NHWC, small kernels."""

import argparse
import sys
from functools import partial

import irfront
from irfront import Graph, Node, ops

LARGEST_KERNEL = 8
WINDOWS = ["ConvInteger", "ConvTransposeInteger", "MaxPool", "AveragePool"]
ARITHMETIC = ["MatMulInteger", "MatMul", "Requantize", "Lookup", "Add", "Sub", "Mul", "Max", "Min"]
MOVEMENT = ["Cast", "Clip", "Concat", "Gather", "Pad", "Reshape", "Resize", "Slice", "Transpose"]


def is_integer(node: Node) -> bool:
    return all(value.dtype.kind in "iu" for value in (node.inputs[0], *node.outputs))


def is_small_window(node: Node) -> bool:
    window = (*node.op.attributes["kernel_shape"], *node.op.attributes["strides"])
    return is_integer(node) and max(window) <= LARGEST_KERNEL


def lower_to_target(graph: Graph) -> Graph:
    """Floats may only enter at the inputs and leave at the outputs."""
    outputs = {value.name for value in graph.outputs}
    target: irfront.Keep = [
        *((name, is_small_window) for name in WINDOWS),
        *((name, is_integer) for name in [*ARITHMETIC, *MOVEMENT, "DepthToSpace"]),
        (ops.QuantizeLinear, lambda node: node.inputs[0] in graph.inputs),
        (ops.DequantizeLinear, lambda node: node.outputs[0].name in outputs),
    ]
    return irfront.lower(graph, target)


def compile_model(graph: Graph, dims: dict[str, int]) -> Graph:
    """Each step is verified against the one before. Only `to_integer` may round differently."""
    if unpinned := [symbol for symbol in graph.symbols if symbol not in dims]:
        raise irfront.Error(f"give a size for each of {unpinned}, as in {unpinned[0]}=1")
    steps = {
        "specialize": partial(irfront.specialize, dims=dims),
        "simplify": irfront.simplify,
        "to_integer": irfront.to_integer,
        "lower": lower_to_target,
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
            irfront.save(compiled, options.output)
    except (irfront.Error, ValueError) as error:
        sys.exit(f"error: {error}")
