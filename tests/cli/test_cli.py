import gc
import json
import os
import pty
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer

import irfront
from irfront.cli import app
from irfront.passes.lowering import lowering
from irfront.passes.rewriter.rules import formula
from tests.display.support import branching
from tests.support import CNN, assert_same, model, normal, op_types, run_ort


@pytest.mark.parametrize("pins", ["--dim height=32 --dim width=16", "--shape pixels=n,3,32,16"])
def test_lower_says_what_it_rewrote_and_writes_a_valid_file(cli, pins):
    code, out, _ = cli(f"lower CNN -o out.onnx {pins}")
    assert code == 0
    assert 'GlobalAveragePool "/head/pool" -> AveragePool(kernel_shape=(8, 4))' in out
    assert "The results agree" in out
    onnx.checker.check_model("out.onnx", full_check=True)
    feeds = {"pixels": normal(2, 3, 32, 16)}
    original = onnx.parser.parse_model(CNN.read_text())
    assert_same(run_ort("out.onnx", feeds), run_ort(original, feeds), atol=1e-5)


def test_lower_says_which_dims_to_pin(cli):
    assert "--dim width=N\n" in cli("lower CNN -o out.onnx --dim height=8").out


@pytest.mark.slow
def test_lower_to_a_target_at_an_opset(cli):
    assert cli("lower CNN -o out.onnx --keep core,Relu --simplify --fuse --opset 13").code == 0
    graph = irfront.load("out.onnx")
    assert graph.metadata.opsets == {"": 13}
    assert set(op_types(graph)) - {cls.__name__ for cls in irfront.CORE} == {"Relu"}


def test_lower_says_why_it_raised_the_opset_and_how_to_avoid_that(cli):
    text = """(float[4] x) => (float[4] y) {
        s = Div(x, root) e = Erf(s) p = Add(e, one) m = Mul(x, p) y = Mul(m, half) }"""
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    onnx.save(model(text, opset=12, **numbers), "old.onnx")
    out = cli("lower old.onnx -o out.onnx --fuse").out
    assert out[out.index("Raised") :].splitlines()[:4] == [
        "Raised the opset from 12 to 20",
        "  13 is the oldest opset that irfront writes",
        '  Gelu "y": needs opset 20',
        "  to stay at 13, pass --opset 13, which decomposes these nodes",
    ]
    assert "Raised" not in cli("lower old.onnx -o out.onnx --fuse --opset 13").out
    assert irfront.load("out.onnx").metadata.opsets == {"": 13}
    assert "Raised" not in cli("lower out.onnx -o again.onnx").out


@pytest.mark.slow
def test_lower_counts_a_composite_as_one_node(cli):
    irfront.save(irfront.channels_last(irfront.load(CNN)), "last.onnx")
    assert "Conv" not in cli("lower last.onnx -o out.onnx").out
    assert "ChannelsLastConv" in op_types(irfront.load("out.onnx"))


def test_lower_writes_a_wrong_result_only_if_told_to(cli, monkeypatch):
    @formula(irfront.ops.Relu)
    def careless(op, x):
        return abs(x)

    monkeypatch.setattr(
        irfront, "lower", lambda graph, keep: lowering.lower(graph, keep, [careless])
    )
    code, out, err = cli("lower CNN -o out.onnx")
    assert (code, Path("out.onnx").exists()) == (1, False)
    assert "by rule careless" in out
    assert "not written" in err
    assert "unverified" in cli("lower CNN -o out.onnx --no-verify").out
    code, out, _ = cli("verify CNN out.onnx")
    assert code == 1
    assert 'The first value to depart is "activated"' in out
    assert cli("verify CNN CNN").code == 0
    assert cli("diff CNN CNN")[:2] == (0, "no differences\n")
    code, out, _ = cli("diff CNN out.onnx --json")
    assert (code, json.loads(out)["added"][0]) == (1, {"name": "/stem/relu", "op_type": "Abs"})


def test_info_lists_what_a_backend_lacks(cli):
    facts = json.loads(cli("info CNN --json --dim batch=1 --keep Conv,Max,Add").out)
    assert facts["outputs"] == [{"name": "logits", "type": "f32[1, 3]"}]
    assert facts["lacking"]["Relu"] == {"nodes": 2, "reason": None}
    assert "Gemm (1) cannot be lowered" in cli("info CNN --keep Conv").out


