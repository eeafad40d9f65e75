"""Scans a model before any node is built, for its names, its size and unsupported operators."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from onnx import AttributeProto, GraphProto, NodeProto

from irfront.errors import ModelError, UnsupportedError, printable, quote
from irfront.onnx import limits
from irfront.onnx.importer.toposort import given_names, graphs_in
from irfront.onnx.operators import Function, Operators, ResolvedNode
from irfront.onnx.protos.strings import as_text

NodeCount: TypeAlias = Counter[str | None]
"""The number of nodes, under the key `None`. In a function, also the number of references to each
of its attributes, since a caller may pass a graph whose nodes are then copied to each."""


class Preflight:
    """One pass over a graph, its subgraphs and each function that it calls. It enforces limits."""

    def __init__(self, graph: GraphProto, operators: Operators) -> None:
        self.top_names = set(given_names(graph))
        self.inner_names: set[str] = set()
        """The names of the values in subgraphs."""
        self.node_names: set[str] = set()
        self.function_opsets: dict[str, int] = {}
        self._unsupported: dict[str, list[str]] = {}
        self._may_be_truncated = False
        self._functions: dict[Function, tuple[NodeCount, int]] = {}
        self._callers: list[Function] = []
        self._deepest = 0
        self.nodes = operators.resolve(graph.node)
        """The nodes of the main graph."""
        if self._visit(self.nodes, operators, 0, self.top_names)[None] > limits.MAX_NODES:
            raise ModelError(
                f"the model has more than {limits.MAX_NODES:,} nodes once its functions are "
                "inlined, which is the limit"
            )

    def require_supported(self) -> None:
        """Raise one error that lists every unsupported operator."""
        if self._unsupported:
            raise unsupported_error(self._unsupported, may_be_truncated=self._may_be_truncated)

    def _visit(
        self, nodes: Sequence[ResolvedNode], operators: Operators, depth: int, names: set[str]
    ) -> NodeCount:
        self._reach(depth)
        count: NodeCount = Counter({None: len(nodes)})
        for node, operator, name, outputs in nodes:
            names.update(outputs)
            self.node_names.add(name)
            if operator is None:
                users = self._unsupported.setdefault(operators.describe_missing(node), [])
                users.append(name or next(iter(outputs), ""))
                self._may_be_truncated |= operators.may_be_cut_off(node)
            if isinstance(operator, Function):
                count += self._visit_call(node, operator, operators, depth)
            elif operator is None or operator.takes_graphs:
                for attribute in node.attribute:
                    count += self._visit_attribute(attribute, operators, depth)
        return count

    def _visit_attribute(
        self, proto: AttributeProto, operators: Operators, depth: int
    ) -> NodeCount:
        count: NodeCount = Counter([as_text(proto.ref_attr_name)] if proto.ref_attr_name else [])
        for graph in graphs_in(proto):
            self.inner_names.update(given_names(graph))
            nodes = operators.resolve(graph.node)
            count += self._visit(nodes, operators, depth + 1, self.inner_names)
        return count

    def _visit_call(
        self, node: NodeProto, function: Function, operators: Operators, depth: int
    ) -> NodeCount:
        uses = self._visit_function(function, depth + 1)
        given = {as_text(proto.name): (proto, operators) for proto in node.attribute}
        defaults = {p.name: (p, function.operators) for p in function.proto.attribute_proto}
        count: NodeCount = Counter({None: uses[None]})
        for name, (proto, owner) in (defaults | given).items():
            if uses[name]:
                each = self._visit_attribute(proto, owner, depth)
                count += Counter({key: n * uses[name] for key, n in each.items()})
        return count

    def _visit_function(self, function: Function, depth: int) -> NodeCount:
        if function in self._callers:
            cycle = [*self._callers[self._callers.index(function) :], function]
            calls = " -> ".join(printable(one.name) for one in cycle)
            raise ModelError(f"the function {quote(function.name)} is recursive: {calls}")
        if function not in self._functions:
            deepest_so_far, self._deepest = self._deepest, depth
            self._callers.append(function)
            nodes = function.operators.resolve(function.proto.node)
            count = self._visit(nodes, function.operators, depth, set())
            for default in function.proto.attribute_proto:
                self._visit_attribute(default, function.operators, depth)
            self._callers.pop()
            self._functions[function] = count, self._deepest - depth
            self._deepest = max(self._deepest, deepest_so_far)
            self.function_opsets.update(function.operators.opsets)
        count, height = self._functions[function]
        self._reach(depth + height)
        return count

    def _reach(self, depth: int) -> None:
        check_depth(depth)
        self._deepest = max(self._deepest, depth)


def check_depth(depth: int) -> None:
    """Refuse subgraphs and calls that nest too deeply."""
    if depth > limits.MAX_NESTING:
        raise ModelError(
            "subgraphs and function calls are nested too deeply: they may not nest more than "
            f"{limits.MAX_NESTING} deep"
        )


def unsupported_error(
    users: dict[str, list[str]], *, may_be_truncated: bool = False
) -> UnsupportedError:
    """The error for some operators, each with the names of its nodes."""
    lines = [
        f"{operator}: {len(names)} node(s), such as {quote(names[0])}"
        for operator, names in sorted(users.items(), key=lambda entry: -len(entry[1]))
    ]
    cure = "Register a class for each, or load with strict=False to keep them opaque."
    if may_be_truncated:
        cure += "\nIf the model should define or import them, the file may be truncated."
    return UnsupportedError("\n  ".join(["unsupported operators:", *lines]) + f"\n{cure}")
