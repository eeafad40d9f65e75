import numpy as np
import pytest

from irfront import Dim
from irfront.symbolic.dims import minimum
from irfront.symbolic.facts import Requirement
from irfront.symbolic.search import find_sizes

N, M = Dim("n"), Dim("m")


def needs(*triples):
    return [Requirement(*triple) for triple in triples]


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [
        (needs((N % 100_003, "==", 0)), 100_003),
        (needs((N % 4096, "==", 0), (10**6, "<=", N)), 245 * 4096),
        (needs(((3 * N + 1) % 10_007, "==", 5), (N % 2, "==", 0)), 13_344),
        (needs((50_000, "<=", (N - 400) // 160)), 8_000_400),
        (needs((N * N, "==", 5000**2)), 5000),
        (needs((minimum(N, 20), "==", N)), 20),
        (needs(((N + 7) // 8, "broadcasts with", 9000), (9, "<=", N)), 71_993),
        (needs((768 % N, "==", 0)), 32),
        (needs((N % 2, "==", 0), ((N + 1) // 2, "==", N // 2 + 1)), None),
        (needs((N % 64, "==", 0), (1, "<=", N), (N, "<=", 63)), None),
        (needs((N % 64, "==", 0), (N, "<=", 63)), 0),
    ],
)
def test_far_sizes_are_found_in_few_steps(requirements, expected, monkeypatch):
    checks, holds = [], Requirement.holds
    monkeypatch.setattr(Requirement, "holds", lambda *given: checks.append(1) or holds(*given))
    found = find_sizes({"n": 37}, requirements, {})
    assert (found and found["n"]) == expected
    assert len(checks) < 200


def test_it_finds_the_nearest_size_that_a_scan_does():
    rng = np.random.default_rng(0)
    for _ in range(40):
        a, b, c, d = rng.integers(2, 9, 4).tolist()
        pool = needs(
            ((N + a) % b, "==", 0),
            ((N + a) // c, "==", 2 * ((N + a + c) // (2 * c))),
            (20 * d, "<=", (N + 1) // 2),
            (N, "<=", 40 * a),
            ((N // d) % 3, "==", 1),
        )
        chosen = [pool[k] for k in rng.permutation(5)[:3]]
        valid = [n for n in range(1, 1500) if all(r.holds({"n": n}) for r in chosen)]
        nearest = min(valid, key=lambda n: (abs(n - 37), -n), default=0)
        assert (find_sizes({"n": 37}, chosen, {}) or {"n": 0}) == {"n": nearest}


def test_symbols_move_together_and_fixed_ones_stay():
    requirements = needs((M, "==", 3 * N + 5000), (N % 32, "==", 0))
    found = find_sizes({"n": 37, "m": 39}, requirements, {})
    assert found["n"] > 0
    assert all(each.holds(found) for each in requirements)
    assert find_sizes({"n": 37, "m": 39}, requirements, {"m": 5192}) == {"n": 64, "m": 5192}
    assert find_sizes({"n": 37, "m": 39}, requirements, {"m": 5003}) is None
