"""The page of `explore`, driven in headless Chromium."""

import re
import shutil
import sys

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import irfront
from tests.display.support import branching, chain, cnn, layers, named, pyramid
from tests.models import zoo
from tests.support import ints, model, normal

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("there is no Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a saved page. Any error, dialog or request of the page fails the test."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 800}), []
    file = tmp_path / "page.html"
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda problem: trouble.append(problem))
    page.on("request", lambda r: r.url.startswith((file.as_uri(), "data:")) or trouble.append(r))

    def open_page(graph, *, inline=False, **options):
        explorer = irfront.explore(graph, **options)
        if inline:
            file.write_text(f'<meta charset="utf-8">{explorer._repr_html_()}', encoding="utf-8")
        else:
            explorer.save(file)
        page.goto(file.as_uri())
        return page.frame_locator("iframe") if inline else page

    yield open_page
    page.close()
    assert trouble == []


def box(page, text):
    return page.locator("#picture .node.box", has_text=text).first


def crumbs(page):
    return page.locator("#breadcrumbs > *").all_inner_texts()


def find(page, text):
    page.locator("#search").fill(text)
    page.locator("#search").press("Enter")


def fill_of(page, text):
    return box(page, text).locator(".outline").evaluate("shape => getComputedStyle(shape).fill")


def swatch(page, label):
    sample = page.locator("#key .row", has_text=label).locator("i")
    return sample.evaluate("i => getComputedStyle(i).backgroundColor")


@pytest.mark.slow
def test_boxes_open_and_breadcrumbs_and_back_return(visit):
    page = visit(layers(12))
    page.locator(".cluster.box text").first.click()
    box(page, "layer.7").click()
    assert crumbs(page) == ["test", "12 x layer", "layer.7"]
    expect(page.locator("#picture .node", has_text="Relu")).to_have_count(10)
    page.locator("#breadcrumbs button").first.click()
    assert crumbs(page) == ["test"]
    page.locator("#back").click()
    expect(page.locator("#breadcrumbs > *").last).to_have_text("layer.7")


@pytest.mark.slow
def test_the_panel_of_a_node(visit):
    graph = irfront.lower(cnn(dims={"height": 32, "width": 32}))
    page = visit(graph)
    box(page, "/stem/conv").click()
    weights = graph.node("/stem/conv").inputs[1].constant
    details = page.locator("#details")
    for text in ("kernel_shape", "f32[batch, 4, 16, 16]", f"{weights.min():.4g} to ", "27,648"):
        expect(details).to_contain_text(text)
    expect(details.locator(".histogram").first).to_be_visible()
    details.get_by_role("button", name="/stem/norm").click()
    expect(details.locator("h2")).to_have_text("BatchNormalization")
    details.get_by_role("button", name="/stem/conv").click()
    expect(page.locator(".selected")).to_contain_text("/stem/conv")
    box(page, "AveragePool").click()
    expect(details).to_contain_text(
        f"ONNX nodes/head/poolRules{graph.node('/head/pool').origin.rules[0]}"
    )


@pytest.mark.slow
def test_search_marks_boxes_and_leads_into_them(visit):
    graph = pyramid()
    page = visit(graph)
    page.locator("#search").fill("resize")
    expect(page.locator("#details h2")).to_have_text("3 nodes found")
    assert 1 <= page.locator(".match").count() <= 3
    find(page, "p2o.Conv.50")
    assert len(crumbs(page)) > 1
    expect(page.locator(".selected")).to_contain_text("p2o.Conv.50")
    expect(page.locator(".selected")).to_be_in_viewport()
    expect(page.locator("#sizes")).to_contain_text("p2o.DynamicDimension.1")
    page.locator("#search").fill("no such thing")
    expect(page.locator("#details h2")).to_have_text("0 nodes found")


@pytest.mark.slow
def test_a_node_without_a_box_can_be_found(visit):
    body = " ".join(f"t{k + 1} = Sin(t{k})" for k in range(40))
    text = f"(float[n, 6] t0) => (y) {{ {body} [sizes] s = Shape(t0) y = Reshape(t40, s) }}"
    page = visit(irfront.load(model(text, unused=ints(1))))
    find(page, "sizes")
    expect(page.locator("#details")).to_contain_text("i64[2] = [n, 6]")


def test_subgraphs_open(visit):
    page = visit(branching())
    box(page, "choice").click()
    page.locator("#details").get_by_role("button", name="else_branch").click()
    assert crumbs(page) == ["test", "choice: else_branch"]
    expect(page.locator("#picture")).not_to_contain_text("inner_sin")
    find(page, "inner_sin")
    assert crumbs(page) == ["test", "choice: then_branch"]


