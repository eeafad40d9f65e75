"""Rules for comparisons, logic and casts."""

import numpy as np

from irfront import ops
from irfront.ir.dtypes import FLOATS
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import formula

_MIRRORED = {
    ops.Less: ops.Greater(),
    ops.Greater: ops.Less(),
    ops.GreaterOrEqual: ops.LessOrEqual(),
}


@formula(*_MIRRORED)
def mirrored_comparison(op: ops.Less | ops.Greater | ops.GreaterOrEqual, a: Term, b: Term) -> Term:
    return b.apply(_MIRRORED[type(op)], a)


@formula(ops.LessOrEqual)
def at_most_as_less(op: ops.LessOrEqual, a: Term, b: Term) -> Term:
    """With NaN, "not greater" does not mean "less or equal"."""
    return (a < b) | a.equals(b) if a.dtype in FLOATS else ~(b < a)


@formula(ops.Xor)
def xor_as_unequal(op: ops.Xor, a: Term, b: Term) -> Term:
    return ~a.equals(b)


@formula(ops.Xor)
def xor_as_and_or(op: ops.Xor, a: Term, b: Term) -> Term:
    return (a | b) & ~(a & b)


@formula(ops.Or)
def or_as_and(op: ops.Or, a: Term, b: Term) -> Term:
    return ~(~a & ~b)


@formula(ops.And)
def and_as_or(op: ops.And, a: Term, b: Term) -> Term:
    return ~(~a | ~b)


@formula(ops.IsNaN)
def is_nan(op: ops.IsNaN, x: Term) -> Term:
    wide = x.widen()
    return ~wide.equals(wide)


@formula(ops.IsInf)
def is_inf(op: ops.IsInf, x: Term) -> Term:
    wide = x.widen()
    if op.detect_negative and op.detect_positive:
        return abs(wide).equals(np.inf)
    if op.detect_negative or op.detect_positive:
        return wide.equals(np.inf if op.detect_positive else -np.inf)
    return wide < wide


@formula(ops.BitwiseNot)
def bitwise_not(op: ops.BitwiseNot, x: Term) -> Term:
    return x.apply(ops.BitwiseXor(), ~np.zeros((), x.dtype))


@formula(ops.BitwiseOr)
def bitwise_or(op: ops.BitwiseOr, a: Term, b: Term) -> Term:
    return a.apply(ops.BitwiseXor(), b).apply(ops.BitwiseXor(), a.apply(ops.BitwiseAnd(), b))


@formula(ops.CastLike)
def cast_like_as_cast(op: ops.CastLike, x: Term, like: Term) -> Term:
    return x.apply(ops.Cast(like.dtype, op.saturate, op.round_mode))
