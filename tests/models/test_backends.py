"""`verify_backend` on the real models."""

import functools
import math

import pytest

import irfront
from irfront.verification.backend.isolation import onnxruntime_backend
from tests.models import zoo
from tests.verification.faults import FAULTS
from tests.verification.test_verify_backend import Counted

pytestmark = pytest.mark.models


def marked(name, model):
    return pytest.param(name, marks=[pytest.mark.torch] if model in zoo.EXPORTED else [])


@functools.lru_cache(1)
def loaded(name):
    return irfront.load(zoo.path(name))


@pytest.mark.parametrize("name", [marked(name, name) for name in zoo.NAMES])
def test_onnx_runtime_passes(name):
    report = irfront.verify_backend(loaded(name), onnxruntime_backend)
    assert report, str(report)


@pytest.mark.parametrize("name", [marked(name, fault.model) for name, fault in FAULTS.items()])
def test_a_planted_fault_shrinks_to_its_nodes(name):
    fault = FAULTS[name]
    graph, backend = loaded(fault.model), Counted(fault.backend)
    report = irfront.verify_backend(graph, backend, dims={graph.symbols[0]: 1})
    nodes = report.reproducer.graph.nodes
    assert len(nodes) <= 3 and fault.culprits <= {node.op.op_type for node in nodes}
    assert backend.compilations <= len(nodes) * math.log2(len(graph.nodes)) + 18
