"""Shrinks a draft for as long as it keeps a property, such as that the rule breaks it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

from attrs import NOTHING, Factory, evolve, fields

from irfront import ir
from irfront.errors import Error
from irfront.verification.rules.draft import Draft, Leaf
from irfront.verification.rules.edits import input_like, optional_slots
from irfront.verification.rules.repair import with_axis, with_sizes

Reduction: TypeAlias = Callable[[Draft], Iterator[Draft]]
Accept: TypeAlias = Callable[[Draft, Draft], Draft | None]
"""From a candidate and its parent to the candidate, repaired, if it has the property."""

_MAX_ATTEMPTS = 300


def shrunk(draft: Draft, reductions: Sequence[Reduction], accept: Accept) -> Draft:
    """The smallest draft that the `reductions` lead to, one accepted step at a time."""
    tried, before = {draft.key}, None
    while draft is not before:
        before = draft
        for reduction in reductions:
            candidates = reduction(draft)
            while len(tried) < _MAX_ATTEMPTS and (candidate := next(candidates, None)):
                if (key := candidate.pruned().key) not in tried:
                    tried.add(key)
                    with suppress(Error):
                        if smaller := accept(candidate, draft):
                            draft, candidates = smaller, reduction(smaller)
    return draft


def fewer_nodes(draft: Draft) -> Iterator[Draft]:
    """Drop an output, return a node's operand in place of its result, or make that an input."""
    for name in draft.outputs if len(draft.outputs) > 1 else ():
        yield evolve(draft, outputs=tuple(each for each in draft.outputs if each != name))
    for k, step in reversed(list(enumerate(draft.steps))):
        results = [name for name in step.outputs if name]
        if not set(results).isdisjoint(draft.outputs):
            for operand in (name for name in step.inputs if name and name not in draft.leaves):
                outputs = (operand if name in results else name for name in draft.outputs)
                yield evolve(draft, outputs=tuple(dict.fromkeys(outputs)))
            continue
        values = [draft.static[name] for name in results]
        leaves = {
            v.name: input_like(v.type)
            if v.known is None
            else evolve(Leaf.of(v.known), is_private=True)
            for v in values
        }
        yield evolve(draft.with_leaves(leaves), steps=draft.steps[:k] + draft.steps[k + 1 :])


def plainer_nodes(draft: Draft) -> Iterator[Draft]:
    """Leave out an optional input, an unread output or an attribute."""
    read = {*draft.outputs, *(name for step in draft.steps for name in step.inputs)}
    for k, step in enumerate(draft.steps):
        yield from (draft.with_operand(k, slot, None) for slot in optional_slots(step))
        if step.outputs[-1] not in read:
            yield draft.with_step(k, outputs=step.outputs[:-1])
        for field in fields(type(step.op)):
            if field.default is not NOTHING and not isinstance(field.default, Factory):  # type: ignore[arg-type]
                with suppress(Error):
                    yield draft.with_step(k, op=evolve(step.op, **{field.name: field.default}))


def plainer_leaves(draft: Draft) -> Iterator[Draft]:
    """Use float32, fixed sizes, and constants for parameters and defaults."""
    data = {name: draft.leaves[name] for name in draft.tensors if name not in draft.parameters}
    for dtype in dict.fromkeys(leaf.dtype for leaf in data.values() if leaf.dtype in ir.NUMBERS):
        alike = (name for name, leaf in data.items() if leaf.dtype == dtype)
        yield draft.with_leaves({name: data[name].retyped(ir.FLOAT32) for name in alike})
    yield draft.with_leaves({name: evolve(leaf, symbols=()) for name, leaf in data.items()})
    for name, leaf in draft.leaves.items():
        if leaf.elements is not None:
            yield draft.with_leaves({name: evolve(leaf, kind="constant")})
        for axis in range(len(leaf.symbols)):
            symbols = (*leaf.symbols[:axis], None, *leaf.symbols[axis + 1 :])
            yield draft.with_leaves({name: evolve(leaf, symbols=symbols)})


def smaller_shapes(draft: Draft) -> Iterator[Draft]:
    """Reduce a size everywhere or in one leaf, or drop an axis."""
    data = {name: draft.leaves[name] for name in draft.tensors if name not in draft.parameters}
    for size in sorted({n for leaf in data.values() for n in leaf.shape}, reverse=True):
        yield from (with_sizes(draft, {size: n}, in_parameters=False) for n in _below(size))
    for name, leaf in data.items():
        for axis, size in enumerate(leaf.shape):
            rest = with_axis(leaf.shape, axis, None)
            for shape in (rest, *(with_axis(rest, axis, n) for n in _below(size))):
                yield draft.with_leaves({name: leaf.resized(shape)})


def _below(size: int) -> list[int]:
    return sorted(n for n in {1, 2, size // 2, size * 3 // 4, size - 1} if 0 < n < size)
