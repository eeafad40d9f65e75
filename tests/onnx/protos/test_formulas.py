"""Relations between the sizes of inputs survive a round trip."""

import numpy as np
import pytest

import irfront
from irfront import Dim
from irfront.symbolic.dims import broadcast, maximum, minimum
from tests.onnx.exporter.checks import checked
from tests.support import assert_same, model, normal, run_ort

PAST, SEQ = Dim("past"), Dim("seq.1 len")
TEXT = """(float[past] cache, float["seq.1 len"] x, float[total] mask) => (y, z) {
    y = Concat<axis=0>(cache, x)  z = Neg(mask) }"""


def exported(total):
    return checked(irfront.load(model(TEXT), dims={"total": total}))


@pytest.mark.parametrize(
    "total",
    [
        PAST + SEQ,
        2 * PAST - SEQ + 1,
        (PAST + 3) // 4 * SEQ**2,
        PAST % 7 + PAST // SEQ,
        minimum(PAST, SEQ, 512) + maximum(PAST, 3),
        broadcast(PAST, SEQ),
    ],
    ids=str,
)
def test_a_formula_survives_any_number_of_trips(total):
    once = irfront.load(exported(total))
    assert once["mask"].shape == (total,)
    assert once.metadata.model.properties == ()
    assert checked(once) == exported(total)


def test_the_loaded_relation_is_pinned_checked_and_harmless_to_onnx_runtime():
    proto = exported(PAST + SEQ)
    assert irfront.load(proto, dims={"past": 3})["mask"].shape == (SEQ + 3,)
    feeds = {"cache": normal(2), "x": normal(3), "mask": normal(5)}
    assert_same(run_ort(proto, feeds), [np.concatenate([normal(2), normal(3)]), -normal(5)])
    with pytest.raises(irfront.RunError, match="past"):
        irfront.run(irfront.load(proto), {**feeds, "mask": normal(4)})


def test_a_name_that_looks_like_a_formula_stays_a_name():
    proto = exported("past + 1")
    assert not proto.metadata_props
    assert irfront.load(proto)["mask"].shape == (Dim("past + 1"),)


@pytest.mark.parametrize(
    "text",
    ["", "[1]", '{"n": ["add"]}', '{"n": ["mod", 1, 0]}', '{"n": 1.5}', "[" * 100_000],
    ids=lambda text: text[:20],
)
def test_a_damaged_record_is_an_error(text):
    proto = exported(PAST + SEQ)
    proto.metadata_props[0].value = text
    with pytest.raises(irfront.ModelError, match=r"irfront\.size_formulas.* is damaged"):
        irfront.load(proto)
