"""Real models as StableHLO, against the interpreter and ONNX Runtime."""

import pytest

import irfront
from tests.mlir.stablehlo.compilers import iree, reusing, xla
from tests.models import zoo
from tests.support import assert_same, run_ort

pytestmark = pytest.mark.filterwarnings("ignore:the model declares wrong types")

FROM_TORCH = ("resnet50", "gpt2", "smollm2", "smollm2_opset18")


def assert_matches(name, results, feeds):
    # Quantisation amplifies rounding errors.
    error = 0.1 if name == "minilm_int8" else 1e-4
    assert_same(results, run_ort(zoo.path(name), feeds), rtol=0, atol=0, of_largest=error)


@pytest.mark.models
@pytest.mark.parametrize(
    "name",
    ["minilm", "minilm_int8", *(pytest.param(n, marks=pytest.mark.torch) for n in FROM_TORCH)],
)
def test_xla_runs_one_module_at_two_sizes(name):
    graph = irfront.load(zoo.path(name))
    compiled, both = xla(graph), [zoo.feeds(name, standard=flag) for flag in (True, False)]
    for feeds in both:
        assert_matches(name, compiled(feeds), feeds)
    assert irfront.verify_backend(graph, reusing(graph, compiled), both)


@pytest.mark.iree
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_iree_compiles_a_static_module(name):
    feeds = zoo.feeds(name)
    graph = irfront.load(zoo.path(name), shapes={key: feed.shape for key, feed in feeds.items()})
    compiled = iree(graph)
    assert_matches(name, compiled(feeds), feeds)
    assert irfront.verify_backend(graph, lambda _: compiled, feeds)
