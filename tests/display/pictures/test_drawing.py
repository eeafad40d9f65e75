"""What a drawing shows, and how it is saved."""

import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import irfront
from irfront import ops
from irfront.ir.traits import Family
from tests.display.support import Page, Picture, branching, cnn, layers, with_unknown_operator
from tests.onnx.model_files import GIB, MIB, linux_only, run_capped, write_huge
from tests.support import model, normal


def arrows(drawing):
    """The edges in the DOT text, as pairs of the titles of their boxes."""
    titles = dict(re.findall(r"^(n\d+) \[.*?>([^<>]+)</", drawing.dot, re.MULTILINE))
    return {(titles[a], titles[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", drawing.dot)}


def test_weights_are_in_their_node_and_types_on_the_edges():
    picture = Picture(irfront.draw(cnn(dims={"height": 32, "width": 16})))
    assert len(picture.titles) == 10 + 2
    assert picture.boxes["Gemm"] == ["/head/linear", "b: f32[3, 4],  c: f32[3]", "transB=True"]
    assert len(picture.edges) == 12
    assert ["f32[batch, 4, 16, 8]"] in picture.edges
    assert ["f32[batch, 3]"] in picture.edges


def test_colours_follow_families():
    fills = Picture(irfront.draw(cnn())).fills
    assert fills["Conv"] == fills["Gemm"]
    assert fills["MaxPool"] == fills["GlobalAveragePool"]
    assert len({fills[name] for name in ("Conv", "MaxPool", "Relu", "Add", "Flatten")}) == 5


def test_operators_without_a_family_share_one_colour():
    class Mine(irfront.Op):
        pass

    assert Mine().family is Family.OTHER
    assert ops.Opaque(op_type="Magic").family is Family.UNKNOWN


def test_subgraphs_are_clusters_that_read_captured_values_directly():
    drawing = irfront.draw(branching())
    assert sorted(Picture(drawing).clusters) == ["else_branch", "then_branch"]
    expected = "x-Exp Exp-Sin Exp-Cos Cos-Neg Sin-If Neg-If c-If If-y"
    assert arrows(drawing) == {tuple(pair.split("-")) for pair in expected.split()}


def test_unknown_operators_and_ranks():
    picture = Picture(irfront.draw(with_unknown_operator()))
    assert picture.boxes["acme.Magic"] == ["magic", "attributes=(level=3)"]
    assert ["f32[...]"] in picture.edges


def test_a_graph_without_nodes_joins_nothing_and_names_its_ends():
    builder = irfront.Builder()
    x = builder.input("x", irfront.TensorType(np.float32, (2,)))
    assert Picture(irfront.draw(builder.finish([x]))).edges == [["f32[2]"]]


def test_inputs_with_defaults_are_drawn_as_weights():
    text = "(float[20] x, float[20] w) => (float[20] y) { y = Add(x, w) }"
    picture = Picture(irfront.draw(irfront.load(model(text, w=normal(20)))))
    assert picture.titles == ["x", "Add", "y"]
    assert "b: f32[20]" in picture.boxes["Add"]


@pytest.mark.parametrize(
    ("radius", "expected"),
    [
        (0, {"Add"}),
        (1, {"Add", "Conv", "MaxPool", "Relu"}),
        (2, {"Add", "Conv", "MaxPool", "Relu", "GlobalAveragePool"}),
    ],
)
def test_around(radius, expected):
    picture = Picture(irfront.draw(cnn(), around="/block/add", radius=radius))
    assert {title for title in picture.titles if title[0].isupper()} == expected
    assert picture.marked == ["/block/add"]


def test_around_shows_where_values_are_cut_off():
    drawing = irfront.draw(cnn(), around="joined", radius=0)
    assert arrows(drawing) == {("branch", "Add"), ("reduced", "Add"), ("Add", "joined")}


def test_around_an_input_and_within_a_subgraph():
    assert Picture(irfront.draw(cnn(), around="pixels")).marked == ["/stem/conv"]
    assert arrows(irfront.draw(branching(), around="inner_neg")) >= {("Cos", "Neg")}


def test_a_huge_radius_stops_at_the_nearest_nodes():
    picture = Picture(irfront.draw(layers(), around="/net/layer.4/mlp/relu0", radius=10**9))
    assert picture.titles.count("Relu") == 30
    assert "Only the nearest 30 nodes" in picture.texts


def test_highlight_takes_nodes_values_and_names():
    graph = cnn()
    wanted = iter([graph.nodes[0], graph["joined"], "/head/pool", "logits"])
    marked = Picture(irfront.draw(graph, highlight=wanted)).marked
    assert marked == ["/block/add", "/head/linear", "/head/pool", "/stem/conv"]
    assert Picture(irfront.draw(branching(), highlight="inner_sin")).marked == [
        "choice",
        "inner_sin",
    ]


def test_a_group_shows_the_highlight_of_its_nodes():
    picture = Picture(irfront.draw(layers(), highlight="/net/layer.5/mlp/relu2"))
    assert picture.marked == ["/net/layer.0/mlp/relu2"]
    picture = Picture(irfront.draw(layers(), scope="/net", highlight="/net/layer.5/mlp/relu2"))
    assert picture.marked == ["/net/layer.5"]


@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"scope": "/stme"}, "/stem"),
        ({"around": "/block/ad"}, "/block/add"),
        ({"highlight": ["logit"]}, "logits"),
    ],
)
def test_a_mistyped_name_suggests_the_nearest(options, nearest):
    with pytest.raises(irfront.UnknownNameError) as caught:
        irfront.draw(cnn(), **options)
    assert caught.value.nearest[0] == nearest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scope": "/stem", "around": "stem"}, "not both"),
        ({"scope": 3}, "a scope is a name"),
        ({"scope": "50:60"}, "none of the 10 nodes"),
        ({"radius": -1}, "radius must be"),
        ({"max_boxes": 0}, "max_boxes must be"),
        ({"highlight": 3}, "not int"),
        ({"highlight": [[]]}, "not list"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.draw(cnn(), **options)


def test_only_graphs_and_their_own_nodes_are_drawn():
    with pytest.raises(irfront.Error, match="needs a Graph"):
        irfront.draw("model.onnx")
    with pytest.raises(irfront.Error, match="another graph"):
        irfront.draw(cnn(), around=cnn().nodes[0])


def test_save(tmp_path):
    drawing = irfront.draw(cnn())
    for name in ("a.svg", "a.dot", "a.PNG"):
        drawing.save(tmp_path / name)
    assert (tmp_path / "a.svg").read_text() == drawing.svg
    assert (tmp_path / "a.dot").read_text() == drawing.dot
    with Image.open(tmp_path / "a.PNG") as image:
        assert image.format == "PNG"
        assert image.convert("RGBA").getpixel((3, 3)) == (255, 255, 255, 255)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.pdf", "must end in"), ("no/a.svg", "cannot write"), ("\0.dot", "cannot write")],
)
def test_save_fails_clearly(tmp_path, name, message):
    with pytest.raises(irfront.FileError, match=message):
        irfront.draw(cnn()).save(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("source", "advice"),
    [(None, "irfront[draw]"), ("raise ImportError('libX11.so.6: no such file')", "libx11-6")],
)
def test_without_graphviz(monkeypatch, tmp_path, source, advice):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    if source:
        (tmp_path / "pygraphviz.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "pygraphviz")
    drawing, page = irfront.draw(cnn()), Page(cnn())
    assert ("Flatten", "Gemm") in arrows(drawing)
    assert advice in drawing._repr_mimebundle_()["text/plain"]
    assert advice in page.text
    assert "f32[batch, 3, height, width]" in page.text
    with pytest.raises(irfront.Error, match=re.escape(advice)):
        drawing.save(tmp_path / "a.svg")


@pytest.mark.slow
@linux_only
def test_weights_are_never_read(tmp_path):
    write_huge(tmp_path, [5 * GIB, 3 * GIB])
    code = """
        graph = irfront.load("huge.onnx")
        irfront.draw(graph).save("huge.png")
        irfront.draw(graph, max_boxes=1).save("huge.svg")
        shown = graph, graph.nodes[0], graph["w0"], irfront.cost(graph)
        result = [each._repr_html_() for each in shown]
    """
    outcome = run_capped(code, tmp_path)
    assert "8 GiB" in outcome["result"][0]
    assert outcome["peak"] < 300 * MIB


_REPEATED = " ".join(f"r{k} = Sin(t{k}) t{k + 1} = Add(r{k}, t{k})" for k in range(30))


@pytest.mark.parametrize(
    "branch",
    ["b = Identity(t0)", "b = Identity(x)", "b = Constant <value_floats = [1.0]> ()"],
)
def test_a_branch_without_nodes(branch):
    text = f"""(bool c, float[1] x) => (y) {{
        t0 = Relu(x)
        y = If(c) <
            then_branch = t () => (t30) {{ {_REPEATED} }},
            else_branch = e () => (b) {{ {branch} }}
        >
    }}"""
    graph = irfront.simplify(irfront.load(model(text)))
    assert not graph.find("If")[0].op.else_branch.nodes
    assert {"then_branch", "else_branch"} <= set(Picture(irfront.draw(graph)).clusters)
    assert Page(graph).pictures
    assert "else_branch" in irfront.explore(graph).html


@pytest.mark.slow
def test_the_first_picture_prints_nothing():
    program = "import irfront, tests.display.support as s; irfront.draw(s.cnn()).svg"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr == b""
