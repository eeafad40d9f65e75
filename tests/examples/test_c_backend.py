"""The example backend against the interpreter, at several sizes."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import irfront
from examples.c_backend import KEEP, Executable
from tests.support import assert_same, ints, model, normal, op_types, run_ort

ROOT = Path(__file__).parents[2]
CNN = ROOT / "examples" / "cnn.onnxtxt"

needs_cc = pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler")

BLOCK = """(int64[batch, seq] tokens, int64[batch, seq] mask) => (y) {
    leading = Shape(tokens)
    length = Gather(leading, one)
    positions = Slice(position_table, zero, length)
    [embed] words = Gather(word_table, tokens)
    x = Add(words, positions)
    normed = LayerNormalization(x, scale, shift)
    qkv = MatMul(normed, projection)
    heads_shape = Concat<axis = 0>(leading, heads)
    split_heads = Reshape(qkv, heads_shape)
    by_head = Transpose<perm = [0, 2, 1, 3]>(split_heads)
    q, k, v = Split<axis = 1, num_outputs = 3>(by_head)
    keys = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(q, keys)
    spread_mask = Unsqueeze(mask, middle)
    visible = Cast<to = 9>(spread_mask)
    masked = Where(visible, scores, hidden)
    attention = Softmax(masked)
    mixed = MatMul(attention, v)
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    model_shape = Shape(x)
    merged = Reshape(by_token, model_shape)
    residual = Add(x, merged)
    wide = MatMul(residual, up)
    activated = Gelu(wide)
    narrow = MatMul(activated, down)
    y = Add(residual, narrow)
}"""


def transformer_block():
    weights = {"word_table": normal(11, 8), "position_table": normal(16, 8)}
    weights |= {"scale": normal(8), "shift": normal(8, seed=1), "projection": normal(8, 24) / 3}
    weights |= {"up": normal(8, 20), "down": normal(20, 8), "hidden": np.float32(-1e9)}
    return model(BLOCK, **weights, zero=ints(0), one=ints(1), heads=ints(6, 4), middle=ints(1, 2))


def tokens(batch, seq):
    rng = np.random.default_rng([batch, seq])
    mask = rng.integers(0, 2, (batch, seq))
    mask[:, 0] = 1
    return {"tokens": rng.integers(-11, 11, (batch, seq)), "mask": mask}


def assert_matches(executable, graph, feeds):
    assert_same(executable(feeds), irfront.run(graph, feeds), of_largest=1e-5)


@pytest.fixture(scope="module")
def block():
    return Executable(irfront.load(transformer_block()))


@needs_cc
@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("shape", [(1, 3, 32, 32), (2, 3, 9, 14), (5, 3, 1, 3), (0, 3, 4, 4)])
def test_a_cnn(shape):
    graph = irfront.load(CNN)
    assert_matches(Executable(graph), graph, {"pixels": normal(*shape)})


@needs_cc
@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(("batch", "seq"), [(1, 1), (1, 16), (2, 5), (7, 3)])
def test_a_transformer_block(block, batch, seq):
    proto, feeds = transformer_block(), tokens(batch, seq)
    assert_matches(block, irfront.load(proto), feeds)
    assert_same(block(feeds), run_ort(proto, feeds), of_largest=1e-5)


@needs_cc
def test_bad_feeds_are_refused(block):
    with pytest.raises(irfront.RunError, match="requires seq <= 16"):
        block(tokens(1, 17))
    with pytest.raises(irfront.RunError, match='an index of Gather "embed" is out of range'):
        block(tokens(1, 2) | {"tokens": np.array([[0, 11]])})
    with pytest.raises(irfront.RunError, match='an index of Gather "embed" is out of range'):
        block(tokens(1, 2) | {"tokens": np.array([[0, -12]])})


@needs_cc
def test_it_runs_inside_the_arena_of_its_plan(block):
    block(tokens(2, 5))
    function = block.programs[2, 5].function
    assert "alloc" not in str(function)
    assert function.plan.size <= irfront.cost(block.programs[2, 5].graph).peak_bytes


@needs_cc
def test_a_symbolic_size_may_broadcast():
    graph = irfront.load(model("(float[m, 2] a, float[n, 2] b) => (y) { y = Sub(a, b) }"))
    executable = Executable(graph)
    for m, n in [(1, 3), (3, 1), (3, 3)]:
        assert_matches(executable, graph, {"a": normal(m, 2), "b": normal(n, 2, seed=1)})


@needs_cc
def test_other_spellings_lower_to_the_kernels():
    text = """(float[n, 4, h, w] x) => (same, mean, backwards, product, counted, size, x) {
        same = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 2>(x, filters)
        pooled = AveragePool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(x)
        mean = ReduceMean<keepdims = 0>(pooled, axes)
        joined = Concat<axis = -1>(x, pooled)
        backwards = Slice(joined, starts, ends, axes, steps)
        product = MatMul(mean, vector)
        size = Size(x)
        counted = Range(two, size, two)
    }"""
    weights = {"filters": normal(6, 2, 3, 2), "vector": normal(4), "two": np.int64(2)}
    weights |= {"axes": ints(-1, 2), "starts": ints(-2, 1), "ends": ints(-(2**63), 99)}
    graph = irfront.load(model(text, **weights, steps=ints(-2, 1)))
    executable = Executable(graph)
    for shape in [(1, 4, 5, 6), (3, 4, 4, 2)]:
        assert_matches(executable, graph, {"x": np.asfortranarray(normal(*shape))})


@needs_cc
def test_expanded_values_are_stored_only_as_outputs():
    text = """(float[2, 1] x) => (wide, flat, padded, also) {
        wide = Expand(x, shape) other = Expand(x, deep) flat = Reshape(other, rest)
        padded = Pad(other, pads) also = Identity(wide)
    }"""
    weights = {"shape": ints(3), "deep": ints(2, 2, 2), "rest": ints(-1)}
    graph = irfront.load(model(text, **weights, pads=ints(0, -1, 1, 2, 0, 0)))
    assert_matches(Executable(graph), graph, {"x": normal(2, 1)})


def test_what_it_cannot_compile_is_explained():
    graph = irfront.load(model("(double[n] x) => (y) { y = Add(x, x) }"))
    with pytest.raises(irfront.LoweringError, match=r"the C backend has no type for f64\[n\]"):
        irfront.lower(graph, KEEP)


def test_the_operators_of_the_block_are_lowered_away():
    lowered = irfront.lower(irfront.load(transformer_block(), dims={"batch": 2, "seq": 5}), KEEP)
    assert not {"LayerNormalization", "Split", "Softmax", "Gelu"} & set(op_types(lowered))


def python(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
@needs_cc
def test_the_command(tmp_path):
    result = python("examples.c_backend", CNN, "--source", tmp_path / "cnn.c")
    assert (result.returncode, result.stdout.count("agrees")) == (0, 3), result.stderr
    assert "int model(" in (tmp_path / "cnn.c").read_text()


def test_it_imports_only_public_names():
    files = (ROOT / "examples" / "c_backend").glob("*.py")
    modules = set()
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules |= {f"{node.module}.{alias.name}" for alias in node.names}
    used = {name.removeprefix("irfront.") for name in modules if name.startswith("irfront.")}
    assert {"ops", "shapes"} <= used <= set(irfront.__all__)


@pytest.mark.slow
def test_it_passes_mypy_strict():
    result = python("mypy", "--strict", "--follow-imports=silent", "-p", "examples.c_backend")
    assert result.returncode == 0, result.stdout