@pytest.mark.slow
def test_the_keyboard_does_it_all(visit):
    page = visit(pyramid())
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert len(crumbs(page)) == 2
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#details h2")).to_have_text("Conv")
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    assert len(crumbs(page)) == 1
    page.keyboard.press("Backspace")
    expect(page.locator("#breadcrumbs > *")).to_have_count(2)
    page.keyboard.type("/resize")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".selected")).to_contain_text(pyramid().find("Resize")[1].name)


@pytest.mark.slow
def test_pan_and_zoom(visit):
    page = visit(cnn())
    before = page.locator("#picture").bounding_box()
    x, y = map(box(page, "/stem/relu").bounding_box().get, "xy")
    page.mouse.move(x + 20, y + 10)
    page.mouse.down()
    page.mouse.move(x + 120, y + 60, steps=4)
    page.mouse.up()
    moved = page.locator("#picture").bounding_box()
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((100, 50), abs=2)
    expect(page.locator(".selected")).to_have_count(0)
    page.locator("#zoom-in").click()
    assert page.locator("#picture").bounding_box()["width"] == pytest.approx(
        1.25 * before["width"], abs=3
    )
    page.keyboard.press("0")
    expect(box(page, "logits")).to_be_in_viewport()


@pytest.mark.slow
def test_colour_by_cost(visit):
    page = visit(cnn(dims={"batch": 1, "height": 32, "width": 32}))
    page.locator("#colouring").select_option(label="Colour: MACs")
    expect(box(page, "/stem/conv")).to_contain_text(f"{27_648 / 36_876:.1%}")
    assert fill_of(page, "/stem/conv") == swatch(page, "from 20%") != fill_of(page, "/stem/relu")


@pytest.mark.slow
def test_colour_by_support(visit):
    page = visit(cnn(), keep=["Relu", ("Conv", lambda node: node.op.strides == (1, 1))])
    assert (
        fill_of(page, "/stem/conv") == swatch(page, "not supported") != fill_of(page, "/block/conv")
    )
    box(page, "/stem/conv").click()
    expect(page.locator("#details")).to_contain_text("does not meet the condition")


@pytest.mark.slow
def test_colour_by_diff_on_either_side(visit):
    old = cnn(dims={"height": 8, "width": 8})
    new = irfront.lower(irfront.simplify(old))
    changes = irfront.diff(old, new)
    page = visit(new, diff=changes)
    assert fill_of(page, changes.changed[0].new.name) == swatch(page, "changed")
    assert fill_of(page, "AveragePool") == swatch(page, "added")
    page = visit(old, diff=changes)
    assert fill_of(page, "/stem/norm") == swatch(page, "removed") != fill_of(page, "/stem/relu")


@pytest.mark.slow
def test_colour_by_trace(visit):
    body = "[big] a = Mul(x, x) [root] b = Log(x) [after] y = Add(a, b)"
    graph = irfront.load(model(f"(float[2] x) => (y) {{ {body} }}"))
    page = visit(graph, trace=irfront.trace(graph, {"x": np.float32([-1, 300])}))
    assert fill_of(page, "big") == swatch(page, "too large for float16")
    assert fill_of(page, "root") == swatch(page, "the first of those")
    assert fill_of(page, "after") == swatch(page, "NaN or infinity")
    box(page, "big").click()
    expect(page.locator("#details")).to_contain_text("1 to 90000")


@pytest.mark.slow
def test_colour_by_comparison(visit):
    text = "(float[2] x) => (y) { [exact] a = Neg(x) [off] b = Mul(a, w) [after] y = Neg(b) }"
    first, second = (irfront.load(model(text, w=np.float32(w))) for w in (1, 1.05))
    page = visit(second, compare=irfront.compare(first, second))
    assert fill_of(page, "off") == swatch(page, "from 1%") != fill_of(page, "after")
    page.locator("#colouring").select_option(label="Colour: Error")
    assert fill_of(page, "after") == swatch(page, "from 1%") != fill_of(page, "exact")


