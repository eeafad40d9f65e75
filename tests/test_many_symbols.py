"""Work grows with the number of symbols, and no faster."""

import sys
import weakref

import pytest

import irfront
from irfront import ir, symbolic
from irfront.display.summary import Summary
from tests.support import model

FEATURES = {
    "lengths": ("n", "e{k} = Gather(table, x{k})"),
    "batches": ("n{k}", "e{k} = Gather(table, x{k})"),
    "limits": (
        "n",
        """g{k} = Gather(table, x{k})  l{k} = Shape<start = 1>(x{k})
           p{k} = Slice(table, zero, l{k})  e{k} = Add(g{k}, p{k})""",
    ),
    "guards": (
        "n",
        """l{k} = Shape<start = 1>(x{k})  c{k} = Cast<to = 6>(l{k})  d{k} = Cast<to = 7>(c{k})
           t{k} = Concat<axis = 0>(zero, d{k})  r{k} = Reshape(x{k}, t{k})
           e{k} = Gather(table, r{k})""",
    ),
}
STAGES = {
    "load": lambda source, _: irfront.load(source),
    "cost": lambda _, graph: irfront.cost(graph),
    "summary": lambda _, graph: str(Summary(graph)),
    "diff": lambda _, graph: irfront.diff(graph, graph),
    "specialize": lambda _, graph: irfront.specialize(graph, dims={"len0": 2}),
    "convert_types": lambda _, graph: irfront.convert_types(graph, {"float32": "float16"}),
    "lower": lambda _, graph: irfront.lower(graph, keep=irfront.CORE),
    "simplify and export": lambda _, graph: irfront.to_onnx(irfront.simplify(graph)),
}


def recommender(count, kind="lengths"):
    """Each feature is a list of its own length."""
    batch, embed = FEATURES[kind]
    pool = "s{k} = ReduceSum<keepdims = 0>(e{k}, one)"
    inputs = ", ".join(f"int64[{batch}, len{{k}}] x{{k}}".format(k=k) for k in range(count))
    return model(f"""({inputs}) => (y)
        <float[3, 2] table = {{1, 2, 3, 4, 5, 6}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        {" ".join(f"{embed} {pool}".format(k=k) for k in range(count))}
        y = Concat<axis = 1>({", ".join(f"s{k}" for k in range(count))}) }}""")


def calls(stage, count, kind):
    """How often Python enters a function or resumes a generator."""
    source = recommender(count, kind)
    graph, total = irfront.load(source), 0

    def trace(*_):
        nonlocal total
        total += 1

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        STAGES[stage](source, graph)
    finally:
        sys.settrace(earlier)
    return total


SLOW = [
    ("lengths", "summary"),
    ("batches", "load"),
    ("batches", "specialize"),
    ("limits", "load"),
    ("guards", "simplify and export"),
]


@pytest.mark.parametrize(
    ("kind", "stage"),
    [("lengths", stage) for stage in STAGES if stage != "summary"]
    + [pytest.param(*case, marks=pytest.mark.slow) for case in SLOW],
)
def test_work_is_linear(stage, kind):
    assert calls(stage, 140, kind) < 2.3 * calls(stage, 70, kind)


def test_what_was_known_before_a_requirement_is_freed_without_the_collector():
    """Each state holds every earlier requirement, so keeping all takes quadratic memory."""
    facts, (n, m, k) = symbolic.Facts(), map(irfront.Dim, "nmk")
    with ir.collector_paused(), symbolic.using(facts):
        symbolic.require_equal(n, m, "")
        earlier = weakref.ref(facts.checkpoint().known.prover)
        symbolic.require_equal(n, k, "")
        assert earlier() is None


def test_a_peak_too_long_to_write_still_has_its_number():
    graph = irfront.load(recommender(70))
    cost = irfront.cost(graph)
    assert cost.peak_bytes is None
    sizes = dict.fromkeys(graph.symbols, 3)
    # The first Gather adds its f32[3, 3, 2] to all the i64[3, 3] inputs; its ReduceSum frees one.
    assert cost.at(sizes).peak_bytes == 70 * 72 + 72
    facts = Summary(graph).as_json()
    assert facts["peak_bytes"] is None
    assert facts["example"]["peak_bytes"] == 70 * 128 * 8 + 128 * 8


@pytest.mark.slow
def test_macs_too_long_to_write_still_have_their_number():
    inputs = ", ".join(f"float[len{k}, 2] x{k}" for k in range(1001))
    outputs = ", ".join(f"y{k}" for k in range(1001))
    nodes = " ".join(f"y{k} = MatMul(x{k}, w)" for k in range(1001))
    graph = irfront.load(model(f"({inputs}) => ({outputs}) <float[2, 1] w = {{1, 2}}> {{{nodes}}}"))
    cost = irfront.cost(graph)
    assert cost.macs is None
    assert cost.at(dict.fromkeys(graph.symbols, 5)).macs == 1001 * 5 * 2
    assert "MACs" in str(cost)
