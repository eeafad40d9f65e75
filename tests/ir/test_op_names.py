import pytest
from attrs import frozen

import irfront
from irfront import Builder, Pattern, TensorType, ops


@frozen
class TaggedGelu(ops.Gelu):
    pass


X = TensorType("float32", [3])
OPS = {
    "standard": ops.Gelu(),
    "subclass": TaggedGelu(),
    "microsoft": ops.microsoft.Gelu(),
    "quick": ops.microsoft.QuickGelu(),
    "opaque": ops.Opaque(op_type="Gelu", domain="acme", types=(X,)),
}


def one_of_each():
    b = Builder()
    x = b.input("x", X)
    return b.finish([b.emit(op, x, name=name) for name, op in OPS.items()])


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("Gelu", {"standard", "subclass"}),
        ("ai.onnx.Gelu", {"standard", "subclass"}),
        (ops.Gelu, {"standard", "subclass"}),
        (TaggedGelu, {"subclass"}),
        ("com.microsoft.Gelu", {"microsoft"}),
        ("QuickGelu", {"quick"}),
        ("com.microsoft.QuickGelu", {"quick"}),
        ("acme.Gelu", {"opaque"}),
        (ops.Opaque, {"opaque"}),
    ],
)
def test_find_keep_and_patterns_agree(selector, expected):
    graph = one_of_each()
    parts = irfront.partition(graph, [selector])
    kept = parts[parts.supported.index(True)]
    pattern = Pattern.op(selector, ...)
    assert {node.outputs[0].name for node in graph.find(selector)} == expected
    assert {value.name for value in kept.outputs} == expected
    assert {value.name for value in graph.outputs if pattern.match(value)} == expected


@pytest.mark.parametrize(
    "use", [irfront.Graph.find, lambda g, op: irfront.lower(g, [op]), lambda _, op: Pattern.op(op)]
)
def test_all_refuse_the_same_mistakes(use):
    with pytest.raises(irfront.UnknownNameError, match='did you mean "Gelu"'):
        use(one_of_each(), "gelu")
    with pytest.raises(irfront.Error, match="op classes or their names"):
        use(one_of_each(), ops.Gelu())
