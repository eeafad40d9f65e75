import pytest

import irfront
from irfront.symbolic.unification import fits, require_sizes, unify

N, M, K = map(irfront.Dim, "nmk")


def test_a_symbol_is_read_where_it_is_plainest():
    assert unify([(8 * N + 1, 17), (M, None), (N * M, 6), (3, 3)]) == {"n": 2}
    assert unify([(8 * N + 1, 17), (N, 5), (N, 6)]) == {"n": 5}
    assert unify([(8 * N + 1, 16 * K + 9), (M, 4)], known={"m"}) == {"n": 2 * K + 1}


@pytest.mark.parametrize(("actual", "answer"), [(17, True), (18, False), (0, False), (K, None)])
def test_a_size_fits_only_if_it_has_the_stated_form(actual, answer):
    assert fits(8 * N + 1, actual, unify([(8 * N + 1, actual)])) is answer


def test_given_sizes_are_checked():
    with pytest.raises(irfront.UnknownNameError, match='did you mean "batch"'):
        require_sizes({"bach": 1}, ["batch"])
    for wrong in ({"batch": -1}, {"batch": 1.5}, ["batch"]):
        with pytest.raises(irfront.Error, match="must be"):
            require_sizes(wrong, ["batch"])
