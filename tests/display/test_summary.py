"""The summary as data, JSON and text."""

import json
from itertools import pairwise

import numpy as np
import pytest

import irfront
from irfront.display.summary import Summary
from irfront.display.wording import format_bytes, format_count
from tests.display.support import branching, cnn, pyramid, with_unknown_operator
from tests.support import ints, model, normal


def linear(inputs="float[n, 30] x", **options):
    text = f"({inputs}) => (float[n, 20] y) {{ y = MatMul(x, w) }}"
    return irfront.load(model(text, opset=20, w=normal(30, 20)), **options)


def test_text():
    assert str(Summary(linear(dims={"n": 2}))).splitlines() == [
        "test: 1 node, opset 20",
        "",
        "Inputs       x  f32[2, 30]",
        "Outputs      y  f32[2, 20]",
        "Operators    MatMul 1",
        "MACs         1,200",
        "Parameters   600 (2.34 KiB)",
        'Peak memory  400 bytes at MatMul "y"',
        "Arena        400 bytes",
    ]


def test_json_has_numbers_or_formulas():
    data = json.loads(json.dumps(Summary(linear()).as_json()))
    assert data["inputs"] == [{"name": "x", "type": "f32[n, 30]", "has_default": False}]
    assert (data["parameters"], data["parameter_bytes"]) == (600, 2400)
    assert (data["macs"], data["peak_bytes"]) == ("600 * n", "200 * n")


def test_requirements_have_reasons():
    summary = Summary(cnn())
    expected = {"condition": "height >= 1", "reason": 'Conv "/stem/conv"'}
    assert expected in summary.as_json()["requirements"]
    assert "height >= 1" not in str(summary)


def test_counts_include_subgraphs():
    assert Summary(branching()).operators == dict.fromkeys(["Cos", "Exp", "If", "Neg", "Sin"], 1)


def test_unknown_operators_are_named_and_qualify_the_cost():
    summary = Summary(with_unknown_operator())
    assert summary.unknown_operators == ("acme.Magic",)
    assert "opset 20, acme 2" in str(summary)
    assert "Not counted  Relu 1, acme.Magic 1" in str(summary)


def test_defaults_point_to_freezing():
    inputs = "float[n, 30] x, float[30, 20] w"
    assert "freeze_defaults=True" in str(Summary(linear(inputs)))
    assert "freeze_defaults" not in str(Summary(linear(inputs, freeze_defaults=True)))


def test_long_lists_are_cut_in_text_only():
    inputs = ", ".join(["float[n, 30] x", *(f"float[{k}] unused{k}" for k in range(99))])
    summary = Summary(linear(inputs))
    assert "... 89 more" in str(summary)
    assert len(summary.as_json()["inputs"]) == 100


def test_numbered_ports_share_a_row():
    inputs = ", ".join(["float[n, 30] x", *(f"float[n] past_{k}_key" for k in range(30))])
    assert "30 x past_*_key  f32[n]" in str(Summary(linear(inputs)))


def test_cost_leads_with_numbers_and_adds_short_formulas():
    lines = str(irfront.cost(linear())).splitlines()
    assert lines[:2] == ["Cost at      n=1", "MACs         600 = 600 * n"]
    assert str(irfront.cost(linear()).at({"n": 7})).startswith(
        "Cost at      n=7\nMACs         4,200\n"
    )


def test_what_is_uncounted_comes_first():
    assert str(irfront.cost(with_unknown_operator())).startswith("Not counted  Relu 1, acme")


def test_cost_by_operator_and_scope():
    text = str(irfront.cost(cnn(dims={"batch": 1, "height": 32, "width": 32})))
    assert "By operator  Conv >99.9%, Gemm <0.1%" in text
    assert "75.0%  27,648  /stem" in text
    assert "25.0%   9,216  /block" in text


def test_equal_layers_share_a_row_and_unequal_ones_do_not():
    def by_scope(*widths):
        weights = {f"w{k}": np.ones(pair, np.float32) for k, pair in enumerate(pairwise(widths))}
        nodes = (f'["/net/fc.{k}/m"] v{k + 1} = MatMul(v{k}, w{k})' for k in range(3))
        text = f'(float[1, 4] v0) => (y) {{ {" ".join(nodes)} ["/head/m"] y = MatMul(v3, w0) }}'
        return str(irfront.cost(irfront.load(model(text, **weights))))

    assert "75.0%  48  3 x /net/fc.*" in by_scope(4, 4, 4, 4)
    assert "/net/fc.1" in by_scope(4, 4, 5, 4)


def test_the_example_of_a_waveform_is_longer_than_one_frame():
    graph = irfront.load(
        model("(float[b, 1, n] x) => (y) { y = Conv(x, w) }", w=np.ones((1, 1, 400), np.float32))
    )
    assert Summary(graph).as_json()["example"]["macs"] == (16_000 - 399) * 400


def test_the_example_meets_the_requirements():
    text = "(float[b, t] x) => (y) { y = Reshape(x, s) }"
    graph = irfront.load(model(text, s=ints(0, -1, 7)))
    sizes = Summary(graph).as_json()["example"]["sizes"]
    assert (sizes["b"], sizes["t"] % 7) == (1, 0)


@pytest.mark.slow
def test_a_detector_with_generated_names_fits_a_screen():
    graph = pyramid()
    for text in (str(Summary(graph)), str(irfront.cost(graph))):
        assert len(text) < 1500
        assert "N=1, H=224, W=224" in text
        assert text.count("p2o.DynamicDimension.1") == 1
        assert "6 x convolution block at 1/16" in text


def test_text_stays_short_whatever_the_model_holds():
    sizes = [", ".join(f"a_long_symbol_{k}_{axis}" for axis in range(3)) for k in range(12)]
    inputs = ", ".join(f"float[{each}] {'x' * 80}{k}" for k, each in enumerate(sizes))
    body = " ".join(f"{'y' * 80}{k} = NonZero({'x' * 80}{k})" for k in range(12))
    proto = model(f"({inputs}) => ({', '.join('y' * 80 + str(k) for k in range(12))}) {{ {body} }}")
    for k in range(12):
        proto.metadata_props.add(key=f"key{k}", value="v" * 1000)
    graph = irfront.load(proto)
    assert max(len(str(Summary(graph))), len(str(irfront.cost(graph)))) < 3000


def test_metadata_shows():
    proto = model("(float[2] x) => (y) { y = Relu(x) }")
    proto.doc_string, proto.model_version = "Finds text.", 3
    proto.metadata_props.add(key="licence", value="MIT")
    summary = Summary(irfront.load(proto))
    assert summary.as_json()["metadata"] == {"doc": "Finds text.", "version": "3", "licence": "MIT"}
    assert "licence  MIT" in str(summary)


def test_wide_characters_keep_columns_aligned():
    text = str(Summary(linear('float[n, 30] x, float[1] "入力"')))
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
