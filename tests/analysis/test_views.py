import copy
import pickle

import networkx as nx
import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import CNN, model, run


def test_finding_nodes():
    graph = irfront.load(CNN)
    assert [node.name for node in graph.find(ops.Conv)] == ["/stem/conv", "/block/conv"]
    assert graph.find("Relu", name="/block/*") == [graph.node("/block/relu")]
    with pytest.raises(irfront.Error, match='did you mean "/block/relu"'):
        graph.node("/block/rlu")
    with pytest.raises(irfront.Error, match='did you mean "Relu"'):
        graph.find("relu")


def test_networkx_takes_the_view_as_it_is():
    graph = irfront.load(CNN)
    view = irfront.to_networkx(graph)
    assert nx.dag_longest_path(view) == list(graph.nodes)
    assert nx.shortest_path_length(view, graph.nodes[0], graph.nodes[-1]) == 8


def test_a_value_used_twice_gives_two_edges():
    graph = irfront.load(model("(float[2] x) => (y) { t = Neg(x) y = Mul(t, t) }"))
    edges = irfront.to_networkx(graph).edges(keys=True, data="value")
    assert list(edges) == [(*graph.nodes, position, graph["t"]) for position in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_a_graph_pickles_at_any_depth(duplicate):
    steps = " ".join(f"t{k + 1} = Add(t{k}, one)" for k in range(3000))
    graph = irfront.load(model(f"(int64[n] t0) => (t3000) {{ {steps} }}", one=np.int64(1)))
    assert run(graph, {"t0": [0]}) == [3000]
    twin = duplicate(graph)
    assert str(twin) == str(graph)
    assert run(twin, {"t0": [1]}) == [3001]
    assert duplicate(graph["t3000"]).producer.inputs[0].name == "t2999"
    assert not twin["one"].constant.flags.writeable
