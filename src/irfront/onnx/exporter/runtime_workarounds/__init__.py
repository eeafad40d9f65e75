"""Rules for nodes that ONNX's checker or ONNX Runtime would refuse or misread.

Each module here lists its rules in `RULES`.
"""

import importlib
import pkgutil
from functools import cache
from typing import Any, NoReturn

from irfront.errors import NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.passes.driver.rewriting import rewrite
from irfront.passes.driver.rules import RuleIndex
from irfront.symbolic.dims import SizeOverflow
from irfront.symbolic.facts import using


def made_portable(graph: Graph) -> Graph:
    """`graph` rewritten by these rules, or itself if none of them applies."""
    probe, rules = _Probe(graph), _rules()
    if any(probe.is_changed(node, rules) for node in graph.walk() if rules.for_op(node.op)):
        return rewrite(graph, rules.rules)
    return graph


@cache
def _rules() -> RuleIndex:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return RuleIndex(rule for module in modules for rule in module.RULES)


class _Emitted(Exception):
    """A rule began its work."""


class _Probe(Builder):
    """Stops a rule at its first node, which costs far less than rebuilding the graph."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.facts.assume((*graph.requirements, *graph.assumptions))

    def is_changed(self, node: Node, rules: RuleIndex) -> bool:
        with using(self.facts):
            for rule in rules.for_op(node.op):
                try:
                    if rule(self, node) is not None:
                        return True
                except (NotApplicable, SizeOverflow):
                    continue
                except _Emitted:
                    return True
        return False

    def emit_many(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Emitted

    def carrier_of(self, *args: Any) -> NoReturn:
        raise _Emitted
