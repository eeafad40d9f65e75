"""How hard the prover tries, so that a graph full of tangled sizes still loads quickly."""

from math import inf

_PER_PROOF = 4000
_FREE_PER_PROOF = 100
_ALWAYS_REWRITTEN = 24
PER_GRAPH = 150_000


class ProofBudget:
    """What proofs may still spend, counted in the summed lengths of their goals."""

    def __init__(self, balance: float = inf) -> None:
        self._balance = balance

    def affords(self, length: int) -> bool:
        """Whether to look for other forms of a size of this length."""
        return self._balance > 0 or length <= _ALWAYS_REWRITTEN

    @property
    def allowance(self) -> int:
        """What the next proof may take. Short proofs go on after the budget is spent."""
        return _PER_PROOF if self._balance > 0 else _FREE_PER_PROOF

    def charge(self, length: int) -> None:
        """Pay for a proof or a rewriting."""
        self._balance -= max(length - _FREE_PER_PROOF, 0)
