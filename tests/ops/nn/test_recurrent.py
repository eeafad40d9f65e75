"""RNN, GRU and LSTM: their kernels, old versions and lowerings."""

import ml_dtypes
import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import assert_same, check_node, node_model, normal, op_types, run, run_ort

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 5
LENGTHS = np.int32([2, 0, 4])
CLOSE = {"rtol": 1e-4, "atol": 1e-5}
WITHOUT_LOOP = irfront.CORE - {ops.Loop}

each_layer = pytest.mark.parametrize("layer", GATES)


def operands(layer, *, length=4, batch=3, directions=2, lengths=None):
    """Every input of the layer."""
    rows, state = GATES[layer] * HIDDEN, (directions, batch, HIDDEN)
    weights = [normal(directions, *shape) / 2 for shape in [(rows, 2), (rows, HIDDEN), (2 * rows,)]]
    cell = [normal(*state, seed=1) * 2, normal(directions, 3 * HIDDEN) / 2]
    return [normal(length, batch, 2), *weights, lengths, normal(*state), *cell * (layer == "LSTM")]


def settings(layer, **others):
    outputs = 3 if layer == "LSTM" else 2
    return {"hidden_size": HIDDEN, "direction": "bidirectional", "outputs": outputs} | others


def judged(layer, inputs, **options):
    return run_ort(*node_model(layer, *inputs, **settings(layer, **options)))


@each_layer
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_directions_and_lengths(layer, direction, lengths):
    inputs = operands(layer, directions=1 + (direction == "bidirectional"), lengths=lengths)
    check_node(layer, *inputs, fed=8, **settings(layer, direction=direction), **CLOSE)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        ("RNN", {"clip": 0.5}),
        ("GRU", {"clip": 0.5}),
        ("GRU", {"clip": 0.5, "linear_before_reset": 1}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
    ],
)
@pytest.mark.parametrize("given", [3, 6, 8])
def test_modes_with_and_without_optional_inputs(layer, options, given):
    check_node(layer, *operands(layer)[:given], **settings(layer, **options), **CLOSE)


@pytest.mark.parametrize(
    ("layer", "names"),
    [
        ("RNN", "Softplus LeakyRelu"),
        ("RNN", "Elu Affine"),
        ("GRU", "HardSigmoid Relu Softsign ScaledTanh"),
        ("LSTM", "hardsigmoid Softsign ThresholdedRelu Sigmoid Affine ScaledTanh"),
    ],
)
def test_functions_take_only_the_parameters_that_they_use(layer, names):
    parameters = {"activation_alpha": [0.3, 0.1, 0.6, 0.8], "activation_beta": [0.4, 0.2, 0.7]}
    options = settings(layer, activations=names.split(), **parameters)
    check_node(layer, *operands(layer), **options, **CLOSE)


def test_missing_parameters_take_their_operators_defaults():
    names = ["HardSigmoid", "LeakyRelu", "ThresholdedRelu", "Sigmoid", "Affine", "Elu"]
    stated = {"activation_alpha": [0.2, 0.01, 1.0, 1.0, 1.0], "activation_beta": [0.5, 0.0]}
    inputs = operands("LSTM")
    expected = judged("LSTM", inputs, activations=names, **stated)
    check_node("LSTM", *inputs, expected=expected, **settings("LSTM", activations=names), **CLOSE)


@each_layer
def test_batch_first(layer):
    inputs = operands(layer, lengths=LENGTHS)
    y, *states = judged(layer, inputs)
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    inputs = [x.swapaxes(0, 1) if k in (0, 5, 6) else x for k, x in enumerate(inputs)]
    graph = check_node(layer, *inputs, expected=expected, **settings(layer, layout=1), **CLOSE)
    assert_same(run_ort(irfront.to_onnx(graph), {"x0": inputs[0]}), expected, **CLOSE)


@each_layer
@pytest.mark.parametrize(("length", "batch"), [(0, 3), (4, 0)])
def test_empty_input(layer, length, batch):
    state = np.zeros((2, batch, HIDDEN), np.float32)
    y = np.zeros((length, *state.shape), np.float32)
    expected = [y, state, state][: settings(layer)["outputs"]]
    inputs = operands(layer, length=length, batch=batch)
    graph = check_node(layer, *inputs, expected=expected, **settings(layer))
    exported = irfront.to_onnx(irfront.lower(graph, keep=irfront.CORE))
    assert_same(run_ort(exported, {"x0": inputs[0]}), expected)