@pytest.mark.parametrize("feed", ["x.npy", "pixels=x.npy", "x.npz"])
def test_run_on_files(cli, feed):
    pixels = normal(1, 3, 8, 8)
    np.save("x.npy", pixels)
    np.savez("x.npz", pixels=pixels)
    assert "logits: f32[1, 3]" in cli(f"run CNN --feed {feed} -o y.npz").out
    expected = run_ort(onnx.parser.parse_model(CNN.read_text()), {"pixels": pixels})
    assert_same([np.load("y.npz")["logits"]], expected, atol=1e-5)


def test_run_on_generated_feeds(cli):
    assert "pooled: f32[7, 4, 1, 1]" in cli("run CNN --dim batch=7 --value pooled").out


@pytest.mark.parametrize(
    "line",
    [
        "info unknown.onnx",
        "show unknown.onnx",
        "draw unknown.onnx -o out.svg",
        "explore unknown.onnx -o out.html --keep core --diff CNN",
        "diff unknown.onnx unknown.onnx",
        "lower unknown.onnx -o out.onnx --opaque --no-verify --simplify",
    ],
)
def test_unknown_operators_do_not_stop_a_look(cli, line):
    assert cli(line)[::2] == (0, "")


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("run unknown.onnx", 3, "acme.Glow"),
        ("show nowhere.onnx", 3, "does not exist"),
        ("show CNN --dim hieght=3", 2, 'did you mean "height"'),
        ("show CNN --shape pixels=1,4,8,8", 3, 'Conv "/stem/conv"'),
        ("show CNN --shape pixels=1,3,-8,8", 2, "neither a size nor a name"),
        ("run CNN --value /head/pool", 2, 'a node, which computes "pooled"'),
        ("info CNN --keep Cnov", 2, 'did you mean "Conv"'),
        ("draw CNN -o a.svg --scope /nowhere", 2, "no scope named"),
        ("draw CNN -o a.svg --max-boxes 0", 2, "--max-boxes"),
        ("draw CNN -o a.pdf", 2, "must end in"),
        ("explore CNN -o CNN", 2, "must end in .html"),
        ("verify CNN CNN --rtol nan", 2, "a tolerance is"),
        ("show CNN --dim batch", 2, "NAME=VALUE"),
        ("run CNN --feed cnn.onnxtxt", 3, "not a whole .npy"),
        ("run CNN --feed pixels=none.npy", 3, "cannot read none.npy"),
        ("run CNN -o no/folder.npz", 3, "cannot write"),
        ("lower CNN -o out.onnx --keep Conv,AveragePool", 3, "pin height and width"),
        ("lower CNN -o out.onnx --opset 9", 2, "13"),
        ("lower CNN -o no/folder.onnx", 3, "folder"),
    ],
)
def test_errors_go_to_stderr(cli, line, code, message):
    outcome = cli(line)
    assert outcome.code == code
    assert message in outcome.err


def test_a_hint_that_holds_for_many_nodes_is_printed_once(cli):
    pools = " ".join(f"y{k} = GlobalAveragePool(x)" for k in range(10))
    outputs = ", ".join(f"y{k}" for k in range(10))
    onnx.save(model(f"(float[1, 2, h] x) => ({outputs}) {{ {pools} }}"), "pools.onnx")
    assert cli("lower pools.onnx -o out.onnx").out.count("--dim h=N") == 1


def test_a_value_inside_a_subgraph_is_recognised(cli):
    irfront.save(branching(), "if.onnx")
    assert 'only inside the else_branch of If "choice"' in cli("run if.onnx --value t").err


def test_explore_writes_a_page_with_the_colourings_asked_for(cli):
    np.save("x.npy", normal(1, 3, 8, 8))
    assert cli("explore CNN -o a.html --trace --compare CNN --keep Conv --feed x.npy").code == 0
    page = Path("a.html").read_text(encoding="utf-8")
    assert all(f'"name":"{name}"' in page for name in ("Range", "Error", "Unsupported"))


def test_draw_takes_max_boxes(cli):
    assert cli("draw CNN -o a.dot --max-boxes 3").code == 0
    assert Path("a.dot").read_text().count("id=n") == 3 + 2


def test_value_takes_patterns(cli):
    lines = cli("run CNN --value *ed --value flat").out.splitlines()
    names = ["activated", "reduced", "joined", "pooled", "flat"]
    assert [line.partition(":")[0] for line in lines[-5:]] == names


@pytest.mark.parametrize("command", typer.main.get_command(app).commands)
def test_help_shows_no_python_types(cli, command):
    assert not re.search(r"\{\w+\}|<(list|str|int|float)|\\\[", cli(f"{command} --help").out)


