import math
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import irfront
import irfront.onnx.backend
from examples.c_backend import Executable
from irfront import Builder, TensorType, ops
from irfront.verification.backend.isolation import IsolatedBackend, onnxruntime_backend
from tests.support import CNN, assert_same, model, normal, op_types, run_ort
from tests.verification.faults import FAULTS, miscompiles, onnxruntime, truncates

LEAKY = FAULTS["relu leaks"].backend


def chain(length, special):
    """Cheap nodes, with `special` ones two thirds of the way along."""
    b = Builder()
    x = b.input("x", TensorType("float32", ["n", 6]))
    for k in range(length):
        x = b.emit(ops.Mul(), x, b.constant(-1, "float32"))
        if k == 2 * length // 3:
            x = special(b, x)
    return b.finish(x)


class Counted:
    def __init__(self, backend):
        self.backend, self.compilations = backend, 0

    def __call__(self, graph):
        self.compilations += 1
        return self.backend(graph)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [onnxruntime, Executable, irfront.onnx.backend])
def test_a_right_backend_passes_with_one_compilation(backend):
    backend = Counted(backend) if callable(backend) else backend
    report = irfront.verify_backend(irfront.load(CNN), backend)
    assert report and report.reproducer is None and len(report.trials) > 3
    assert getattr(backend, "compilations", 1) == 1


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("length", [16, 512])
def test_a_wrong_node_is_found_in_logarithmic_time(length):
    backend = Counted(LEAKY)
    graph = chain(length, lambda b, x: b.emit_many(ops.Relu(), x, outputs=1, name="act")[0])
    report = irfront.verify_backend(graph, backend)
    assert not report and 'Relu "act", from "act"' in str(report)
    assert op_types(report.reproducer.graph) == ["Relu"]
    assert backend.compilations <= math.log2(length) + 10
    assert sum(feed.size for feed in report.reproducer.feeds.values()) <= 6


def test_a_bad_fusion_needs_both_nodes_even_with_others_between_them():
    def special(b, x):
        total = b.emit(ops.Add(), x, x)
        aside = b.emit(ops.Tanh(), b.emit(ops.Sin(), x))
        return b.emit(ops.Sub(), b.emit(ops.Relu(), total), aside)

    report = irfront.verify_backend(
        chain(40, special), FAULTS["a fused add loses its relu"].backend
    )
    assert op_types(report.reproducer.graph) == ["Add", "Relu"]


def test_a_fault_that_needs_a_large_size_keeps_it():
    graph = irfront.load(model("(float[n, m] x) => (float[n, m] y) { t = Tanh(x) y = Softmax(t) }"))
    report = irfront.verify_backend(graph, FAULTS["softmax sees 128 columns"].backend)
    ((rows, columns),) = (feed.shape for feed in report.reproducer.feeds.values())
    assert (op_types(report.reproducer.graph), rows) == (["Softmax"], 1)
    assert 128 < columns <= 162


def test_an_exception_is_a_finding():
    report = irfront.verify_backend(irfront.load(CNN), FAULTS["max pool fails when run"].backend)
    assert report.problems == ("the backend raised NotImplementedError: no kernel for MaxPool",)
    assert op_types(report.reproducer.graph) == ["MaxPool"]


@pytest.mark.parametrize(
    "results",
    [lambda x: [], lambda x: x, lambda x: [x.astype(float)], lambda x: [x[0]], lambda x: [None]],
)
def test_results_of_another_form_are_wrong(results):
    graph = irfront.load(model("(float[2, 3] x) => (float[2, 3] y) { y = Identity(x) }"))
    assert not irfront.verify_backend(graph, lambda _: lambda feeds: results(feeds["x"]))


def test_smaller_sizes_do_not_slip_to_another_fault():
    def backend(graph):
        def run(feeds):
            raise ValueError("too short" if len(feeds["x"]) < 9 else f"odd: {len(feeds['x'])}")

        return run

    graph = irfront.load(model("(float[41] x) => (float[41] y) { y = Abs(x) }"))
    reproducer = irfront.verify_backend(graph, backend).reproducer
    assert "odd" in reproducer.problem and 9 <= len(reproducer.feeds["x"]) <= 11


def test_a_fault_that_needs_symbolic_sizes():
    def backend(graph):
        return LEAKY(graph) if graph.symbols else onnxruntime(graph)

    report = irfront.verify_backend(chain(9, lambda b, x: b.emit(ops.Relu(), x)), backend)
    assert op_types(report.reproducer.graph) == ["Relu"]


def test_it_shrinks_into_a_branch():
    text = """(float[4] x, bool flag) => (float[4] y) { y = If(flag) <
        then_branch = t () => (float[4] r) { s = Sin(x) p = Relu(s) r = Neg(p) },
        else_branch = e () => (float[4] q) { q = Abs(x) }> }"""
    report = irfront.verify_backend(irfront.load(model(text)), LEAKY)
    assert op_types(report.reproducer.graph) == ["Relu"]


