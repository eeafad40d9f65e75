"""Figures and titles are given at sizes at which the model runs."""

import numpy as np
import pytest

import irfront
from benchmarks.speech_networks import voice_detector
from irfront.display.aliases import Aliases
from irfront.display.costs import CostTable
from irfront.display.structure import titles
from irfront.display.structure.grouping import Group
from irfront.display.structure.outline import Outline
from irfront.display.summary import Summary
from tests.support import ints, model, normal, run_ort


@pytest.mark.parametrize("rate", [8000, 16000])
def test_each_branch_of_a_streaming_model_runs_at_the_example(rate):
    proto = voice_detector()
    sizes = Summary(irfront.load(proto)).costs.example
    feeds = {"x": normal(sizes["batch"], sizes["samples"]), "state": normal(2, sizes["batch"], 128)}
    assert run_ort(proto, feeds | {"rate": np.array(rate)})[0].shape == (1, 1)


def test_a_state_has_the_batch_of_the_input():
    text = """(bool c, float[a, 4] x, float[2, b, 4] state) => (y) {
        y = If(c) <
            then_branch = yes () => (p) { s = Add(x, state) p = MatMul(s, w) },
            else_branch = no () => (q) { q = Add(x, state) }
        >
    }"""
    costs = Summary(irfront.load(model(text, w=normal(4, 4)))).costs
    assert (costs.example, costs.macs) == ({"a": 1, "b": 1}, 2 * 4 * 4)


def test_branches_count_where_sizes_decide_a_rank():
    text = """(bool c, float[a, 4, frames] x, float[2, b, 4] state) => (y, next) {
        next = Neg(state)
        y = If(c) <else_branch = no () => (q) { q = Neg(x) }, then_branch = yes () => (p) {
            length = Shape <start = 2> (x)
            is_one = Equal(length, one)
            row = If(is_one) <
                then_branch = single () => (s) { s = Squeeze(x, two) },
                else_branch = several () => (t) { t = Identity(x) }
            >
            p = MatMul(row, w)
        }>
    }"""
    graph = irfront.load(model(text, one=ints(1), two=ints(2), w=normal(4, 5)))
    costs = CostTable(irfront.cost(graph).at({"frames": 1}), Aliases(graph))
    assert (costs.example["b"], costs.macs) == (1, 4 * 5)
    assert Summary(graph).as_json()["macs"] is None


def test_a_mask_covers_the_past_and_the_new_tokens():
    text = """(float[1, new] x, float[1, past] cache, float[1, total] mask) => (y, z) {
        y = Concat <axis = 1> (cache, x)
        z = Neg(mask)
    }"""
    sizes = Summary(irfront.load(model(text))).costs.example
    assert sizes["total"] == sizes["past"] + sizes["new"]


def test_a_batch_need_not_be_a_multiple_because_a_length_must():
    text = "(float[batch, n] x) => (y) { y = Reshape(x, shape) }"
    assert Summary(irfront.load(model(text, shape=ints(0, -1, 4)))).requirements == [
        "n: multiples of 4 work"
    ]


def test_a_title_gives_no_fraction_that_the_requirements_rule_out():
    text = """(float[1, 1, h, w] x) => (y) {
        t = MaxPool <kernel_shape = [1, 1], strides = [80, 4]> (x)
        y = Squeeze(t, axes)
    }"""
    graph = irfront.load(model(text, axes=ints(2)))
    title, _ = titles.describe(Group(graph.nodes, graph.nodes, ()), Outline(graph), ())
    assert title in ("reduction, down to 1/80 by 1/4", "reduction, downsampling")
