"""Operators in the reference model, in forms that the conformance cases and the layers lack."""

import re

import numpy as np
import pytest

import irfront
from tests.mlir.tosa.tools import Compiled, check, check_exact, operations, refusals, side_by_side
from tests.support import assert_same, ints, model, normal

RNG = np.random.default_rng(0)
ARRAYS = {
    "zero": ints(0),
    "one": ints(1),
    "three": ints(3),
    "last": ints(-1),
    "far": ints(-99),
    "end": ints(99),
    "middle": ints(1, 2),
    "flat": ints(6, -1),
    "more": ints(2, 2, 3, 4, 7),
    "pads": ints(0, 1, 2, 0, 1, 0, -1, 3),
    "margins": ints(0, 0, 2, 3, 0, 0, 1, 2),
    "doubled": ints(0, 0, 1, 1, 2, 2, 3),
    "scattered": RNG.integers(-7, 7, (20, 30)),
    "elements": RNG.integers(0, 4, (2, 2, 9, 7)),
    "scales": np.float32([1, 1, 2, 3]),
    "uneven": np.float32([1, 1, 0.6, 1.5]),
}
MOVES = [
    "y = Slice(a, one, end, last, three)",
    "y = Slice(a, last, far, one, last)",
    "y = Reshape(a, flat)",
    "u = Unsqueeze(a, one) y = Concat<axis=1>(u, u)",
    "y = Expand(a, more)",
    "y = Pad(a, pads)",
    'y = Pad<mode="reflect">(a, margins)',
    'y = Pad<mode="edge">(a, margins)',
    "y = Gather<axis=2>(a, doubled)",
    "y = Gather<axis=3>(a, scattered)",
    "y = GatherElements<axis=2>(a, elements)",
    "y = Resize(a, , scales)",
    "y = Resize(a, , uneven)",
    "c = Equal(a, b) y = Where(c, b, a)",
    *(f"y = Cast<to={to}>(a)" for to in (1, 2, 3, 4, 5, 6, 9)),
]
ARITHMETIC = [
    *(f"y = {op}(a, b)" for op in ("Add", "Sub", "Mul", "Max", "Min", "Less", "GreaterOrEqual")),
    "y = Abs(a)",
    "y = Sign(a)",
    "m = ReduceMin<keepdims=0>(b) y = Clip(a, , m)",
    "y = ReduceMax(a, middle)",
    "k = ArgMax<axis=1>(a) y = Cast<to=6>(k)",
    "k = ArgMin<axis=2, select_last_index=1, keepdims=0>(a) y = Cast<to=6>(k)",
    "y = MaxPool<kernel_shape=[2, 3], strides=[3, 2], pads=[1, 0, 0, 1], ceil_mode=1>(a)",
    "y = MaxPool<kernel_shape=[2, 2], dilations=[2, 1]>(a)",
]
INTEGERS = [
    *(f"y = {op}(a, b)" for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    *(f"d = BitwiseOr(b, unit) y = {op}(a, d)" for op in ("Div", "Mod", "Mod<fmod=1>")),
    "c = Cast<to=6>(a) y = CumSum<reverse=1, exclusive=1>(c, three)",
    "y = AveragePool<kernel_shape=[3, 2], pads=[1, 1, 1, 0]>(a)",
]


def case(body, feeds, **arrays):
    """A graph of the `feeds`, with those constants that `body` names."""
    used = {k: v for k, v in (ARRAYS | arrays).items() if re.search(rf"\b{k}[,)]", body)}
    inputs = ", ".join(
        f"{_type_name(x.dtype)}{list(x.shape) or ''} {name}" for name, x in feeds.items()
    )
    return irfront.load(model(f"({inputs}) => (y) {{ {body} }}", **used)), feeds


def _type_name(dtype):
    return "float" if dtype == np.float32 else dtype.name


def numbers(dtype, *shape):
    if np.dtype(dtype).kind in "fb":
        return (
            RNG.integers(-9, 9, shape) / 4 if dtype != "bool" else RNG.random(shape) < 0.5
        ).astype(dtype)
    limits = np.iinfo(dtype)
    return RNG.integers(max(limits.min, -(2**24)), min(limits.max, 2**24), shape, dtype, True)


@pytest.mark.slow
def test_each_type_in_any_layout():
    cases = {}
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "float16", "float32"):
        for body in MOVES + ARITHMETIC + INTEGERS * ("int" in dtype):
            if "int16" in dtype and "Reduce" in body:  # ONNX has none.
                continue
            if dtype == "int32" and "AveragePool" in body:  # Its sums may not fit.
                continue
            stored = [RNG.permutation(4) for _ in "ab"]
            feeds, text = {}, ""
            for name, order in zip("ab", stored, strict=True):
                feeds[f"{name}0"] = numbers(dtype, 2, 3, 4, 7).transpose(order)
                text += f"{name} = Transpose<perm={np.argsort(order).tolist()}>({name}0) "
            cases[f"{dtype} {body}"] = case(text + body, feeds, unit=np.array(1, dtype))
    check_exact(cases)


