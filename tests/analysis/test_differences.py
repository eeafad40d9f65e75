from typing import Any

import numpy as np
import pytest
from attrs import frozen

import irfront
from tests.support import model, normal

BODY = "a = MatMul(x, w) b = Relu(a) c = Sin(b) d = Sub(c, b) e = Softmax(d) y = Neg(e)"


def graph(body=BODY, inputs="float[n, 4] x", outputs="y", **weights):
    return irfront.load(
        model(f"({inputs}) => ({outputs}) {{ {body} }}", **{"w": normal(4, 4)} | weights)
    )


def test_names_and_order_are_no_change():
    body = "p = MatMul(z, k) q = Relu(p) t = Softmax(s) r = Sin(q) s = Sub(r, q) out = Neg(t)"
    assert not irfront.diff(graph(), graph(body, "float[batch, 4] z", "out", k=normal(4, 4)))


def test_twin_nodes_are_told_apart_by_their_users():
    one = graph("a = Sin(x) b = Sin(x) c = Neg(a) y = Sub(c, b)")
    other = graph("b = Sin(x) a = Sin(x) c = Neg(a) y = Sub(c, b)")
    assert not irfront.diff(one, other)


def test_each_change_is_reported_once_and_not_downstream():
    body = BODY.replace("Relu", "Tanh").replace("Softmax", "Softmax<axis=0>")
    changes = irfront.diff(graph(), graph(body, w=normal(4, 4, seed=1)))
    assert [node.op.op_type for node in (*changes.removed, *changes.added)] == ["Relu", "Tanh"]
    assert list(map(str, changes.changed)) == [
        'MatMul "a": input 1 holds other numbers',
        'Softmax "e": axis was 1, is 0',
    ]


@pytest.mark.parametrize(
    ("other", "text"),
    [
        ({"body": BODY.replace("Sub(c, b)", "Sub(b, c)")}, 'input 0 was "c", is "b"'),
        ({"inputs": "float[3, 4] x"}, "was f32[n, 4], is f32[3, 4]"),
        ({"inputs": "float[n, 4] x, bool z"}, 'input "z" was added'),
        ({"outputs": "e"}, 'output 0 was "y", is "e"'),
    ],
)
def test_other_wiring_is_a_change(other, text):
    changes = irfront.diff(graph(), graph(**other))
    assert changes
    assert text in str(changes)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (np.float32([1, np.nan, np.inf]), np.float32([1.5, np.nan, np.inf]), 0.5),
        (np.float32([1, 2]), np.float32([np.nan, 2]), np.inf),
        (np.int8([-128]), np.int8([127]), 255),
        (np.int64([2**62]), np.int64([2**62 + 1]), 1),
        (np.float32([2049]), np.float16([2048]), 1),
        (np.float32([1]), np.float32([1, 2]), None),
    ],
)
def test_by_how_much_weights_differ(old, new, error):
    one, other = (graph("y = Cast<to=1>(w)", w=weights) for weights in (old, new))
    assert irfront.diff(one, other).changed[0].weight_error == error


def test_a_change_in_a_subgraph():
    body = "y = If(c) <then_branch = a () => (r) { r = Sin(x) }, else_branch = b () => (x) {}>"
    one, renamed, other = (
        graph(text, "bool c, float[2] x")
        for text in (body, body.replace("(r) { r", "(s) { s"), body.replace("Sin", "Cos"))
    )
    assert not irfront.diff(one, renamed)
    assert irfront.diff(one, other).changed[0].details == ("then_branch differs",)


@frozen
class Lookup(irfront.Op):
    table: Any

    def infer(self, x):
        return x.type


@pytest.mark.parametrize("container", [tuple, list, np.array, lambda items: dict(enumerate(items))])
def test_attributes_are_compared_by_their_items(container):
    def with_table(last):
        b = irfront.Builder()
        x = b.input("x", irfront.TensorType(np.float32, (2,)))
        return b.finish(b.emit(Lookup(container([float("nan"), last])), x))

    assert not irfront.diff(with_table(1.0), with_table(1.0))
    assert len(irfront.diff(with_table(1.0), with_table(2.0)).changed) == 1


def test_a_namesake_of_another_domain_is_another_operator():
    def of(op):
        b = irfront.Builder()
        return b.finish(b.emit(op, b.input("x", irfront.TensorType("float32", (2,))), name="n"))

    difference = irfront.diff(of(irfront.ops.microsoft.Gelu()), of(irfront.ops.Gelu("tanh")))
    assert (len(difference.removed), len(difference.added)) == (1, 1)
