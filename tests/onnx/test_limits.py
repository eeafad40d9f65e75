"""Files past a limit are refused in a process that is capped in memory and time."""

import gzip

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import irfront
from irfront.errors import ModelError
from tests.onnx.model_files import (
    GIB,
    MIB,
    affine,
    assert_affine,
    linux_only,
    point_to,
    run_capped,
)
from tests.support import model

HEADER = '<ir_version: 8, opset_import: ["": 17]> g '
DEEP = 100_000
LOAD_ALL = """
    result = {}
    for path in pathlib.Path().iterdir():
        try:
            result[path.name] = str(irfront.load(path)["w"].shape)
        except irfront.Error as error:
            result[path.name] = str(error)
"""


def nested(depth):
    proto = model("() => () {}")
    graph = proto.graph
    for _ in range(depth):
        node = graph.node.add(op_type="If")
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    return proto


def with_weight(**fields):
    proto = model("(float x) => (float y) { y = Neg(x) }")
    proto.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, **fields)
    return proto


def hostile_files():
    """Each file's content, and part of what loading it must give."""
    external, sparse = with_weight(dims=[2**40]), model("() => (float[a, b] w) {}")
    point_to(external.graph.initializer[0], "huge external")
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), np.int64([2**39])
    sparse.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2**20, 2**20])
    )
    too_deep = "nested too deeply"
    return {
        "gzip bomb": (gzip.compress(bytes(16 * MIB)) * 1000, "past the limit for gzip"),
        "deep binary": (nested(1000), too_deep),
        "deep subgraphs": (HEADER + "() => () { y = If <a = g " * DEEP, too_deep),
        "deep types": (HEADER + "(" + "seq(" * DEEP, too_deep),
        "deep behind strings": (HEADER + '() => () { y = If <s = "})", a = g ' * DEEP, too_deep),
        "deep behind comments": (HEADER + "(" + "seq( # )\n" * DEEP, too_deep),
        "deep textproto": ("graph {" + "node { attribute { g {" * DEEP, too_deep),
        "just too deep": ("graph {" + "node { attribute < g {" * 40 + "}>}" * 40 + "}", too_deep),
        "deep behind quotes": ("graph {" + "node { name: '}}\"' attribute { g {" * 40, too_deep),
        "deep json": ('{"graph":' + "[" * DEEP, too_deep),
        "rank": (with_weight(dims=[2] * DEEP), "past the limit of 32"),
        "huge declared": (with_weight(dims=[2**20, 2**20]), "does not fit its dims"),
        "huge field": (b"\x08\x08\x3a\xff\xff\xff\xff\xff\x7f" + bytes(MIB), "truncated"),
        "huge external": (external, "too short"),
        "huge sparse": (sparse, "(1048576, 1048576)"),
    }


@pytest.mark.slow
@linux_only
def test_hostile_files_cost_little(tmp_path):
    expected = {}
    for name, (content, expected[name]) in hostile_files().items():
        if isinstance(content, onnx.ModelProto):
            content = content.SerializeToString()
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    for name, start, expected[name] in [
        ("huge gguf", b"GGUF", "a GGUF file"),
        ("huge text", b"words " * 200, "not an ONNX model"),
        ("huge download", affine().SerializeToString(), "damaged"),
    ]:
        with (tmp_path / name).open("wb") as file:
            file.write(start)
            file.truncate(8 * GIB)

    used = run_capped(LOAD_ALL, tmp_path)
    for name, message in expected.items():
        assert message in used["result"][name]
    assert used["peak"] - used["start"] < 150 * MIB


def test_a_proto_built_in_memory_cannot_nest_without_end():
    with pytest.raises(ModelError, match="nested too deeply"):
        irfront.load(nested(1000))


def test_a_model_that_compresses_very_well_is_within_the_limit():
    proto = affine()
    proto.graph.initializer.append(numpy_helper.from_array(np.zeros(8 * MIB, np.uint8), "zeros"))
    assert_affine(gzip.compress(proto.SerializeToString()))
