"""Rules: small functions that say what a node can be replaced with."""

from collections.abc import Callable, Collection, Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from attrs import evolve, field, frozen

from irfront import ir
from irfront.errors import Error
from irfront.ir.domain import kinds_of

if TYPE_CHECKING:
    from irfront.passes.rewriter.rewriting import Rewriter

Replacement: TypeAlias = ir.Value | Sequence[ir.Value | None] | None
RuleFunction: TypeAlias = Callable[["Rewriter", ir.Node[Any]], Replacement]


@frozen(repr=False)
class Rule:
    """A function from a `Rewriter` and a node to the node's replacement. `@rule` makes one."""

    name: str
    """What `Origin.rules` and messages call it: the name of the function."""
    roots: tuple[type[ir.Op], ...]
    """The op classes whose nodes it is offered."""
    function: RuleFunction
    """The decorated function."""
    may_apply: Callable[[ir.Node[Any]], object] | None = field(default=None, kw_only=True)
    """Internal: a quick test of a node. If it fails, `function` is not called."""

    def __call__(self, b: ir.Builder, node: ir.Node[Any]) -> Replacement:
        if self.may_apply and not self.may_apply(node):
            return None
        return self.function(cast("Rewriter", b), node)

    def __repr__(self) -> str:
        return f"<Rule {self.name} for {', '.join(root.__name__ for root in self.roots)}>"


def rule(*roots: type[ir.Op]) -> Callable[[RuleFunction], Rule]:
    """Make a rule for the nodes of these op classes out of the decorated function.

    The function emits nodes with a `Rewriter` and returns a value for each output of the node.
    To leave the node alone it returns `None`, or raises `NotApplicable` with the reason.
    """
    if not roots or not all(isinstance(root, type) and issubclass(root, ir.Op) for root in roots):
        raise Error(f"@rule takes op classes, as in @rule(ops.Relu), not {roots!r}")
    return lambda function: Rule(getattr(function, "__name__", "rule"), roots, function)


def formula(*roots: type[ir.Op]) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule for these op classes out of a function of the op and a `Term` for each input.

    The function returns a term for each output, or `None` to leave the node alone. An omitted
    input is `None`, or absent if it is last. It may ask for the keywords `outputs` (the number
    that the node has), `node` and `b` (the builder).
    """
    as_rule = rule(*roots)

    def decorate(function: Callable[..., Any]) -> Rule:
        def replace(b: ir.Builder, node: ir.Node) -> Replacement:
            outputs = len(node.outputs)
            return ir.call_with_terms(function, node.op, b, node.inputs, outputs=outputs, node=node)

        replace.__name__ = function.__name__
        return as_rule(replace)

    return decorate


def only_if(may_apply: Callable[[ir.Node[Any]], object]) -> Callable[[Rule], Rule]:
    """Give a rule that is offered many nodes a quick test, since an attempt takes much longer."""
    return lambda rule: evolve(rule, may_apply=may_apply)


def if_operator_is_kept(rule: Rule) -> Rule:
    """Apply `rule`, which emits a variant of the same operator, only if that variant is kept.

    It serves a backend that keeps the operator under a condition. Where the operator is lowered
    away after all, the variant would only leave needless nodes behind.
    """

    def replace(b: ir.Builder, node: ir.Node[Any]) -> Replacement:
        start = b.checkpoint()
        replacement = rule(b, node)
        made = {ir.built_in_class(new.op) for new in b.nodes_since(start)}
        return replacement if ir.built_in_class(node.op) in made else None

    return evolve(rule, function=replace)


def rules_in(*modules: ModuleType) -> tuple[Rule, ...]:
    """The rules at the top level of these modules, in order of definition."""
    items = (item for module in modules for item in vars(module).values())
    return tuple(dict.fromkeys(item for item in items if isinstance(item, Rule)))


class RuleIndex:
    """Rules in order of precedence, found by the class of an op."""

    def __init__(self, rules: Rule | Iterable[Rule], skip: Collection[str] = ()) -> None:
        self.skip = skip
        """The names of the rules to leave out. An extension looks here for its own."""
        self.rules = (rules,) if callable(rules) else tuple(rules)
        for candidate in self.rules:
            if not isinstance(candidate, Rule):
                raise Error(f"{candidate!r} is not a rule: decorate it with @rule(ops.X)")
        self._by_class: dict[type[ir.Op], list[Rule]] = {}

    def for_op(self, op: ir.Op) -> list[Rule]:
        """The rules that may apply to a node of `op`."""
        cls = type(op)
        if cls not in self._by_class:
            kinds = kinds_of(cls)
            fitting = [each for each in self.rules if not kinds.isdisjoint(each.roots)]
            self._by_class[cls] = [each for each in fitting if each.name not in self.skip]
        return self._by_class[cls]


@ir.per_class
def formula_rule(cls: type[ir.Op]) -> Rule:
    """The rule that replaces a standard operator by its formula."""
    return evolve(formula(cls)(cls.formula), name=f"expand_{cls.__name__}")
