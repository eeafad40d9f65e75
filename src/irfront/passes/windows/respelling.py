"""Rules that replace an op with another form of itself."""

from typing import Any

from attrs import evolve

from irfront.ir.builder import Builder
from irfront.ir.node import Node
from irfront.passes.rules import Replacement, Rule


def respelling(rule: Rule) -> Rule:
    """Let `rule` count only if the operator survives it.

    It serves a backend that keeps the operator under a condition. Where the operator is lowered
    away after all, the detour would only leave needless nodes behind.
    """

    def replace(b: Builder, node: Node[Any]) -> Replacement:
        start = b.checkpoint()
        replacement = rule(b, node)
        survives = any(type(new.op) is type(node.op) for new in b.nodes_since(start))
        return replacement if survives else None

    return evolve(rule, function=replace)
