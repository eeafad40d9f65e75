"""ONNX Runtime as a backend, with faults of the kinds that young compilers have."""

import math
import os
import signal
import time
from typing import NamedTuple

import numpy as np
from attrs import evolve

import irfront
from irfront import ops
from irfront.passes.matching import producer
from irfront.passes.rewriter.rules import formula
from tests.support import ort_session


def onnxruntime(graph):
    session = ort_session(irfront.to_onnx(graph))
    return lambda feeds: session.run(None, feeds)


class Fault(NamedTuple):
    model: str
    """The real model that it shows on."""
    culprits: set
    """The operators that the smallest case must have."""
    backend: object


def miscompiles(model, cls, function, *, after=None):
    @formula(cls)
    def fault(op, *inputs, node):
        if after is None or any(v and producer(v, after) for v in node.inputs):
            return function(op, *inputs)
        return None

    names = {each.__name__ for each in (cls, after) if each}
    return Fault(model, names, lambda graph: onnxruntime(irfront.rewrite(graph, fault)))


def raises(model, cls, is_affected=lambda node: True, *, at_run_time=False):
    def backend(graph):
        def fail(*_):
            raise NotImplementedError(f"no kernel for {cls.__name__}")

        if not any(map(is_affected, graph.find(cls))):
            return onnxruntime(graph)
        return fail if at_run_time else fail()

    return Fault(model, {cls.__name__}, backend)


def _is_float(x):
    return x.dtype == np.float32


def _only_128_columns(op, x):
    kept = x.arange(x.shape[-1]) < 128
    return kept.where(x, -1e30).apply(op)


def _strided(op, x, *rest):
    """All the padding goes to the end."""
    if op.strides != (2, 2) or not any(op.pads):
        return None
    return x.apply(evolve(op, pads=(0, 0, 2 * op.pads[0], 2 * op.pads[1])), *rest)


def _flipped(op, x, w, *rest):
    return x.apply(op, w.slice(2, None, None, -1), *rest) if w.shape[2] == 3 else None


FAULTS = {
    "relu leaks": miscompiles("resnet50", ops.Relu, lambda op, x: x.apply(ops.LeakyRelu())),
    "conv pads one side": miscompiles("resnet50", ops.Conv, _strided),
    "conv flips its kernel": miscompiles("resnet50", ops.Conv, _flipped),
    "max pool pads one side": miscompiles("resnet50", ops.MaxPool, _strided),
    "global pool takes the maximum": miscompiles(
        "resnet50", ops.GlobalAveragePool, lambda op, x: x.apply(ops.GlobalMaxPool())
    ),
    "batch norm has another epsilon": miscompiles(
        "resnet50", ops.BatchNormalization, lambda op, x, *r: x.apply(evolve(op, epsilon=0.01), *r)
    ),
    "gemm drops its bias": miscompiles("resnet50", ops.Gemm, lambda op, a, b, c: a.apply(op, b)),
    "a fused add loses its relu": miscompiles(
        "resnet50", ops.Relu, lambda op, x: x.apply(ops.Identity()), after=ops.Add
    ),
    "no kernel for 7x7": raises("resnet50", ops.Conv, lambda node: node.op.kernel_shape == (7, 7)),
    "max pool fails when run": raises("resnet50", ops.MaxPool, at_run_time=True),
    "softmax on another axis": miscompiles(
        "minilm", ops.Softmax, lambda op, x: x.apply(ops.Softmax(axis=2))
    ),
    "softmax sees 128 columns": miscompiles("minilm", ops.Softmax, _only_128_columns),
    "erf is tanh": miscompiles(
        "minilm", ops.Erf, lambda op, x: (x * (2 / math.sqrt(math.pi))).apply(ops.Tanh())
    ),
    "matmul in float16": miscompiles(
        "minilm", ops.MatMul, lambda op, a, b: a.cast("float16").cast("float32") @ b
    ),
    "sqrt is 0.1% high": miscompiles("minilm", ops.Sqrt, lambda op, x: x.sqrt() * 1.001),
    "mean is a sum": miscompiles(
        "minilm", ops.ReduceMean, lambda op, x, axes: x.apply(ops.ReduceSum(), axes)
    ),
    "gather is off by one": miscompiles(
        "minilm", ops.Gather, lambda op, x, i: x.apply(op, i - 1) if _is_float(x) else None
    ),
    "pow keeps the sign": miscompiles("minilm", ops.Pow, lambda op, x, y: x * abs(x)),
    "no kernel for erf": raises("minilm", ops.Erf),
    "transpose fails when run": raises(
        "minilm", ops.Transpose, lambda node: node.op.perm == (0, 2, 3, 1), at_run_time=True
    ),
}


leaks = FAULTS["relu leaks"].backend


def crashes_on_relu(graph):
    if graph.find(ops.Relu):
        os.kill(os.getpid(), signal.SIGKILL)
    return onnxruntime(graph)


def hangs_on_relu(graph):
    return (lambda _: time.sleep(600)) if graph.find(ops.Relu) else onnxruntime(graph)


truncates = miscompiles(
    "",
    ops.QuantizeLinear,
    lambda op, x, s, z: (x / s).floor().apply(op, 1, z) if s.known != 1 else None,
).backend
