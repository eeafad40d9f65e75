"""The search through variants: it edits the examples, and the variants on which the rule fired."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from irfront.errors import Error, NotApplicable
from irfront.onnx.exporter.target import Target
from irfront.onnx.versions import NEWEST_OPSETS
from irfront.verification.cost import Budget
from irfront.verification.rules.chooser import Chooser
from irfront.verification.rules.draft import Draft, sizes_of
from irfront.verification.rules.edits import EDITS
from irfront.verification.rules.repair import repaired, with_sizes

_PER_EDIT, _PER_NODE = 40e-6, 50e-6
_ELEMENTS = 2**14
"""The most elements in a tensor, unless an example has more."""
_MORE_STEPS = 6
_SINGLE_EDITS = 0.35
"""The share of the budget."""
_OPSET = min(24, NEWEST_OPSETS[""])


class Variants:
    """Makes valid graphs that are like the `examples`, each only once."""

    def __init__(self, examples: Sequence[Draft], rng: Chooser, budget: Budget) -> None:
        self.parents: list[Draft] = []
        """The variants to edit further."""
        self._examples, self._rng, self._budget = examples, rng, budget
        self._seen: set[Hashable] = set()
        self._limit = max([_ELEMENTS, *map(largest_tensor, examples)])
        self._steps = _MORE_STEPS + max((len(each.steps) for each in examples), default=0)
        self._extensions = set[str]().union(*map(_beyond_onnx, examples))

    def until(self, spent: float) -> Iterator[Draft]:
        """The examples, and then new variants until the budget has reached `spent`."""
        rng, examples = self._rng, list(self._examples)
        self._seen.update(each.key for each in examples)
        yield from examples
        near = [*examples, *examples, *self._with_equal_sizes()]
        while examples and self._budget.spent < spent:
            # Start with single edits of the examples, which show most faults.
            if self._budget.spent < _SINGLE_EDITS * spent or rng.chance(0.1):
                draft = self._edited(rng.choice(near), 1)
            elif self.parents and rng.chance(0.7):
                draft = self._edited(rng.choice(self.parents), rng.one_of(1, 1, 1, 2))
            else:  # The first of two edits may keep the rule from firing.
                draft = self._edited(rng.choice(near), rng.one_of(2, 2, 3))
            if (key := draft.key) not in self._seen:
                self._seen.add(key)
                yield draft

    def _edited(self, draft: Draft, count: int) -> Draft:
        for edit in self._rng.choices(list(EDITS), list(EDITS.values()), k=3 * count - 2):
            self._budget.spent += _PER_EDIT
            with suppress(Error):
                if count and (new := edit(draft, self._rng)).key not in self._seen:
                    draft, count = self.valid(new, draft), count - 1
        return draft

    def _with_equal_sizes(self) -> Iterator[Draft]:
        """The examples with one size for all axes, so that mixing up axes is well-typed."""
        for example in self._examples:
            sizes = {n for name in example.tensors for n in example.leaves[name].shape if n > 1}
            for size in (3, 4):
                with suppress(Error):
                    equal = with_sizes(example, dict.fromkeys(sizes, size), in_parameters=False)
                    yield self.valid(equal, example)
                    break

    def valid(self, draft: Draft, parent: Draft) -> Draft:
        """`draft`, an edit of `parent`, repaired. Raises an `Error` if it stays invalid."""
        draft = repaired(draft, parent, self._rng, self._budget, self._limit)
        self._budget.spent += _PER_NODE * (1 + len(draft.steps))
        if not 0 < len(draft.steps) <= self._steps or not _beyond_onnx(draft) <= self._extensions:
            raise NotApplicable("it is too far from the examples")
        _ = draft.graph  # Symbols and further inputs may make it ill-typed.
        return draft


def largest_tensor(draft: Draft) -> int:
    """The most elements that a value of `draft` has."""
    shapes = (sizes_of(draft.static[name].type) for name in draft.static)
    return max(math.prod(size or 1 for size in shape) for shape in shapes)


def _beyond_onnx(draft: Draft) -> set[str]:
    """The operators that are used as irfront allows and runtimes do not, as on integer pools."""
    return {node.op.op_type for node in Target({"": _OPSET}).illegal_nodes(draft.static)}
