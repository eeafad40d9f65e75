"""Large graphs are grouped into pictures of a bounded size."""

import re
from random import Random

import onnx
import pytest

import irfront
from irfront.display.structure.grouping import Grouping
from irfront.display.structure.outline import Outline, find_box
from irfront.display.structure.titles import box_name
from tests.display.support import Page, Picture, chain, dense, layers, pyramid
from tests.models import zoo
from tests.support import ints, model, normal


def titles(graph, **options):
    return Picture(irfront.draw(graph, **options)).titles


def sizes_by_box(graph, **options):
    """For each group's box, by the name that opens it, how many nodes it says that it has."""
    picture = Picture(irfront.draw(graph, **options))
    return {
        name: int(count[1].replace(",", ""))
        for name, lines in picture.lines.items()
        for line in lines
        if (count := re.match(r"([\d,]+) nodes", line))
    }


def test_a_nameless_layer_is_cut_after_its_residual():
    layer = """
        q# = MatMul(x#, w) q#b = Add(q#, b) k# = MatMul(x#, w) k#b = Add(k#, b) t# = Transpose(k#b)
        s# = MatMul(q#b, t#) p# = Softmax(s#) v# = MatMul(x#, w) v#b = Add(v#, b)
        a# = MatMul(p#, v#b) o# = MatMul(a#, w) o#b = Add(o#, b) r# = Add(o#b, x#)
        u# = MatMul(r#, w) g# = Relu(u#) d# = MatMul(g#, w) x@ = Add(d#, r#)"""
    body = "".join(layer.replace("#", str(k)).replace("@", str(k + 1)) for k in range(4))
    text = f"(float[n, 8] x) => (x4) {{ x0 = Tanh(x) {body} }}"
    picture = Picture(irfront.draw(irfront.load(model(text, w=normal(8, 8), b=normal(8)))))
    assert picture.clusters == ["4 x attention block"]
    assert "13 nodes" in picture.boxes["attention"]
    assert "4 nodes" in picture.boxes["linear"]


def test_a_repeat_of_most_nodes_is_drawn_once_and_opens_into_its_blocks():
    graph = layers()
    picture = Picture(irfront.draw(graph))
    assert picture.clusters == ["8 x layer"]
    assert sorted(picture.titles) == [*["Relu"] * 10, "v0", "v80"]
    assert len(picture.edges) == 11
    opened = Picture(irfront.draw(graph, scope="/net"))
    assert opened.titles == ["v0", *(f"layer.{k}" for k in range(8)), "v80"]
    assert opened.boxes["layer.3"] == ["10 nodes", "10 Relu"]
    assert "In /net" in opened.texts
    for scope in ("/net/layer.3", "net/layer.3/", "layer.3", "net.layer.3"):
        assert titles(graph, scope=scope) == ["v30", *["Relu"] * 10, "v40"]


def test_a_long_repeat_opens_into_shorter_ones():
    assert titles(layers(45), scope="/net")[1:-1] == ["3 x layer"] * 15


def test_without_names_boxes_follow_the_stages_and_say_what_they_do():
    found = titles(pyramid())
    stages = [title for title in found if " x " in title]
    assert stages == [
        f"{n} x convolution block at 1/{s}" for n, s in [(2, 4), (3, 8), (6, 16), (2, 32)]
    ]


@pytest.mark.parametrize("limit", [6, 10, 30])
def test_a_box_opens_by_its_name_and_shows_up_to_sixty_nodes(limit):
    graph = pyramid()
    boxes = sizes_by_box(graph, max_boxes=limit)
    assert boxes
    for name, size in boxes.items():
        assert size <= 0.55 * len(graph.nodes)
        assert sum(title[0].isupper() for title in titles(graph, scope=name)) == size


def blocks(*wirings):
    """For each wiring, four nodes of which the last subtracts these two."""
    body = " ".join(
        f"a{k} = Sin(x{k}) b{k} = Cos(a{k}) c{k} = Exp(b{k}) x{k + 1} = Sub(c{k}, {other}{k})"
        for k, other in enumerate(wirings)
    )
    return irfront.load(model(f"(float[2] x0) => (x{len(wirings)}) {{ {body} }}"))


def test_blocks_that_are_wired_differently_are_no_repeat():
    assert Picture(irfront.draw(blocks(*"x" * 10))).clusters == ["10 x arithmetic block"]
    assert Picture(irfront.draw(blocks(*"xxxxxxxaba"))).clusters == ["7 x arithmetic block"]


def test_repeats_are_found_although_the_file_hoists_their_side_branches():
    side = " ".join(f"s{k} = Mul(style, w{k}) g{k} = Tanh(s{k})" for k in range(10))
    main = " ".join(f"h{k} = Mul(x{k}, g{k}) x{k + 1} = Relu(h{k})" for k in range(10))
    weights = {f"w{k}": normal(20, seed=k) for k in range(10)}
    text = f"(float[20] x0, float[20] style) => (x10) {{ {side} {main} }}"
    picture = Picture(irfront.draw(irfront.load(model(text, **weights))))
    assert picture.clusters[0].startswith("10 x ")


