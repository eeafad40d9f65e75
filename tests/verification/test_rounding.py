import numpy as np

import irfront
from irfront.verification.rounding import Jitter
from tests.support import graph_of, normal


def test_jitter_moves_all_of_a_large_operand_by_a_few_roundings_in_either_direction():
    graph = irfront.load(graph_of("y = Exp(x)", "float[300, 400] x"))
    x = normal(400, 300).T
    up, down = (
        Jitter(graph, draw, 0, np.dtype("float64"))(graph.nodes[0], [x], list)[0] - x
        for draw in (0, 1)
    )
    assert np.all(np.abs(up) <= 2.5 * 2.0**-23 * np.abs(x))
    assert np.all(up * down <= 0)
    assert np.all((up != 0).mean(axis=1) > 0.5)
