import jax
import numpy as np
import pytest

import irfront
from tests.mlir.stablehlo.checks import check_model, check_node
from tests.mlir.stablehlo.compilers import xla
from tests.support import graph_of, ints, model, normal

END = 2**63 - 1


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(-3, END, 1), (1, -1, 2), (4, 2, 1), (-END, 100, END), (-1, -END, -1), (100, 1, -3)],
)
def test_slices_are_clamped_at_every_size(start, end, step):
    bounds = {"start": ints(start), "end": ints(end), "axis": ints(0), "step": ints(step)}
    proto = model("(float[n] x) => (float[] y) { y = Slice(x, start, end, axis, step) }", **bounds)
    check_model(proto, *({"x": normal(n)} for n in (0, 2, 7)))


def test_a_symbolic_start_may_have_either_sign():
    proto = model(
        """(float[n] x, float[m] other) => (float[] y) {
            m = Shape(other) start = Sub(m, two) y = Slice(x, start, end)
        }""",
        two=ints(2),
        end=ints(END),
    )
    check_model(proto, *({"x": normal(4), "other": normal(m)} for m in (0, 3, 9)))


def test_a_symbolic_step_of_zero_is_refused():
    proto = model(
        """(float[n] x, float[m] other) => (float[] y) {
            step = Shape(other) y = Slice(x, zero, end, zero, step)
        }""",
        zero=ints(0),
        end=ints(END),
    )
    check_model(proto, *({"x": normal(7), "other": normal(m)} for m in (1, 3)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="requires 1 <= m"):
        xla(irfront.load(proto))({"x": normal(7), "other": normal(0)})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pads_add_and_cut(mode):
    check_node("Pad", normal(4, 5), ints(2, -1, -1, 2), np.float32(7), mode=mode)


def test_sizes_become_data():
    proto = model(
        """(float[m, n] x) => (int64[2] shape, int64[] steps, float[] filled) {
            shape = Shape(x) count = Size(x) steps = Range(count, one, back)
            filled = ConstantOfShape<value = float[1] {2.5}>(shape)
        }""",
        one=np.int64(1),
        back=np.int64(-2),
    )
    check_model(proto, {"x": normal(2, 3)}, {"x": normal(0, 4)})


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("mode", ["reflect", "constant", "edge", "wrap"])
def test_pads_that_are_formulas_in_the_sizes(mode):
    """The amount in front cuts at one size and adds at the other."""
    nodes = f"""n = Shape<start = 1>(x)  minus = Neg(n)  after = Mod(minus, four)
        before = Sub(after, one)  pads = Concat<axis = 0>(before, after)
        y = Pad<mode = "{mode}">(x, pads, "", one)"""
    proto = graph_of(nodes, "float[b, n] x", four=ints(4), one=ints(1))
    check_model(proto, {"x": normal(2, 5)}, {"x": normal(1, 8)})
