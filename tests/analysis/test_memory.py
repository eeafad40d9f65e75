"""Plans are judged by running inside them, and by lifetimes that are worked out here."""

import random

import numpy as np
import pytest

import irfront
from irfront import ops
from irfront.display.summary import Summary
from tests.models import zoo
from tests.support import CNN, assert_same, graph_of, ints, normal, run


def load(nodes, inputs, **weights):
    return irfront.load(graph_of(nodes, inputs, **weights))


def nbytes(value):
    return int(np.prod(value.shape)) * value.dtype.itemsize


def run_in_arena(graph, plan, feeds):
    """Each value is read back from the arena. A fused one is computed when its reader runs."""
    arena = np.full(plan.size, 0xA5, np.uint8)

    def view(value):
        start = plan.offsets[value.name]
        return arena[start : start + nbytes(value)].view(value.dtype).reshape(value.shape)

    def read(value):
        if value.data is not None:
            return value.constant
        return view(value) if value.name in plan.offsets else compute(value.producer)

    def compute(node):
        return np.array(node.op.compute(*(value and read(value) for value in node.inputs)))

    for value in graph.inputs:
        view(value)[...] = feeds[value.name]
    for node in plan.nodes:
        (y,) = node.outputs
        if y.name in plan.offsets:
            view(y)[...] = compute(node)
    return [read(value) for value in graph.outputs]


def check_disjoint(graph, plan):
    """A result may share bytes with a live value only as its view, or in its place."""

    def operands(node, in_place=True):
        in_place &= bool(node.op.traits & (irfront.Trait.ELEMENTWISE | irfront.Trait.RESHAPE))
        for x in (x for x in node.inputs if x and x.data is None):
            is_aligned = in_place and np.prod(x.shape) == np.prod(node.outputs[0].shape)
            yield from (
                [(x, is_aligned)] if x.name in plan.offsets else operands(x.producer, is_aligned)
            )

    def root(value):
        node = value.producer
        is_view = node and irfront.Trait.RESHAPE in node.op.traits
        return root(node.inputs[0]) if is_view and node.inputs[0].name in plan.offsets else value

    def span(value):
        return plan.offsets[value.name], plan.offsets[value.name] + nbytes(value)

    def overlap(a, b):
        return max(span(a)[0], span(b)[0]) < min(span(a)[1], span(b)[1]) and root(a) is not root(b)

    live = {value for value in graph.outputs if value.data is None}
    for node in reversed(plan.nodes):
        stored = [y for y in node.outputs if y and y.name in plan.offsets]
        reads = list(operands(node)) if stored else []
        for y in stored:
            assert span(y)[1] <= plan.size
            assert not any(overlap(y, other) for other in (*live, *stored)), y
            assert all(ok and span(x) == span(y) for x, ok in reads if overlap(x, y)), y
        live = (live - set(stored)) | {x for x, _ in reads}
    assert not any(overlap(a, b) for a in graph.inputs for b in graph.inputs)


def random_graph(seed, count=40):
    rng, b = random.Random(seed), irfront.Builder()
    terms = [irfront.Term(b, b.input(name, irfront.TensorType("float32", (4, 4)))) for name in "xz"]
    steps = [
        lambda x, y: x + y,
        lambda x, y: x.apply(ops.Tanh()),
        lambda x, y: (x @ y).apply(ops.Sin()),
        lambda x, y: x.transpose(1, 0) - x,
        lambda x, y: x.reshape([16]).reshape([4, 4]),
        lambda x, y: x * y.max(1, keepdims=True).apply(ops.Sin()),
        lambda x, y: x.concat(y, y).slice(0, 2, 6),
        lambda x, y: (x < y).where(x, y.cast("float64").cast("float32")),
        lambda x, y: x + x.constant(normal(16)).reshape([4, 4]),
    ]
    for _ in range(count):
        terms.append(rng.choice(steps)(rng.choice(terms[-3:]), rng.choice(terms)))
    return b.finish(term.value for term in (terms[-1], *rng.sample(terms[:-1], 3)))


@pytest.mark.parametrize("share", [0, 0.4])
@pytest.mark.parametrize("alignment", [1, 16, 24])
def test_random_graphs_run_inside_their_arenas(alignment, share):
    for seed in range(8):
        graph, rng = random_graph(seed), random.Random(seed)
        fused = {name for name in graph if rng.random() < share}
        plan = irfront.plan_memory(graph, alignment=alignment, fused=lambda v, f=fused: v.name in f)
        assert all(offset % alignment == 0 for offset in plan.offsets.values())
        assert fused & plan.offsets.keys() <= {v.name for v in (*graph.inputs, *graph.outputs)}
        check_disjoint(graph, plan)
        feeds = {"x": normal(4, 4), "z": normal(4, 4, seed=1)}
        assert_same(run_in_arena(graph, plan, feeds), run(graph, feeds))


def test_views_and_elementwise_results_take_no_room():
    graph = load("a = Relu(x) b = Reshape(a, s) y = Add(b, b)", "float[2, 8] x", s=ints(16))
    plan = irfront.plan_memory(graph)
    assert (plan.size, plan.offsets) == (64, dict.fromkeys("xaby", 0))


