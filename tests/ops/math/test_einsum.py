import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model, normal, op_types

EQUATIONS = {
    "bhid,bhjd->bhij": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "ab, bc ,cd": [(2, 3), (3, 4), (4, 5)],
    "i,i,i->": [(3,), (1,), (3,)],
    "aB": [(2, 3)],
    "iji->j": [(3, 2, 3)],
    "iii->i": [(3, 3, 3)],
    "i,j->ji": [(2,), (3,)],
    ",i": [(), (3,)],
    "ij,jk->ik": [(2, 1), (4, 3)],
    "ikj,ijl->il": [(1, 2, 3), (4, 3, 5)],
    "...ij,j...->i...": [(4, 1, 2, 3), (3, 5)],
    "ijk,kjl": [(2, 0, 3), (3, 0, 4)],
    "ij,ij->ij": [(0, 3), (1, 3)],
}


@pytest.mark.parametrize(("equation", "shapes"), EQUATIONS.items())
@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_equations(equation, shapes, dtype):
    inputs = [(normal(*shape) * 9).astype(dtype) for shape in shapes]
    expected = [np.einsum(equation, *inputs)]
    check_node("Einsum", *inputs, fed=3, equation=equation, expected=expected)


def test_a_contraction_is_one_matmul():
    proto, _ = node_model(
        "Einsum", normal(2, 3, 4), normal(2, 5, 4), fed=2, equation="bid,bjd->bij"
    )
    assert op_types(irfront.lower(irfront.load(proto), keep=irfront.CORE)) == [
        "Transpose",
        "MatMul",
    ]


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("i1", "is not an equation"),
        ("i..j", "is not an equation"),
        ("ij->i->", "is not an equation"),
        ("ij,jk", r"2 term\(s\) for 1 input"),
        ("ijk", "does not suit an input of rank 2"),
        ("i", "does not suit an input of rank 2"),
        ("ij->k", "output label k"),
        ("ij->ii", "output label i"),
        ("ii", "labelled i differ in size"),
    ],
)
def test_bad_equations(equation, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model("Einsum", normal(1, 3), equation=equation)[0])
