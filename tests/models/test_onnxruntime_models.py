"""The models that ONNX Runtime's tools make, and decoders from PyTorch, against ONNX Runtime."""

from collections import Counter
from functools import lru_cache

import numpy as np
import onnx
import pytest
from onnx import helper

import irfront
from irfront import Dim, ops
from irfront.ir.op import call_kernel
from tests.models import zoo
from tests.support import assert_same, op_types, ort_session, run, run_ort

# The tools declare some constants wrongly, and write LayerNormalization at opset 11.
pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::irfront.ModelWarning")]

# These round their activations, so one flipped code changes all that follows it.
ROUNDING = ("minilm_int8_optimised", "resnet50_qdq", "resnet50_qoperator")
WITHOUT_TORCH = ("minilm_optimised", "minilm_nbits", "minilm_bnb4", "minilm_int8_optimised")
NAMES = [*(name for name in zoo.DERIVED if name != "smollm2_whole"), *zoo.DECODERS_FROM_TORCH]


@pytest.fixture(
    scope="module",
    params=[n if n in WITHOUT_TORCH else pytest.param(n, marks=pytest.mark.torch) for n in NAMES],
)
def name(request):
    return request.param


@lru_cache(maxsize=1)
def reference(name):
    """The model, without leave for ONNX Runtime to round the inputs of MatMulNBits."""
    proto = onnx.load(zoo.path(name))
    for attribute in (attribute for node in proto.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    return proto


def stage(graph, keep):
    return graph if keep is None else irfront.lower(graph, getattr(irfront, keep))


def size_of(file):
    return sum(part.stat().st_size for part in file.parent.glob(f"{file.name}*"))


@pytest.mark.parametrize("keep", [None, "STANDARD", "CORE"])
def test_each_stage_and_its_export_match(name, keep, tmp_path):
    graph, file = stage(irfront.load(zoo.path(name)), keep), tmp_path / "out.onnx"
    irfront.save(graph, file)
    if keep:
        onnx.checker.check_model(file, full_check=True)
    if keep != "CORE":
        assert size_of(file) <= 1.1 * size_of(zoo.path(name))
    error = 0.1 if name in ROUNDING else 1e-4
    original, saved = ort_session(reference(name)), ort_session(file)
    for standard in (True, False):
        feeds = zoo.feeds(name, standard=standard)
        expected = original.run(None, feeds)
        assert_same(run(graph, feeds), expected, of_largest=error)
        expected = expected if keep else run_ort(zoo.path(name), feeds)
        assert_same(saved.run(None, feeds), expected, of_largest=error)


@pytest.mark.parametrize(
    "name", [ROUNDING[0], *(pytest.param(n, marks=pytest.mark.torch) for n in ROUNDING[1:])]
)
def test_rounding_models_match_layer_by_layer(name):
    proto, feeds = onnx.load(zoo.path(name)), zoo.feeds(name, standard=False)
    graph = irfront.load(proto)
    names = [value.name for node in graph.nodes for value in node.outputs if value]
    del proto.graph.output[:]
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    true = dict(zip(names, run_ort(proto, feeds), strict=True)) | feeds
    for node in graph.nodes:
        arrays = [value and true.get(value.name, value.constant) for value in node.inputs]
        results = [call_kernel(node.op, arrays, outputs=len(node.outputs))]
        if node.op.domain:
            piece = irfront.extract(
                graph, [v for v in node.inputs if v and v.data is None], node.outputs
            )
            own = {value.name: true[value.name] for value in piece.inputs}
            results += [run(stage(piece, keep), own) for keep in ("STANDARD", "CORE")]
        for arrays in results:
            for array, value in zip(arrays, node.outputs, strict=False):
                if array.dtype in (np.uint8, np.int8):
                    steps = np.abs(array.astype(int) - true[value.name])
                    assert steps.max() <= 1, node.label
                    assert steps.mean() < 1e-3, node.label
                else:
                    assert_same(array, true[value.name], of_largest=1e-5)


@pytest.mark.torch
@pytest.mark.parametrize("name", zoo.DECODERS_FROM_TORCH)
def test_decoders_from_torch_fuse_and_state_their_cache(name):
    graph = irfront.fuse(irfront.load(zoo.path(name)))
    counts = Counter(op_types(graph))
    assert (counts["Attention"], counts["RotaryEmbedding"], counts["Softmax"]) == (4, 8, 0)
    saved = irfront.to_onnx(graph)
    for result in (graph, irfront.load(saved)):
        assert {cache.shape[2] for cache in result.outputs[1:]} == {Dim("past") + Dim("seq")}
    feeds = zoo.feeds(name, standard=False)
    feeds["attention_mask"][0, :3] = 0
    expected = run_ort(zoo.path(name), feeds)
    assert_same(run(graph, feeds), expected, of_largest=1e-4)
    assert_same(run_ort(saved, feeds), expected, of_largest=1e-4)


@pytest.mark.torch
def test_the_quantised_global_pool_of_resnet50_gets_a_window():
    graph = irfront.load(zoo.path("resnet50_qoperator"), dims={"height": 224, "width": 224})
    (pool,) = irfront.lower(graph).find(ops.microsoft.QLinearAveragePool)
    assert pool.op.kernel_shape == (7, 7)


@pytest.mark.torch
def test_smollm2_generates_the_same_tokens():
    from transformers import AutoTokenizer

    name = "smollm2_whole"
    graph, session = irfront.load(zoo.path(name)), ort_session(zoo.path(name))
    tokenizer = AutoTokenizer.from_pretrained(zoo.path(zoo.SMOLLM2))

    def generate(step):
        tokens, feeds = tokenizer.encode("The capital of France is"), zoo.feeds(name)
        feeds["input_ids"] = np.array([tokens])
        for _ in range(20):
            logits, *cache = step(feeds | {"attention_mask": np.ones((1, len(tokens)), np.int64)})
            tokens.append(int(logits[0, -1].argmax()))
            feeds["input_ids"] = np.array([tokens[-1:]])
            for value, array in zip(graph.outputs[1:], cache, strict=True):
                feeds[value.name.replace("present", "past_key_values")] = array
        return tokenizer.decode(tokens)

    text = generate(lambda feeds: irfront.run(graph, feeds))
    assert text == generate(lambda feeds: session.run(None, feeds))
    assert "Paris" in text