def test_a_fused_product_keeps_its_operand_from_being_overwritten():
    graph = load("p = MatMul(x, w) y = Add(p, x)", "float[4, 4] x", w=normal(4, 4))
    plan = irfront.plan_memory(graph, fused=lambda value: value.name == "p")
    assert (plan.size, set(plan.offsets)) == (128, {"x", "y"})


def test_weights_are_dequantized_when_they_are_read():
    b = irfront.Builder()
    x = b.input("x", irfront.TensorType("float32", (1, 64)))
    codes = [b.constant(np.full((64, 64), k), "int8") for k in range(20)]
    wide = [b.emit(ops.DequantizeLinear(), each, b.constant(0.1, "float32")) for each in codes]
    for w in [b.emit(ops.Relu(), each) for each in wide]:
        x = b.emit(ops.MatMul(), x, w)
    graph = b.finish(x)
    plan, cost = irfront.plan_memory(graph), irfront.cost(graph)
    assert plan.nodes == tuple(cost.nodes)
    assert plan.size == 4 * (64 * 64 + 2 * 64)
    assert cost.peak_bytes == 4 * (2 * 64 * 64 + 64)


def test_subgraphs_have_room_of_their_own():
    nodes = """y = If(c) <
        then_branch = t () => (a) { a = MatMul(x, x) }, else_branch = e () => (b) { b = Neg(x) }
    >"""
    plan = irfront.plan_memory(load(nodes, "bool c, float[4, 4] x"))
    outer = {k for name in "xy" for k in range(plan.offsets[name], plan.offsets[name] + 64)}
    inner = {offset for body in plan.subgraphs.values() for offset in body.offsets.values()}
    assert len(inner) == 2
    assert all(offset + 64 <= plan.size and offset not in outer for offset in inner)


def test_a_subgraph_that_two_nodes_run_stays_in_its_room():
    nodes = """y = If(c) <
        then_branch = t () => (a) { a = MatMul(x, x) }, else_branch = e () => (b) { b = Neg(x) }
    >"""
    op, b = load(nodes, "bool c, float[4, 4] x").nodes[0].op, irfront.Builder()
    c = b.input("c", irfront.TensorType("bool", []))
    x = b.input("x", irfront.TensorType("float32", [4, 4]))
    big = b.emit(ops.Tile(), x, b.constant([9, 9], "int64"))
    plan = irfront.plan_memory(b.finish([big, b.emit(op, c, b.emit(op, c, x))]))
    (room,) = (each for each in plan.allocations if not each.names)
    inner = [offset for body in plan.subgraphs.values() for offset in body.offsets.values()]
    assert (room.first, room.last) == (1, 2)
    assert all(room.offset <= offset <= room.offset + room.size - 64 for offset in inner)


@pytest.mark.parametrize(
    ("nodes", "inputs", "message"),
    [
        ("y = Neg(x)", "float[n] x", r'input "x" has no fixed size: it is f32\[n\]; `specialize`'),
        ("[find] y = NonZero(x)", "float[3] x", 'NonZero "find": its result "y" has no fixed size'),
        ("y = Identity(x)", "string[3] x", '"x" has no fixed size'),
        ("y = SequenceConstruct(x)", "float[3] x", '"y" has no fixed size'),
        ("y = Neg(x)", f"float[{2**60}] x", "too large"),
    ],
)
def test_what_has_no_fixed_size_is_refused(nodes, inputs, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.plan_memory(load(nodes, inputs))


@pytest.mark.parametrize("options", [{"alignment": 0}, {"alignment": 1.5}, {"fused": {"y"}}])
def test_bad_options_are_refused(options):
    with pytest.raises(irfront.Error, match="must be"):
        irfront.plan_memory(load("y = Neg(x)", "float[3] x"), **options)


def test_it_shows_itself_and_is_in_the_summary_of_a_static_graph():
    graph = irfront.load(CNN, dims={"batch": 1, "height": 32, "width": 32})
    plan = irfront.plan_memory(graph)
    assert f"{plan.size:,} bytes" in str(plan)
    assert "image/svg+xml" in plan._repr_html_()
    assert Summary(graph).as_json()["arena_bytes"] == plan.size
    assert "Arena" in str(Summary(graph))
    assert Summary(irfront.load(CNN)).as_json()["arena_bytes"] is None


@pytest.mark.slow
def test_ten_thousand_nodes():
    graph = random_graph(0, count=9000)
    plan = irfront.plan_memory(graph)
    assert len(plan.nodes) > 10_000
    assert plan.size <= 1.05 * plan.live_bytes


@pytest.mark.models
@pytest.mark.torch
def test_int8_resnet50():
    graph = irfront.load(zoo.path("resnet50_qdq"), shapes={"pixels": (1, 3, 224, 224)})
    graph = irfront.to_integer(irfront.simplify(graph))
    plan = irfront.plan_memory(graph, fused=lambda value: value.dtype == np.int32)
    check_disjoint(graph, plan)
    assert plan.size <= 2_408_448