@pytest.mark.slow
@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "</script><script>alert(1)</script><!--<script> $data 入力",
        "\"'></template><img src=x onerror=alert(1)>&amp;",
    ],
)
def test_names_stay_text(visit, name, inline):
    page = visit(named(name), inline=inline)
    assert crumbs(page) == [name]
    find(page, name)
    if not inline:
        assert re.fullmatch(r"[\w%+*.=&-]+", page.url.partition("#")[2], re.ASCII)
        page.reload()
    expect(page.locator("#details p code")).to_have_text(name)
    expect(page.locator(".selected")).to_contain_text(name)
    assert page.locator("script").count() == 2
    assert page.locator("img, [onload], [onerror]").count() == 0


@pytest.mark.slow
def test_scopes_stay_text(visit):
    scopes = ["<i>a<br>", "<img src=x>"]
    page = visit(chain([f"/{s}/{k}" for n, s in enumerate(scopes) for k in range(40 + n)]))
    find(page, "/<img src=x>/7")
    assert page.locator("img, #breadcrumbs i").count() == 0
    expect(page.locator("#details p code")).to_have_text("/<img src=x>/7")


@pytest.mark.slow
def test_a_graph_without_nodes(visit):
    builder = irfront.Builder()
    page = visit(builder.finish([builder.input("x", irfront.TensorType(np.float32, (2,)))]))
    box(page, "x").click()
    expect(page.locator("#details")).to_contain_text("f32[2]")


def heading(page):
    return page.locator("#details h2")


def node_name(page):
    return page.locator("#details p code")


def encoder(changed=None):
    """Six layers, each with two modules that also compute sizes. One may have another weight."""
    lines, weights = [], {}
    for k in range(12):
        scope = f"/net/layer.{k // 2}/{('attn', 'mlp')[k % 2]}"
        weights[f"w{k}"] = normal(4, 4, seed=k) + (k == changed)
        steps = [f"s{k} = Shape(v{k})", f"a{k}_0 = MatMul(v{k}, w{k})"]
        steps += [f"a{k}_{j + 1} = Relu(a{k}_{j})" for j in range(5)]
        steps.append(f"v{k + 1} = Reshape(a{k}_5, s{k})")
        lines += [f'["{scope}/{j}"] {step}' for j, step in enumerate(steps)]
    body = f"size = Shape(x) v0 = Reshape(x, size) {' '.join(lines)}"
    return irfront.load(model(f"(float[n, 4] x) => (v12) {{ {body} }}", **weights))


def long_branches(factor=2):
    """An If whose branches are too long to be drawn with it. `factor` is in the second."""

    def branch(name, last):
        steps = " ".join(f"{name}{k + 1} = Relu({name}{k})" for k in range(40))
        return f"{name} () => ({name}y) {{ {name}0 = Neg(x) {steps} {last} }}"

    then, other = branch("a", "ay = Neg(a40)"), branch("b", "[scaled] by = Mul(b40, w)")
    choices = " ".join(
        f"[choice{k}] y{k} = If(c) <then_branch = {then}, else_branch = {other}>".replace(
            "w)", "w)" if k == 2 else "x)"
        )
        for k in range(3)
    )
    text = f"(bool c, float[2] x) => (y0, y1, y2) {{ {choices} }}"
    return irfront.load(model(text, w=np.float32(factor)))


@pytest.mark.slow
def test_range_covers_weights_and_says_why_it_is_blank(visit):
    graph = irfront.load(model("(float[2] x) => (y) { [div] y = Div(x, w) }", w=np.float32(9.8e7)))
    page = visit(graph, trace=irfront.trace(graph))
    assert fill_of(page, "div") == swatch(page, "too large for float16")
    expect(page.locator("#details")).to_contain_text("w: 98000000")
    graph = branching()
    page = visit(graph, trace=irfront.trace(graph, {"x": np.float32([1])}))
    expect(page.locator("#key")).to_contain_text("all magnitudes are under 100")


@pytest.mark.slow
def test_a_coloured_box_opens_on_what_coloured_it(visit):
    new = encoder(changed=8)
    page = visit(new, diff=irfront.diff(encoder(), new))
    page.locator(".node.box:has(.badge)").click()
    expect(node_name(page)).to_have_text("/net/layer.4/attn/1")
    assert fill_of(page, "MatMul") == swatch(page, "changed")
    new = long_branches(3)
    page = visit(new, diff=irfront.diff(long_branches(), new))
    box(page, "choice2").click()
    expect(heading(page)).to_have_text("Mul")
    assert fill_of(page, "Mul") == swatch(page, "changed")


