"""The driver of every pass: it rebuilds a graph, offering each node to the rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from attrs import evolve
from numpy.typing import ArrayLike, DTypeLike

from irfront import ops
from irfront.errors import Error, ModelError, NotApplicable, RuleError
from irfront.ir.builder import Builder
from irfront.ir.collector import collector_paused
from irfront.ir.data import TensorData
from irfront.ir.graph import Graph, nodes_needed_for, require_graphs
from irfront.ir.inference import infer_types
from irfront.ir.node import Node, Origin, Slot, Value, amend
from irfront.passes.driver.folding import FOLD, is_expansion, is_foldable
from irfront.passes.driver.provenance import credit_consumed, derived_origin
from irfront.passes.driver.replacement import checked_replacement, inherit_knowledge, types_alike
from irfront.passes.driver.rules import Rule, RuleIndex
from irfront.symbolic.dims import SizeOverflow
from irfront.symbolic.facts import using


def rewrite(graph: Graph, rules: Rule | Iterable[Rule]) -> Graph:
    """A new graph, with each node replaced by the first of `rules` that applies to it.

    Subgraphs are rewritten too, and so are the nodes that a rule emits, though never by a rule
    that is already at work on them: a rewrite always ends. Nodes that no output needs are dropped.
    """
    return Rewriter(graph, RuleIndex(rules)).run()


class Rewriter(Builder):
    """A builder that offers each node to the rules as it is emitted."""

    def __init__(self, graph: Graph, rules: RuleIndex, parent: "Rewriter | None" = None) -> None:
        require_graphs(graph)
        super().__init__(graph.name, parent=parent)
        self.resume(graph)
        self._graph = graph
        self._rules = rules
        self._is_body = parent is not None
        self._at_work: list[tuple[Rule, int]] = list(parent._at_work) if parent else []
        self._input_symbols = frozenset(graph.symbols)
        self._old_uses = Counter(value for node in graph.nodes for value in node.inputs)
        self._old_uses.update(graph.outputs)
        self._uses = {value: self._old_uses[value] for value in (*graph.inputs, *graph.constants)}
        self._new_constants: list[Value] = []
        self._removed = dict(graph.removed)
        self._moved: dict[Value, Value] = {}

    @collector_paused()
    def run(self) -> Graph:
        """The rewritten graph."""
        graph, moved = self._graph, self._moved
        with using(self.facts):
            for node in nodes_needed_for(graph.outputs, graph.nodes):
                self._move(node)
        outputs = [moved.get(value, value) for value in graph.outputs]
        if not self._is_body:
            outputs = self._with_old_names(outputs)
        self._nodes = nodes_needed_for(outputs, self._nodes)
        return evolve(self.finish(outputs, metadata=graph.metadata), removed=self._removed)

    def is_shared(self, value: Value, *, beyond: int = 1) -> bool:
        return self._uses.get(value, 0) > beyond

    def constant(
        self, array: ArrayLike | TensorData, dtype: DTypeLike | None = None, *, name: str = ""
    ) -> Value:
        value = super().constant(array, dtype, name=name)
        self._new_constants.append(value)
        return value

    def _move(self, node: Node) -> None:
        """Bring a node of the old graph, or what replaces it, into the new one."""
        inputs = tuple(map(self._moved.get, node.inputs, node.inputs))
        self.origin = node.origin
        for old, new in zip(node.outputs, self._place(self._copy(node, inputs)), strict=False):
            if old is not None:
                self._forward(old, new)
                self._uses[new] -= new in inputs

    def _forward(self, old: Value, new: Value) -> None:
        """Let the nodes that read `old` read `new`."""
        self._moved[old] = new
        self._uses[new] = self._uses.get(new, 0) + self._old_uses[old]

    def _copy(self, node: Node, inputs: tuple[Slot, ...]) -> Node:
        """`node` on its new inputs, typed anew only if they tell more than the old ones did."""
        if not all(map(types_alike, node.inputs, inputs)):
            # What was well typed stays so; `run` reports operands that turn out to be invalid.
            with suppress(ModelError):
                names = [None if value is None else value.name for value in node.outputs]
                copy = self._make(node.op, inputs, names, node.name)
                for old, new in zip(node.outputs, copy.outputs, strict=True):
                    if old is not None:
                        inherit_knowledge(new, old, self._input_symbols)
                return copy
        copy = Node(node.op, inputs, (), node.name, node.origin)
        outputs = [
            v and Value(v.name, v.type, copy, None, v.known, v.contents) for v in node.outputs
        ]
        amend(copy, outputs=tuple(outputs))
        return copy

    def _place(self, node: Node) -> tuple[Slot, ...]:
        for rule in self._rules.for_op(node.op):
            try:
                if replacement := self._attempt(rule, node):
                    return replacement
            except NotApplicable:
                continue
        return self._keep(node)

    def _folded_for_rule(self, node: Node) -> tuple[Slot, ...] | None:
        """What a rule calculates from weights can be done at once, unless it blows them up."""
        if self._at_work and is_foldable(node) and not is_expansion(node):
            with suppress(NotApplicable):
                return self._attempt(FOLD, node)
        return None

    def _keep(self, node: Node) -> tuple[Slot, ...]:
        """Put `node` into the new graph, with its subgraphs rewritten."""
        if bodies := node.op.bodies:
            rewritten: dict[str, Any] = {
                k: self._for_body(body).run() for k, body in bodies.items()
            }
            amend(node, op=evolve(node.op, **rewritten))
        return super()._place(node)

    def _for_body(self, body: Graph) -> "Rewriter":
        return type(self)(body, self._rules, self)

    def _attempt(self, rule: Rule, node: Node) -> tuple[Slot, ...] | None:
        """What `rule` replaces `node` with. If it does not apply, it leaves no trace."""
        # Within the bodies of its own node, a rule meets ever shallower nodes, so that ends too.
        depth = _nesting(node)
        for busy, busy_depth in self._at_work:
            if depth >= busy_depth and rule == busy:
                return None
        checkpoint, outer_origin = self.checkpoint(), self.origin
        first_constant = len(self._new_constants)
        self.origin = derived_origin(node.origin, rule.name)
        self.facts.subject = lambda: node.label
        self._at_work.append((rule, depth))
        replacement = None
        try:
            result = rule.function(self, node)
            if result is not None:
                replacement = checked_replacement(node, result)
                for value in filter(None, replacement):
                    self._check_operand(value)
        except SizeOverflow as error:
            raise NotApplicable(str(error)) from None
        except (NotApplicable, RuleError):
            raise
        except Error as error:
            if cause := self._own_fault(node):
                raise NotApplicable(f"it cannot take its inputs: {cause}") from None
            raise RuleError(f"rule {rule.name} cannot replace {node.label}: {error}") from error
        except Exception as bug:
            bug.add_note(f"in rule {rule.name}, on {node.label}")
            raise
        finally:
            self._at_work.pop()
            self.origin = outer_origin
            constants = self._new_constants[first_constant:]
            if replacement is None:
                self.rollback(checkpoint)
            if replacement is None or not self._at_work:
                del self._new_constants[first_constant:]
        if replacement is not None:
            made = self.nodes_since(checkpoint)
            self._inherit(node, replacement, made, constants)
            if not made and not self._at_work:
                gone = (value.name for value in node.outputs if value is not None)
                self._removed.update(dict.fromkeys(gone, derived_origin(node.origin, rule.name)))
        return replacement

    def _own_fault(self, node: Node) -> Error | None:
        """Folding may reveal that a node fails in every run. Its rules are not to blame then."""
        try:
            infer_types(node.op, node.inputs, len(node.outputs))
        except Error as error:
            return error
        return None

    def _inherit(
        self, old: Node, values: Sequence[Slot], nodes: Sequence[Node], constants: Sequence[Value]
    ) -> None:
        """The values that a rule made take the names and types of those that they replace."""
        unclaimed = {*constants, *(value for node in nodes for value in node.outputs)}
        node_name: str | None = old.name
        for before, after in zip(old.outputs, values, strict=True):
            if before is None or after not in unclaimed:
                continue
            unclaimed.remove(after)
            amend(after, name=before.name)
            if after.producer is not None:
                inherit_knowledge(after, before, self._input_symbols)
                amend(after.producer, name=node_name or after.producer.name)
                node_name = None
        credit_consumed(old, nodes, values)

    def _with_old_names(self, outputs: Sequence[Value]) -> list[Value]:
        """The outputs under their old names, whichever values now stand for them."""
        pairs = list(zip(self._graph.outputs, outputs, strict=True))
        named = {old.name: new for old, new in pairs if old.name == new.name}
        claimed = {*self._graph.inputs, *named.values()}
        for old, new in pairs:
            if old.name in named:
                continue
            if new.data is None and new in claimed:
                self.origin = old.producer.origin if old.producer else Origin()
                new = self._duplicate(new)
            named[old.name] = self.rename(new, old.name)
            claimed.add(new)
        return [named[old.name] for old, _ in pairs]

    def _duplicate(self, value: Value) -> Value:
        """A second value that holds the same, since a value has only one name."""
        copy: Value = self._keep(self._make(ops.Identity(), (value,), ("",), ""))[0]
        return copy


def _nesting(node: Node) -> int:
    """How many levels of subgraphs `node` has."""
    bodies = node.op.bodies.values()
    if not bodies:
        return 0
    return 1 + max((_nesting(inner) for body in bodies for inner in body.nodes), default=0)
