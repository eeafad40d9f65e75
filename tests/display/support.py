"""Models to show, and readers of what is shown that share no code with the display."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import irfront
from irfront import ops
from tests.support import model, normal

EXAMPLES = Path(__file__).parents[2] / "examples"
SVG = "{http://www.w3.org/2000/svg}"


def cnn(**options):
    return irfront.load(EXAMPLES / "cnn.onnxtxt", **options)


def chain(names, properties=lambda name: {}):
    """A Relu with each of these names, one after the other."""
    body = " ".join(f"v{k + 1} = Relu(v{k})" for k in range(len(names)))
    proto = model(f"(float[n] v0) => (float[n] v{len(names)}) {{ {body} }}")
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
        for key, value in properties(name).items():
            node.metadata_props.add(key=key, value=value)
    return irfront.load(proto)


def layers(count=8):
    """`count` layers of two modules with five nodes each."""
    modules = [f"/net/layer.{k}/{module}" for k in range(count) for module in ("attn", "mlp")]
    return chain([f"{module}/relu{k}" for module in modules for k in range(5)])


def pyramid():
    """A text detector as Paddle exports one: a feature pyramid, long symbols and flat names."""
    lines, weights = [], {}

    def emit(op, *inputs, attributes=""):
        name = f"t{len(lines)}"
        lines.append(f'["p2o.{op}.{len(lines)}"] {name} = {op} {attributes} ({", ".join(inputs)})')
        return name

    def conv(x, before, after, kernel=3, stride=1):
        weights[weight := f"w{len(weights)}"] = normal(after, before, kernel, kernel)
        window = f"<pads = {[kernel // 2] * 4}, strides = {[stride] * 2}>"
        return emit("Relu", emit("Conv", x, weight, attributes=window))

    x, channels, levels = conv("x", 3, 8, stride=2), 8, []
    for width, blocks in [(12, 2), (24, 3), (48, 6), (192, 2)]:
        x, channels = conv(x, channels, width, stride=2), width
        for _ in range(blocks):
            x = emit("Add", x, conv(conv(x, width, 8, kernel=1), 8, width))
        levels.append((x, width))
    top = conv(*levels.pop(), 16, kernel=1)
    for level in reversed(levels):
        top = emit("Add", conv(*level, 16, kernel=1), emit("Resize", top, '""', "twice"))
    y = emit("Sigmoid", conv(top, 16, 1))
    text = f"(float[n, 3, h, w] x) => ({y}) {{ {' '.join(lines)} }}"
    proto = model(text, twice=np.float32([1, 1, 2, 2]), **weights)
    dims = proto.graph.input[0].type.tensor_type.shape.dim
    for number, axis in enumerate((0, 2, 3)):
        dims[axis].dim_param = f"p2o.DynamicDimension.{number}"
    return irfront.load(proto)


def named(name):
    """One Relu, where the graph, its producer, the node, the input and its size have this name."""
    proto = model("(float[n] x) => (float[n] y) { y = Relu(x) }")
    proto.producer_name = proto.graph.name = proto.graph.node[0].name = name
    proto.graph.node[0].input[0] = proto.graph.input[0].name = name
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    proto.metadata_props.add(key=name, value=name)
    proto.graph.node[0].doc_string = name
    return irfront.load(proto)


def branching():
    text = """(bool c, float[n] x) => (float[n] y) {
        [before] e = Exp(x)
        [choice] y = If(c) <
            then_branch = yes () => (float[n] a) { [inner_sin] a = Sin(e) },
            else_branch = no () => (float[n] b) { [inner_cos] t = Cos(e) [inner_neg] b = Neg(t) }
        >
    }"""
    return irfront.load(model(text))


def with_unknown_operator():
    text = "(float[n] x) => (float[] y) { [magic] t = acme.Magic <level = 3> (x) y = Relu(t) }"
    proto = model(text, opset={"": 20, "acme": 2})
    proto.graph.value_info.add(name="t").type.tensor_type.elem_type = 1
    return irfront.load(proto, strict=False)


def dense(count, reach):
    """Each node sums the results of the `reach` nodes before it."""
    builder = irfront.Builder()
    values = [builder.input("x", irfront.TensorType(np.float32, ("n",)))]
    for _ in range(count):
        values.append(builder.emit(ops.Sum(), *values[-reach:]))
    return builder.finish([values[-1]])


class Picture:
    """An SVG as an XML parser reads it. `boxes` has the lines of each box, by its first line,
    and `lines` by its tooltip."""

    def __init__(self, drawing):
        root = ElementTree.fromstring(getattr(drawing, "svg", drawing))
        self.tags = {element.tag.removeprefix(SVG) for element in root.iter()}
        self.texts = _texts(root)
        self.tooltips = [title.text for title in root.iter(f"{SVG}title")]
        groups = {"node": [], "edge": [], "cluster": []}
        for group in root.iter(f"{SVG}g"):
            groups.get(group.get("class"), []).append(group)
        self.titles = [_texts(box)[0] for box in groups["node"]]
        self.boxes = {_texts(box)[0]: _texts(box)[1:] for box in groups["node"]}
        self.lines = {box.findtext(f"{SVG}title"): _texts(box) for box in groups["node"]}
        self.fills = {_texts(box)[0]: _outline(box).get("fill") for box in groups["node"]}
        # Old versions of Graphviz write the boxes of clusters in an order that varies.
        self.marked = sorted(
            box.find(f"{SVG}title").text
            for box in groups["node"]
            if _outline(box).get("stroke-width") == "3"
        )
        self.edges = list(map(_texts, groups["edge"]))
        self.clusters = [_texts(cluster)[0] for cluster in groups["cluster"]]


def _texts(element):
    return [text.text.replace("\xa0", " ").strip() for text in element.iter(f"{SVG}text")]


def _outline(box):
    return next(shape for shape in box if shape.tag in (f"{SVG}path", f"{SVG}polygon"))


class Page(HTMLParser):
    """What a notebook shows of an object: its `text`, `tags` and `pictures`."""

    def __init__(self, shown):
        super().__init__()
        self.html = shown._repr_html_()
        self.tags, self.pictures, self._pieces = set(), [], []
        self.feed(self.html)
        self.text = " ".join(" ".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            source = dict(attrs)["src"].removeprefix("data:image/svg+xml;base64,")
            self.pictures.append(Picture(base64.b64decode(source, validate=True)))

    def handle_data(self, data):
        self._pieces.append(data)