def test_a_first_layer_that_also_computes_what_all_share_is_one_of_the_repeat():
    layer = '["/h.{0}/a"] t{0} = MatMul(x{0}, w{0}) ["/h.{0}/b"] x{1} = Add(t{0}, mask)'
    body = '["/h.0/mask"] mask = Neg(m) ' + " ".join(layer.format(k, k + 1) for k in range(20))
    weights = {f"w{k}": normal(4, 4, seed=k) for k in range(20)}
    graph = irfront.load(model(f"(float[4] x0, float[4] m) => (x20) {{ {body} }}", **weights))
    picture = Picture(irfront.draw(graph, highlight="/h.7/b"))
    assert (picture.clusters, picture.marked) == (["20 x h"], ["/h.0/b"])
    assert len(picture.edges) == 5
    assert "20 x /h.*" in irfront.cost(graph)._repr_html_()


def test_fused_nodes_that_lost_their_scope_stay_in_their_layer():
    layer = '["/h.{0}/a"] t{0} = Sin(x{0}) u{0} = Add(t{0}, x{0}) ["/h.{0}/b"] v{0} = Cos(u{0})'
    body = " ".join(f"{layer.format(k)} x{k + 1} = Mul(v{k}, u{k})" for k in range(10))
    graph = irfront.load(model(f"(float[4] x0) => (x10) {{ {body} }}"))
    assert [t for t in titles(graph, scope="/h.3") if t[0].isupper()] == ["Sin", "Add", "Cos"]


def test_scopes_that_hold_nearly_everything_are_opened():
    modules = [f"/{half}/{name}" for half in ("encoder", "decoder") for name in ("a", "b", "c")]
    graph = chain([f"{module}/{k}" for n, module in enumerate(modules) for k in range(20 + n)])
    assert titles(graph)[1:-1] == modules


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
    assert Picture(irfront.draw(graph)).clusters == ["8 x h"]
    assert titles(graph, scope="net.h.2").count("Relu") == 5


def test_a_range_is_a_slice_of_the_nodes():
    graph = chain([f"relu{k}" for k in range(200)])
    assert titles(graph) == ["v0", "200 x Relu", "v200"]
    runs = sizes_by_box(graph, scope="nodes 0:200")
    bounds = [tuple(map(int, re.fullmatch(r"nodes (\d+):(\d+)", run).groups())) for run in runs]
    assert [k for start, stop in bounds for k in range(start, stop)] == list(range(200))
    assert titles(graph, scope="nodes 20:30") == ["v20", *["Relu"] * 10, "v30"]


def test_a_run_in_a_subgraph_opens_there():
    body = " ".join(f"t{k + 1} = Sin(t{k})" for k in range(60))
    text = f"""(int64 n, float[2] x) => (float[2] y) {{
        [loop] y = Loop(n, "", x) <body = step (int64 i, bool c, float[2] t0)
            => (bool d, float[2] t60) {{ {body} d = Identity(c) }}>
    }}"""
    graph = irfront.load(model(text))
    assert sizes_by_box(graph) == {"loop.body 0:60": 60}
    assert titles(graph, scope="loop.body 0:60").count("Sin") == 60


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


@pytest.mark.parametrize("seed", range(40))
def test_the_limit_holds_and_no_node_is_lost(seed):
    random = Random(seed)
    scopes = [
        "".join(f"/{random.choice('ab')}.{random.randrange(3)}" for _ in range(random.randrange(4)))
        for _ in range(random.randint(1, 20))
    ]
    graph = chain(
        [f"{scope}/n{j}_{k}" for j, scope in enumerate(scopes) for k in range(random.randint(1, 9))]
    )
    outline = Outline(graph)
    for limit in (1, 2, 3, 5, 9, 30):
        groups = Grouping(outline, outline.order, limit).groups
        assert [node for group in groups for node in group.nodes] == outline.order
        assert sum(len(group.parts) or 1 for group in groups) <= limit
        for group in (group for group in groups if not group.node):
            assert list(find_box({graph: outline}, box_name(group, outline))[1]) == list(
                group.nodes
            )


@pytest.mark.slow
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
    assert {"100 x x*", "100 x y*"} <= set(titles(graph))
    names = {f"x{k}": "x" * (k + 1) for k in range(100)}
    assert {"xxx", "97 more inputs"} <= set(titles(irfront.rename(graph, names)))


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "with_names", "without"),
    [
        ("minilm", "6 x layer", "6 x attention block"),
        ("minilm_int8", "6 x layer", "6 x attention block"),
        ("piper", "/dp", "3 x convolution block"),
        pytest.param("resnet50", "stages.2", "5 x convolution block", marks=pytest.mark.torch),
        pytest.param("gpt2", "6 x h", " x attention block", marks=pytest.mark.torch),
    ],
)
def test_real_models_are_grouped_into_their_blocks(name, with_names, without):
    proto = onnx.load(zoo.path(name))
    for expected in (with_names, without):
        picture = Picture(irfront.draw(irfront.load(proto)))
        assert any(expected in title for title in picture.titles + picture.clusters)
        for node in proto.graph.node:
            node.name = f"n_{node.output[0]}".replace("/", "_")
            node.ClearField("metadata_props")
