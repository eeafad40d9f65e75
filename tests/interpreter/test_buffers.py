"""A kernel may overwrite a dead input, but never one that something else can still reach."""

import tracemalloc

import attrs
import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.interpreter import Execution, buffers
from irfront.ir.domain import is_standard, registry
from irfront.ir.dtypes import FLOATS
from irfront.ir.op import call_kernel, signature
from irfront.ops.bases import Elementwise, Unary
from tests.support import assert_same, ints, model, normal, run_ort

ROWS = 96
X = normal(ROWS, ROWS)

# In each, `a` or a view of it dies at a node that could overwrite it, and is read afterwards.
HAZARDS = {
    "a feed": "v = Identity(x) b = Neg(v) y = Add(b, x)",
    "a weight": "v = Identity(w) b = Add(v, x) y = Add(b, w)",
    "a second name": "a = Sin(x) v = Identity(a) b = Neg(a) y = Mul(b, v)",
    "the base of a view": "a = Sin(x) v = Transpose(a) b = Neg(a) y = Mul(b, v)",
    "a view": "a = Sin(x) v = Reshape(a, shape) b = Neg(v) y = Mul(b, a)",
    "one of two views": """a = Sin(x) u = Reshape(a, shape) v = Transpose(a) b = Neg(u)
        y = Mul(b, v)""",
    "a view that is the other operand": "a = Sin(x) v = Transpose(a) y = Sub(a, v)",
    "a broadcast": "a = ReduceMax(x, zero) v = Expand(a, shape) y = Add(v, x)",
    "an item of a sequence": """a = Sin(x) s = SequenceConstruct(a) b = Neg(a)
        v = SequenceAt(s, first) y = Mul(b, v)""",
    "the scale of a normalisation": "a = Sin(x) y = LayerNormalization<axis=0>(a, a)",
    "a value that a body captures": """a = Sin(x)
        y = Loop(three, "", x) <body = g (int64 i, bool c, float[96, 96] s) => (d, t) {
            d = Identity(c) b = Neg(a) t = Add(s, b)
        }>""",
    "a value that a loop has stacked": """a = Sin(x)
        z, y = Loop(three, "", a) <body = g (int64 i, bool c, float[96, 96] s) => (d, t, u) {
            d = Identity(c) t = Cos(s) u = Identity(t)
        }>""",
}


@pytest.mark.parametrize("nodes", HAZARDS.values(), ids=HAZARDS)
def test_what_can_still_be_reached_is_not_overwritten(nodes):
    assert X.nbytes >= buffers.MIN_REUSED_BYTES
    constants = {"shape": ints(ROWS, ROWS), "zero": ints(0), "first": 0, "three": 3}
    proto = model(f"(float[96, 96] x) => (y) {{ {nodes} }}", w=X + 1, **constants)
    graph, x = irfront.load(proto), X.copy()
    for _ in range(2):
        assert_same(irfront.run(graph, {"x": x}), run_ort(proto, {"x": X}), atol=1e-5)
    assert np.array_equal(x, X)


def test_a_wanted_value_is_not_overwritten():
    graph = irfront.load(model("(float[n, m] x) => (y) { a = Sin(x) y = Neg(a) }"))
    assert_same(irfront.run(graph, {"x": X}, ["a", "y"]), [np.sin(X), -np.sin(X)])


def test_an_array_that_a_kernel_keeps_is_not_overwritten():
    kept = []

    @attrs.frozen
    class Keeping(Unary):
        def compute(self, x):
            kept.append(x + 1)
            return kept[-1]

    b = irfront.Builder()
    x = b.input("x", irfront.TensorType(X.dtype, X.shape))
    irfront.run(b.finish([b.emit(ops.Neg(), b.emit(Keeping(), x))]), {"x": X})
    assert_same(kept, [X + 1])


def test_a_smaller_operand_is_not_taken_for_the_result():
    graph = irfront.load(
        model("(float[n, m] x, float[k, m] z) => (y) { a = Sin(x) y = Add(a, z) }")
    )
    x, z = normal(1, 5000), normal(3, 5000)
    assert_same(irfront.run(graph, {"x": x, "z": z}), [np.sin(x) + z])


def test_the_inputs_of_each_step_can_be_read_after_it():
    graph = irfront.load(model("(float[n, m] x) => (y) { a = Sin(x) y = Neg(a) }"))
    execution = Execution(graph, [X], graph.outputs)
    seen = [execution.read(node.inputs[0]).copy() for node in execution.steps()]
    assert_same(seen, [X, np.sin(X)])


def test_a_chain_works_in_one_buffer():
    nodes = "a = Sin(x) b = Mul(x, a) c = Flatten(b) d = Softmax(c) e = Relu(d) y = Add(e, e)"
    graph, x = irfront.load(model(f"(float[n, m] x) => (y) {{ {nodes} }}")), normal(500, 500)
    tracemalloc.start()
    irfront.run(graph, {"x": x})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert x.nbytes < peak < 1.5 * x.nbytes


TAKING_OUT = [
    cls
    for cls in registry.values()
    if is_standard(cls) and "out" in signature(cls).compute_keywords
]


@pytest.mark.parametrize("cls", TAKING_OUT, ids=lambda cls: cls.__name__)
def test_a_kernel_gives_the_same_in_place(cls):
    op = cls("LEFT") if cls is ops.BitShift else cls()
    is_elementwise = issubclass(cls, Elementwise)
    count = signature(cls).required
    shapes = [(2, 3, 3)] + [(2, 3, 3) if is_elementwise else (3,)] * (count - 1)
    shapes += [(), ()] if cls is ops.Clip else []
    compared = 0
    for dtype in getattr(cls, "dtypes", FLOATS):
        operands = [(1 + 3 * abs(normal(*s, seed=i))).astype(dtype) for i, s in enumerate(shapes)]
        for position in range(count if is_elementwise else 1):
            arguments = [np.array(operand) for operand in operands]
            with np.errstate(all="ignore"):
                expected = call_kernel(op, arguments)
                if expected[0].dtype == dtype:
                    got = call_kernel(op, arguments, out=arguments[position])
                    assert_same(got, expected, rtol=0, atol=0)
                    compared += 1
    assert compared or expected[0].dtype == bool
