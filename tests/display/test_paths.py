"""Absolute paths stay out of whatever is made to be shown."""

import json

import numpy as np
import onnx
import pytest

import irfront
from irfront.display.summary import Summary
from irfront.ir import PathCutter
from tests.support import model


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/ann/project/net.py(12): forward", "net.py(12): forward"),
        ("/any/where/weights", "weights"),
        ("/home/Ann O'Neil/my project (v1.2)/best model.pt", "best model.pt"),
        ("/home/ann.lee smith/12:30, run/best.pt", "best.pt"),
        ("/runs/net.onnx (copy)/7/best.pt", "best.pt"),
        ("/runs/net.onnx old copy/secret/best.pt", "best.pt"),
        (r"C:\runs\a.json,v2\my secret\best.pt", "best.pt"),
        ("/runs/train.py using configs/base.yaml", "train.py using configs/base.yaml"),
        ("/home/jürgen/模型/best.pt", "best.pt"),
        ("来自/srv2/run/best.pt", "来自best.pt"),
        ("~/runs/7/best.pt and ~ann/x/last.pt", "best.pt and last.pt"),
        (r"C:\Program Files (x86)\My Tool\net.py", "net.py"),
        ("d:/runs/best.pt", "best.pt"),
        (r"\Users\ann\best.pt", "best.pt"),
        (r"\\server\share\my runs\best.pt", "best.pt"),
        ("//server/share/best.pt", "best.pt"),
        (r"\\?\C:\runs\best.pt \\?\UNC\server\share\last.pt", "best.pt last.pt"),
        ("file:///home/ann/my%20runs/best.pt", "best.pt"),
        ("FILE://server/share/best.pt file:///C:/runs/last.pt", "best.pt last.pt"),
        ("sqlite:////srv/runs/log.db", "sqlite:log.db"),
        ("host:/runs/7/best.pt", "host:best.pt"),
        ("--out=/a/b/c -I/a/b/include", "--out=c -Iinclude"),
        ("/a/b/lib:/c/d/bin", "lib:bin"),
        ("from /a/b/best.pt with a train/test split", "from best.pt with a train/test split"),
        ("from /a/b/run to /c/d/out", "from run to out"),
        ("in /mnt/run/ and /home/ann.", "in ... and ~."),
        ("/home/ann/Conv", "Conv"),
        ("https://example.org/a,/home/ann/x/best.pt", "https://example.org/a,best.pt"),
        (
            'File "/a/b c/net.py", line 3, in f\n  y = x / 2\nFile "C:\\d\\m.py", line 9',
            'File "net.py", line 3, in f\n  y = x / 2\nFile "m.py", line 9',
        ),
        (json.dumps("/a/b/x.py\n/c/d/y.py\nC:\\e\\z.py"), json.dumps("x.py\ny.py\nz.py")),
        (r'{"a": "\/runs\/7\/best", "b": "c\/d"}', r'{"a": "best", "b": "c\/d"}'),
        ("{'a': '/runs/7/best', 'b': 'c/d'}", "{'a': 'best', 'b': 'c/d'}"),
    ],
)
def test_a_path_is_cut_to_its_last_part(text, shown):
    assert PathCutter()(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org/home/ann/best.pt?next=/a/b#c",
        r"https:\/\/example.org\/a\/b",
        "s3://bucket/a/b and www.example.org/a/b",
        "/encoder/layer.0/MatMul, /encoder/layer.0/Add_1_output_0.",
        "runs/7/best.pt ../data/x ./a/b",
        "and/or 1/2/2024 (x - mean)/std/255 a / b / c <b>x</b> y/z",
        ": model.Net/fc: torch.nn.Linear/linear: aten.linear.default",
    ],
)
def test_other_text_stays(text):
    assert PathCutter()(text) == text


def test_the_names_and_scopes_of_the_graph_stay():
    graph = irfront.load(model('(float[2] x) => (y) { ["/net/block.0/act"] y = Relu(x) }'))
    text = "/net/block.0/act in /net/block.0 and/or ~/runs/best.pt, not /net/other/x"
    shown = "/net/block.0/act in /net/block.0 and/or best.pt, not x"
    assert PathCutter(graph.nodes)(text) == shown


def test_nothing_that_is_shown_has_a_path():
    proto = model("(float[2] x) => (y) { t = Relu(x) y = Neg(t) }")
    path = "/home/ann/SECRET project/net.py"
    proto.doc_string = proto.graph.doc_string = proto.graph.name = proto.producer_name = path
    proto.metadata_props.add(key=path, value=path)
    keys = "namespace", "pkg.torch.onnx.name_scopes"
    for node, key, text in zip(proto.graph.node, keys, (path, str([path, "x"])), strict=True):
        node.doc_string = path
        node.metadata_props.add(key=key, value=text)
    graph = irfront.load(proto)
    summary = Summary(graph)
    pages = irfront.explore(graph).html, graph._repr_html_(), graph.nodes[0]._repr_html_()
    for text in (*pages, str(graph), str(summary), json.dumps(summary.as_json())):
        assert "net.py" in text and "SECRET" not in text
    for node in graph.nodes:
        assert "SECRET" not in irfront.draw(graph, around=node, radius=0).dot
    assert graph.nodes[0].origin.doc == path


def test_no_attribute_shows_a_path():
    def load(path):
        text = "(float[2] x) => (float[2] y) { y = com.example.Call(x) }"
        proto = model(text, opset={"": 20, "com.example": 1})
        tensor = onnx.numpy_helper.from_array(np.array([path], object))
        long = path.replace("net.py", "SECRET" * 20 + "/net.py")
        values = path, long, [path] * 20, b"\xff " + path.encode(), tensor
        proto.graph.node[0].attribute.extend(map(onnx.helper.make_attribute, "abcde", values))
        return irfront.load(proto, strict=False)

    old, new = load("/home/SECRET/old/net.py"), load("/home/SECRET/net.py")
    for text in (irfront.explore(new).html, irfront.draw(new).dot, new.nodes[0]._repr_html_()):
        assert "net.py" in text and "SECRET" not in text
    changes = irfront.diff(old, new)
    assert changes.changed
    added = irfront.diff(irfront.load(model("(float[2] x) => (y) { y = Neg(x) }")), new)
    for text in (irfront.explore(new, diff=changes).html, changes, added, new):
        assert "/home" not in str(text)


def test_no_constant_shows_a_path():
    path = np.array(["/home/SECRET/net.py"], object)
    graph = irfront.load(model("(string[1] x) => (y) { y = StringConcat(x, p) }", p=path))
    for text in (str(graph), irfront.explore(graph).html, graph["p"]._repr_html_()):
        assert "net.py" in text and "SECRET" not in text


@pytest.mark.parametrize(
    "text",
    [r"\d+/\d+/\d+", "[^/]+/[^/]+", "/[a-zA-Z]+/", r"(?i:\bfoo\b)", r"[/.,]\s+", "/s", "/m/09x0r"],
)
def test_patterns_and_tokens_are_listed_whole(text):
    proto = model(
        "(string[1] x) => (y) { t = StringConcat(x, p) y = RegexFullMatch(t) }",
        p=np.array([text], object),
    )
    proto.graph.node[-1].attribute.append(onnx.helper.make_attribute("pattern", text))
    assert str(irfront.load(proto)).count(json.dumps(text)) == 2
