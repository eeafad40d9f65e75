"""How the options that commands share are read."""

import onnx
import pytest
import typer

import irfront
from irfront.cli import options
from tests.support import CNN, model


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pixels=1,3,64,32", "1, 3, 64, 32"),
        ("pixels=1x3x64x32", "1, 3, 64, 32"),
        ("1x3x64x32", "1, 3, 64, 32"),
        ("[1,3,64,32]", "1, 3, 64, 32"),
        ("pixels=(1, 3, 64, 32)", "1, 3, 64, 32"),
        ("Nx3xHxW", "N, 3, H, W"),
        ("-1x3x64x-1", "batch, 3, 64, width"),
        ("None,3,None,None", "batch, 3, height, width"),
        ("n*2,3,32*h,8 * w - 1", "2 * n, 3, 32 * h, 8 * w - 1"),
        ("pixels=[-1,3,max_h,idx0]", "batch, 3, max_h, idx0"),
    ],
)
def test_forms_of_a_shape(text, expected):
    assert str(options.load(CNN, [text], None).inputs[0].type) == f"f32[{expected}]"


@pytest.fixture
def pair(tmp_path):
    onnx.save(model("(float[2] a, float[2] b) => (y) { y = Add(a, b) }"), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_minus_one_opens_a_fixed_size_and_a_lone_name_stays_whole(pair):
    assert options.load(pair, ["a=-1", "b=idx0"], None).symbols == ("a_0", "idx0")


def test_a_formula_ties_sizes_together(pair):
    graph = options.load(pair, ["a=2*max_len", "b=n"], ["n=2*max_len"])
    assert graph.symbols == ("max_len",)


def test_a_name_may_have_a_hyphen(pair):
    assert options.load(pair, ["a=dim-1", "b=dim-2"], None).symbols == ("dim-1", "dim-2")


def test_any_other_formula_is_a_name_and_gets_a_warning(pair, capsys):
    assert options.load(pair, ["a=m+n"], None).symbols == ("m+n",)
    assert 'takes "m+n" as the name of one symbol' in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "lower CNN -o o.onnx --convert float32=fp16",
        "lower CNN -o o.onnx --rename pixels=",
        "run CNN --feed pixel=1",
        "explore CNN -o o.html --feed pixels=1",
        "extract CNN -o o.mlir",
    ],
)
def test_a_bad_option_value_exits_with_2(cli, line):
    assert cli(line).code == 2


def test_a_shape_needs_a_name_among_several_inputs(pair):
    with pytest.raises(typer.BadParameter, match='the model has "a", "b"'):
        options.load(pair, ["2"], None)


def test_an_unknown_symbol_lists_the_symbols_and_suggests_shape():
    with pytest.raises(typer.BadParameter) as caught:
        options.load(CNN, None, ["n=1"])
    assert 'The symbols are "batch", "height", "width".' in str(caught.value)
    assert "--shape pixels=batch,3,height,width" in str(caught.value)


def test_an_alias_given_for_a_symbol_leads_to_its_real_name(tmp_path):
    irfront.save(irfront.load(CNN, dims={"height": "unk__12"}), tmp_path / "m.onnx")
    with pytest.raises(typer.BadParameter, match=r'"unk__12" \(shown as H\)'):
        options.load(tmp_path / "m.onnx", None, ["H=1"])


def test_values_are_selected_by_name_or_pattern():
    text = '(float[2] x) => (y) { "t[0]" = Exp(x) t0 = Sin("t[0]") y = Cos(t0) }'
    graph = irfront.load(model(text))
    assert options.value_names(graph, ["y", "t*", "t0"]) == ["y", "t[0]", "t0"]
    assert options.value_names(graph, ["t[0]"]) == ["t[0]"]
    with pytest.raises(irfront.UnknownNameError):
        options.value_names(graph, ["z*"])
