import numpy as np
import pytest

import irfront
from tests.mlir.stablehlo.checks import check_model, check_node
from tests.mlir.stablehlo.compilers import xla
from tests.support import assert_same, ints, model, node_model, normal


def test_negative_indices_count_from_the_end():
    x = normal(3, 4, 2)
    check_node("Gather", x, np.int32([[-1, 0], [3, -4]]), fed=2, axis=1)
    check_node("GatherElements", x, np.array([[[-1], [2]], [[0], [-4]]]), fed=2, axis=1)
    check_node("GatherND", x, np.array([[-1, 0], [2, -2], [0, 1]]), batch_dims=1)
    check_node("ScatterND", x, np.array([[-1, 0], [1, -2]]), normal(2, 2))


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_combine_updates_to_one_place(reduction):
    indices = np.array([[1, -2, 0]])
    check_node("ScatterElements", normal(2, 3), indices, normal(1, 3), axis=1, reduction=reduction)


@pytest.mark.parametrize(
    ("op_type", "x", "indices", "updates", "fill"),
    [
        ("Gather", normal(3), ints(0, 3), None, np.nan),
        ("Gather", np.int32([1, 2, 3]), ints(-4), None, -(2**31)),
        ("GatherElements", np.uint8([1, 2, 3]), ints(2**32), None, 255),
        ("GatherND", normal(3, 2), np.array([[0, 2]]), None, np.nan),
        ("ScatterElements", normal(3), ints(3), normal(1), np.nan),
        ("ScatterND", normal(3), np.array([[-4]]), normal(1), np.nan),
    ],
)
def test_an_index_out_of_range_spoils_the_result(op_type, x, indices, updates, fill):
    proto, feeds = node_model(op_type, x, indices, *[updates] * (updates is not None), fed=2)
    graph = irfront.load(proto)
    assert_same(xla(graph)(feeds), [np.full(graph.outputs[0].shape, fill, x.dtype)])


def test_an_empty_axis_takes_no_indices():
    proto = model(
        """(float[n, 2] x, int64[k, 1] i) => (float[] y, float[] z) {
            y = Gather(x, i) rows = Squeeze(y, one) z = ScatterND<reduction = "add">(x, i, rows)
        }""",
        one=ints(1),
    )
    empty = {"x": normal(0, 2), "i": np.zeros((0, 1), np.int64)}
    compiled = xla(irfront.load(proto))
    assert_same(compiled(empty), [normal(0, 1, 2), normal(0, 2)])
    check_model(proto, {"x": normal(3, 2), "i": np.array([[2], [-3]])})


LOOP = """y = Loop(limit, "", start) <body = g (int64 k, bool c, int64[] a) => (go, b) {
    row = Gather(x, i) b = ArgMax<keepdims = 0>(row) go = Less(k, three) }>"""
BRANCH = """y = If(c) <
    then_branch = t () => (p) { row = Gather(x, i) p = ArgMax<keepdims = 0>(row) },
    else_branch = e () => (q) { q = Neg(i) }>"""


@pytest.mark.parametrize(
    "nodes",
    [
        "row = Gather(x, i) y = ArgMax<keepdims = 0>(row)",
        LOOP,
        BRANCH,
        f"""y = Loop(three, "", start) <body = h (int64 j, bool d, int64[] s) => (e, r) {{
            e = Identity(d) {BRANCH.replace("y =", "r =")} }}>""",
    ],
    ids=["plain", "loop", "branch", "branch in a loop"],
)
def test_an_index_out_of_range_spoils_every_output(nodes):
    text = f"(float[n, 4] x, int64 i, bool c) => (y, z) {{ {nodes} z = Neg(x) }}"
    proto = model(text.replace("int64[]", "int64"), limit=2**63 - 1, start=0, three=3)
    feeds = {"x": normal(3, 4), "i": np.array(7), "c": np.array(True)}
    spoiled = [np.array(-(2**63)), np.full((3, 4), np.nan, np.float32)]
    assert_same(xla(irfront.load(proto))(feeds), spoiled)
    untaken = [feeds | {"c": np.array(False)}] if "If" in nodes else []
    check_model(proto, feeds | {"i": np.array(-1)}, *untaken)