@pytest.mark.slow
def test_a_coloured_box_opens_on_the_innermost_cause(visit):
    def nested(factor):
        body = "[scaled] u0_0 = Mul(x, w)"
        for k in range(3):
            body += "".join(f" u{k}_{j + 1} = Relu(u{k}_{j})" for j in range(60))
            body = f"""[if{k}] u{k + 1}_0 = If(c{k}) <
                then_branch = yes () => (u{k}_60) {{ {body} }},
                else_branch = no () => (z{k}) {{ z{k} = Neg(x) }}>"""
        text = f"(bool c0, bool c1, bool c2, float[2] x) => (u3_0) {{ {body} }}"
        return irfront.load(model(text, w=np.float32(factor)))

    new = nested(3)
    page = visit(new, diff=irfront.diff(nested(2), new))
    # The outermost If is drawn with its branches.
    box(page, "if1").click()
    expect(node_name(page)).to_have_text("scaled")


@pytest.mark.slow
@pytest.mark.parametrize("make", [encoder, long_branches, branching])
def test_badges_add_up_and_cover_no_other_box(visit, make):
    graph = make()
    page = visit(graph, keep=["Neg"])
    badges = page.locator(".badge").all_text_contents()
    rest = re.findall(r"(\d+) nodes? without a box", page.locator("#key").inner_text())
    fills = page.locator(".node .outline").evaluate_all("all => all.map(e => e.style.fill)")
    shown = sum(map(int, badges + rest)) if badges else fills.count(swatch(page, "not supported"))
    assert shown == len(list(graph.walk())) - len(graph.find("Neg"))
    assert not page.evaluate("""() => [...document.querySelectorAll(".badge rect")].some((badge) =>
        [...document.querySelectorAll("#picture .node .outline")].some((other) => {
          const [a, b] = [badge.getBBox(), other.getBBox()];
          return other.closest(".node") !== badge.closest(".node") && a.x < b.x + b.width &&
            b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
        }))""")


@pytest.mark.slow
def test_links_and_keys_cross_the_borders_of_subgraphs(visit):
    page = visit(branching())
    find(page, "inner_cos")
    expect(page.locator("#details")).not_to_contain_text(re.compile("input"))
    page.locator("#details").get_by_role("button", name="before").click()
    expect(page.locator("#details").get_by_role("button", name="inner_sin")).to_be_visible()
    steps = "u choice", "n inner_sin", "n inner_cos", "u inner_neg", "u choice", "p before"
    for key, name in map(str.split, (*steps, "n inner_sin")):
        page.keyboard.press(key)
        expect(node_name(page)).to_have_text(name)


@pytest.mark.slow
def test_the_place_is_in_the_url(visit):
    page = visit(encoder())
    start = page.url
    page.locator("#colouring").select_option(label="Colour: MACs")
    find(page, "/net/layer.3/mlp/1")
    page.keyboard.press("u")
    for move, name in [(page.reload, 2), (page.go_back, 1), (page.go_forward, 2)]:
        move()
        expect(node_name(page)).to_have_text(f"/net/layer.3/mlp/{name}")
        expect(page.locator("#key")).to_contain_text("from 20%")
    page.goto(f"{start}#node=/net/layer.5/attn/1")
    expect(page.locator(".selected")).to_contain_text("MatMul")
    page.goto(f"{start}#view=999&node=gone&box=constructor&colour=none")
    expect(page.locator("#summary")).to_be_visible()


@pytest.mark.slow
def test_inline_it_leaves_the_history_and_the_wheel_to_the_notebook(visit):
    frame = visit(cnn(), inline=True)
    page, picture = frame.owner.page, frame.locator("#picture")
    page.evaluate("document.body.style.height = '3000px'")
    expect(page.get_by_text("untrusted notebook")).to_be_hidden()
    before = page.url, page.evaluate("history.length")
    frame.locator("#canvas").hover()
    page.mouse.wheel(0, 30)
    page.wait_for_function("scrollY > 0")
    box(frame, "/stem/relu").click()
    camera = picture.get_attribute("style")
    page.mouse.wheel(0, 30)
    expect(picture).not_to_have_attribute("style", camera)
    frame.locator("#back").click()
    expect(frame.locator("#summary")).to_be_visible()
    assert (page.url, page.evaluate("history.length")) == before
    # What a notebook does to output that it does not trust.
    page.evaluate("document.querySelectorAll('iframe, style').forEach((each) => each.remove())")
    expect(page.get_by_text("untrusted notebook")).to_be_visible()
    expect(page.get_by_alt_text("The graph")).to_be_visible()


