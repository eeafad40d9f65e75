from pathlib import Path

import onnx
import pytest

import irfront
from tests.support import assert_same, model, normal, op_types, run_ort

POOL = model(
    """(float[n, 2, h, 4] x, float[n, 2, h, 4] m) => (y) {
    i = Identity(x) s = Add(i, m) y = GlobalAveragePool(s) }"""
)


@pytest.fixture(autouse=True)
def _model(cli):
    onnx.save(POOL, "pool.onnx")


def test_it_rewrites_no_pool(cli):
    code, out, _ = cli("simplify pool.onnx -o out.onnx --dim h=4")
    assert (code, out.split("\n")[0]) == (0, "3 nodes -> 2")
    assert op_types(irfront.load("out.onnx")) == ["Add", "GlobalAveragePool"]
    feeds = {"x": normal(3, 2, 4, 4), "m": normal(3, 2, 4, 4, seed=1)}
    assert_same(run_ort("out.onnx", feeds), run_ort(POOL, feeds))


@pytest.mark.parametrize("command", ["simplify", "lower --simplify"])
def test_a_rule_that_remarks_names_can_be_skipped(cli, command):
    line = f"{command} pool.onnx -o out.onnx --no-verify"
    rule = cli(f"{line} --remarks").out.split("Applied\n")[1].split()[0]
    assert cli(f"{line} --skip {rule}").code == 0
    assert irfront.load("out.onnx").find("Identity")
    code, _, err = cli(f"{line} --skip identity")
    assert (code, rule in err) == (2, True)


def test_remarks_are_printed_when_lowering_fails(cli):
    code, out, _ = cli("lower pool.onnx -o out.onnx --keep Add --remarks")
    assert (code, "on GlobalAveragePool" in out) == (3, True)


def test_a_wrong_result_is_not_written(cli, monkeypatch):
    wrong = irfront.formula(irfront.ops.Add)(lambda op, a, b: a - b)
    monkeypatch.setattr(irfront, "simplify", lambda graph, skip: irfront.rewrite(graph, wrong))
    assert cli("simplify pool.onnx -o out.onnx").code == 1
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ("--shape x=1,2,8,4", "--dim n=1 --dim h=8"),
        ("--shape x=n,2,8,4", "--dim h=8"),
        ("--shape x=-1,2,-1,4", None),
        ("--shape x=1,2,8,4 --shape m=1,2,8,4", None),
        ("--shape x=1,2,8,4 --dim n=1 --dim h=8", None),
    ],
)
def test_a_shape_that_leaves_shared_symbols_behind(cli, options, hint):
    code, _, err = cli(f"show pool.onnx {options}")
    assert code == 0
    assert err.endswith(f'in "m". To change every input, use {hint}\n') if hint else not err
