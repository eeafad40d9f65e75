"""A subclass of a built-in operator that changes nothing is treated as that operator."""

from functools import cache
from pathlib import Path

import attrs
import pytest

import irfront
from irfront import ops
from irfront.ir.domain import built_in_class, domain_of
from irfront.ir.inlining import Inliner
from tests.support import model, normal


@cache
def subclass_of(cls):
    return attrs.frozen(type(f"My{cls.__name__}", (cls,), {}))


class Subclassing(Inliner):
    def op(self, op, operands):
        op = super().op(op, operands)
        if not domain_of(type(op)):
            return op
        return subclass_of(type(op))(**attrs.asdict(op, recurse=False))


def copied(graph, inliner):
    b = irfront.Builder(graph.name)
    inputs = [b.input(value.name, value.type) for value in graph.inputs]
    return b.finish(inliner(b).graph(graph, inputs), metadata=graph.metadata)


def operators(graph):
    return [built_in_class(node.op) for node in graph.walk()]


def lowered(graph):
    try:
        return irfront.lower(graph, irfront.CORE)
    except irfront.LoweringError as error:
        return error.graph


PASSES = {
    "simplify": lambda g: operators(irfront.simplify(g)),
    "fuse": lambda g: operators(irfront.fuse(g)),
    "lower": lambda g: operators(irfront.lower(g)),
    "lower_to_core": lambda g: operators(lowered(g)),
    "channels_last": lambda g: operators(irfront.channels_last(g)),
    "to_integer": lambda g: operators(irfront.to_integer(g)),
    "convert_types": lambda g: operators(irfront.convert_types(g, {"float32": "float16"})),
    "partition": lambda g: list(map(operators, irfront.partition(g, ["Conv", ops.Add]))),
    "cost": lambda g: (str(irfront.cost(g).macs), len(irfront.cost(g).uncounted)),
    "to_onnx": lambda g: [(node.domain, node.op_type) for node in irfront.to_onnx(g).graph.node],
    "to_stablehlo": lambda g: len(irfront.to_stablehlo(g).splitlines()),
}


def outcome(name, graph):
    try:
        return PASSES[name](graph)
    except irfront.Error as error:
        return type(error)


def check(name, graph):
    assert outcome(name, copied(graph, Subclassing)) == outcome(name, copied(graph, Inliner))


QUANTIZED = """(float[1, 2, 4, 4] x) => (y) <float s = {0.1}, int8 z = {1}, float one = {1}> {
    q = QuantizeLinear(x, s, z)   d = DequantizeLinear(q, s, z)
    wq = QuantizeLinear(w, s, z)  wd = DequantizeLinear(wq, s, z)
    c = Conv(d, wd)  a = Add(c, d)  r = Relu(a)  p = MaxPool<kernel_shape = [2, 2]>(r)
    pq = QuantizeLinear(p, s, z)  pd = DequantizeLinear(pq, s, z)
    n = Neg(pd)  nn = Neg(n)  m = Mul(nn, one)  y = com.microsoft.QuickGelu(m)
}"""


@cache
def graphs():
    root = Path(__file__).parents[2]
    files = [
        "examples/cnn",
        *(f"tests/fuzz/models/{name}" for name in ("control", "fusions", "sizes")),
    ]
    quantized = model(QUANTIZED, opset={"": 21, "com.microsoft": 1}, w=normal(2, 2, 1, 1))
    return [irfront.load(quantized), *(irfront.load(root / f"{file}.onnxtxt") for file in files)]


@pytest.mark.parametrize("name", PASSES)
def test_on_small_models(name):
    for graph in graphs():
        check(name, graph)


@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
@pytest.mark.slow
def test_on_every_operator(cases):
    for case in (case for case in cases if len(case.model.graph.node) == 1):
        for name in PASSES:
            check(name, case.graph)


@pytest.mark.parametrize(("operands", "passes"), [("x, w", True), ("w, x", False)])
def test_verify_need_not_run_a_node_that_only_has_another_class(operands, passes):
    def branching(operands):
        text = f"""(float[2] x) => (y) <bool always = {{1}}> {{
            y = If(always) <then_branch = t () => (u) {{ u = Neg(x) }},
                            else_branch = e () => (v) {{ v = Sub({operands}) }}> }}"""
        return irfront.load(model(text, w=normal(2)))

    report = irfront.verify(branching("x, w"), copied(branching(operands), Subclassing))
    assert bool(report) is passes
