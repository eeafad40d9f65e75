import tracemalloc

import numpy as np
import onnx
import pytest

import irfront
from tests.support import model, normal

LAYERS, WIDTH = 32, 512
WEIGHT_BYTES = 4 * WIDTH**2


@pytest.mark.slow
@pytest.mark.parametrize("form", ["constants", "defaults", "prepared first", "in a branch"])
def test_external_weights_are_not_kept(form, tmp_path):
    layers = range(LAYERS)
    weights = {f"w{k}": normal(WIDTH, WIDTH, seed=k) / np.float32(WIDTH**0.5) for k in layers}
    inputs = "".join(f", float[{WIDTH}, {WIDTH}] {w}" for w in weights if form == "defaults")
    prepare = " ".join(f"v{k} = Neg(w{k})" for k in layers if form == "prepared first")
    body = " ".join(f"t{k + 1} = MatMul(t{k}, {'v' if prepare else 'w'}{k})" for k in layers)
    body = f"{prepare} {body} y = Tanh(t{LAYERS})"
    if form == "in a branch":
        arms = f"then_branch = a() => (y) {{ {body} }}, else_branch = b() => (n) {{ n = Neg(t0) }}"
        body = f"z = If(on) <{arms}>"
    output = "z" if form == "in a branch" else "y"
    proto = model(f"(float[2, {WIDTH}] t0, bool on{inputs}) => ({output}) {{ {body} }}", **weights)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True)
    before = irfront.load(tmp_path / "m.onnx")

    @irfront.rule(irfront.ops.Tanh)
    def wrong(b, node):
        return b.emit(irfront.ops.Softsign(), *node.inputs)

    right, feeds = irfront.simplify(before), {"t0": normal(2, WIDTH), "on": True}
    tracemalloc.start()
    assert irfront.verify(before, right, feeds)
    assert not irfront.verify(before, irfront.rewrite(before, [wrong]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * WEIGHT_BYTES
