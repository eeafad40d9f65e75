"""`lower`: searches for rules that turn each node into the operators that a backend keeps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from attrs import define, field

from irfront import ir, ops
from irfront.errors import Error, NotApplicable, printable
from irfront.ops.opaque import guessed_values, is_invalid
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.lowering.decompositions.table import built_in_rules, expansion_rules
from irfront.passes.lowering.keep import CORE, STANDARD, Keep, KeptOps
from irfront.passes.lowering.sequence_loops import without_sequences_in_loops
from irfront.passes.rewriter.folding import FOLD, Folding, may_fold
from irfront.passes.rewriter.remarks import Remark, record
from irfront.passes.rewriter.rewriting import Extension, Rewriter, rewrite
from irfront.passes.rewriter.rules import Rule, RuleIndex


class LoweringError(Error):
    """Some nodes cannot be lowered to the kept operators."""

    def __init__(
        self, graph: ir.Graph, remaining: Mapping[ir.Node, str], enough: Sequence[str] = ()
    ) -> None:
        super().__init__(graph, remaining, enough)
        self.graph = graph
        """The graph, lowered as far as it goes."""
        self.remaining = remaining
        """Each node of `graph` or its subgraphs that is not kept, with the reason."""
        self.enough = enough
        """Names of operators: with these added to `keep`, without conditions, `lower` succeeds."""

    def __str__(self) -> str:
        heading = f"{len(self.remaining)} node(s) cannot be lowered to the kept operators"
        text = "\n  ".join([heading, *ir.format_reasons(self.remaining.items())])
        advice = f"It is enough to keep these too, for all nodes: {', '.join(self.enough)}"
        return f"{text}\n{printable(advice)}" if self.enough else text


def lower(graph: ir.Graph, keep: Keep | None = None, rules: Rule | Iterable[Rule] = ()) -> ir.Graph:
    """A graph that computes the same with simpler operators.

    Without `keep`, the global pools become window pools, or reductions if sizes are symbolic.
    With `keep` (op classes, names, or pairs of one and a condition on the node), only those remain:
    other nodes are folded if their inputs are constant, and else decomposed. If some cannot be,
    this raises `LoweringError`. `rules` take precedence over the built-in ones.
    """
    own = RuleIndex(rules).rules
    if keep is None:
        from irfront.passes.lowering.global_pools import PLAIN_RULES

        return rewrite(graph, (*own, *PLAIN_RULES))
    search = _Search(KeptOps(keep, graph))
    index = RuleIndex((*own, FOLD, *built_in_rules()))
    graph = without_sequences_in_loops(graph, search.kept)
    lowered = Rewriter(graph, index, lambda b: _RouteSearch(b, search)).run()
    if not (nodes := [node for node in lowered.walk() if node not in search.kept]):
        return lowered
    guessed = guessed_values(lowered)
    remaining = {
        node: search.reasons.get(node.name)
        or (
            "it copies a value to an output of another name"
            if guessed.isdisjoint(node.inputs)
            else "the type of its input is only a guess: declare it"
        )
        for node in nodes
    }
    record(Remark(node, "lower", False, reason) for node, reason in remaining.items())
    raise LoweringError(lowered, remaining, search.enough(nodes))


Classes: TypeAlias = frozenset[type[ir.Op]]


@define
class _Search:
    """What the searches in a graph and in its subgraphs share."""

    kept: KeptOps
    reasons: dict[str, str] = field(factory=dict)
    """Why a node remains, by its name."""
    needs: dict[str, Classes] = field(factory=dict)
    """The operators that would let a remaining node be lowered, by its name."""
    suggested: Classes = frozenset()
    """All of those, which later nodes prefer."""
    supposed: Classes = frozenset()
    """The operators that count as kept during a trial."""

    def accepts(self, node: ir.Node) -> bool:
        return type(node.op) in self.supposed or node in self.kept

    def enough(self, nodes: Iterable[ir.Node]) -> tuple[str, ...]:
        """The operators that all of `nodes` need. One that has no route needs itself."""
        needs: dict[str, set[str]] = {}
        for node in nodes:
            own = ir.short_name(node.op)
            route = {cls.__name__ for cls in self.needs.get(node.name, ())}
            needs.setdefault(own, set()).update(route or [own])
        for name in needs:
            if any(name in others for others in needs.values()):
                needs[name] = {name}
        return tuple(sorted(set().union(*needs.values())))


class _DeadEnd(NotApplicable):
    """No rule lowers a node."""

    def __init__(self, op_type: str, objections: list[str]) -> None:
        super().__init__(op_type)
        self.op_type = op_type
        self.objections = objections
        """Why the conditions on its operator refuse it."""
        self.causes: list[str] = []
        """Why its rules declined."""
        self.missing: list[_DeadEnd] = []
        """The nodes that its other rules emitted in vain."""

    def __str__(self) -> str:
        but = f", but {'; '.join(self.objections)}" if self.objections else ""
        return f"it leads to {self.op_type}{but}"

    def refused(self) -> Iterator["_DeadEnd"]:
        """The nodes that its rules led to, and that a condition refused."""
        for end in self.missing:
            yield from [end] if end.objections else ()
            yield from end.refused()


class _RouteSearch(Extension):
    """Searches depth first: a rule counts only if all that it emits can be lowered in turn."""

    def __init__(self, b: Rewriter, search: _Search) -> None:
        super().__init__(b)
        self._search = search
        self._kept = search.kept

    def _drop_unread_outputs(self, node: ir.Node) -> None:
        """Drop trailing outputs that nothing reads, such as Dropout's mask, which may not lower."""
        read = [k for k, value in enumerate(node.outputs) if value and self.b.is_read(value)]
        if not read or read[-1] == len(node.outputs) - 1:
            return
        count_matters = node.op.bodies or "outputs" in ir.signature(type(node.op)).infer_keywords
        if not count_matters and node not in self._kept:
            ir.set_fields(node, outputs=node.outputs[: read[-1] + 1])

    def accepts(self, node: ir.Node) -> bool:
        return self._search.accepts(node)

    def place(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        if len(node.outputs) > 1:
            self._drop_unread_outputs(node)
        if self._search.accepts(node):
            if self._kept.prefers_built_in(node):
                ir.set_fields(node, op=ir.as_built_in(node.op))
            return self.b.fold_for_rule(node) or self._taken_branch(node) or self.b.keep(node)
        try:
            return self._route(node)
        except _DeadEnd as end:
            if self.b.in_rule:
                raise
            self._explain(node, end)
        return self.b.keep(node)

    def _route(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        """The result of the first rule that leads to kept operators. Raises `_DeadEnd`."""
        op_type, causes, missing = node.op.op_type, [], []
        for rule in self._rules_for(node):
            try:
                if replacement := self.b.attempt(rule, node):
                    return replacement
            except _DeadEnd as end:
                missing.append(end.with_traceback(None))
                causes += [] if end.missing else end.causes
            except NotApplicable as refusal:
                causes.append(f"{op_type}: {refusal}")
        failure = _DeadEnd(op_type, self._kept.objections(node))
        failure.causes, failure.missing = causes, missing
        raise failure

    def _rules_for(self, node: ir.Node) -> list[Rule]:
        """The rules to try, in order. Folding comes last if it would dequantize weights."""
        rules = [*self.b.rules.for_op(node.op), *expansion_rules(node.op)]
        if not may_fold(self.b, node, Folding.LOWER):
            rules.sort(key=lambda rule: rule is FOLD)
        return rules

    def _taken_branch(self, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        """Replace an If by its taken branch if the other is invalid, and so cannot be lowered."""
        if not node.op.bodies:
            return None
        invalid = [body.nodes[0] for body in node.op.bodies.values() if is_invalid(body)]
        if all(inner in self._kept for inner in invalid):
            return None
        try:
            return self.b.attempt(if_as_taken_branch, node)
        except NotApplicable:
            return None

    def _explain(self, node: ir.Node, end: _DeadEnd) -> None:
        """Note why `node` remains, and which operators would help."""
        parts = [*end.objections, *(c.removeprefix(f"{end.op_type}: ") for c in end.causes)]
        refused = [each for each in end.refused() if each.op_type != end.op_type]
        news = (each for each in refused if each.objections != end.objections)
        if needs := self._needs(node) if end.missing else None:
            self._search.needs[node.name] = needs
            self._search.suggested |= needs
            names = ", ".join(sorted(cls.__name__ for cls in needs))
            parts.append(f"{'or else ' if end.causes else ''}its rules need {names}")
        parts += [f"a rule gives {e.op_type}, but {'; '.join(e.objections)}" for e in news]
        self._search.reasons[node.name] = "; ".join(dict.fromkeys(parts)) or "no rule lowers it"

    def _needs(self, node: ir.Node) -> Classes | None:
        """Operators with which `node` could be lowered, and none that it could do without."""
        suggested = self._search.suggested
        # A backend that states a condition on an operator can hardly do more with that one.
        for candidates in (suggested, suggested | (CORE - self._kept.classes), CORE, STANDARD):
            needs = self._trial(node, frozenset(c for c in candidates if not ir.is_a(node.op, c)))
            if needs is not None:
                break
        else:
            return None
        for cls in sorted(needs - suggested, key=lambda cls: cls.__name__, reverse=True):
            if cls in needs:
                needs = self._trial(node, needs - {cls}) or needs
        return needs

    def _trial(self, node: ir.Node, supposed: Classes) -> Classes | None:
        """Those of `supposed` that lowering `node` would emit if they were kept, if it then can."""
        start, self._search.supposed = self.b.checkpoint(), supposed
        try:
            self._route(node)
            made = self.b.nodes_since(start)
            inner = (n for each in made for body in each.op.bodies.values() for n in body.walk())
            return frozenset(type(n.op) for n in (*made, *inner) if n not in self._kept) & supposed
        except Error:
            return None
        finally:
            self._search.supposed = frozenset()
            self.b.rollback(start)

    def duplicate(self, value: ir.Value) -> ir.Node | None:
        if isinstance(value.type, ir.TensorType) and not self._kept.mentions(ops.Identity()):
            rank = len(value.shape or ())
            copies: list[tuple[ir.Op, tuple[ir.Value, ...]]] = [(ops.Cast(to=value.dtype), ())]
            if value.shape is not None:
                copies.append((ops.Reshape(), (self.b.constant([0] * rank, "int64"),)))
                copies.append((ops.Transpose(perm=tuple(range(rank))), ()))
            if value.dtype.kind in "fiu":
                copies.append((ops.Max(), (value,)))
            for op, operands in copies:
                node = self.b.make_node(op, (value, *operands))
                if node in self._kept:
                    return node
        return None
