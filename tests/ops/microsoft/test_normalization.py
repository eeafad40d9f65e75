import numpy as np
import pytest

import irfront
from tests.ops.microsoft.checks import check, codes, contrib_model, int32s, load
from tests.support import normal, op_types


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize(
    ("scale", "attributes"), [((8,), {}), ((3, 8), {"axis": 1, "epsilon": 0.1})]
)
def test_simplified(scale, attributes, outputs):
    inputs = normal(2, 3, 8), normal(*scale)
    check("SimplifiedLayerNormalization", *inputs, outputs=outputs, **attributes)


@pytest.mark.parametrize(("dtype", "error"), [(np.float16, 2e-3), (np.float64, 1e-12)])
def test_simplified_in_other_types(dtype, error):
    inputs = normal(2, 8, dtype=dtype) * 300, normal(8, dtype=dtype)
    check("SimplifiedLayerNormalization", *inputs, of_largest=error)


@pytest.mark.parametrize(
    ("op_type", "vectors"),
    [("SkipLayerNormalization", k) for k in (1, 2, 3)]
    + [("SkipSimplifiedLayerNormalization", k) for k in (1, 2)],
)
@pytest.mark.parametrize(
    ("x", "skip", "outputs"),
    [
        ((2, 3, 8), (2, 3, 8), 4),
        ((2, 3, 8), (1, 3, 8), 1),
        ((2, 3, 8), (3, 8), 4),
        ((3, 8), (3, 8), 3),
    ],
)
def test_skip(op_type, vectors, x, skip, outputs):
    parameters = [normal(8, seed=k) for k in range(vectors)]
    check(op_type, normal(*x), normal(*skip, seed=1), *parameters, outputs=outputs, epsilon=0.01)


def test_omitted_statistics_leave_no_nodes():
    x = normal(2, 3, 8)
    proto, _ = contrib_model("SkipSimplifiedLayerNormalization", x, x, normal(8), outputs=4)
    proto.graph.node[0].output[1:3] = "", ""
    del proto.graph.output[1:3]
    lowered = irfront.lower(irfront.load(proto), irfront.STANDARD)
    assert op_types(lowered) == ["Add", "RMSNormalization"]


IDS = int32s([3, 1, 4], [1, 5, 9])
TABLES = normal(10, 8), normal(6, 8)


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("mask", [None, int32s([1, 1, 1], [1, 0, 0])])
@pytest.mark.parametrize("positions", [None, int32s([5, 0, 2]), IDS % 6])
def test_embedding(has_segments, mask, positions):
    ids, table = (IDS % 2, normal(2, 8)) if has_segments else (None, None)
    inputs = IDS, ids, *TABLES, table, normal(8), normal(8, seed=1), mask, positions
    check("EmbedLayerNormalization", *inputs, outputs=3, fed=2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("has_segments", [False, True])
def test_quantised_embedding(dtype, has_segments):
    shapes = [*(table.shape for table in TABLES), has_segments and (2, 8), (8,), (8,)]
    tables = [codes(*shape, dtype=dtype) if shape else None for shape in shapes]
    steps = [np.float32(0.01 * k) if shape else None for k, shape in enumerate(shapes, 1)]
    zeros = [dtype(20 * k) if shape else None for k, shape in enumerate(shapes)]
    segments, mask = (IDS % 2, np.ones_like(IDS)) if has_segments else (None, None)
    inputs = IDS, segments, *tables, mask, *steps, *zeros
    check("QEmbedLayerNormalization", *inputs, outputs=2, fed=2)


def test_the_table_of_positions_bounds_the_length():
    inputs = IDS, None, *TABLES, None, normal(8), normal(8)
    graph = load("EmbedLayerNormalization", *inputs, symbolic=True)
    assert "x0_1 <= 6" in map(str, graph.requirements)
