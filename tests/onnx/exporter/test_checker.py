import numpy as np
import pytest

import irfront
from tests.onnx.exporter.checks import checked
from tests.support import assert_same, ints, node_model, normal, run_ort


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bi,bi->b", [(1, 2), (2, 2)]),
        ("bi,bi->bi", [(1, 1), (3, 2)]),
        ("ii,i->i", [(1, 1), (3,)]),
        ("...i,...i->...", [(2,), (3, 2)]),
        ("...i,...i", [(3, 2), (4, 1, 2)]),
        ("Bi,ai", [(3, 2), (4, 2)]),
    ],
)
def test_what_numpy_takes(equation, shapes, symbolic):
    arrays = [normal(*shape) for shape in shapes]
    source, feeds = node_model("Einsum", *arrays, fed=2, symbolic=symbolic, equation=equation)
    assert_same(run_ort(checked(irfront.load(source)), feeds), [np.einsum(equation, *arrays)])


def test_an_ellipsis_that_is_summed_over():
    source, feeds = node_model("Einsum", normal(3, 2), equation="...i->i")
    assert_same(run_ort(checked(irfront.load(source)), feeds), [normal(3, 2).sum(0)])


def test_an_ordinary_equation_is_left_alone():
    source, _ = node_model("Einsum", normal(1, 3, 2), normal(1, 2), equation="...qd,...d->...q")
    assert checked(irfront.load(source)).graph.node[0].attribute[0].s == b"...qd,...d->...q"


@pytest.mark.parametrize("fed", [1, 2])
def test_squeeze_with_empty_axes(fed):
    source, feeds = node_model("Squeeze", normal(1, 3, 1), ints(), fed=fed)
    assert_same(run_ort(checked(irfront.load(source)), feeds), run_ort(source, feeds))
