import operator
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irfront.errors import Error
from irfront.symbolic.dims import Dim, broadcast, evaluate, maximum, minimum
from irfront.symbolic.facts import (
    Facts,
    Requirement,
    assume_at_most,
    bounds,
    current,
    fresh,
    is_at_most,
    is_divisible,
    is_equal,
    is_less,
    recording_as,
    require_at_most,
    require_broadcast,
    require_divisible,
    require_equal,
    simplified,
    using,
)
from irfront.symbolic.requirements import Status
from tests.symbolic.size_expressions import (
    NAMES,
    POINTS,
    as_size,
    defined_values,
    plain_broadcast,
    trees,
)

SYMBOLS = ["batch", "seq", "n", "m", "height"]
batch, seq, n, m, height = map(Dim, SYMBOLS)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=250)


def divides(a, b):
    return a % b == 0 if b else None


DEMANDS = {
    require_equal: operator.eq,
    require_at_most: operator.le,
    require_divisible: divides,
    require_broadcast: lambda a, b: a == b or 1 in (a, b),
}
QUESTIONS = {
    is_equal: operator.eq,
    is_at_most: operator.le,
    is_less: operator.lt,
    is_divisible: divides,
}
sides = trees(3) | st.integers(0, 8)
demands = st.lists(st.tuples(st.sampled_from(list(DEMANDS)), sides, sides), max_size=3)


@pytest.fixture
def facts():
    facts = Facts(taken=SYMBOLS)
    with using(facts):
        yield facts


def texts(facts):
    return [str(requirement) for requirement in facts.requirements]


def demand_all(facts, demands):
    """Make the demands, check what is recorded for each, and return the points that meet all."""
    verdicts = [(point, True) for point in POINTS]
    for demand, left, right in demands:
        rows = [
            (point, a, b, met and holds)
            for point, met in verdicts
            for _, a, b in defined_values([left, right], [point])
            if (holds := DEMANDS[demand](a, b)) is not None
        ]
        before = facts.requirements
        sizes = as_size(left), as_size(right)
        try:
            result = demand(*sizes, "refused")
        except Error as error:
            assert str(error) == "refused"
            assert not any(met for *_, met in rows)
            assert facts.requirements == before
            continue
        for point, a, b, met in rows:
            assert all(requirement.holds(point) for requirement in facts.requirements) == met
            if met and result is not None:
                assert evaluate(result, point) == plain_broadcast(a, b)
        verdicts = [(point, met) for point, *_, met in rows]
    return [point for point, met in verdicts if met]


def check_answers(left, right, points):
    a, b = as_size(left), as_size(right)
    answers = {question: question(a, b) for question in QUESTIONS}
    shorter, (low, high) = simplified(a), bounds(a)
    for point, x, y in defined_values([left, right], points):
        for question, answer in answers.items():
            truth = QUESTIONS[question](x, y)
            assert answer is None or truth is None or answer == truth
        assert evaluate(shorter, point) == x
        assert low is None or low <= x
        assert high is None or x <= high


@pytest.mark.slow
@seeded
@given(trees(6), trees(4) | st.integers(-2, 8))
def test_what_the_algebra_proves_is_true(left, right):
    check_answers(left, right, POINTS)


@pytest.mark.slow
@seeded
@given(demands, trees(4), sides)
def test_requirements_say_what_was_demanded_and_what_follows_is_true(demands, left, right):
    facts = Facts(taken=NAMES)
    with using(facts):
        points = demand_all(facts, demands)
        check_answers(left, right, points)
    restored = Facts(facts.requirements)
    assert restored.requirements == facts.requirements
    with using(restored):
        check_answers(left, right, points)


