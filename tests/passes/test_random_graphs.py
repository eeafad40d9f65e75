"""Seeded random graphs, with symbolic sizes, shared weights, broadcasts and empty tensors.

Each is built together with a NumPy function for each value, which judges every pass.
"""

import numpy as np
import pytest
from scipy import special

import irfront
from irfront import ops
from tests.support import assert_same, ints, run

UNARY = {ops.Neg: np.negative, ops.Abs: np.abs, ops.Tanh: np.tanh, ops.Sigmoid: special.expit}
UNARY |= {ops.Relu: lambda x: np.maximum(x, 0), ops.Identity: np.asarray}
BINARY = {ops.Add: np.add, ops.Sub: np.subtract, ops.Mul: np.multiply, ops.Max: np.maximum}


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.b = irfront.Builder()
        self.shapes = {"x": ("n", 3, "m"), "z": ("n", 1, 4), "r": ("m",)}
        self.values = [self.b.input(k, irfront.TensorType("f", s)) for k, s in self.shapes.items()]
        self.judges = dict.fromkeys(self.values)
        constants = [np.float32(0), np.ones((1, 1), "f"), self.rng.standard_normal((3, 1), "f")]
        self.values += map(self.b.constant, constants)
        steps = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.unsqueeze]
        steps += [self.slice, self.concat, self.reduce, self.expand, self.matmul, self.softmax]
        while len(self.values) < 26:
            self.pick(steps)(self.pick(self.values[-4:] + self.values[:2]))
        self.graph = self.b.finish(
            [self.values[-1], self.pick(self.values), self.pick(self.values)]
        )

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def add(self, judge, op, x, *others):
        """Emit a node, unless it does not fit or would narrow down the sizes."""
        operands = [self.b.constant(v) if isinstance(v, np.ndarray) else v for v in (x, *others)]
        checkpoint = self.b.checkpoint()
        try:
            value = self.b.emit(op, *operands)
        except irfront.ModelError:
            return None
        if self.b.facts.requirements or len(value.shape) > 5:
            return self.b.rollback(checkpoint)
        self.judges[value] = judge
        if value.dtype == np.float32:
            self.values.append(value)
        return value

    def axis(self, x):
        return int(self.rng.integers(max(len(x.shape), 1)))

    def unary(self, x):
        cls = self.pick(list(UNARY))
        self.add(UNARY[cls], cls(), x)

    def binary(self, x):
        cls = self.pick(list(BINARY))
        self.add(BINARY[cls], cls(), *[x, self.pick(self.values)][:: self.pick([1, -1])])

    def transpose(self, x):
        perm = tuple(self.rng.permutation(len(x.shape)))
        self.add(lambda a: a.transpose(perm), ops.Transpose(perm), x)

    def shape_of(self, x):
        return self.add(lambda a: ints(*a.shape), ops.Shape(), x)

    def reshape(self, x):
        order = self.rng.permutation(len(x.shape)).astype(np.int64)
        shape = self.add(np.take, ops.Gather(), self.shape_of(x), order)
        self.add(np.reshape, ops.Reshape(allowzero=True), x, shape)

    def unsqueeze(self, x):
        self.add(lambda a, k: np.expand_dims(a, tuple(k)), ops.Unsqueeze(), x, ints(self.axis(x)))

    def slice(self, x):
        def judge(a, start, stop, axis, step):
            return a[(slice(None),) * axis[0] + (slice(start[0], stop[0], step[0]),)]

        bounds = self.pick(
            [(0, 2**62, 1), (1, 2**62, 1), (0, -1, 2), (-1, -(2**62), -1), (2, 2, 1)]
        )
        self.add(judge, ops.Slice(), x, *map(ints, (*bounds[:2], self.axis(x), bounds[2])))

    def concat(self, x):
        axis = self.axis(x)
        other = self.pick([x, self.pick(self.values)])
        self.add(lambda *parts: np.concatenate(parts, axis), ops.Concat(axis), x, other)

    def reduce(self, x):
        keep = bool(self.rng.integers(2))
        op = ops.ReduceSum(keepdims=keep)
        self.add(lambda a, k: a.sum(tuple(k), keepdims=keep), op, x, ints(self.axis(x)))

    def expand(self, x):
        shape = self.shape_of(self.pick(self.values))
        self.add(lambda a, s: a * np.ones(s, "f"), ops.Expand(), x, shape)

    def matmul(self, x):
        if x.shape and isinstance(x.shape[-1], int):
            self.add(np.matmul, ops.MatMul(), x, self.rng.standard_normal((x.shape[-1], 4), "f"))

    def softmax(self, x):
        axis = self.axis(x)
        self.add(lambda a: special.softmax(a, axis) if a.size else a, ops.Softmax(axis), x)

    def sample(self, **sizes):
        feeds = {
            name: self.rng.standard_normal([sizes.get(size, size) for size in shape], "f")
            for name, shape in self.shapes.items()
        }
        arrays = {value: feeds[value.name] for value in self.graph.inputs}
        for node in self.graph.nodes:
            arguments = [arrays.get(value, value.constant) for value in node.inputs]
            arrays[node.outputs[0]] = np.asarray(self.judges[node.outputs[0]](*arguments))
        return feeds, [arrays.get(value, value.constant) for value in self.graph.outputs]


@pytest.mark.parametrize("seed", range(300))
def test_every_pass_keeps_the_results(seed):
    random = RandomGraph(seed)
    simplified = irfront.simplify(random.graph)
    graphs = [random.graph, simplified, irfront.fuse(simplified)]
    graphs += [irfront.lower(random.graph, irfront.CORE), irfront.lower(simplified, irfront.CORE)]
    graphs += [irfront.load(irfront.to_onnx(graphs[-1]))]
    for n, m in [(2, 5), (1, 1), (0, 2), (3, 0)]:
        feeds, expected = random.sample(n=n, m=m)
        for graph in graphs:
            assert_same(run(graph, feeds), expected, rtol=1e-4, atol=1e-4)
