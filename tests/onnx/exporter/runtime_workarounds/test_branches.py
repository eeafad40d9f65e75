import onnx
import pytest

import irfront
from tests.support import assert_same, model, normal, run_ort


@pytest.mark.parametrize(("other", "kept"), [("Cast<to=7>(x)", "Neg"), ("Abs(x)", "If")])
def test_a_branch_of_another_type_that_is_never_taken(other, kept):
    text = f"""(float[2] x) => (y) {{
        y = If(yes) <then_branch = a () => (r) {{ r = Neg(x) }},
                     else_branch = b () => (s) {{ s = {other} }}>
    }}"""
    exported = irfront.to_onnx(irfront.load(model(text, yes=True)))
    onnx.checker.check_model(exported, full_check=True)
    assert [node.op_type for node in exported.graph.node] == [kept]
    assert_same(run_ort(exported, {"x": normal(2)}), [-normal(2)])
