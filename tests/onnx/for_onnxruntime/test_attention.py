import numpy as np
import pytest

import irfront
from tests.onnx.exporter.checks import checked, written_ops
from tests.support import assert_same, model, node_model, normal, run_ort


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("dtype", [bool, np.float32])
@pytest.mark.parametrize("shape", [(2, 1, 1, 5), (1, 5), (5,), (), (2, 1, 5), (2, 1, 1, 3), (3, 4)])
def test_onnx_runtime_takes_any_mask(shape, dtype, symbolic):
    q, k, v = normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 4, seed=1)
    mask = np.asarray((np.arange(np.prod(shape)) % 4 != 1).reshape(shape), dtype)
    full = np.full((2, 2, 3, 5), False if dtype is bool else -np.inf, dtype)
    full[..., : shape[-1] if shape else 5] = mask
    expected = run_ort(*node_model("Attention", q, k, v, full))
    source, feeds = node_model("Attention", q, k, v, mask, fed=4, symbolic=symbolic)
    proto = checked(irfront.load(source))
    assert written_ops(proto.graph)[-1] == "Attention"
    assert_same(run_ort(proto, feeds), expected)
    assert len(checked(irfront.load(proto)).graph.node) == len(proto.graph.node)


def test_a_mask_covers_the_past_of_packed_heads():
    text = """(float[b, s, 8] x, float[b, 2, p, 4] past, bool[b, 1, %s, t] mask) => (y, k, v) {
        y, k, v = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x, mask, past, past)
    }"""
    mask = np.array([[1, 1, 0, 1, 1], [1, 0, 1, 1, 0]], bool).reshape(2, 1, 1, 5)
    feeds = {"x": normal(2, 3, 8), "past": normal(2, 2, 2, 4)}
    expected = run_ort(model(text % "s"), {**feeds, "mask": mask.repeat(3, 2)})
    assert_same(run_ort(checked(irfront.load(model(text % 1))), {**feeds, "mask": mask}), expected)


def test_a_full_mask_is_left_alone():
    text = "(float[b, 2, s, 4] x, bool[s, s] mask) => (y) { y = Attention(x, x, x, mask) }"
    assert written_ops(checked(irfront.load(model(text))).graph) == ["Attention"]
