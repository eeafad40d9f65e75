"""What notebooks show of graphs, their parts and the results of analyses."""

import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.display.summary import Summary
from tests.display.support import Page, Picture, branching, cnn, dense, named, with_unknown_operator
from tests.support import model, normal

HARMLESS = {
    "div",
    "span",
    "b",
    "code",
    "br",
    "table",
    "tr",
    "td",
    "th",
    "img",
    "details",
    "summary",
}


@irfront.rule(ops.Relu)
def careless(builder, node):
    return builder.emit(ops.Abs(), *node.inputs)


def test_graph():
    page = Page(cnn())
    assert "cnn 10 nodes, opset 17" in page.text
    assert "pixels f32[batch, 3, height, width]" in page.text
    assert 'height >= 1 for Conv "/stem/conv"' in page.text
    assert "Conv 2 Relu 2" in page.text
    assert "Parameters 287 " in page.text
    assert "Gemm" in page.pictures[0].titles


def test_node():
    text = Page(cnn().nodes[-1]).text
    assert text.startswith("Gemm /head/linear Inputs a flat f32[batch, 4] b head_weight f32[3, 4]")
    assert "Outputs logits f32[batch, 3] Attributes transB=True" in text
    assert "else_branch 2 nodes" in Page(branching().nodes[-1]).text
    assert "level=3" in Page(with_unknown_operator().nodes[0]).text


def test_value():
    graph = cnn()
    assert (
        Page(graph["flat"]).text == "flat value Type f32[batch, 4] Producer Flatten /head/flatten"
    )
    assert (
        "12 bytes Entries [0.1, -0.05, -0.19] Range -0.19 to 0.1" in Page(graph["head_bias"]).text
    )
    assert Page(graph["pixels"]).text.startswith("pixels input")


def test_report():
    graph = cnn()
    assert Page(irfront.verify(graph, graph)).text.startswith("passed The results agree")
    text = Page(irfront.verify(graph, irfront.rewrite(graph, [careless]))).text
    assert text.startswith("failed The results differ")
    assert 'from "/stem/relu" by rule careless' in text


def test_a_report_shows_what_it_could_not_check():
    text = "(float[2] x) => (y) { z = Sub(x, x) y = Div(z, z) }"
    graph = irfront.load(model(text))
    assert Page(irfront.verify(graph, graph)).text.startswith("inconclusive")
    feeds = {"c": np.array(True), "x": normal(2)}
    text = Page(irfront.verify(branching(), branching(), feeds)).text
    assert 'no trial ran Cos "inner_cos"' in text


def test_a_report_shows_its_reproducer():
    def backend(graph):
        return lambda feeds: irfront.run(irfront.rewrite(graph, [careless]), feeds)

    assert "The smallest failing case" in Page(irfront.verify_backend(cnn(), backend)).text


@pytest.mark.parametrize("rows", ["n", "5"])
def test_cost_ranks_nodes(rows):
    body = "[small] t = MatMul(x, a) [large] y = MatMul(t, b)"
    text = f"(float[{rows}, 2] x) => (float[{rows}, 6] y) {{ {body} }}"
    page = Page(irfront.cost(irfront.load(model(text, a=normal(2, 4), b=normal(4, 6)))))
    large, small = (24, 8) if rows == "n" else (120, 40)
    ranked = f"75.0% {large} MatMul large (96 bytes) 25.0% {small} MatMul small (32 bytes)"
    assert page.text.endswith(ranked)


def test_cost_names_what_it_cannot_count():
    assert "acme.Magic 1" in Page(irfront.cost(with_unknown_operator())).text


def test_partition():
    text = Page(irfront.partition(cnn(), ["Flatten", "Gemm"])).text
    assert "2 parts, 1 supported" in text
    assert text.endswith("1 supported Flatten 1 Gemm 1 1 output logits f32[batch, 3]")


def test_diff():
    graph = cnn(dims={"height": 8, "width": 8})
    assert Page(irfront.diff(graph, graph)).text == "Diff no differences"
    text = Page(irfront.diff(graph, irfront.lower(graph))).text
    assert "- %pooled = GlobalAveragePool(%features) : f32[batch, 4, 1, 1] + %pooled = Ave" in text


def test_like_changes_are_grouped_with_the_largest_difference():
    body = " ".join(f"t{k + 1} = Mul(t{k}, w{k})" for k in range(5))
    old, new = (
        irfront.load(model(f"(float[2] t0) => (t5) {{ {body} }}", **weights))
        for step in (0, 0.125)
        for weights in [{f"w{k}": np.float32([k, step * (k + 1)]) for k in range(5)}]
    )
    changes = irfront.diff(old, new)
    what = "input 1 holds other numbers (weights differ by up to 0.625)"
    assert str(changes).splitlines()[:-1] == [f'~ 5 x Mul, such as "t1": {what}']
    assert f"{what} names t1 t2 t3 t4 t5" in Page(changes).text


def test_long_results_are_folded():
    page = Page(irfront.diff(dense(1, reach=1), dense(500, reach=1)))
    assert "487 more" in page.text
    assert "sum_499" in page.text


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in ["<script>x</script>", "&lt; & &#65;", "a\"b'c", "入力"]),
        *((name, name) for name in ["\\N\\G\\\\n\\", "[bold]x[/]", "]", "{0}|$x$", "--> <!--"]),
        ("a\nb\x1b[31m\0\u202e\ufffe", "a\\nb\\x1b[31m\\x00\\u202e\\ufffe"),
    ],
)
def test_names_stay_text(name, shown):
    graph = named(name)
    wrong = irfront.rewrite(graph, [careless])
    results = irfront.verify(graph, wrong), irfront.diff(graph, wrong)
    for each in (graph, graph.nodes[0], graph[name], irfront.partition(graph, ["Relu"]), *results):
        page = Page(each)
        assert page.tags <= HARMLESS
        assert page.html.isprintable()
        assert shown in page.text
    cost = irfront.cost(graph)
    for each in (*results, cost, irfront.trace(graph), irfront.compare(graph, wrong)):
        assert str(each).replace("\n", "").isprintable()
        assert Page(each).tags <= HARMLESS
    assert shown in Page(cost).text
    picture = Picture(irfront.draw(graph))
    assert picture.tags <= {"svg", "g", "title", "path", "polygon", "text"}
    assert picture.titles[0] == shown
    assert shown in picture.tooltips
    text = str(Summary(graph))
    assert text.startswith(f"{shown}: ")
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", [" ", "x" * 100_000, "/" * 1000, "a/" * 1000 + "b"], ids=len)
def test_blank_and_endless_names(name):
    proto = model("(float[n] x) => (float[n] y) { y = Relu(x) }")
    proto.graph.name = proto.graph.node[0].name = name
    proto.graph.node[0].input[0] = proto.graph.input[0].name = name
    page = Page(irfront.load(proto))
    assert "Relu" in page.pictures[0].titles
    assert len(page.html) < 10_000
