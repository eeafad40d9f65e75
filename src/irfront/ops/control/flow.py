"""The base of operators that run a subgraph, and those that do not loop: If and SequenceMap.

Each body is a closed `Graph`. What it reads from outside are its captures: the last `captures`
operands of the node, which arrive as the last `captures` inputs of each of its bodies. Constants
are not captured, since a body can use any constant directly.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar

import attrs
from attrs import evolve, field, frozen

from irfront import ir, symbolic
from irfront.errors import Error, ModelError, quote
from irfront.ops.control.sequences import item_type
from irfront.ops.opaque import is_invalid
from irfront.ops.type_rules.applications import Application, ItemOf
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_single
from irfront.ops.type_rules.joins import join
from irfront.ops.type_rules.operands import only_entry, single, truth_of
from irfront.ops.type_rules.tracking import equal

__all__ = ["If", "SequenceMap"]

T = TypeVar("T")
RunBody: TypeAlias = Callable[[ir.Graph, Sequence[Any]], list[Any]]


@frozen
class WithBodies(ir.Op):
    """An op with subgraphs, whose last `captures` operands are what those read from outside."""

    family = ir.Family.CONTROL

    captures: int = field(default=0, kw_only=True)

    @property
    def bodies(self) -> dict[str, ir.Graph]:
        values = {field.name: getattr(self, field.name) for field in attrs.fields(type(self))}
        return {name: value for name, value in values.items() if isinstance(value, ir.Graph)}

    def own(self, operands: Sequence[T]) -> Sequence[T]:
        """`operands` without the captures at their end."""
        if not 0 <= self.captures <= len(operands):
            raise Error(f"it cannot capture {self.captures} of {len(operands)} operand(s)")
        return operands[: len(operands) - self.captures]


@frozen
class If(WithBodies):
    """The results of one of two branches, chosen by a condition.

    Operands: `condition, *captures`. Both branches take all the captures and nothing else.
    A branch that cannot be typed holds a single `InvalidBranch` node.
    """

    then_branch: ir.Graph
    else_branch: ir.Graph

    def infer(self, condition: ir.Value, *captures: ir.Value) -> tuple[ir.Type, ...]:
        require_condition(condition)
        if self.own(captures):
            raise Error(f"it has {len(captures)} captured operand(s), but captures={self.captures}")
        counts = [len(branch.outputs) for branch in self.bodies.values()]
        if counts[0] != counts[1]:
            raise Error(f"its branches have {counts[0]} and {counts[1]} outputs")
        branches = self._possible(condition, captures)
        types = [[one.type(value.type) for value in one.body.outputs] for one in branches]
        if len(branches) == 1:
            return tuple(types[0])

        @cache
        def either(a: symbolic.Size, b: symbolic.Size) -> symbolic.Size:
            for size, other, truth in ((a, branches[1], False), (b, branches[0], True)):
                if a == b or (
                    other.is_defined(size)
                    and (other.implies_equal(a, b) or _equal_when(condition, truth, a, b))
                ):
                    return size
            return symbolic.fresh("size")

        try:
            return tuple(join(a, b, either) for a, b in zip(*types, strict=True))
        except Error as error:
            raise Error(f"its branches disagree: {error}") from None

    def retyped(self, operands: Sequence[ir.Slot], inliner: ir.Inliner) -> ir.Op:
        # A branch that cannot take the new types stays as it is: it fails only if it is taken.
        branches: dict[str, Any] = self.bodies
        for role, branch in self.bodies.items():
            with suppress(ModelError):
                branches[role] = inliner.body(branch, operands[1:])
        truth = truth_of(operands[0])
        if truth is not None:
            taken, other = ("then_branch", "else_branch")[:: 1 if truth else -1]
            if branches[taken] is getattr(self, taken):
                inliner.body(branches[taken], operands[1:])  # raises the cause
            if branches[other] is getattr(self, other):
                branches[other] = branches[taken]
        return evolve(self, **branches)

    def track(self, condition: ir.Value, *captures: ir.Value) -> tuple[ir.Array | None, ...]:
        branches = self._possible(condition, captures)
        results = []
        for position, type_ in enumerate(self.infer(condition, *captures)):
            options = (one.contents(one.body.outputs[position]) for one in branches)
            results.append(_shared_entries(list(options)) if ir.is_small(type_) else None)
        return tuple(results)

    def compute(self, condition: ir.Array, *captures: Any, run_body: RunBody) -> tuple[Any, ...]:
        branch = self.then_branch if single(condition, "the condition") else self.else_branch
        return tuple(run_body(branch, captures))

    def _possible(self, condition: ir.Value, captures: Sequence[ir.Value]) -> list[Application]:
        """The branches that may give the results."""
        both = [self.then_branch, self.else_branch]
        valid = [branch for branch in both if not is_invalid(branch)] or both
        truth = truth_of(condition)
        if truth is not None and len(valid) == 2:
            valid = [self.then_branch if truth else self.else_branch]
        return [Application(branch, captures) for branch in valid]


def _equal_when(condition: ir.Value, truth: bool, a: symbolic.Size, b: symbolic.Size) -> bool:
    """Whether `condition` has this truth just if `a == b`, as in "resize unless it fits"."""
    entry = only_entry(condition)
    return entry is not None and (entry if truth else 1 - entry) == equal(a, b)


@frozen
class SequenceMap(WithBodies):
    """Applies its body to each item of one or more sequences.

    Operands: `sequence, *others, *captures`. The body takes an item of each sequence among the
    first two groups, and the rest whole. Each of its outputs is collected in a sequence.
    """

    body: ir.Graph

    def infer(self, sequence: ir.Value, *operands: ir.Value) -> tuple[ir.Type, ...]:
        if not isinstance(sequence.type, ir.SequenceType):
            raise Error(f"{quote(sequence.name)} must be a sequence")
        own = (sequence, *self.own(operands))
        items = [ItemOf(v.type) if isinstance(v.type, ir.SequenceType) else v for v in own]
        lengths = [item.sequence.length for item in items if isinstance(item, ItemOf)]
        length = common_length([n for n in lengths if n is not None], "the sequences")
        call = Application(self.body, [*items, *operands[len(own) - 1 :]])
        return tuple(
            ir.SequenceType(
                call.type(ir.TensorType(value.dtype, value.shape)),
                frozenset(a for a, n in enumerate(value.shape or ()) if call.size(n) is None),
                length,
            )
            for value in self.body.outputs
        )

    def retyped(self, operands: Sequence[ir.Slot], inliner: ir.Inliner) -> ir.Op:
        own = [v.type for v in self.own(operands)]
        items = [item_type(type_) if isinstance(type_, ir.SequenceType) else type_ for type_ in own]
        return evolve(self, body=inliner.body(self.body, [*items, *operands[len(own) :]]))

    def compute(self, sequence: list[Any], *operands: Any, run_body: RunBody) -> tuple[Any, ...]:
        own = (sequence, *self.own(operands))
        common_length([len(x) for x in own if isinstance(x, list)], "the sequences")
        rows = []
        for index in range(len(sequence)):
            items = [x[index] if isinstance(x, list) else x for x in own]
            rows.append(run_body(self.body, [*items, *operands[len(own) - 1 :]]))
        return tuple([row[k] for row in rows] for k in range(len(self.body.outputs)))


def slice_type(x: ir.Value, axis: int) -> ir.TensorType:
    """The type of a slice of `x` that lacks `axis`."""
    if x.shape is None:
        return ir.TensorType(x.dtype, None)
    axis = normal_axis(axis, len(x.shape))
    return ir.TensorType(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])


def require_condition(condition: ir.Value) -> None:
    require_dtype(condition, {ir.BOOL})
    require_single(condition)


def common_length(lengths: Sequence[symbolic.Size], what: str) -> symbolic.Size | None:
    common = lengths[0] if lengths else None
    for length in lengths[1:]:
        common = symbolic.require_equal(
            lengths[0], length, f"{what} differ in length: {list(lengths)}"
        )
    return common


def _shared_entries(options: Sequence[ir.Array | None]) -> ir.Array | None:
    """The entries on which all the contents in `options` agree."""
    first, last = options[0], options[-1]
    if first is None or last is None or first.shape != last.shape:
        return None
    entries = (a if _is_same(a, b) else None for a, b in zip(first.flat, last.flat, strict=True))
    return ir.as_contents(entries).reshape(first.shape)


def _is_same(a: object, b: object) -> bool:
    return type(a) is type(b) and a == b  # The entries 0 and -0.0 differ in type.
