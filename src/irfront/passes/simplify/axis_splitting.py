"""Merges two Transposes that neither can cross the Reshape between, by splitting axes."""

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.matching import producer, reshape_to
from irfront.passes.rewriter.rules import rule
from irfront.passes.simplify.layout import reshaped

_HIGHEST_RANK = 6
"""Many accelerators take no more axes, and neither does TOSA's usual level."""


@rule(ops.Transpose)
def merge_transposes_across_reshape(b: ir.Builder, node: ir.Node[ops.Transpose]) -> ir.Value | None:
    """Transpose(Reshape(Transpose(x))) -> Reshape(Transpose(Reshape(x)))."""
    between = [node.inputs[0]]
    while reshape := reshape_to(between[-1]):
        between.append(reshape.inputs[0])
    first = producer(between[-1], ops.Transpose)
    if not (first and (inner := first.op.perm) and (outer := node.op.perm)):
        return None
    if any(map(b.is_shared, between)):
        raise NotApplicable("something else reads the first Transpose")
    factors = _common_factors(between[-1].dims, between[0].dims)
    if not 0 < len(factors) <= _HIGHEST_RANK:
        raise NotApplicable(f"the Reshape does not just split and merge up to {_HIGHEST_RANK} axes")
    sizes, old, new = zip(*factors, strict=True)
    before = sorted(range(len(sizes)), key=lambda k: inner[old[k]])
    after = sorted(range(len(sizes)), key=lambda k: outer.index(new[k]))
    b.forget_sizes(between)
    split = reshaped(ir.Term(b, first.inputs[0]), tuple(sizes[k] for k in before))
    return reshaped(split.transpose(*map(before.index, after)), node.outputs[0].dims).value


def _common_factors(source: ir.Shape, target: ir.Shape) -> list[tuple[symbolic.Size, int, int]]:
    """The axes of a shape from which both shapes come by merging alone; none if there is none.

    Each is given by its size, and the axis of `source` and of `target` that it becomes part of.
    """
    old, new = (
        [(k, size) for k, size in enumerate(shape) if size != 1] for shape in (source, target)
    )
    factors = []
    while old and new:
        (i, m), (j, n) = old.pop(0), new.pop(0)
        if (rest := _quotient(m, n)) is not None:
            factors.append((n, i, j))
            old[:0] = [(i, rest)] if rest != 1 else []
        elif (rest := _quotient(n, m)) is not None:
            factors.append((m, i, j))
            new[:0] = [(j, rest)]
        else:
            return []
    return [] if old or new else factors


def _quotient(size: symbolic.Size, factor: symbolic.Size) -> symbolic.Size | None:
    """`size / factor`, if that is whole and computing it cannot divide by 0."""
    if symbolic.is_equal(size, factor):
        return 1
    if factor == 0 or not symbolic.is_divisible(size, factor):
        return None
    rest = symbolic.simplified(size // factor)
    has_cancelled = symbolic.symbols_of(rest).isdisjoint(symbolic.symbols_of(factor))
    return rest if has_cancelled or symbolic.is_at_most(1, factor) else None
