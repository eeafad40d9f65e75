"""Rules: small functions that say what a node can be replaced with."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from attrs import frozen

from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.domain import is_a
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ops.terms.term import Term

if TYPE_CHECKING:
    from irfront.passes.rewriter.rewriting import Rewriter

Replacement: TypeAlias = Value | Sequence[Value | None] | None
RuleFunction: TypeAlias = Callable[["Rewriter", Node[Any]], Replacement]


@frozen(repr=False)
class Rule:
    """A function from a `Rewriter` and a node to the node's replacement. `@rule` makes one."""

    name: str
    """What `Origin.rules` and messages call it: the name of the function."""
    roots: tuple[type[Op], ...]
    """The op classes whose nodes it is offered."""
    function: RuleFunction
    """The decorated function."""

    def __call__(self, b: Builder, node: Node[Any]) -> Replacement:
        return self.function(cast("Rewriter", b), node)

    def __repr__(self) -> str:
        return f"<Rule {self.name} for {', '.join(root.__name__ for root in self.roots)}>"


def rule(*roots: type[Op]) -> Callable[[RuleFunction], Rule]:
    """Make a rule for the nodes of these op classes out of the decorated function.

    The function emits nodes with a `Rewriter` and returns a value for each output of the node.
    To leave the node alone it returns `None`, or raises `NotApplicable` with the reason.
    """
    if not roots or not all(isinstance(root, type) and issubclass(root, Op) for root in roots):
        raise Error(f"@rule takes op classes, as in @rule(ops.Relu), not {roots!r}")
    return lambda function: Rule(getattr(function, "__name__", "rule"), roots, function)


def formula(*roots: type[Op]) -> Callable[[Callable[..., Any]], Rule]:
    """Like `@rule`, for a function of the op and one term (or `None`) for each input.

    It returns a term, a sequence of terms or `None`. It may ask for the keywords `outputs` (the
    number that the node has), `node` and `b` (the builder).
    """

    def decorate(function: Callable[..., Any]) -> Rule:
        keywords = inspect.getfullargspec(function).kwonlyargs

        def replace(b: Builder, node: Node) -> Replacement:
            offered = {"outputs": len(node.outputs), "node": node, "b": b}
            terms = [None if value is None else Term(b, value) for value in node.inputs]
            result = function(node.op, *terms, **{name: offered[name] for name in keywords})
            if result is None:
                return None
            results = [result] if isinstance(result, Term) else result
            return [None if term is None else term.value for term in results]

        replace.__name__ = function.__name__
        return rule(*roots)(replace)

    return decorate


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """The rules at the top level of these modules, in order of definition."""
    items = (item for module in modules for item in vars(module).values())
    return tuple(dict.fromkeys(item for item in items if isinstance(item, Rule)))


class RuleIndex:
    """Rules in order of precedence, found by the class of an op."""

    def __init__(self, rules: Rule | Iterable[Rule]) -> None:
        self.rules = (rules,) if callable(rules) else tuple(rules)
        for candidate in self.rules:
            if not isinstance(candidate, Rule):
                raise Error(f"{candidate!r} is not a rule: decorate it with @rule(ops.X)")
        self._by_class: dict[type[Op], list[Rule]] = {}

    def for_op(self, op: Op) -> list[Rule]:
        """The rules that may apply to a node of `op`."""
        cls = type(op)
        if cls not in self._by_class:
            self._by_class[cls] = [each for each in self.rules if is_a(op, *each.roots)]
        return self._by_class[cls]
