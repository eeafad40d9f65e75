import pytest

import irfront
from irfront import ops
from irfront.passes.rewriter.rules import formula_rule
from tests.ops.plumbing import counting, load, proto_of
from tests.support import assert_same, ints, node_model, op_types, run, run_ort


@pytest.mark.parametrize(
    ("sizes", "body"),
    [
        ("n, 3, 2", "y = Flatten(x)"),
        ("n, 3, 2", "y = Flatten<axis=2>(x)"),
        ("n, 1, 2", "y = Squeeze(x, one)"),
        ("n, 3, 2", "y = Unsqueeze(x, one)"),
        ("n, 3, 2", "z = Unsqueeze(x, zero)  y = Identity(z)"),
    ],
)
def test_a_symbolic_batch_needs_only_reshape(sizes, body):
    proto = proto_of(f"float[{sizes}] x", body, zero=[0], one=[1])
    lowered = irfront.lower(irfront.load(proto), keep=["Reshape"])
    assert op_types(lowered) == ["Reshape"]
    for batch in (0, 1, 4):
        feeds = {"x": counting(batch, *lowered["x"].shape[1:])}
        assert_same(run(lowered, feeds), run_ort(proto, feeds))


def test_minus_one_is_not_used_beside_a_size_that_may_be_zero():
    graph = load("float[n, m, 2] x", "y = Flatten(x)")
    with pytest.raises(irfront.LoweringError):
        irfront.lower(graph, keep=["Reshape"])
    assert run(irfront.lower(graph, keep=irfront.CORE), {"x": counting(0, 3, 2)})[0].shape == (0, 6)


def test_run_time_axes_are_no_reshape():
    graph = load("float[2, 1] x, int64[1] axes", "y = Squeeze(x, axes)")
    with pytest.raises(irfront.LoweringError, match="known only at run time"):
        irfront.lower(graph, keep=["Reshape"])


def test_split_needs_only_slice():
    proto, feeds = node_model("Split", counting(2, 5), ints(2, 3), axis=1, outputs=2, symbolic=True)
    lowered = irfront.lower(irfront.load(proto), keep=["Slice"])
    assert_same(run(lowered, feeds), run_ort(proto, feeds))


@pytest.mark.parametrize(
    "body",
    [
        "y = Flatten<axis=-1>(u)",
        "y = Size(u)",
        "z, y = Split<axis=-1, num_outputs=2>(u)",
        "y = Trilu(u)",
        "y = Tile(u, repeats)",
    ],
)
def test_an_unknown_rank_does_not_stop_lowering(body):
    proto = proto_of("float[n, 2, 5] x", f"u = Squeeze(x)  {body}", repeats=[2, 3])
    feeds = {"x": counting(1, 2, 5)}
    lowered = irfront.lower(irfront.load(proto), keep=irfront.CORE)
    assert_same(run(lowered, feeds), run_ort(proto, feeds))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("symbolic", [False, True])
def test_pad_modes_as_gathers(mode, symbolic):
    proto, feeds = node_model(
        "Pad", counting(3, 5), ints(2, -1, 1, 3), mode=mode, symbolic=symbolic
    )
    lowered = irfront.lower(irfront.load(proto), keep=irfront.CORE - {irfront.ops.Pad})
    assert_same(run(lowered, feeds), run_ort(proto, feeds))


def test_a_constant_pad_is_no_gather():
    graph = load("float[3] x", "y = Pad(x, pads)", pads=[1, 1])
    with pytest.raises(irfront.LoweringError):
        irfront.lower(graph, keep=["Gather"])


def test_a_constant_node_becomes_a_value():
    b = irfront.Builder()
    graph = irfront.rewrite(
        b.finish(b.emit(ops.Constant(value_ints=(3, 4)))), [formula_rule(ops.Constant)]
    )
    assert (graph.nodes, graph.outputs[0].constant.tolist()) == ((), [3, 4])