WINDOWS = [
    ("Conv<group=2, strides=[2, 3], pads=[0, 2, 1, 0]>", (2, 4, 9, 8), (6, 2, 3, 2)),
    ("Conv<group=4, dilations=[2, 1], strides=[4, 1]>", (1, 4, 9, 8), (8, 1, 2, 3)),
    ("Conv<pads=[4, 5], strides=[2]>", (2, 3, 8), (4, 3, 3)),
    ("Conv<group=2, strides=[1, 2, 2]>", (1, 2, 4, 5, 6), (4, 1, 2, 2, 3)),
    ("Conv<dilations=[1, 9000]>", (1, 1, 1, 9003), (2, 1, 1, 2)),
    ("Conv<strides=[1, 9000]>", (1, 1, 1, 9003), (2, 1, 1, 2)),
    ("Conv<pads=[0, 9000, 0, 0]>", (1, 1, 1, 3), (2, 1, 1, 2)),
    (
        "ConvTranspose<strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2]>",
        (2, 3, 4, 5),
        (3, 2, 3, 2),
    ),
    ("ConvTranspose<strides=[2], pads=[3, 0]>", (1, 3, 6), (3, 2, 2)),
    ("ConvTranspose<group=2, dilations=[2, 1], strides=[2, 2]>", (1, 4, 3, 3), (4, 3, 2, 2)),
    ("MatMul", (2, 1, 3, 4), (5, 4, 2)),
    ("MatMul", (4,), (4, 3)),
]


@pytest.mark.slow
def test_products():
    """Quarters add up exactly, in any order."""
    cases = {}
    for op, *shapes in WINDOWS:
        for dtype in ("float32", "float16"):
            x, w = (numbers(dtype, *shape) for shape in shapes)
            cases[f"{dtype} {op} {shapes}"] = case(f"y = {op}(x, w)", {"x": x}, w=w)
        if "Transpose" not in op:
            integer = re.sub("^(Conv|MatMul)", r"\1Integer", op)
            body = f"y = {integer}(x, w, x0, w0)"
            x, w = numbers("uint8", *shapes[0]), numbers("int8", *shapes[1])
            zeros = {"x0": numbers("uint8"), "w0": numbers("int8")}
            cases[f"{body} {shapes}"] = case(body, {"x": x}, w=w, **zeros)
            zeros["w0"] = numbers("int8", w.shape[0 if "Conv" in op else -1])
            if w.ndim != 3 or "Conv" in op:
                cases[f"fed {body} {shapes}"] = case(body, {"x": x, "w": w, **zeros})
    check_exact(cases)


@pytest.mark.slow
def test_quantizers_and_floors_are_exact_beside_a_tie():
    cases = {}
    for scale in (10 ** RNG.uniform(-6, 3, 20)).astype(np.float32):
        ties = (np.arange(-140, 140, dtype=np.float32) + 0.5) * scale
        x = np.concatenate(
            [ties, np.nextafter(ties, 9e9), np.nextafter(ties, -9e9), np.float32([np.inf, -3e38])]
        )
        cases[f"quantize {scale}"] = case(
            "y = QuantizeLinear(x, s, z)", {"x": x}, s=scale, z=np.int8(3)
        )
    n = np.arange(1, 4000, dtype=np.float32)
    cases["quotient"] = case("q = Div(a, b) y = Floor(q)", {"a": 3 * n, "b": n})
    cases["root"] = case("r = Sqrt(a) y = Floor(r)", {"a": n * n})
    check_exact(cases)