def test_random_nodes_are_left_out_and_the_rest_is_checked():
    text = "(float[n] x) => (float[n] y) { r = RandomNormalLike(x) s = Add(x, r) y = Relu(s) }"
    graph = irfront.load(model(text))
    report = irfront.verify_backend(graph, onnxruntime)
    assert report and [node.op.op_type for node in report.unchecked] == ["RandomNormalLike"]
    assert op_types(irfront.verify_backend(graph, LEAKY).reproducer.graph) == ["Relu"]


def test_a_dropout_that_does_not_train_is_checked():
    graph = irfront.load(model("(float[n] x) => (float[n] y) { y = Dropout(x) }"))
    report = irfront.verify_backend(graph, onnxruntime)
    assert report and not report.unchecked
    assert not irfront.verify_backend(graph, lambda _: lambda feeds: [feeds["x"] / 2])


def test_quantisers_raise_no_false_alarm_but_one_that_truncates_is_found():
    b = Builder()
    x, scale = b.input("x", TensorType("float32", [64, 64])), b.constant(0.03, "float32")
    for k in range(12):
        x = b.emit(ops.MatMul(), x, b.constant(normal(64, 64, seed=k) / 8))
        x = b.emit(ops.QuantizeLinear(output_dtype="int8"), x, scale)
        x = b.emit(ops.DequantizeLinear(), x, scale)
    graph = b.finish(x)
    by_reciprocal = miscompiles(
        "",
        ops.QuantizeLinear,
        lambda op, x, s: (x * (1 / s)).apply(op, 1) if s.known != 1 else None,
    )
    truncating = miscompiles("", ops.QuantizeLinear, lambda op, x, s: (x / s).floor().apply(op, 1))
    assert irfront.verify_backend(graph, onnxruntime)
    assert irfront.verify_backend(graph, by_reciprocal.backend, {"x": normal(64, 64)})
    report = irfront.verify_backend(graph, truncating.backend)
    assert op_types(report.reproducer.graph) == ["QuantizeLinear"]


def hard_swish_network():
    """As a static quantizer writes it. HardSigmoid(0) is 127.5 steps, and 0 is a common input."""
    weights = {"zero": np.uint8(0), "middle": np.uint8(128), "gate": np.float32(1 / 255)}
    weights |= {"coarse": np.float32(0.15), "fine": np.float32(0.004)}

    def quantized(name, scale="coarse", zero="middle"):
        return f"""{name}q = QuantizeLinear({name}, {scale}, {zero})
            {name}d = DequantizeLinear({name}q, {scale}, {zero})"""

    nodes = [quantized("h0")]
    for k in range(4):
        weights[f"w{k}"] = np.uint8(np.clip(normal(8, 8, 3, 3, seed=k) * 50 + 128, 0, 255))
        nodes += [
            f"f{k} = DequantizeLinear(w{k}, fine, middle) c{k} = Conv<pads=[1,1,1,1]>(h{k}d, f{k})",
            quantized(f"c{k}"),
            f"g{k} = HardSigmoid<alpha=0.16666667>(c{k}d)",
            quantized(f"g{k}", "gate", "zero"),
            f"h{k + 1} = Mul(c{k}d, g{k}d)",
            quantized(f"h{k + 1}"),
        ]
    text = f"(float[1, 8, 12, 12] h0) => (y) {{ {' '.join(nodes)} y = Identity(h4d) }}"
    return irfront.load(model(text, **weights))


def quantizer(scale=0.03):
    text = "(float[4096] x) => (y) { y = QuantizeLinear(x, s, z) }"
    return irfront.load(model(text, s=np.float32(scale), z=np.int8(0)))


def rounding(function):
    return lambda _: lambda feeds: [np.clip(function(feeds["x"]), -128, 127).astype(np.int8)]


def test_a_constant_on_a_tie_may_flip_however_common_it_is():
    by_product = miscompiles(
        "",
        ops.QuantizeLinear,
        lambda op, x, s, z: (x * 255).apply(op, 1, z) if s.known == np.float32(1 / 255) else None,
    )
    graph, feeds = hard_swish_network(), {"h0": normal(1, 8, 12, 12)}
    (exact,), (flipped,) = irfront.run(graph, feeds), by_product.backend(graph)(feeds)
    assert np.any(exact != flipped)
    assert irfront.verify_backend(graph, by_product.backend, feeds)
    assert irfront.verify_backend(graph, onnxruntime_backend, feeds)


def test_one_flip_far_from_a_tie_is_wrong_unless_steps_are_allowed():
    feeds, first = {"x": np.full(4096, 0.3, np.float32)}, np.arange(4096) == 0
    one_off, two_off = (rounding(lambda x, k=k: np.rint(x / 0.03) + k * first) for k in (1, 2))
    assert not irfront.verify_backend(quantizer(), one_off, feeds)
    assert irfront.verify_backend(quantizer(), one_off, feeds, quantization_steps=1)
    assert not irfront.verify_backend(quantizer(), two_off, feeds, quantization_steps=1)


