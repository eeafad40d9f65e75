"""Decorators that the rules of several families use."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from irfront.ir.builder import Builder
from irfront.ir.node import Node
from irfront.ir.op import Op
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import Replacement, Rule, formula


def wide_formula(*roots: type[Op]) -> Callable[[Callable[..., Term]], Rule]:
    """Like `@formula`, for steps that must be taken in float32 if the inputs are narrower."""

    def decorate(function: Callable[..., Term]) -> Rule:
        def widened(op: Any, *inputs: Term) -> Term:
            return function(op, *(x.widen() for x in inputs)).cast(inputs[0].dtype)

        widened.__name__ = function.__name__
        return formula(*roots)(widened)

    return decorate


def if_operator_is_kept(rule: Rule) -> Rule:
    """Apply `rule`, which emits a variant of the same operator, only if that variant is kept.

    It serves a backend that keeps the operator under a condition. Where the operator is lowered
    away after all, the variant would only leave needless nodes behind.
    """

    def replace(b: Builder, node: Node[Any]) -> Replacement:
        start = b.checkpoint()
        replacement = rule(b, node)
        survives = any(type(new.op) is type(node.op) for new in b.nodes_since(start))
        return replacement if survives else None

    return evolve(rule, function=replace)