def test_names_stay_text(cli):
    proto = model("(float[1, 1, 2] x) => (y) { y = GlobalAveragePool(x) }")
    proto.graph.name = proto.graph.node[0].name = "[bold]\x1b[2J\n模型"
    onnx.save(proto, "odd.onnx")
    for line in ("info odd.onnx", "show odd.onnx", "lower odd.onnx -o out.onnx"):
        assert r"[bold]\x1b[2J\n模型" in cli(line).out


@pytest.mark.slow
def test_a_terminal_shows_progress():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "irfront", "show", CNN]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True)
    assert b"Loading" in os.read(reader, 2**16)


def test_results_keep_their_type_whatever_the_byte_order_of_a_feed(cli):
    onnx.save(model("(int64[1] x) => (y, z) { y = Identity(x) z = Cast<to=16>(x) }"), "m.onnx")
    np.save("x.npy", np.array([2**40 + 1], ">i8"))
    assert cli("run m.onnx --feed x.npy -o out.npz").code == 0
    with np.load("out.npz") as saved:
        assert_same([saved["y"], saved["z"]], [np.array([2**40 + 1]), np.float32([2**40])])


@pytest.mark.parametrize("file", ["header.npy", "packed.npz", "long" * 100])
def test_a_bad_feed_file_gets_an_error(cli, file):
    np.save("whole.npy", normal(1))
    Path("header.npy").write_bytes(Path("whole.npy").read_bytes().replace(b",), }", b",,   "))
    np.savez_compressed("whole.npz", x=np.arange(5000))
    packed = Path("whole.npz").read_bytes()
    Path("packed.npz").write_bytes(packed[:60] + b"\xff" * 30 + packed[90:])
    outcome = cli(f"run CNN --feed {file}")
    assert outcome.code == 3
    assert file in outcome.err


@pytest.mark.parametrize("lift", ["", "--lift-weights"])
def test_lower_to_stablehlo(cli, lift):
    from tests.mlir.stablehlo.compilers import xla_module  # `make test-floors` has no jax.

    w, bias, x = normal(20, 30), normal(30), normal(2, 20)
    text = "(float[n, 20] x, float[30] bias) => (float[n, 30] y) { y = Gemm(x, w, bias) }"
    onnx.save(model(text, w=w, bias=bias), "dense.onnx")
    outcome = cli(f"lower dense.onnx -o dense.mlir {lift}")
    assert (outcome.code, Path("dense.npz").exists()) == (0, bool(lift))
    weights = np.load("dense.npz").values() if lift else ()
    results = xla_module(Path("dense.mlir").read_text())(x, *weights)
    assert_same(results, [x @ w + bias], atol=1e-5)


def test_lower_to_tosa(cli):
    outcome = cli("lower CNN -o cnn.tosa.mlir --dim batch=1 --dim height=32 --dim width=32")
    assert outcome.code == 0 and "the TOSA text" in outcome.out
    assert '"tosa.conv2d"' in Path("cnn.tosa.mlir").read_text()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("CNN -o out.mlir --opset 17", 2, "no opsets"),
        ("CNN -o out.onnx --lift-weights", 2, ".mlir"),
        ("CNN -o out.tosa.mlir --lift-weights", 2, "StableHLO"),
        ("CNN -o out.tosa.mlir", 3, "pin its sizes"),
        ("unknown.onnx -o out.mlir --opaque --no-verify", 3, "does not know"),
    ],
)
def test_mlir_that_cannot_be_written(cli, line, code, message):
    outcome = cli(f"lower {line}")
    assert outcome.code == code
    assert message in outcome.err
    assert list(Path().glob("out.*")) == []


def test_keep_standard(cli):
    text = "(float[3] x) => (float[3] y) { y = com.microsoft.Gelu(x) }"
    onnx.save(model(text, opset={"": 20, "com.microsoft": 1}), "contrib.onnx")
    assert "Gelu (1) can be lowered" in cli("info contrib.onnx --keep standard").out
    outcome = cli("lower contrib.onnx -o out.onnx --keep standard")
    assert (outcome.code, outcome.err) == (0, "")
    assert "com.microsoft.Gelu" in outcome.out
    assert [(n.domain, n.op_type) for n in onnx.load("out.onnx").graph.node] == [("", "Gelu")]


def test_a_program_that_calls_the_command_keeps_its_state(cli):
    def state():
        collector = gc.get_freeze_count(), gc.isenabled()
        return collector, warnings.showwarning, sys.stdout.errors, sys.stderr.errors

    before = state()
    assert cli("show CNN").code == 0
    assert cli("show missing.onnx").code == 3
    assert state() == before