@each_layer
@pytest.mark.parametrize(
    ("dtype", "rtol"), [(np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7), (np.float64, 1e-4)]
)
def test_other_precisions_round_only_the_results(layer, dtype, rtol):
    inputs = [x if x is None else x.astype(dtype) for x in operands(layer)]
    exact = judged(layer, [x if x is None else x.astype(np.float32) for x in inputs])
    expected = [result.astype(dtype) for result in exact]
    check_node(layer, *inputs, expected=expected, rtol=rtol, atol=1e-5, **settings(layer))


@pytest.mark.parametrize("keep", [None, irfront.CORE, WITHOUT_LOOP])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_omitted_outputs_keep_their_positions(position, keep):
    inputs = operands("LSTM", lengths=LENGTHS)
    proto, feeds = node_model("LSTM", *inputs, **settings("LSTM"))
    for other in sorted({0, 1, 2} - {position}, reverse=True):
        proto.graph.node[0].output[other] = ""
        del proto.graph.output[other]
    graph = irfront.lower(irfront.load(proto), keep=keep)
    assert_same(run(graph, feeds), [judged("LSTM", inputs)[position]], **CLOSE)


@each_layer
@pytest.mark.parametrize("opset", [1, 3, 7, 14])
def test_old_versions(layer, opset):
    inputs = operands(layer, directions=1)
    old = {"output_sequence": 1} if opset < 7 else {}
    expected = judged(layer, inputs, direction="forward")
    options = {"opset": opset, "outputs": len(expected), "lowers": False}
    check_node(layer, *inputs, expected=expected, **options, **old, **CLOSE)


def test_types_and_one_spelling():
    inputs = operands("RNN", directions=1)[:3]
    graph = irfront.load(node_model("RNN", *inputs, outputs=2, symbolic=True)[0])
    assert [str(y.type) for y in graph.outputs] == ["f32[x0_0, 1, x0_1, 5]", "f32[1, x0_1, 5]"]
    assert graph.nodes[0].op == ops.RNN(activations=("Tanh",), hidden_size=5)


@each_layer
@pytest.mark.parametrize("keep", [irfront.CORE, WITHOUT_LOOP])
def test_lowered_layers_run_in_onnx_runtime(layer, keep):
    proto, feeds = node_model(layer, *operands(layer, lengths=LENGTHS), fed=8, **settings(layer))
    lowered = irfront.lower(irfront.load(proto), keep=keep)
    assert ("Loop" in op_types(lowered)) == (ops.Loop in keep)
    assert_same(run_ort(irfront.to_onnx(lowered), feeds), run_ort(proto, feeds), **CLOSE)


@pytest.mark.parametrize(("length", "symbolic"), [(4, True), (300, False)])
def test_only_short_constant_lengths_are_unrolled(length, symbolic):
    inputs = operands("RNN", length=length)
    proto, _ = node_model("RNN", *inputs, symbolic=symbolic, **settings("RNN"))
    with pytest.raises(irfront.LoweringError, match="must be pinned to between 1 and 256"):
        irfront.lower(irfront.load(proto), keep=WITHOUT_LOOP)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_size": 4}, "hidden_size is 4, but R has 5 columns"),
        ({"direction": "forward"}, r"must have shape \[1, 15, 2\]"),
        ({"activations": ["Tanh"] * 2}, "must name 4 functions, not 2"),
        ({"activations": ["Gelu"] * 4}, '"Gelu" is none of'),
        ({"clip": -1.0}, "clip must be positive"),
    ],
)
def test_bad_attributes(options, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model("GRU", *operands("GRU"), **settings("GRU", **options))[0])


@pytest.mark.parametrize("length", [-1, 5])
def test_lengths_out_of_range(length):
    inputs = operands("GRU", lengths=np.int32([1, length, 2]))
    with pytest.raises(irfront.Error, match=f"between 0 and 4, but holds {length}"):
        run(*node_model("GRU", *inputs, **settings("GRU")))
