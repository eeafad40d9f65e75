import numpy as np
import pytest

import irfront
from tests.support import assert_same, check_node, graph_of, ints, node_model, normal, run

f32 = np.float32
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
BINARY |= {"Pow": np.power, "Less": np.less, "Greater": np.greater}


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("opset", [1, 6])
def test_the_second_operand_starts_at_axis(op, opset):
    a, b = abs(normal(2, 3, 3, 3)), normal(3, 3)
    expected = [BINARY[op](a, b[:, :, None])]
    check_node(op, a, b, fed=2, opset=opset, broadcast=1, axis=1, expected=expected)


@pytest.mark.parametrize(
    ("op", "function"),
    [("And", np.logical_and), ("Or", np.logical_or), ("Xor", np.not_equal), ("Equal", np.equal)],
)
def test_logic_broadcasts_from_axis(op, function):
    a, b = normal(4, 4) > 0, np.array([True, False, False, True])
    check_node(op, a, b, opset=1, broadcast=1, axis=0, expected=[function(a, b[:, None])])


@pytest.mark.parametrize(
    ("shape", "attributes"), [((3,), {}), ((3,), {"axis": -1}), ((1, 1), {"axis": 1}), ((), {})]
)
def test_trailing_and_single_operands(shape, attributes):
    a, b = normal(3, 3), normal(*shape)
    check_node("Add", a, b, opset=6, broadcast=1, expected=[a + b], **attributes)


def test_an_axis_that_leaves_no_room():
    proto, _ = node_model("Add", normal(2, 3), normal(3), opset=6, broadcast=1, axis=2)
    with pytest.raises(irfront.Error, match="do not fit into rank 2"):
        irfront.load(proto)


def test_slopes_ran_along_the_channels():
    x, slope = normal(2, 3, 3), f32([1, 2, 3])
    expected = [np.where(x < 0, x * slope[:, None], x)]
    check_node("PRelu", x, slope, fed=2, opset=6, expected=expected)
    check_node("PRelu", x, slope, fed=2, opset=7)


@pytest.mark.parametrize("bounds", [{}, {"min": -0.5}, {"max": 0.5}, {"min": -0.5, "max": 0.25}])
@pytest.mark.parametrize("opset", [1, 6, 10])
def test_bounds_were_attributes(bounds, opset):
    x = normal(9)
    expected = [np.clip(x, bounds.get("min", -9), bounds.get("max", 9))]
    check_node("Clip", x, opset=opset, expected=expected, **bounds)


@pytest.mark.parametrize("bounds", [{"min": 0.0}, {"max": float(np.finfo(np.float32).max)}])
def test_the_old_default_bounds_make_infinities_finite(bounds):
    check_node("Clip", f32([-np.inf, 1, np.inf]), opset=6, **bounds)


def test_a_bound_beyond_half_precision():
    x = np.float16([-3, 60000])
    check_node("Clip", x, opset=6, min=0.0, max=1e30, expected=[np.float16([0, 60000])])


def test_the_target_type_was_a_name():
    check_node("Cast", f32([1.5]), opset=1, to="INT64", expected=[ints(1)])
    with pytest.raises(irfront.Error, match='did you mean "FLOAT"'):
        irfront.load(node_model("Cast", f32([1]), opset=1, to="FLOT")[0])


def test_erf_took_integers():
    check_node("Erf", ints(-9, -1, 0, 9), opset=9, expected=[ints(-1, 0, 0, 1)])


def test_selu_had_shorter_constants():
    expected = [f32([1.0507 * 1.6732 * np.expm1(-1)])]
    check_node("Selu", f32([-1]), opset=1, consumed_inputs=[0], expected=expected, rtol=1e-6)


def test_an_old_operator_may_end_in_omitted_inputs():
    proto = graph_of('y = Add<broadcast = 1, axis = 0>(x, x, "")', "float[2] x", opset=6)
    assert_same(run(proto, {"x": np.float32([1, 2])}), [np.float32([2, 4])])