@pytest.mark.slow
def test_special_floats():
    special = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-40, 1e30, np.inf, -np.inf, np.nan])
    feeds = {"a": special[:, None], "b": special}
    bodies = [f"y = {op}(a, b)" for op in ("Div", "Pow", "Max", "Min", "LessOrEqual")]
    bodies += [
        f"y = {op}(b)"
        for op in ("Sqrt", "Log", "Reciprocal", "Round", "Relu", "IsNaN", "Sigmoid", "Erf")
    ]
    graph, feeds = side_by_side({body: case(body, feeds) for body in bodies})
    assert_same(Compiled(graph)(feeds), irfront.run(graph, feeds), atol=0)


@pytest.mark.slow
def test_pools_beyond_the_level():
    cases = {}
    for sizes in [(1, 8209), (20011, 2), (300000,), (3, 4, 5)]:
        feeds = {"x": normal(1, 2, *sizes) + 3}
        for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
            cases[f"{op} {sizes}"] = case(f"y = {op}(x)", feeds)
    feeds = {"x": normal(1, 1, 2, 20000) + 3}
    for op in ("AveragePool", "MaxPool"):
        for window in (
            "kernel_shape=[2, 9000], strides=[1, 9000]",
            "kernel_shape=[1, 2], strides=[1, 9000]",
        ):
            cases[f"{op} {window}"] = case(f"y = {op}<{window}>(x)", feeds)
    check(*side_by_side(cases))


def test_a_large_window_becomes_smaller_ones():
    body = "y = MaxPool<kernel_shape=[1, 9000], strides=[1, 9000]>(x)"
    graph, _ = case(body, {"x": np.zeros((1, 1, 1, 18000), np.float32)})
    assert operations(graph).count("max_pool2d") == 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Resize(a, , scales)", ["transpose", "resize", "transpose"]),
        ('y = Pad<mode="reflect">(a, margins)', {"slice", "reverse", "concat"}),
        ("y = GlobalAveragePool(a)", ["reduce_sum", "reduce_sum", "mul"]),
        ("m = ReduceMax(a, last) y = Sub(a, m)", ["reduce_max", "sub"]),
    ],
)
def test_the_operations(body, expected):
    graph, _ = case(body, {"a": normal(2, 3, 4, 7)})
    assert type(expected)(operations(graph)) == expected


@pytest.mark.slow
def test_integers_at_their_limits_wherever_onnx_defines_the_result():
    low, high = -(2**31), 2**31 - 1
    a, b = np.int32([low, high, high, 1, -7, low + 7]), np.int32([-1, -1, low, 3, 2, high])
    feeds = {"a": a, "b": b, "k": np.int32([-6, -1, 0, 5]), "u": np.uint16([65535, 65534, 3])}
    bodies = [
        "y = Mod(a, b)",
        "y = Mod<fmod=1>(a, b)",
        "y = CumSum(a, zero)",
        "y = Gather(a, k)",
        "p = Relu(a) y = PRelu(p, p)",
        "y = Mul(u, u)",
        *(f"y = Cast<to={to}>(a)" for to in (2, 3, 4, 5)),
    ]
    check_exact({body: case(body, feeds) for body in bodies})


@pytest.mark.parametrize("node", ["Mod(c, wide)", "Mod(wide, c)", "Div(c, wide)", "Min(c, wide)"])
def test_a_constant_beyond_int32_is_refused(node):
    body = f"c = Cast<to=7>(a) d = {node} y = Cast<to=6>(d)"
    graph, _ = case(body, {"a": np.int16([7, 100])}, wide=ints(2**32 + 5))
    assert "may not fit in int32" in refusals(graph)[0]
