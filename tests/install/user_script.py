"""What a new user writes. It must run and pass `mypy --strict` where irfront is installed."""

import sys

import numpy as np

import irfront
from irfront import Builder, Node, Value, ops


@irfront.rule(ops.Relu)
def relu_as_max(b: Builder, node: Node[ops.Relu]) -> Value:
    (x,) = node.inputs
    return b.emit(ops.Max(), x, b.constant(0, x.dtype))


graph = irfront.load(sys.argv[1], dims={"height": 32, "width": 32})
lowered = irfront.lower(graph, rules=[relu_as_max])
report = irfront.verify(graph, lowered)
assert report, str(report)
pools = [node.op for node in lowered.nodes if isinstance(node.op, ops.AveragePool)]
assert [pool.kernel_shape for pool in pools] == [(8, 8)]

irfront.save(irfront.lower(irfront.simplify(graph), keep=irfront.CORE), "core.onnx")
(logits,) = irfront.run(irfront.load("core.onnx"), {"pixels": np.ones((2, 3, 32, 32), np.float32)})
assert logits.shape == (2, 3)
assert irfront.cost(graph).at({"batch": 1}).macs == 36876
