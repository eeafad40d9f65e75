"""`lower`: searches for rules that turn each node into the operators that a backend keeps."""

from collections.abc import Iterable, Mapping

from irfront import ir, ops
from irfront.errors import Error, NotApplicable
from irfront.ops.opaque import guessed_values, is_invalid
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.lowering.decompositions.table import built_in_rules, expansion_rules
from irfront.passes.lowering.keep import Keep, KeptOps
from irfront.passes.rewriter.folding import FOLD, Folding, may_fold
from irfront.passes.rewriter.rewriting import Extension, Rewriter, rewrite
from irfront.passes.rewriter.rules import Rule, RuleIndex


class LoweringError(Error):
    """Some nodes cannot be lowered to the kept operators."""

    def __init__(self, graph: ir.Graph, remaining: Mapping[ir.Node, str]) -> None:
        super().__init__(graph, remaining)
        self.graph = graph
        """The graph, lowered as far as it goes."""
        self.remaining = remaining
        """Each node of `graph` or its subgraphs that is not kept, with the reason."""

    def __str__(self) -> str:
        heading = f"{len(self.remaining)} node(s) cannot be lowered to the kept operators"
        return "\n  ".join([heading, *ir.format_reasons(self.remaining.items())])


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
    kept = KeptOps(keep, graph)
    reasons: dict[str, str] = {}
    index = RuleIndex((*own, FOLD, *built_in_rules()))
    lowered = Rewriter(graph, index, lambda b: _RouteSearch(b, kept, reasons)).run()
    guessed = guessed_values(lowered)
    for node in lowered.walk() if guessed else ():
        if not guessed.isdisjoint(node.inputs):
            reasons.setdefault(node.name, "the type of its input is only a guess: declare it")
    remaining = {
        node: reasons.get(node.name, "it copies a value to an output of another name")
        for node in lowered.walk()
        if node not in kept
    }
    if remaining:
        raise LoweringError(lowered, remaining)
    return lowered


class _DeadEnd(NotApplicable):
    """A rule emitted a node that cannot be lowered either."""

    def __init__(
        self, op_type: str, objections: list[str], causes: list[str], missing: list["_DeadEnd"]
    ) -> None:
        self.op_type = op_type
        self.need = f"{op_type} (but {'; '.join(objections)})" if objections else op_type
        super().__init__(f"it needs {self.need}")
        self.causes = [] if missing else causes
        last = {end.need: end for step in missing for end in step.last or [step]}
        self.last: list[_DeadEnd] = list(last.values())
        """The innermost failures among the rules that were tried for this node."""


class _RouteSearch(Extension):
    """Searches depth first: a rule counts only if all that it emits can be lowered in turn."""

    def __init__(self, b: Rewriter, kept: KeptOps, reasons: dict[str, str]) -> None:
        super().__init__(b)
        self._kept = kept
        self._reasons = reasons

    def _drop_unread_outputs(self, node: ir.Node) -> None:
        """Drop trailing outputs that nothing reads, such as Dropout's mask, which may not lower."""
        read = [k for k, value in enumerate(node.outputs) if value and self.b.is_read(value)]
        if not read or read[-1] == len(node.outputs) - 1:
            return
        count_matters = node.op.bodies or "outputs" in ir.signature(type(node.op)).infer_keywords
        if not count_matters and node not in self._kept:
            ir.set_fields(node, outputs=node.outputs[: read[-1] + 1])

    def accepts(self, node: ir.Node) -> bool:
        return node in self._kept

    def place(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        if len(node.outputs) > 1:
            self._drop_unread_outputs(node)
        if node in self._kept:
            if self._kept.prefers_built_in(node):
                ir.set_fields(node, op=ir.as_built_in(node.op))
            return self.b.fold_for_rule(node) or self._taken_branch(node) or self.b.keep(node)
        causes: list[str] = []
        missing: list[_DeadEnd] = []
        for rule in self._rules_for(node):
            try:
                if replacement := self.b.attempt(rule, node):
                    return replacement
            except _DeadEnd as end:
                missing.append(end)
                causes += end.causes
            except NotApplicable as refusal:
                causes.append(
                    str(refusal) if not self.b.in_rule else f"{node.op.op_type}: {refusal}"
                )
        if self.b.in_rule:
            raise _DeadEnd(node.op.op_type, self._kept.objections(node), causes, missing)
        self._reasons[node.name] = self._explain(node, causes, missing)
        return self.b.keep(node)

    def _rules_for(self, node: ir.Node) -> list[Rule]:
        """The rules to try, in order. Folding comes last if it would dequantize weights."""
        rules = [*self.b.rules.for_op(node.op), *expansion_rules(node.op)]
        if not may_fold(self.b, node, Folding.LOWER):
            rules.sort(key=lambda rule: rule is FOLD)
        return rules

    def _taken_branch(self, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        """Replace an If by its taken branch if the other is invalid, and so cannot be lowered."""
        invalid = [body.nodes[0] for body in node.op.bodies.values() if is_invalid(body)]
        if all(inner in self._kept for inner in invalid):
            return None
        try:
            return self.b.attempt(if_as_taken_branch, node)
        except NotApplicable:
            return None

    def _explain(self, node: ir.Node, causes: list[str], missing: list[_DeadEnd]) -> str:
        op_type = node.op.op_type
        distinct = dict.fromkeys(cause.removeprefix(f"{op_type}: ") for cause in causes)
        parts = [*self._kept.objections(node), *distinct]
        ends = [*missing, *(end for step in missing for end in step.last)]
        if needs := dict.fromkeys(end.need for end in ends if end.op_type != op_type):
            parts.append(f"{'or else ' if causes else ''}its rules need {' or '.join(needs)}")
        return "; ".join(parts) or "no rule applies: keep it, or give a rule for it"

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
