"""The driver of every pass: it rebuilds a graph, offering each node to the rules."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from attrs import evolve
from numpy.typing import ArrayLike, DTypeLike

from irfront import ir, ops, symbolic
from irfront.errors import Error, ModelError, ModelWarning, NotApplicable, RuleError
from irfront.ops.control.flow import WithBodies
from irfront.ops.opaque import guessed_values
from irfront.passes.rewriter.assumptions import settle_assumptions
from irfront.passes.rewriter.folding import FOLD, Folding, may_fold
from irfront.passes.rewriter.remarks import DeclinedAt, Remark, is_recording, record
from irfront.passes.rewriter.replacement import (
    checked_replacement,
    derived_origin,
    inherit_type_and_contents,
    merge_origins,
    types_alike,
)
from irfront.passes.rewriter.rules import Rule, RuleIndex
from irfront.symbolic.facts import current_status


def rewrite(graph: ir.Graph, rules: Rule | Iterable[Rule]) -> ir.Graph:
    """A new graph, with each node replaced by the first of `rules` that applies to it.

    Subgraphs are rewritten too, and so are the nodes that a rule emits. No rule is applied to its
    own results, so a rewrite always ends. Nodes that no output needs are dropped.
    """
    return Rewriter(graph, RuleIndex(rules)).run()


class Extension:
    """Changes how a `Rewriter` works. One is made for each graph and subgraph."""

    def __init__(self, b: "Rewriter") -> None:
        self.b = b

    def constant(self, value: ir.Value, *, is_named: bool) -> ir.Value:
        """What to use for a constant that a rule made."""
        return value

    def operands(self, node: ir.Node, inputs: tuple[ir.Slot, ...]) -> tuple[ir.Slot, ...]:
        """What the copy of an old node is to read, in place of `inputs`."""
        return inputs

    def place(self, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        """What stands for a new node's outputs, or `None` to leave the node to the rules."""
        return None

    def accepts(self, node: ir.Node) -> bool:
        """Whether the new graph may hold `node` as it is."""
        return True

    def duplicate(self, value: ir.Value) -> ir.Node | None:
        """A node that copies `value` for a second output, or `None` for an Identity."""
        return None


