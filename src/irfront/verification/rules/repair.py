"""Makes an edited draft well-typed again, without undoing the edit.

It knows no operator. Where a node is refused, it guesses at other leaves and attributes for that
node, and lets the type rule decide.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir
from irfront.errors import Error, NotApplicable
from irfront.verification.cost import Budget
from irfront.verification.rules.chooser import Chooser
from irfront.verification.rules.draft import Draft, Leaf, Sizes, emit_leaf, has_rank, sizes_of

_ATTEMPTS = 10
_PER_ATTEMPT = 70e-6
_MAX_RANK = 6


def repaired(draft: Draft, parent: Draft, rng: Chooser, budget: Budget, limit: int) -> Draft:
    """`draft`, which is an edit of `parent`, with no tensor of more than `limit` elements.

    Raises an `Error` if no repair is found.
    """
    b, draft = ir.Builder(), draft.pruned()
    values: dict[str, ir.Value] = {}
    for k in range(len(draft.steps)):
        candidate, repair, objections = draft, None, set[str]()
        for _ in range(_ATTEMPTS):
            budget.spent += _PER_ATTEMPT
            step = candidate.steps[k]
            leaves = {n: candidate.leaves[n] for n in step.inputs if n and n in draft.leaves}
            _require_small([leaf.type for leaf in leaves.values()], limit)
            values |= {name: emit_leaf(b, name, leaf) for name, leaf in leaves.items()}
            try:
                results = step.emit(b, values)
                break
            except ir.Rejection as error:
                cause = error.cause
            repair = repair or _Repair(draft, parent, k, values, rng)
            # A new objection often means that the last guess met the old one.
            objection = re.sub(r"\[.*?\]|\d+", "", cause)
            is_progress = objection not in objections and rng.chance(0.8)
            objections.add(objection)
            candidate = repair.guess(candidate if is_progress else draft, cause)
        else:
            raise NotApplicable("no repair was found")
        _require_small([value.type for value in results.values()], limit)
        draft, values = candidate, values | results
    return draft


class _Repair:
    """Guesses for one node. They leave alone what was edited, and what earlier nodes read."""

    def __init__(
        self, draft: Draft, parent: Draft, k: int, values: Mapping[str, ir.Value], rng: Chooser
    ) -> None:
        step, self._k, self._rng = draft.steps[k], k, rng
        names = list(dict.fromkeys(filter(None, step.inputs)))
        read = {name for earlier in draft.steps[:k] for name in earlier.inputs}
        leaves = [name for name in names if name in draft.tensors and name not in read]
        self._new = [name for name in leaves if name not in parent.leaves][-1:]
        self._free = [n for n in leaves if draft.leaves[n] is parent.leaves.get(n)]
        self._free += self._new
        self._types = [values[name].type for name in names if has_rank(values[name].type)]
        self._shape = sizes_of(self._types[0]) if self._types else ()

        old = next((each for each in parent.steps if each.outputs[0] == step.outputs[0]), step)
        self._fields = [
            name
            for name in ir.field_types(type(step.op))
            if name != "captures" and getattr(old.op, name, None) == getattr(step.op, name)
        ]
        pairs = [
            (parent.static[before].type, values[after].type)
            for before, after in zip(old.inputs, step.inputs, strict=False)
            if before and after and before in parent.static
        ]
        self._changes = [(a, b) for a, b in pairs if a != b and has_rank(a) and has_rank(b)]
        """The old and new type of each operand that the edit has affected."""

    def guess(self, draft: Draft, cause: str) -> Draft:
        """`draft` with a change that may suit the node, which was refused for `cause`."""
        rng = self._rng
        for _ in range(5):
            with suppress(Error):
                if self._new and rng.chance(0.8):
                    return draft.with_leaves({self._new[0]: guessed_leaf(self._types, rng)})
                if self._changes and rng.chance(0.6):
                    return self._follow(draft, *rng.pick(self._changes))
                if rng.chance(0.5):
                    return self._as_told(draft, [int(n) for n in re.findall(r"\b\d{1,4}\b", cause)])
                return rng.one_of(self._resize, self._resize, self._relist, self._reset)(draft)
        raise NotApplicable("there is nothing to repair")

    def _as_told(self, draft: Draft, numbers: list[int]) -> Draft:
        """Where an axis has one of the sizes that an error names, give it another of them."""
        shapes = {
            name: draft.leaves[name].shape for name in self._free if not _is_list(draft, name)
        }
        axes = (
            (name, k) for name, shape in shapes.items() for k, n in enumerate(shape) if n in numbers
        )
        name, axis = self._rng.pick(axes)
        shape = list(shapes[name])
        shape[axis] = self._rng.pick(n for n in numbers if n != shape[axis])
        return draft.with_leaves({name: draft.leaves[name].resized(shape)})

    def _follow(self, draft: Draft, old: ir.Type, new: ir.Type) -> Draft:
        """Change the other operands and the attributes as one operand has changed."""
        rng, before, after = self._rng, sizes_of(old), sizes_of(new)
        share = rng.one_of(1, 1, 0.6)
        names = [name for name in self._free if rng.chance(share)]
        if (dtype := ir.element_type(new)) != ir.element_type(old):
            alike = (n for n in names if draft.leaves[n].dtype == ir.element_type(old))
            return draft.with_leaves({name: draft.leaves[name].retyped(dtype) for name in alike})
        if len(before) != len(after):
            return self._follow_rank(draft, names, before, after)
        sizes = {a: b for a, b in zip(before, after, strict=True) if a != b}

        def changed(numbers: Sequence[int]) -> list[int]:
            return [sizes.get(n, n) if rng.chance(share) else n for n in numbers]

        for name in names:
            leaf = draft.leaves[name]
            if _is_list(draft, name):
                leaf = leaf.holding(changed(leaf.data.read().tolist()))
            else:
                leaf = leaf.resized(changed(leaf.shape))
            draft = draft.with_leaves({name: leaf})
        return draft

    def _follow_rank(self, draft: Draft, names: list[str], before: Sizes, after: Sizes) -> Draft:
        rng, rank, grows = self._rng, len(before), len(after) > len(before)
        short, long = sorted((before, after), key=len)
        axes = [k for k in range(len(long)) if tuple(with_axis(long, k, None)) == short]
        axis = rng.pick(axes or range(rank + grows))
        size = after[axis] if grows else None
        for name in names:
            leaf = draft.leaves[name]
            if _is_list(draft, name):
                leaf = leaf.holding(_per_axis(leaf.data.read().tolist(), rank, axis, size, rng))
            elif len(leaf.shape) == rank:
                leaf = leaf.resized(with_axis(leaf.shape, axis, size and rng.one_of(1, size)))
            draft = draft.with_leaves({name: leaf})
        op, changes = draft.steps[self._k].op, dict[str, Any]()
        for name in self._fields:
            value = getattr(op, name)
            if name == "axis" and value is not None and value >= axis:
                changes[name] = value + 1 if grows else max(value - 1, 0)
            elif isinstance(value, tuple) and all(type(n) is int for n in value):
                changes[name] = _per_axis(list(value), rank, axis, size, rng)
        return draft.with_step(self._k, op=evolve(op, **changes))

    def _resize(self, draft: Draft) -> Draft:
        """Give an axis a size that the node has elsewhere, or scale it by an attribute."""
        rng = self._rng
        name = rng.pick(name for name in self._free if not _is_list(draft, name))
        shape = list(draft.leaves[name].shape)
        axis = rng.pick(range(len(shape)))
        attributes = draft.steps[self._k].op.attributes.values()
        factors = [n for n in attributes if type(n) is int and n > 1]
        if factors and rng.chance(0.7):
            axis, factor = rng.one_of(0, 1, axis) % len(shape), rng.pick(factors)
            shape[axis] = rng.one_of(shape[axis] * factor, max(shape[axis] // factor, 1))
        elif rng.chance(0.2):
            shape = rng.one_of(shape[::-1], [*shape[:-2], *shape[:-3:-1]], list(self._shape))
        else:
            shape[axis] = rng.pick([1, 2 * shape[axis], *_all_sizes(self._types)])
        return draft.with_leaves({name: draft.leaves[name].resized(shape)})

    def _relist(self, draft: Draft) -> Draft:
        """Refit a list of sizes to the first operand, or all lists to the length of one."""
        rng = self._rng
        lists = [name for name in self._free if _is_list(draft, name)]
        name = rng.pick(lists)
        old, count = draft.leaves[name].data.read().tolist(), math.prod(self._shape)
        if len(self._types) > 2 and rng.chance(0.6):
            (length,) = rng.pick(s for t in self._types[1:] if len(s := sizes_of(t)) == 1)
            for each in lists:
                new = draft.leaves[each].data.read().tolist()[:length]
                new += [rng.integer(1, self._shape) for _ in range(length - len(new))]
                draft = draft.with_leaves({each: draft.leaves[each].holding(new)})
            return draft
        new = rng.one_of(rng.factors(count, len(old)), rng.integers(old, self._shape))
        if old and rng.chance(0.5):
            new, k = old, rng.randrange(len(old))
            others = old[:k] + old[k + 1 :]
            total = rng.pick(self._shape or (1,))
            new[k] = rng.one_of(count // (math.prod(others) or 1), total - sum(others), -1)
        return draft.with_leaves({name: draft.leaves[name].holding(np.clip(new, -999, 9999))})

    def _reset(self, draft: Draft) -> Draft:
        """Leave out an attribute, or give it another value."""
        rng, op = self._rng, draft.steps[self._k].op
        name = rng.pick(name for name in self._fields if getattr(op, name) is not None)
        with suppress(Error):
            return draft.with_step(self._k, op=evolve(op, **{name: None}))
        new = rng.attribute(ir.field_types(type(op))[name], getattr(op, name), self._shape)
        return draft.with_step(self._k, op=evolve(op, **{name: new}))


def guessed_leaf(types: Sequence[ir.Type], rng: Chooser) -> Leaf:
    """A constant that may suit an optional input of a node whose other values have `types`."""
    like, sizes = rng.pick(types), [1, *_all_sizes(types)]
    dtype = rng.one_of(*[ir.element_type(rng.pick(types))] * 6, ir.INT64, ir.BOOL, ir.INT8)
    some = tuple(rng.pick(sizes) for _ in range(rng.randint(1, 3)))
    shape = rng.one_of((), (), sizes_of(like), sizes_of(like), some[:1], some[:1], some)
    if dtype == ir.INT64 and len(shape) < 2:
        shape = shape and rng.one_of(shape, (1,))
        first = sizes_of(types[0])
        numbers = [rng.integer(1, first) for _ in range(math.prod(shape))]
        return Leaf.of(np.reshape(np.array(numbers, dtype), shape))
    if dtype == ir.STRING:
        raise NotApplicable("text is not varied")
    return Leaf.of(rng.array(dtype, shape))


def with_axis(numbers: Sequence[int], axis: int, new: int | None) -> list[int]:
    """`numbers` with `new` inserted at `axis`, or without that entry if `new` is `None`."""
    rest = numbers[axis + 1 :] if new is None else [new, *numbers[axis:]]
    return [*numbers[:axis], *rest]


def with_sizes(draft: Draft, sizes: Mapping[int, int], *, in_parameters: bool) -> Draft:
    """`draft` with other sizes in all shapes, and perhaps also in the lists that nodes read."""
    leaves = {}
    for name in draft.tensors:
        leaf = draft.leaves[name]
        if not _is_list(draft, name):
            if not sizes.keys().isdisjoint(leaf.shape):
                leaves[name] = leaf.resized(sizes.get(n, n) for n in leaf.shape)
        elif in_parameters and not sizes.keys().isdisjoint(old := leaf.data.read().tolist()):
            leaves[name] = leaf.holding([sizes.get(n, n) for n in old])
    return draft.with_leaves(leaves)


def _is_list(draft: Draft, name: str) -> bool:
    leaf = draft.leaves[name]
    return name in draft.parameters and leaf.elements is not None and len(leaf.shape) == 1


def _per_axis(old: list[int], rank: int, axis: int, size: int | None, rng: Chooser) -> list[int]:
    """A list in place of `old`, for an operand that gains an axis of `size` or loses one."""
    if rank > 1 and sorted(old) == list(range(rank)):
        if size is None:
            return [n - (n > axis) for n in old if n != axis]
        return with_axis([n + (n >= axis) for n in old], axis, axis)
    # It may have one or two entries for each axis, or for each spatial one.
    layouts = [
        (n, parts) for n in (rank, rank - 2) for parts in (1, 2) if 0 < n * parts == len(old)
    ]
    if not layouts or rng.chance(0.15):
        return [n + (1 if size is not None else -1) * (n >= axis) for n in old]
    length, parts = rng.pick(layouts)
    place = max(axis - (rank - length), 0)
    new = None if size is None else rng.one_of(old[min(place, length - 1)], min(old), size)
    return [n for k in range(parts) for n in with_axis(old[k * length :][:length], place, new)]


def _all_sizes(types: Sequence[ir.Type]) -> Iterator[int]:
    return (size for type_ in types for size in sizes_of(type_))


def _require_small(types: Sequence[ir.Type], limit: int) -> None:
    for shape in map(sizes_of, types):
        if math.prod(n or 1 for n in shape) > limit or len(shape) > _MAX_RANK:
            raise NotApplicable("a tensor is too large")