@pytest.mark.parametrize(
    ("question", "a", "b", "answer"),
    [
        (is_at_most, n // 2, n, True),
        (is_at_most, n // m, n, True),
        (is_at_most, n, 4 * ((n + 3) // 4), True),
        (is_less, n % m, m, True),
        (is_at_most, n, n * m, None),
        (is_at_most, n, (n + 1) * (m + 1), True),
        (is_at_most, minimum(n, m), maximum(n, seq), True),
        (is_at_most, maximum(5 - n, 0) + 2 * n - 1, 9 + 2 * maximum(n - 5, 0), True),
        (is_at_most, n, broadcast(n, m), None),
        (is_less, n + 1, minimum(n, 3), False),
        (is_equal, n // 2 + (n + 1) // 2, n, True),
        (is_equal, minimum(n, m) + maximum(n, m), n + m, True),
        (is_equal, 2 * n, 2 * m + 1, False),
        (is_equal, n, m, None),
        (is_divisible, 6 * n, 3, True),
        (is_divisible, 6 * n + 1, 3, False),
        (is_divisible, n * m + n, m + 1, True),
        (is_divisible, n, 2, None),
        (is_divisible, 3, 0, False),
    ],
)
def test_questions(question, a, b, answer):
    assert question(a, b) is answer


def test_bounds(facts):
    assert bounds(3) == (3, 3)
    assert bounds(n - m) == (-inf, inf)
    assert bounds((7 - n % 7) % 7) == (0, 6)
    assert bounds(n - n // 2) == (0, inf)
    assert bounds(1 - minimum(1, maximum(0, 1 - n)) - minimum(1, maximum(0, n - 1))) == (0, 1)
    require_at_most(seq, 512, "")
    assert bounds((seq + 3) // 2) == (1, 257)


@pytest.mark.parametrize(
    ("demand", "a", "b", "recorded"),
    [
        (require_at_most, seq, 512, ["seq <= 512"]),
        (require_at_most, 1, (height + 31) // 32, ["height >= 1"]),
        (require_at_most, 3, height // 4, ["height >= 12"]),
        (require_at_most, 1, batch * seq, ["batch >= 1", "seq >= 1"]),
        (require_at_most, 2 * n + 1, 2 * m, ["n + 1 <= m"]),
        (require_at_most, maximum(n, m), 9, ["m <= 9", "n <= 9"]),
        (require_at_most, 1, maximum(n - 5, 0), ["n >= 6"]),
        (require_at_most, 0, n * m, []),
        (require_equal, m, n, ["n == m"]),
        (require_equal, 8, 2 * n, ["n == 4"]),
        (require_equal, n + m, seq, ["seq == m + n"]),
        (require_equal, minimum(seq, 512), seq, ["seq <= 512"]),
        (require_equal, (height + 31) // 32, 7, ["height >= 193", "height <= 224"]),
        (require_equal, batch * n, batch * m, ["batch * m == batch * n"]),
        (require_equal, 4 * (n // 4), n, ["n % 4 == 0"]),
        (require_equal, 4 * ((n + 3) // 4), n, ["n % 4 == 0"]),
        (require_divisible, 6 * n + 8 * m, 8, ["n % 4 == 0"]),
        (require_divisible, n, m, ["n % m == 0"]),
        (require_broadcast, n, m, ["n broadcasts with m"]),
        (require_broadcast, 5, n, ["n broadcasts with 5"]),
        (require_broadcast, n + 2, 5, ["n == 3"]),
        (require_broadcast, minimum(seq, 512), seq, ["seq <= 512"]),
        (require_broadcast, broadcast(n, m), n, []),
    ],
)
def test_requirements_are_recorded_in_their_shortest_form(facts, demand, a, b, recorded):
    demand(a, b, "")
    assert texts(facts) == recorded
    demand(a, b, "")
    assert texts(facts) == recorded


def test_a_tighter_bound_replaces_a_looser_one(facts):
    for facts.subject, limit in [("first", 1024), ("second", 512), ("third", 600)]:
        require_at_most(seq, limit, "")
    assert [(str(r), r.reason) for r in facts.requirements] == [("seq <= 512", "second")]
    assert Facts(facts.requirements).requirements[0].reason == "second"
    require_at_most(512, seq, "")
    assert texts(facts) == ["seq == 512"]


def test_a_contradiction_raises_and_records_nothing(facts):
    require_at_most(m, 0, "")
    require_divisible(n, 4, "")
    before = facts.requirements
    for demand, a, b in [
        (require_at_most, 1, batch * m),
        (require_equal, n, 6),
        (require_divisible, n + 1, 2),
        (require_broadcast, n, 6),
        (require_at_most, 3, 2),
        (require_equal, 3, 2),
        (require_divisible, 3, 2),
        (require_broadcast, 3, 2),
    ]:
        with pytest.raises(Error, match="no good"):
            demand(a, b, lambda: "no good")
    assert facts.requirements == before


def test_a_factor_cancels_only_if_it_cannot_be_zero(facts):
    require_equal(batch * n, batch * m, "")
    assert is_equal(n, m) is None
    assert is_equal(batch * n * 2, batch * m * 2)
    require_at_most(1, seq, "")
    require_equal(seq * n, seq * m, "")
    assert is_equal(n, m)


def test_bounds_and_divisibility_shorten_sizes(facts):
    require_at_most(seq, 512, "")
    require_divisible(height, 32, "")
    assert simplified(minimum(seq, 512) + seq // 513) == seq
    assert simplified(height // 4 * 4 * batch) == height * batch
    assert simplified((height + 31) // 32) == height // 32
    assert simplified(height % 8) == 0


def test_broadcasting_assumes_nothing_until_more_is_known(facts):
    assert require_broadcast(n, m, "") == broadcast(n, m)
    assert (is_equal(n, m), is_at_most(2, n)) == (None, None)
    require_at_most(2, n, "")
    require_at_most(2, m, "")
    assert simplified(broadcast(n, m)) == n
    assert is_equal(n, m)


def test_what_was_known_of_an_eliminated_symbol_passes_on(facts):
    require_at_most(m, 9, "")
    require_divisible(m, 2, "")
    assert require_equal(m, n, "") == n
    assert require_equal(n, seq, "") == seq
    assert simplified(m + n) == 2 * seq
    assert is_at_most(seq, 9)
    assert is_divisible(seq, 2)


def test_slices_stay_short():
    assert simplified(minimum(n, 5) + maximum(n - 5, 0)) == n
    assert simplified(maximum(minimum(n, 2 * n - 1), 0)) == n
    size = n
    for _ in range(40):
        size = simplified(size - minimum(size, 1))
    assert size == maximum(n - 40, 0)


def test_halving_with_padding_stays_short():
    size = height // 4
    for _ in range(3):
        size = simplified((size + size % 2) // 2)
    assert size == (height + 28) // 32


@pytest.mark.parametrize("levels", [(3, 2, 1, 0), (0, 1, 2, 3), (2, 0, 3, 1)])
def test_the_skip_connections_of_a_unet_make_one_requirement(facts, levels):
    for level in levels:
        skip = height // 2**level
        assert require_equal(skip // 2 * 2, skip, "") == skip
    assert texts(facts) == ["height % 16 == 0"]
    require_divisible(height, 6, "")
    assert texts(facts) == ["height % 48 == 0"]


def test_a_chain_of_broadcasts_needs_one_requirement_per_link(facts):
    size = n
    for _ in range(10):
        size = require_broadcast(size, fresh("k"), "")
    assert len(facts.requirements) == 10


def test_data_dependent_symbols_say_nothing_about_inputs(facts):
    count = fresh("count")
    require_at_most(count, n, "")
    require_at_most(count, 7, "")
    assert is_at_most(batch * count, batch * n + 1)
    assert is_at_most(n, 7) is None
    require_equal(2 * count, m, "")
    assert simplified(m) == m
    assert all("count" in requirement.symbols for requirement in facts.requirements)


@pytest.mark.parametrize("size", [n, batch * seq, seq - n, seq // 2])
def test_data_dependent_symbols_are_eliminated_first_also_in_later_passes(facts, size):
    count = fresh("count")
    assert require_equal(count, size, "") == size
    for known in (facts, Facts(facts.requirements, taken=set(facts.taken))):
        assert known.simplify(size) == size
        assert known.simplify(count - size) == 0


def test_symbols_from_an_earlier_pass_can_be_marked_as_data_dependent(facts):
    facts.reserve(["n", "count"], data_dependent=True)
    require_equal(2 * Dim("count"), n, "")
    assert simplified(n // 2) == n // 2


def test_fresh_symbols_never_clash():
    facts = Facts([Requirement(Dim("k_3"), "<=", 4)], taken=["k_1"])
    names = [facts.fresh("k"), facts.child().fresh("k"), facts.fresh("k"), facts.fresh("k_2")]
    assert list(map(str, names)) == ["k", "k_2", "k_4", "k_2_1"]
    assert facts.taken == {"k", "k_1", "k_2", "k_3", "k_4", "k_2_1"}


def test_rollback_forgets(facts):
    require_at_most(n, 9, "")
    token = facts.checkpoint()
    require_equal(n, 3, "")
    assert simplified(n) == 3
    facts.rollback(token)
    assert (simplified(n), texts(facts)) == (n, ["n <= 9"])


def test_a_body_knows_its_parent_but_does_not_bind_it(facts):
    require_at_most(n, 9, "")
    body = facts.child()
    with using(body):
        require_at_most(n, 10, "")
        require_at_most(m, n, "")
        assert is_at_most(m, 9)
    assert is_at_most(m, 9) is None
    assert (texts(facts), texts(body)) == (["n <= 9"], ["m <= n"])


def test_without_facts_nothing_is_recorded():
    assert current.get() is None
    assert require_equal(n + m, seq, "") == seq
    assert is_equal(n + m, seq) is None
    assert fresh("count") != fresh("count")
    with pytest.raises(Error, match="never"):
        require_at_most(n + 1, n, "never")


def test_a_requirement_needs_every_value_and_fails_where_it_is_undefined():
    requirement = Requirement(n % m, "==", 0, "Split")
    assert requirement == Requirement(n % m, "==", 0, "Reshape")
    assert [requirement.holds({"n": 6, "m": value}) for value in (3, 4, 0)] == [True, False, False]
    with pytest.raises(Error, match='"m"'):
        requirement.holds({"n": 6})


def test_a_tighter_assumption_keeps_the_guard_of_the_limit_that_it_replaces():
    facts = Facts()
    with using(facts):
        with recording_as(Status.RELIED_ON):
            require_at_most(Dim("n"), 1000, "")
        assume_at_most(Dim("n"), 500, "")
    assert [(str(r), r.status) for r in facts.requirements] == [("n <= 500", Status.RELIED_ON)]
