"""The small half of the mutation benchmark, and a few of its real cases."""

import pytest

from tests.verification.mutations import correct, real, wrong
from tests.verification.mutations.__main__ import outcome_of_correct, outcome_of_wrong


def by_name(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


@by_name(wrong.WRONG)
def test_a_wrong_rewrite_is_caught_and_blamed(case):
    assert outcome_of_wrong(case, seed=0) == "caught"


@pytest.mark.slow(sample=1)
@by_name(wrong.UNSEEN)
def test_a_fault_that_is_hard_to_show_does_not_pass(case):
    assert not case.verify()
    assert case.witness is None or case.is_shown_by(case.witness)


@by_name(correct.CORRECT)
def test_a_correct_rewrite_passes(case):
    assert [outcome_of_correct(case, seed) for seed in range(2)] == ["passed"] * 2


@pytest.mark.models
@pytest.mark.parametrize("index", range(2))
def test_a_broken_minilm_is_caught(index):
    _, make = real.WRONG[index]
    assert outcome_of_wrong(make(), seed=0) == "caught"
