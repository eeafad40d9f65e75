import gc
import pickle
import weakref

import numpy as np

import irfront
from tests.support import assert_same, model, normal

X = normal(3)


def scaled():
    text = "(float[3] x) => (y, k) { k = Neg(w) t = Mul(x, k) y = Sin(t) }"
    return irfront.load(model(text, w=np.float32([1, 2, 3])))


def test_a_run_leaves_nothing_in_the_graph_and_does_not_keep_it_alive():
    graph = scaled()
    pickled = pickle.dumps(graph)
    irfront.run(graph, {"x": X})
    assert len(pickle.dumps(graph)) == len(pickled)
    reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert reference() is None


def test_runs_share_no_results():
    graph, k = scaled(), np.float32([-1, -2, -3])
    for x in (X, 2 * X):
        results = irfront.run(graph, {"x": x})
        assert_same(results, [np.sin(x * k), k])
        assert_same(irfront.run(graph, {"x": x}, ["t"]), [x * k])
        for result in results:
            result[...] = 0


def test_numpys_settings_are_restored():
    before = np.geterr(), np.getbufsize()
    irfront.run(scaled(), {"x": X})
    assert (np.geterr(), np.getbufsize()) == before