@pytest.mark.slow
def test_badges_find_their_boxes_in_a_frame_that_is_laid_out_late(visit):
    page = visit(encoder(), inline=True).owner.page
    inline = irfront.explore(encoder(), keep=["Relu"])._repr_html_()
    page.set_content(f'<div id="cell" hidden>{inline}</div>')
    page.evaluate("document.getElementById('cell').hidden = false")
    expect(page.frame_locator("iframe").locator(".badge rect").first).to_have_attribute(
        "x", re.compile(r"^\d")
    )


@pytest.mark.slow
def test_lists_ports_and_attributes_open(visit):
    inputs = ", ".join(f"float[2] past{k}" for k in range(6))
    text = f"""({inputs}, float[2] spare) => (y) {{
        t0 = Sum(past0, past1, past2, past3, past4, past5)
        {" ".join(f"t{k + 1} = Sin(t{k})" for k in range(120))}
        [labels] y = ai.onnx.ml.LabelEncoder
            <keys_floats = {[k + 0.5 for k in range(50)]}, values_int64s = {list(range(50))}> (t120)
    }}"""
    page = visit(irfront.load(model(text, opset={"": 20, "ai.onnx.ml": 2})), keep=["Sum"])
    details = page.locator("#details")
    assert details.locator("summary").all_inner_texts() == ["Sin 120", "ai.onnx.ml.LabelEncoder 1"]
    details.get_by_text("Sin 120").click()
    details.get_by_role("button", name="112 more").click()
    expect(details.get_by_role("button")).to_have_count(120)
    box(page, "6 x past").click()
    expect(details.locator(".value")).to_have_count(6)
    find(page, "spare")
    expect(details).to_contain_text("unused input")
    find(page, "labels")
    details.locator("summary").first.click()
    assert "30.5, 31.5" in details.inner_text()


@pytest.mark.slow
def test_a_double_click_opens_one_level_and_a_breadcrumb_ends_a_search(visit):
    page = visit(layers(40))
    page.locator(".cluster.box text").first.click()
    for number in range(3):
        page.locator("#picture .node.box", has_text="x layer").nth(number).dblclick()
        assert len(crumbs(page)) == 3
        expect(page.locator(".selected")).to_have_count(0)
        page.keyboard.press("Escape")
    page.locator("#search").fill("relu")
    page.locator("#breadcrumbs button").nth(1).click()
    expect(heading(page)).to_have_text("40 x layer")


@pytest.mark.slow
def test_long_operator_names_widen_nothing(visit):
    text = f"(float[n] x) => (float[n] y) {{ y = com.example.{'SkipSimplified' * 4}(x) }}"
    graph = irfront.load(model(text, opset={"": 20, "com.example": 1}), strict=False)
    page = visit(graph)
    overflows = "e => e.scrollWidth > e.clientWidth"
    assert not page.locator("#panel").evaluate(overflows)
    page.goto("about:blank")
    page.set_content(f'<div style="width:760px">{graph._repr_html_()}</div>')
    table, image = page.locator("table").first.bounding_box(), page.locator("img").bounding_box()
    assert table["x"] + table["width"] <= image["x"] or table["y"] + table["height"] <= image["y"]
    assert image["width"] >= 0.69 * page.locator("img").evaluate("e => e.naturalWidth")


def test_bad_arguments(tmp_path, monkeypatch):
    graph = cnn()
    with pytest.raises(irfront.Error, match="needs a Graph"):
        irfront.explore("model.onnx")
    with pytest.raises(irfront.Error, match=r"result of irfront\.diff"):
        irfront.explore(graph, diff=graph)
    with pytest.raises(irfront.Error, match="of other graphs"):
        irfront.explore(graph, diff=irfront.diff(cnn(), irfront.simplify(cnn())))
    with pytest.raises(irfront.Error, match="another graph"):
        irfront.explore(graph, trace=irfront.trace(cnn()))
    with pytest.raises(irfront.Error, match="the second of the two"):
        irfront.explore(graph, compare=irfront.compare(graph, cnn()))
    with pytest.raises(irfront.FileError, match="cannot write"):
        irfront.explore(graph).save(tmp_path / "no" / "page.html")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(irfront.Error, match=r"irfront\[draw\]"):
        irfront.explore(graph)


@pytest.mark.models
def test_piper_fits_in_ten_megabytes(visit, tmp_path):
    page = visit(irfront.load(zoo.path("piper")))
    assert (tmp_path / "page.html").stat().st_size < 10**7
    find(page, "/dec/ups.1/ConvTranspose")
    assert crumbs(page)[1] == "/dec"
    expect(page.locator("#details")).to_contain_text("f32[128, 64, 16]")
