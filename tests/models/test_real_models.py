"""The five real models against ONNX Runtime."""

import math
from collections import Counter
from functools import lru_cache

import onnx
import pytest
from onnx import helper

import irfront
from irfront import ops
from irfront.interpreter.bindings import Bindings
from irfront.ir.types import symbols_in
from tests.models import zoo
from tests.support import assert_same, op_types, run, run_ort

pytestmark = pytest.mark.models

# As a share of the largest output. Quantisation amplifies rounding errors.
ERROR = dict.fromkeys(zoo.NAMES, 1e-4) | {"piper": 1e-3, "minilm_int8": 0.1}
# The fewest nodes that onnxslim, onnxsim or onnxscript leaves, constants aside.
PEER_NODES = {"minilm": 454, "minilm_int8": 589, "resnet50": 122, "gpt2": 322, "piper": 2613}


@pytest.fixture(
    scope="module",
    params=[*zoo.DOWNLOADED, *(pytest.param(n, marks=pytest.mark.torch) for n in zoo.EXPORTED)],
)
def name(request):
    return request.param


@lru_cache(maxsize=1)
def loaded(name):
    return irfront.load(zoo.path(name))


@lru_cache(maxsize=2)
def expected(name, standard):
    return run_ort(zoo.path(name), zoo.feeds(name, standard=standard))


def assert_matches(name, results, standard):
    assert_same(results, expected(name, standard), rtol=0, atol=0, of_largest=ERROR[name])


def without_declared_shapes(name):
    proto = onnx.load(zoo.path(name))
    del proto.graph.value_info[:]
    return proto


@pytest.mark.parametrize("standard", [True, False])
def test_results(name, standard):
    assert_matches(name, run(loaded(name), zoo.feeds(name, standard=standard)), standard)


def test_every_stated_shape_is_the_true_one(name):
    proto = without_declared_shapes(name)
    graph = irfront.load(proto)
    names = [output for node in proto.graph.node for output in node.output if output]
    # The tensors themselves would not fit in memory together.
    proto.graph.node.extend(helper.make_node("Shape", [n], [f"shape of {n}"]) for n in names)
    del proto.graph.output[:]
    proto.graph.output.extend(helper.make_empty_tensor_value_info(f"shape of {n}") for n in names)
    for standard in (True, False):
        feeds = zoo.feeds(name, standard=standard)
        true_shapes = {n: feed.shape for n, feed in feeds.items()}
        true_shapes |= zip(names, (tuple(s.tolist()) for s in run_ort(proto, feeds)), strict=True)
        bindings = Bindings()
        for tensor, shape in true_shapes.items():
            for size, true_size in zip(graph[tensor].shape, shape, strict=True):
                if isinstance(size, irfront.Dim) and size.name:
                    bindings.sizes.setdefault(size.name, true_size)
        stated = {n: tuple(map(bindings.value_of, graph[n].shape)) for n in true_shapes}
        assert stated == true_shapes


def test_new_symbols_stand_only_for_data(name):
    graph = irfront.load(without_declared_shapes(name))
    seen, makers = set(graph.symbols), Counter()
    for node in graph.nodes:
        for value in filter(None, node.outputs):
            makers[node.op.op_type] += len(symbols_in(value.type) - seen)
            seen |= symbols_in(value.type)
    if name == "piper":
        assert set(+makers) == {"NonZero", "Range"}
        assert makers["Range"] == 1  # the predicted duration
    else:
        assert not +makers


def test_lowered_to_core_it_matches_in_onnx_runtime(name, tmp_path):
    lowered = irfront.lower(loaded(name), keep=irfront.CORE)
    irfront.save(lowered, tmp_path / "core.onnx")
    onnx.checker.check_model(tmp_path / "core.onnx", full_check=True)
    assert_matches(name, run_ort(tmp_path / "core.onnx", zoo.feeds(name, standard=False)), False)
    report = irfront.verify(loaded(name), lowered, zoo.feeds(name, standard=False))
    assert report, str(report)


def test_simplified_it_is_smaller_than_the_peers_leave_it(name):
    simplified = irfront.simplify(loaded(name))
    exported = irfront.to_onnx(simplified)
    assert sum(node.op_type != "Constant" for node in exported.graph.node) <= PEER_NODES[name]
    assert_matches(name, run_ort(exported, zoo.feeds(name, standard=False)), False)
    report = irfront.verify(loaded(name), irfront.fuse(simplified))
    assert report, str(report)


@pytest.mark.torch
def test_simplify_leaves_15_percent_fewer_nodes_in_the_geometric_mean():
    exported = {name: irfront.to_onnx(irfront.simplify(loaded(name))) for name in zoo.NAMES}
    ratios = [len(exported[name].graph.node) / PEER_NODES[name] for name in zoo.NAMES]
    assert math.prod(ratios) ** (1 / len(ratios)) <= 0.85


def test_minilm_bounds_its_sequence_length_and_fuses():
    graph = loaded("minilm")
    assert "sequence_length <= 512" in map(str, graph.requirements)
    counts = Counter(op_types(irfront.fuse(graph)))
    assert (counts["LayerNormalization"], counts["Gelu"]) == (13, 6)
    batch, seq = graph.inputs[0].shape
    assert irfront.cost(graph).macs == batch * (10616832 * seq + 4608 * seq**2)


def test_the_integer_operators_of_minilm_int8_are_exact():
    proto, feeds = onnx.load(zoo.path("minilm_int8")), zoo.feeds("minilm_int8", standard=False)
    graph = irfront.load(proto)
    nodes = [
        n for n in graph.nodes if isinstance(n.op, ops.MatMulInteger | ops.DynamicQuantizeLinear)
    ]
    names = list({v.name for n in nodes for v in (*n.inputs, *n.outputs) if v.producer})
    del proto.graph.output[:]
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    true = dict(zip(names, run_ort(proto, feeds), strict=True))
    assert len(nodes) > 50
    for node in nodes:
        results = node.op.compute(*(true.get(value.name, value.constant) for value in node.inputs))
        results = results if isinstance(results, tuple) else (results,)
        assert_same(results, [true[value.name] for value in node.outputs], rtol=0, atol=0)


@pytest.mark.torch
@pytest.mark.parametrize("standard", [True, False])
def test_resnet50_gets_a_window_pool(standard):
    feeds = zoo.feeds("resnet50", standard=standard)
    height, width = feeds["pixels"].shape[2:]
    graph = irfront.load(zoo.path("resnet50"), dims={"height": height, "width": width})
    lowered = irfront.lower(graph)
    (pool,) = (node for node in lowered.nodes if isinstance(node.op, ops.AveragePool))
    assert pool.op.kernel_shape == (math.ceil(height / 32), math.ceil(width / 32))
    assert_matches("resnet50", run(lowered, feeds), standard)
    small = ["Conv", "MatMul", "Add", "Mul", "Relu", "AveragePool", "MaxPool", "Reshape"]
    assert_matches("resnet50", run(irfront.lower(graph, keep=small), feeds), standard)


@pytest.mark.torch
def test_the_last_feature_map_of_resnet50_reads_well():
    (pool,) = (n for n in loaded("resnet50").nodes if isinstance(n.op, ops.GlobalAveragePool))
    assert str(pool.inputs[0].type) == "f32[batch, 2048, (height + 31) // 32, (width + 31) // 32]"
