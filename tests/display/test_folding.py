"""Large graphs fold into pictures of a bounded size."""

import re

import pytest

import irfront
from tests.display.pictures import Page, Picture, chain, dense, layers
from tests.models import zoo
from tests.support import ints, model


def titles(graph, **options):
    return Picture(irfront.draw(graph, **options)).titles


def test_scopes_fold_and_open():
    graph = layers()
    picture = Picture(irfront.draw(graph))
    assert picture.titles == ["v0", *(f"layer.{k}" for k in range(8)), "v80"]
    assert picture.boxes["layer.3"] == ["10 nodes", "10 Relu"]
    assert "In /net" in picture.texts
    for scope in ("/net/layer.3", "net/layer.3/", "layer.3", "net.layer.3"):
        assert titles(graph, scope=scope) == ["v30", *["Relu"] * 10, "v40"]


def test_equal_layers_open_together_or_not_at_all():
    assert len(titles(layers(4), max_boxes=30)) == 2 + 8
    assert len(titles(layers(4), max_boxes=7)) == 2 + 4


def test_a_scope_is_not_confused_with_a_longer_one():
    assert titles(layers(12), scope="/net/layer.1").count("Relu") == 10


def test_an_ambiguous_scope_lists_candidates():
    with pytest.raises(irfront.Error, match=r'8 scopes end in "mlp".*"/net/layer\.0/mlp"'):
        irfront.draw(layers(), scope="mlp")


@pytest.mark.parametrize(
    ("key", "template"),
    [
        ("namespace", ": Net/net: Body/net.h.{0}: Block/op: aten.relu.default"),
        ("pkg.torch.onnx.name_scopes", "['', 'net', 'net.h.{0}', 'op']"),
    ],
)
def test_scopes_from_metadata_take_in_nodes_that_have_none(key, template):
    def properties(name):
        layer, position = divmod(int(name), 5)
        return {} if position == 2 else {key: template.format(layer)}

    graph = chain([str(k) for k in range(40)], properties)
    assert titles(graph) == ["v0", *(f"h.{k}" for k in range(8)), "v40"]
    assert titles(graph, scope="net.h.2").count("Relu") == 5


def test_runs_cover_every_node_once_and_open_by_their_titles():
    graph = chain([f"relu{k}" for k in range(200)])
    runs = titles(graph)[1:-1]
    bounds = [tuple(map(int, re.fullmatch(r"nodes (\d+):(\d+)", run).groups())) for run in runs]
    assert [k for start, stop in bounds for k in range(start, stop)] == list(range(200))
    start, stop = bounds[3]
    assert titles(graph, scope=runs[3]) == [f"v{start}", *["Relu"] * (stop - start), f"v{stop}"]


def test_runs_end_between_scopes():
    picture = Picture(irfront.draw(layers(50)))
    assert all(re.fullmatch(r"nodes \d*0:\d+0", title) for title in picture.titles[1:-1])


def test_a_run_in_a_subgraph_opens_there():
    body = " ".join(f"t{k + 1} = Sin(t{k})" for k in range(60))
    text = f"""(int64 n, float[2] x) => (float[2] y) {{
        [loop] y = Loop(n, "", x) <body = step (int64 i, bool c, float[2] t0)
            => (bool d, float[2] t60) {{ {body} d = Identity(c) }}>
    }}"""
    graph = irfront.load(model(text))
    run = next(title for title in titles(graph) if title.startswith("loop.body 0:"))
    assert titles(graph, scope=run).count("Sin") == int(run.partition(":")[2])


def test_size_arithmetic_is_written_where_it_is_used_once_room_is_short():
    text = """(float[n, 6] x) => (float[n, 2, 3] y) {
        n = Shape <end = 1> (x)
        target = Concat <axis = 0> (n, rest)
        y = Reshape(x, target)
    }"""
    graph = irfront.load(model(text, rest=ints(2, 3)))
    assert "Concat" in titles(graph)
    assert "Concat" in titles(graph, max_boxes=2, highlight="target")
    picture = Picture(irfront.draw(graph, max_boxes=2))
    assert picture.titles == ["x", "Reshape", "y"]
    assert "shape=[n, 2, 3]" in picture.boxes["Reshape"]
    assert "Not drawn: 2 nodes computing sizes or constants" in picture.texts


@pytest.mark.parametrize("limit", [1, 2, 3, 5, 9, 30])
@pytest.mark.parametrize("count", [1, 2, 7, 40])
def test_the_limit_holds_and_no_node_is_lost(count, limit):
    picture = Picture(irfront.draw(layers(count), max_boxes=limit))
    folded = [int(text.split()[0]) for text in picture.texts if re.fullmatch(r"\d+ nodes", text)]
    assert len(picture.titles) <= limit + 2
    assert sum(folded) + picture.titles.count("Relu") == 10 * count


def test_output_stays_small_at_any_size():
    graph = dense(10_000, reach=2)
    assert len(titles(graph)) <= 32
    assert len(Page(graph).html) < 50_000
    assert len(repr(graph)) + len(repr(irfront.draw(graph))) < 100


def test_edges_are_bounded():
    picture = Picture(irfront.draw(dense(30, reach=30)))
    assert len(picture.edges) == 4 * 32
    assert f"Not drawn: {30 * 31 // 2 + 1 - 4 * 32} long edges" in picture.texts


def test_inputs_and_outputs_are_bounded():
    inputs = ", ".join(f"float[2] x{k}" for k in range(100))
    body = " ".join(f"y{k} = Relu(x{k})" for k in range(100))
    graph = irfront.load(model(f"({inputs}) => ({inputs.replace('x', 'y')}) {{ {body} }}"))
    assert {"x3", "96 more inputs", "96 more outputs"} <= set(titles(graph))


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "box"),
    [
        ("minilm", "/encoder/layer.5"),
        ("minilm_int8", "/encoder/layer.5"),
        ("piper", "/dp"),
        pytest.param("resnet50", "resnet/encoder/stages.3/layers.2", marks=pytest.mark.torch),
        pytest.param("gpt2", "transformer/h.5", marks=pytest.mark.torch),
    ],
)
def test_real_models_fold_into_their_modules(name, box):
    graph = irfront.load(zoo.path(name))
    assert box in titles(graph)
    assert len(titles(graph)) <= 25
    assert len(titles(graph, scope=box)) > 5
