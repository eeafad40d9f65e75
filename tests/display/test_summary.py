"""The summary as data, JSON and text."""

import json

import pytest

import irfront
from irfront.display.summary import summarize
from irfront.display.wording import format_bytes, format_count
from tests.display.pictures import branching, cnn, with_unknown_operator
from tests.support import model, normal


def linear(inputs="float[n, 30] x", **options):
    text = f"({inputs}) => (float[n, 20] y) {{ y = MatMul(x, w) }}"
    return irfront.load(model(text, opset=20, w=normal(30, 20)), **options)


def test_text():
    assert str(summarize(linear(dims={"n": 2}))).splitlines() == [
        "test: 1 node, opset 20",
        "",
        "Inputs       x  f32[2, 30]",
        "Outputs      y  f32[2, 20]",
        "Operators    MatMul 1",
        "Parameters   600 (2.34 KiB)",
        "MACs         1,200",
        "Peak memory  400 bytes",
    ]


def test_json_has_numbers_or_formulas():
    data = json.loads(json.dumps(summarize(linear()).as_json()))
    assert data["inputs"] == [{"name": "x", "type": "f32[n, 30]", "has_default": False}]
    assert (data["parameters"], data["parameter_bytes"]) == (600, 2400)
    assert (data["macs"], data["peak_bytes"]) == ("600 * n", "200 * n")


def test_requirements_have_reasons():
    summary = summarize(cnn())
    expected = {"condition": "height >= 1", "reason": 'Conv "/stem/conv"'}
    assert expected in summary.as_json()["requirements"]
    assert 'height >= 1  for Conv "/stem/conv"' in str(summary)


def test_counts_include_subgraphs():
    assert summarize(branching()).operators == dict.fromkeys(["Cos", "Exp", "If", "Neg", "Sin"], 1)


def test_unknown_operators_are_named_and_qualify_the_cost():
    summary = summarize(with_unknown_operator())
    assert summary.unknown_operators == ("acme.Magic",)
    assert "opset 20, acme 2" in str(summary)
    assert "only in part" in str(summary)


def test_defaults_point_to_freezing():
    inputs = "float[n, 30] x, float[30, 20] w"
    assert "freeze_defaults=True" in str(summarize(linear(inputs)))
    assert summarize(linear(inputs, freeze_defaults=True)).hints == ()


def test_long_lists_are_cut_in_text_only():
    inputs = ", ".join(["float[n, 30] x", *(f"float[1] unused{k}" for k in range(99))])
    summary = summarize(linear(inputs))
    assert "... 89 more" in str(summary)
    assert len(summary.as_json()["inputs"]) == 100


def test_wide_characters_keep_columns_aligned():
    text = str(summarize(linear('float[n, 30] x, float[1] "入力"')))
    assert " x     f32[n, 30]\n" in text
    assert " 入力  f32[1]\n" in text


@pytest.mark.parametrize(
    ("count", "as_count", "as_bytes"),
    [
        (1, "1", "1 byte"),
        (999_499, "999 k", "976 KiB"),
        (999_500, "1 M", "976 KiB"),
        (1023 * 1024, "1.05 M", "0.999 MiB"),
        (25_557_032, "25.6 M", "24.4 MiB"),
    ],
)
def test_amounts(count, as_count, as_bytes):
    assert (format_count(count), format_bytes(count)) == (as_count, as_bytes)