class Rewriter(ir.Builder):
    """The builder that a rule gets. It has the methods of `Builder`, and knows the old graph.

    It offers each node to the rules as it is emitted. `rewrite` and `lower` make one.
    """

    def __init__(
        self,
        graph: ir.Graph,
        rules: RuleIndex,
        *extensions: Callable[["Rewriter"], Extension],
        parent: "Rewriter | None" = None,
    ) -> None:
        ir.require_graphs(graph)
        super().__init__(graph.name, parent=parent)
        self.resume(graph)
        self.graph = graph
        self.rules = rules
        self._is_body = parent is not None
        self._is_recording = is_recording()
        self._active_rules: list[tuple[Rule, int]] = list(parent._active_rules) if parent else []
        self._input_symbols = frozenset(graph.symbols)
        self._old_uses = Counter(value for node in graph.nodes for value in node.inputs)
        self._old_uses.update(graph.outputs)
        self._uses = {value: self._old_uses[value] for value in (*graph.inputs, *graph.constants)}
        self._new_constants: list[ir.Value] = []
        self._removed = dict(graph.removed)
        self._moved: dict[ir.Value, ir.Value] = {}
        self._originals: defaultdict[ir.Slot, list[ir.Value]] = defaultdict(list)
        self._old_guesses: set[ir.Value] = parent._old_guesses if parent else guessed_values(graph)
        self._guesses = self._old_guesses.intersection(graph.inputs)
        self._outer: Rewriter | None = None
        """The graph around this subgraph, if more of its values may be captured."""
        self._captured: dict[ir.Value, ir.Value] = {}
        self._hidden: dict[ir.Node, ir.Op] = {}
        self._extension_factories = extensions
        self._extensions = [make(self) for make in extensions]

    @property
    def in_rule(self) -> bool:
        """Internal: whether a rule is emitting the current nodes, which are otherwise copies."""
        return bool(self._active_rules)

    @ir.collector_paused()
    def run(self) -> ir.Graph:
        """Internal: the rewritten graph."""
        graph, moved = self.graph, self._moved
        with symbolic.using(self.facts):
            for node in ir.nodes_needed_for(graph.outputs, graph.nodes):
                self._move(node)
        for node, op in self._hidden.items():
            ir.set_fields(node, op=op)
        outputs = [moved.get(value, value) for value in graph.outputs]
        if not self._is_body:
            outputs = self._with_old_names(outputs)
        self._nodes = ir.nodes_needed_for(outputs, self._nodes)
        settle_assumptions(self.facts, graph, self._nodes)
        result = evolve(self.finish(outputs, metadata=graph.metadata), removed=self._removed)
        if not self._is_body:
            record(self.remarks)
        return result

    def remark(self, node: ir.Node, rule: str, refusal: str | None = None) -> None:
        """Internal: note that `rule` replaced `node`, or why it did not."""
        if self._is_recording:
            self.remarks.append(Remark(node, rule, refusal is None, refusal or ""))

    def is_shared(self, value: ir.Value, *, beyond: int = 1) -> bool:
        """Whether `value` is read more than `beyond` times. Being an output counts as a read."""
        return self._uses.get(value, 0) > beyond

    def users(self, value: ir.Value) -> tuple[ir.Node[Any], ...]:
        """The nodes of the old graph that read `value`, even those that no rule has seen yet.

        Their inputs are old values, so compare them with `value` by name.
        """
        originals = dict.fromkeys([value, *self._originals.get(value, ())])
        readers = dict.fromkeys(node for old in originals for node in self.graph.users(old))
        # Leave out a node that was dropped as a no-op: its own users are listed instead.
        left = [node for node in readers if not all(v in originals for v in node.outputs)]
        return tuple(left) or super().users(value)

    def accepts(self, node: ir.Node) -> bool:
        """Internal: whether the new graph may hold `node`, which lets a rule try candidates."""
        return all(extension.accepts(node) for extension in self._extensions)

    def is_read(self, value: ir.Value) -> bool:
        """Internal: whether the old graph reads or returns the value that `value` is a copy of."""
        return any(self._old_uses[old] for old in self._originals.get(value, ()))

    def constant(
        self, array: ArrayLike | ir.TensorData, dtype: DTypeLike | None = None, *, name: str = ""
    ) -> ir.Value:
        value = super().constant(array, dtype, name=name)
        self._new_constants.append(value)
        for extension in self._extensions:
            value = extension.constant(value, is_named=bool(name))
        return value

    def tensor_with_size(self, size: symbolic.Dim | str) -> tuple[ir.Value, int] | None:
        """Internal: a subgraph captures a tensor from outside for a symbol that it cannot read."""
        if isinstance(size, str) and self.in_rule:
            return self._tensor_with_symbol(size)
        return super().tensor_with_size(size)

    def _tensor_with_symbol(self, name: str) -> tuple[ir.Value, int] | None:
        if (found := super().tensor_with_size(name)) or not self._outer:
            return found
        found = self._outer._tensor_with_symbol(name)
        return found and (self._capture(found[0]), found[1])

    def _capture(self, outer: ir.Value) -> ir.Value:
        if outer not in self._captured:
            self._captured[outer] = self.input_like(outer, self.names.fresh(outer.name))
        return self._captured[outer]

    def _move(self, node: ir.Node) -> None:
        """Add a copy of an old node, or its replacement, to the new graph."""
        inputs = tuple(map(self._moved.get, node.inputs, node.inputs))
        self.origin = node.origin
        for extension in self._extensions:
            inputs = extension.operands(node, inputs)
        copy = self._copy(node, inputs)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            self._originals[new].append(old)
        reads_guess = not (self._guesses.isdisjoint(inputs) or isinstance(node.op, ops.Opaque))
        results = self._hide(copy) if reads_guess else self._place(copy)
        may_guess = reads_guess or node.op.bodies or isinstance(node.op, ops.Opaque)
        for old, new in zip(node.outputs, results, strict=False):
            if old is not None:
                if old in self._old_guesses and new.producer is copy and may_guess:
                    self._guesses.add(new)
                self.forward(old, new)
                self._uses[new] -= new in inputs

    def _hide(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        """Keep a node that reads a guessed type. To later rules it looks opaque."""
        self._hidden[node] = node.op
        ir.set_fields(node, op=ops.Opaque(op_type=node.op.op_type))
        return super()._place(node)

    def _infer(self, *args: Any, **kwargs: Any) -> Any:
        # A node enforces what its type rule requires.
        with symbolic.recording_as(symbolic.Status.NEEDED):
            return super()._infer(*args, **kwargs)

    def forward(self, old: ir.Value, new: ir.Value) -> None:
        """Internal: let the nodes that read `old` read `new`."""
        self._moved[old] = new
        self._originals[new].append(old)
        self._uses[new] = self._uses.get(new, 0) + self._old_uses[old]

    def _copy(self, node: ir.Node, inputs: tuple[ir.Slot, ...]) -> ir.Node:
        """`node` on its new inputs, typed anew only if their types or known elements differ."""
        if not all(map(types_alike, node.inputs, inputs)):
            names = [None if value is None else value.name for value in node.outputs]
            try:
                op = ir.Inliner(self).op(node.op, inputs) if node.op.bodies else node.op
                copy = self.make_node(op, inputs, names, node.name)
                ir.set_fields(copy, written=node.written or copy.written)
            except ModelError as error:
                # The node may never run, as in a branch that is not taken.
                problem = f"after the rewrite, this node fails whenever it runs: {error}"
                warnings.warn(problem, ModelWarning, stacklevel=2)
            else:
                for old, new in zip(node.outputs, copy.outputs, strict=True):
                    if old is not None:
                        inherit_type_and_contents(new, old, self._input_symbols)
                return copy
        copy = ir.Node(
            node.op, inputs, (), node.name, node.origin, node.written, node.formula_is_pure
        )
        outputs = [
            v and ir.Value(v.name, v.type, copy, None, v.known, v.contents) for v in node.outputs
        ]
        ir.set_fields(copy, outputs=tuple(outputs))
        return copy

    def _place(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        for extension in self._extensions:
            if (results := extension.place(node)) is not None:
                return results
        return self.apply_rules(node)

    def apply_rules(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        """Internal: the result of the first rule that applies, or else the node's outputs."""
        for rule in self.rules.for_op(node.op):
            try:
                if replacement := self.attempt(rule, node):
                    return replacement
            except NotApplicable:
                continue
        return self.keep(node)

    def fold_for_rule(self, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        """Internal: the constants for a node that a rule has emitted, if it may be folded."""
        if self._active_rules and may_fold(self, node, Folding.IN_RULE):
            with suppress(NotApplicable):
                return self._replace(FOLD, node)  # It is part of that rule's work: no remark.
        return None

    def keep(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        """Internal: put `node` into the new graph, with its subgraphs rewritten."""
        if node.op.bodies:
            self._rewrite_bodies(node)
        return super()._place(node)

    def _rewrite_bodies(self, node: ir.Node[Any]) -> None:
        inner: dict[str, Rewriter] = {}
        fields: dict[str, Any] = {}
        captured: dict[ir.Value, None] = {}
        for role, body in node.op.bodies.items():
            b = inner[role] = Rewriter(body, self.rules, *self._extension_factories, parent=self)
            b._outer = self if isinstance(node.op, WithBodies) else None
            fields[role] = b.run()
            captured |= {outer: None for outer, v in b._captured.items() if fields[role].users(v)}
        for role, b in inner.items():
            if captured or b._captured:  # Every body takes all the captures that any one reads.
                inputs = (*b.graph.inputs, *map(b._capture, captured))
                fields[role] = evolve(fields[role], inputs=inputs)
        if captured:
            omitted = [None] * (len(body.inputs) - len(node.inputs))
            ir.set_fields(node, inputs=(*node.inputs, *omitted, *captured))
            fields["captures"] = node.op.captures + len(captured)
        ir.set_fields(node, op=evolve(node.op, **fields))

    def attempt(self, rule: Rule, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        """Internal: what `rule` replaces `node` with. If it declines, only a remark remains."""
        if rule.may_apply and not rule.may_apply(node):
            return None
        if not self._is_recording:
            return self._replace(rule, node)
        position = len(self.remarks)
        try:
            replacement = self._replace(rule, node)
        except NotApplicable as refusal:
            subject = refusal.node if isinstance(refusal, DeclinedAt) else node
            self.remark(subject, rule.name, str(refusal) or "it gave no reason")
            raise
        if replacement is not None:  # Before the remarks on the nodes that it emitted.
            self.remarks.insert(position, Remark(node, rule.name, applied=True))
        return replacement

    def _replace(self, rule: Rule, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        # No rule applies to its own results, except inside their subgraphs, where nesting shrinks.
        depth = _nesting(node) if node.op.bodies else 0
        for active, active_depth in self._active_rules:
            if depth >= active_depth and rule == active:
                return None
        checkpoint, outer_origin = self.checkpoint(), self.origin
        first_constant = len(self._new_constants)
        self.origin = derived_origin(node.origin, rule.name)
        self.facts.subject = lambda: node.label
        self._active_rules.append((rule, depth))
        replacement = None
        token = current_status.set(symbolic.Status.RELIED_ON)  # `recording_as` is too slow here.
        try:
            if (result := rule.function(self, node)) is not None:
                replacement = checked_replacement(node, result)
                for value in filter(None, replacement):
                    self.check_operand(value)
        except symbolic.SizeOverflow as error:
            raise NotApplicable(str(error)) from None
        except (NotApplicable, RuleError):
            raise
        except Error as error:
            if cause := self._type_error(node):
                raise NotApplicable(f"it cannot take its inputs: {cause}") from None
            raise RuleError(f"rule {rule.name} cannot replace {node.label}: {error}") from error
        except Exception as bug:
            bug.add_note(f"in rule {rule.name}, on {node.label}")
            raise
        finally:
            current_status.reset(token)
            self._active_rules.pop()
            self.origin = outer_origin
            constants = self._new_constants[first_constant:]
            if replacement is None:
                self.rollback(checkpoint)
            if replacement is None or not self._active_rules:
                del self._new_constants[first_constant:]
        if replacement is not None:
            made = self.nodes_since(checkpoint)
            self._inherit(node, replacement, made, constants)
            if not made and not self._active_rules:
                gone = (value.name for value in node.outputs if value is not None)
                self._removed.update(dict.fromkeys(gone, derived_origin(node.origin, rule.name)))
        return replacement

    def _type_error(self, node: ir.Node) -> Error | None:
        """Why `node` itself is ill-typed, as folding its inputs may reveal. No rule is to blame."""
        try:
            ir.infer_types(node.op, node.inputs, len(node.outputs))
        except Error as error:
            return error
        return None

    def _inherit(
        self,
        old: ir.Node,
        values: Sequence[ir.Slot],
        nodes: Sequence[ir.Node],
        constants: Sequence[ir.Value],
    ) -> None:
        """The values that a rule made take the names and types of those that they replace."""
        unclaimed = {*constants, *(value for node in nodes for value in node.outputs)}
        node_name: str | None = old.name
        for before, after in zip(old.outputs, values, strict=True):
            if before is None or after not in unclaimed:
                continue
            unclaimed.remove(after)
            ir.set_fields(after, name=before.name)
            if after.producer is not None:
                inherit_type_and_contents(after, before, self._input_symbols)
                ir.set_fields(after.producer, name=node_name or after.producer.name)
                node_name = None
        merge_origins(old, nodes, values)

    def _with_old_names(self, outputs: Sequence[ir.Value]) -> list[ir.Value]:
        """The outputs under their old names, whichever values now stand for them."""
        pairs = list(zip(self.graph.outputs, outputs, strict=True))
        named = {old.name: new for old, new in pairs if old.name == new.name}
        claimed = {*self.graph.inputs, *named.values()}
        for old, new in pairs:
            if old.name in named:
                continue
            if new.data is None and new in claimed:
                self.origin = old.producer.origin if old.producer else ir.Origin()
                new = self._duplicate(new)
            named[old.name] = self.rename(new, old.name)
            claimed.add(new)
        return [named[old.name] for old, _ in pairs]

    def _duplicate(self, value: ir.Value) -> ir.Value:
        """A second value that holds the same, since a value has only one name."""
        offered = (extension.duplicate(value) for extension in self._extensions)
        node = next(filter(None, offered), None) or self.make_node(ops.Identity(), (value,))
        copy: ir.Value = self.keep(node)[0]
        return copy


def with_built_in_classes(graph: ir.Graph) -> ir.Graph:
    """`graph` with the built-in operators in place of their plain subclasses, for a file format."""

    class BuiltInClasses(Extension):
        def place(self, node: ir.Node) -> None:
            ir.set_fields(node, op=ir.as_built_in(node.op))

    if all(ir.as_built_in(node.op) is node.op for node in graph.walk()):
        return graph
    return Rewriter(graph, RuleIndex(()), BuiltInClasses).run()


def _nesting(node: ir.Node) -> int:
    """How many levels of subgraphs `node` has."""
    bodies = node.op.bodies.values()
    return max((1 + max(map(_nesting, body.nodes), default=0) for body in bodies), default=0)