@pytest.mark.parametrize("scale", [0.03, 0.125])
def test_exact_ties_must_round_to_even(scale):
    half_up = rounding(lambda x: np.floor(x / np.float32(scale) + 0.5))
    assert not irfront.verify_backend(quantizer(scale), half_up)
    assert irfront.verify_backend(quantizer(scale), half_up, quantization_steps=1)


def test_steps_are_allowed_in_each_layer_and_add_up():
    graph, feeds = hard_swish_network(), {"h0": normal(1, 8, 12, 12)}
    assert not irfront.verify_backend(graph, truncates, feeds)
    assert irfront.verify_backend(graph, truncates, feeds, quantization_steps=1)


def test_the_users_tolerance_holds_after_a_flip():
    text = "(float[64] x) => (y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    graph = irfront.load(model(text, s=np.float32(0.5), z=np.uint8(0)))
    feeds = {"x": np.float32([25.35, *[100] * 63])}

    def backend(graph):
        """It truncates the first element, and all its floats are 0.5% too small."""
        return lambda feeds: [
            each * np.float32(0.995) if each.dtype == "f4" else each
            for each in truncates(graph)(feeds)
        ]

    assert irfront.verify_backend(graph, backend, feeds, rtol=0.01, atol=0, quantization_steps=1)
    assert not irfront.verify_backend(graph, backend, feeds, quantization_steps=1)


def test_shrinking_keeps_the_dequantizer_of_a_weight():
    text = """(float[2, 8] x) => (y) {
        w = DequantizeLinear(codes, s) t = Tanh(x) p = MatMul(t, w) y = Sin(p)
    }"""
    graph = irfront.load(model(text, codes=np.int8(normal(8, 64) * 30), s=np.float32(0.01)))
    fault = miscompiles("", ops.MatMul, lambda op, a, b: -a.apply(ops.Einsum(equation="ij,jk"), b))
    case = irfront.verify_backend(graph, fault.backend).reproducer.graph
    assert op_types(case) == ["DequantizeLinear", "MatMul"] and len(case.inputs) == 1


@pytest.mark.parametrize(("good_calls", "words"), [(1, "only on a second call"), (3, "several")])
def test_a_fault_that_needs_earlier_calls_is_named(good_calls, words):
    def backend(graph):
        calls = []

        def run(feeds):
            calls.append(irfront.run(graph, feeds))
            return calls[0 if graph.find(ops.Relu) and len(calls) > good_calls else -1]

        return run

    graph = irfront.load(model("(float[8] x) => (y) { s = Sin(x) r = Relu(s) y = Neg(r) }"))
    report = irfront.verify_backend(graph, backend)
    assert not report and words in report.notes[-1] and words in report.reproducer.problem
    assert good_calls > 1 or op_types(report.reproducer.graph) == ["Relu"]


def test_the_reproducer_is_saved_in_onnxs_layout_without_the_rest_of_the_model(tmp_path):
    text = "(float[n, 3] x) => (float[n, 3] y) { s = Mul(x, secret) y = PRelu(s, slope) }"
    proto = model(text, secret=normal(3), slope=normal(1))
    proto.doc_string = proto.graph.node[1].doc_string = "confidential"
    proto.metadata_props.add(key="owner", value="confidential")
    fault = miscompiles("", ops.PRelu, lambda op, x, slope: x * slope)
    data = tmp_path / "test_data_set_0"
    irfront.verify_backend(irfront.load(proto), fault.backend).reproducer.save(tmp_path)
    saved = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [tensor.name for tensor in saved.graph.initializer] == ["slope"]
    assert b"confidential" not in saved.SerializeToString()
    assert sorted(path.name for path in data.iterdir()) == ["input_0.pb", "output_0.pb"]
    x, y = (
        numpy_helper.to_array(onnx.load_tensor(data / f"{k}_0.pb")) for k in ("input", "output")
    )
    assert_same(run_ort(saved, {"s": x}), [y])
    assert np.any(x > 0)


@pytest.mark.slow
def test_what_is_no_backend_is_an_error():
    with pytest.raises(irfront.Error, match="a backend is a function"):
        irfront.verify_backend(irfront.load(CNN), "onnxruntime")
    with pytest.raises(irfront.Error, match=r"cannot load no\.such:backend: ModuleNotFoundError"):
        IsolatedBackend("no.such:backend", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seconds", "nodes", "problem"),
    [
        ("crashes_on_relu", 60, "r = Relu(x) y = Sin(r)", "crashed: Killed"),
        ("hangs_on_relu", 0.5, "y = Relu(x)", "more than 0.5 s"),
    ],
)
def test_in_a_child_process_a_crash_or_a_hang_is_a_finding(name, seconds, nodes, problem):
    graph = irfront.load(model(f"(float[1] x) => (float[1] y) {{ {nodes} }}"))
    with closing(IsolatedBackend(f"tests.verification.faults:{name}", seconds)) as backend:
        report = irfront.verify_backend(graph, backend)
    assert problem in report.problems[0]
    assert op_types(report.reproducer.graph) == ["Relu"]
