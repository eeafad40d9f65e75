from functools import reduce

from irfront.symbolic.algebra import prover
from irfront.symbolic.algebra.prover import AXIOMS, Prover
from irfront.symbolic.dims import Dim, broadcast, minimum, to_poly

a, b, c, d = map(Dim, "abcd")


def assuming(*sizes):
    return reduce(Prover.assuming, map(to_poly, sizes), AXIOMS)


def test_counterexamples_outlive_a_chain_of_equalities():
    known = assuming(a - 100, a - b, b - a, b - c, c - b, c - 2 * d, 2 * d - c, d - 5000)
    assert not known.has_counterexample(to_poly(a - 10_000))
    assert known.has_counterexample(to_poly(d - a))


def test_counterexamples_outlive_a_bound_on_a_broadcast():
    known = assuming(broadcast(a, b) - 100)
    assert known.has_counterexample(to_poly(99 - broadcast(a, b)))


def test_an_empty_budget_stops_long_proofs_only(monkeypatch):
    padding = sum(Dim(f"p{k}") for k in range(120))
    short = a - minimum(a, b)
    assert AXIOMS.with_budget().nonnegative(to_poly(short + padding))
    monkeypatch.setattr(prover, "_PER_GRAPH", 0)
    tired = AXIOMS.with_budget()
    assert tired.nonnegative(to_poly(short))
    assert not tired.nonnegative(to_poly(short + padding))
    assert not tired.nonnegative(to_poly(-short))
