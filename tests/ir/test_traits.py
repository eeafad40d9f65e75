"""What the operator classes say of themselves is true."""

import ml_dtypes
import numpy as np
import pytest

import irfront
from irfront import Quantization, TensorType, Trait, ops
from irfront.ir.op import signature
from irfront.ops.accelerator.channels_last import FORMS
from tests.support import graph_of, normal

ms = ops.microsoft


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.QuantizeLinear(), "y"),
        (ops.DequantizeLinear(), "x"),
        (ops.QLinearConv(), "x w y"),
        (ops.QLinearMatMul(), "a b y"),
        (ops.accelerator.ChannelsLastQLinearConv(), "x w y"),
        (ms.QuantizeLinear(), "y"),
        (ms.DequantizeLinear(), "x"),
        (ms.QLinearAdd(), "a b y"),
        (ms.QLinearSigmoid(), "x y"),
        (ms.QLinearWhere(), "a b y"),
        (ms.QGemm(), "a b y"),
        (ms.MatMulIntegerToFloat(), "a b"),
        (ms.DynamicQuantizeMatMul(), "b"),
        (ms.QAttention(num_heads=1), "x weights"),
        (ops.Add(), ""),
    ],
)
def test_codes_are_paired_with_the_parameters_named_after_them(op, expected):
    *inputs, y = (
        irfront.Value(name, TensorType("uint8", ())) for name in (*signature(type(op)).inputs, "y")
    )
    found = op.quantized_operands(irfront.Node(op, tuple(inputs), (y,), "node", irfront.Origin()))
    assert [each.codes.name for each in found] == expected.split()
    for each in found:
        stem = each.codes.name.removesuffix("s")
        assert each.scale.name in ("scale", f"{stem}_scale")
        assert each.zero_point.name in ("zero_point", f"{stem}_zero_point")


def test_a_quantization_has_the_axis_and_the_blocks():
    text = "y = DequantizeLinear<axis = -1, block_size = 2>(x, s)"
    graph = irfront.load(graph_of(text, "int8[3, 4] x", s=normal(3, 2)))
    (node,) = graph.nodes
    assert node.op.quantized_operands(node) == [Quantization(graph["x"], graph["s"], None, 1, 2)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::irfront.ModelWarning")
def test_results_that_are_called_copies_or_exact_have_no_new_digits(cases):
    for case in cases:
        if len(case.graph.nodes) != 1:
            continue
        (node,), result = case.graph.nodes, case.expected[0]
        positions = node.op.copied_inputs(node)
        if Trait.EXACT in node.op.traits:
            positions = range(len(node.inputs))
        if positions and isinstance(result, np.ndarray) and result.dtype.kind == "f":
            names = [node.inputs[k].name for k in positions if node.input(k)]
            sources = [np.ravel(each) for each in irfront.run(case.graph, case.feeds, names)]
            allowed = np.abs(np.concatenate([*sources, [0, np.inf]]))
            assert np.isin(np.abs(result[~np.isnan(result)]), allowed).all(), case.name


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "expected"),
    [
        (
            ms.DynamicQuantizeLSTM(),
            "int8",
            (2,),
            ["w w_scale w_zero_point", "r r_scale r_zero_point"],
        ),
        (ms.DynamicQuantizeLSTM(), "int8", (2, 8), []),
        (ms.GatherBlockQuantized(), ml_dtypes.int4, (2, 8), ["data scales zero_points"]),
        (ms.GatherBlockQuantized(), "uint8", (2, 8), []),
        (
            ms.QEmbedLayerNormalization(),
            "uint8",
            (),
            [f"{x}_embedding {x}_scale {x}_zero_point" for x in ("word", "position", "segment")]
            + [f"{x} {x}_scale {x}_zero_point" for x in ("gamma", "beta")],
        ),
    ],
)
def test_quantized_weights_are_listed_if_one_axis_describes_them(op, dtype, shape, expected):
    *inputs, y = (
        irfront.Value(name, TensorType(dtype, shape)) for name in (*signature(type(op)).inputs, "y")
    )
    found = op.quantized_operands(irfront.Node(op, tuple(inputs), (y,), "node", irfront.Origin()))
    assert [f"{q.codes.name} {q.scale.name} {q.zero_point.name}" for q in found] == expected


def test_a_channels_last_operator_has_the_traits_of_its_standard_form():
    assert Trait.CONTRACTION in ops.accelerator.ChannelsLastConv.traits
    for standard, form in FORMS.items():
        assert (form.traits, form.input_roles) == (standard.traits, standard.input_roles)
