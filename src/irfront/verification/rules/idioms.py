"""Other parameters for the operators whose parameters make sense only in certain combinations.

Changing one number at a time would rarely give a reversed Slice or a grouped Conv.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.nn.pooling import Pool
from irfront.verification.rules.chooser import Chooser
from irfront.verification.rules.draft import Draft, Leaf, Sizes, sizes_of

_LAST = 2**63 - 1


def other_idiom(draft: Draft, rng: Chooser) -> Draft:
    """All parameters of one node at once."""
    fitting = (
        (k, idiom)
        for k, step in enumerate(draft.steps)
        for classes, idiom in _IDIOMS.items()
        if ir.is_a(step.op, *classes)
    )
    k, idiom = rng.pick(fitting)
    return idiom(draft, k, sizes_of(draft.static.nodes[k].inputs[0].type), rng)


def _slice(draft: Draft, k: int, shape: Sizes, rng: Chooser) -> Draft:
    axes = _some_axes(shape, rng)
    ranges = []
    for n in (shape[axis] for axis in axes):
        start, end = rng.randint(-n - 1, n), rng.randint(-n - 1, n + 1)
        whole = (rng.one_of(0, -n), rng.one_of(n, n + 1, _LAST), rng.one_of(1, 1, 2))
        backwards = (
            rng.one_of(-1, n - 1, _LAST),
            rng.one_of(-n - 1, -_LAST),
            rng.one_of(-1, -1, -2),
        )
        part = rng.one_of(
            (1, n, 1), (0, -1, 1), (1, _LAST, 2), (start, end, 1 if start < end else -1)
        )
        ranges.append(rng.one_of(whole, backwards, part, part))
    starts, ends, steps = zip(*ranges, strict=True)
    has_axes = axes != list(range(len(axes))) or rng.chance(0.7)
    has_steps = set(steps) != {1} or rng.chance(0.5)
    return _with_lists(
        draft,
        k,
        {1: starts, 2: ends, 3: axes if has_axes else None, 4: steps if has_steps else None},
    )


def _reshape(draft: Draft, k: int, shape: Sizes, rng: Chooser) -> Draft:
    """Some leading sizes stay, as 0 if that copies them, and one size may be -1."""
    kept = rng.randint(0, len(shape))
    rest = rng.factors(math.prod(shape[kept:]), rng.randint(kept < len(shape), 3))
    sizes = [*(rng.one_of(0, n) for n in shape[:kept]), *rest]
    if sizes and rng.chance(0.5):
        sizes[rng.randrange(len(sizes))] = -1
    return _with_lists(draft, k, {1: sizes})


def _pad(draft: Draft, k: int, shape: Sizes, rng: Chooser) -> Draft:
    """Pads for listed axes, or pads that cancel out."""
    axes = _some_axes(shape, rng) if rng.chance(0.6) else None
    before = [rng.one_of(0, 0, 1, 2, -1) for _ in axes or shape]
    after = rng.one_of(before, [-n for n in before], [rng.one_of(0, 1) for _ in before])
    return _with_lists(draft, k, {1: before + after, 3: axes})


def _groups(draft: Draft, k: int, shape: Sizes, rng: Chooser) -> Draft:
    """Twice the groups and channels, or a group for each channel."""
    step = draft.steps[k]
    name = rng.pick(name for name in step.inputs[1:2] if name in draft.tensors)
    if len(shape) < 3:
        raise NotApplicable("its rank is unknown")
    first, second, *kernel = draft.leaves[name].shape
    group = rng.one_of(2, shape[1], shape[1] // 2) or 1
    if isinstance(step.op, ops.Conv):
        first, second = rng.one_of(group, -(-first // group) * group), shape[1] // group
    else:
        second = rng.one_of(1, second)
    draft = draft.with_leaves({name: draft.leaves[name].resized((first, second, *kernel))})
    return draft.with_step(k, op=evolve(step.op, group=group))  # type: ignore[call-arg]


def _window(draft: Draft, k: int, shape: Sizes, rng: Chooser) -> Draft:
    """Strides, pads and dilations together, since their effects on the output's size may cancel."""
    rank, op = len(shape) - 2, draft.steps[k].op

    def some(count: int, *numbers: int) -> tuple[int, ...]:
        each = tuple(rng.pick(numbers) for _ in range(count))
        return rng.one_of(each, each[:1] * count, numbers[:1] * count)

    changes: dict[str, Any] = {
        "strides": some(rank, 1, 2, 3),
        "dilations": some(rank, 1, 1, 2),
        "pads": None,
    }
    changes["auto_pad"] = mode = rng.one_of(*["NOTSET"] * 4, "SAME_UPPER", "SAME_LOWER")
    if mode == "NOTSET":
        changes["pads"] = some(2 * rank, 0, 1, 1, 2)
    return draft.with_step(k, op=evolve(op, **changes))


def _some_axes(shape: Sizes, rng: Chooser) -> list[int]:
    axes = rng.sample(range(len(shape)), rng.pick(range(1, len(shape) + 1)))
    return [axis - len(shape) * rng.chance(0.25) for axis in rng.one_of(axes, sorted(axes))]


def _with_lists(draft: Draft, k: int, lists: dict[int, Sequence[int] | None]) -> Draft:
    """A new constant for each of some inputs of a node. `None` omits the input."""
    for slot, numbers in lists.items():
        name = None if numbers is None else draft.fresh("p")
        if name:
            draft = draft.with_leaves({name: Leaf.of(np.array(numbers, ir.INT64))})
        draft = draft.with_operand(k, slot, name)
    return draft


_IDIOMS: dict[tuple[type[ir.Op], ...], Callable[[Draft, int, Sizes, Chooser], Draft]] = {
    (ops.Slice,): _slice,
    (ops.Reshape,): _reshape,
    (ops.Pad,): _pad,
    (ops.Conv, ops.ConvTranspose): _groups,
    (ops.Conv, ops.ConvTranspose, ops.ConvInteger, ops.QLinearConv, Pool): _window,
}
