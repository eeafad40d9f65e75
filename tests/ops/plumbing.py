"""Loads small graphs that compute with sizes, and holds what is stated of them against runs."""

import itertools

import numpy as np

import irfront
from tests.support import assert_same, model, run, run_ort


def load(inputs, body, *, opset=24, **constants):
    """A graph with the output `y`. Lists and numbers among `constants` become int64 tensors."""
    return irfront.load(proto_of(inputs, body, opset=opset, **constants))


def proto_of(inputs, body, *, opset=24, **constants):
    proto = model(f"({inputs}) => (y) {{ {body} }}", opset=opset, **constants)
    proto.graph.output[0].ClearField("type")
    return proto


def shape_text(graph, name="y"):
    shape = graph[name].shape
    return None if shape is None else ", ".join(map(str, shape))


def needs(graph):
    return [str(requirement) for requirement in graph.requirements]


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def check_sizes(inputs, body, *, shape, requirements=(), sizes=(0, 1, 2, 5), **constants):
    """`y` is stated to have `shape`, and equals ONNX Runtime's wherever the requirements hold."""
    proto = proto_of(inputs, body, **constants)
    graph = irfront.load(proto)
    assert (shape_text(graph), needs(graph)) == (shape, list(requirements))
    symbols = sorted({size.name for x in graph.inputs for size in x.shape if type(size) is not int})
    runs = 0
    for numbers in itertools.product(sizes, repeat=len(symbols)):
        values = dict(zip(symbols, numbers, strict=True))
        if all(requirement.holds(values) for requirement in graph.requirements):
            feeds = {
                x.name: counting(*(values.get(str(n), n) for n in x.shape), dtype=x.dtype)
                for x in graph.inputs
            }
            assert_same(run(graph, feeds), run_ort(proto, feeds))
            runs += 1
    assert runs
    return graph
