"""Says whether nodes fit the opsets of a file, and finds the lowest opsets that they all fit."""

from collections.abc import Iterable, Mapping, Sequence

from irfront import ops
from irfront.errors import ExportError, quote
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Origin
from irfront.onnx.exporter.raw import unread_operators, version_conflict
from irfront.onnx.exporter.spelling import Speller, Spelling, is_built_in, spell_custom
from irfront.onnx.operators import NEWEST_OPSETS, normal_domain

OLDEST_OPSET = 13


def copied_outputs(body: Graph) -> set[int]:
    """The positions of the outputs that need an Identity, since no node makes them for that."""
    first = {value: position for position, value in reversed(list(enumerate(body.outputs)))}
    return {k for k, v in enumerate(body.outputs) if v.producer is None or first[v] != k}


class Target:
    """An opset for each domain."""

    def __init__(self, opsets: Mapping[str, int], speller: Speller) -> None:
        self.opsets = opsets
        self._speller = speller

    def with_opset(self, domain: str, opset: int) -> "Target":
        """This target with another opset of one domain."""
        return Target({**self.opsets, domain: opset}, self._speller)

    def spell(self, node: Node) -> Spelling:
        """How to write a node that fits and is not opaque."""
        if not is_built_in(node.op):
            return spell_custom(node)
        spelling = self._speller.spell(node, self.opsets[node.op.domain])
        if isinstance(spelling, str):
            raise ExportError(f"{node.label}: {spelling}")
        return spelling

    def lack(self, node: Node) -> str | None:
        """Why `node` cannot be written as it is. Domains without an opset take anything."""
        op = node.op
        if not is_built_in(op):
            return self._conflict(node)
        if op.domain not in self.opsets:
            return None
        spelling = self._speller.spell(node, self.opsets[op.domain])
        if isinstance(spelling, str):
            return spelling
        for body in op.bodies.values():
            if lack := self._lack_of_body(body):
                return lack
        return None

    def misfits(self, graph: Graph) -> list[Node]:
        """The nodes of `graph` and its subgraphs that cannot be written as they are."""
        return [node for node in graph.walk() if self.lack(node)]

    def first_fitting(
        self, nodes: Sequence[Node], domain: str, opsets: Iterable[int]
    ) -> int | None:
        """The first of these opsets of `domain` that all `nodes` fit."""
        suspects: list[Node] = []
        for opset in opsets:
            target = Target({domain: opset}, self._speller)
            # What did not fit one opset is likely not to fit the next, so that is tried first.
            misfit = next(filter(target.lack, suspects), None) or next(
                filter(target.lack, nodes), None
            )
            if misfit is None:
                return opset
            suspects.append(misfit)
        return None

    def _conflict(self, node: Node) -> str | None:
        for domain, op_type, source in unread_operators(node.op):
            target = self.opsets.get(domain, source)
            if conflict := version_conflict(domain, op_type, source, target):
                return conflict
        return None

    def _lack_of_body(self, body: Graph) -> str | None:
        for node in body.nodes:
            if isinstance(node.op, ops.InvalidBranch):
                return self._conflict(node)
        for position in sorted(copied_outputs(body)):
            value = body.outputs[position]
            if self.lack(Node(ops.Identity(), (value,), (value,), "", Origin())):
                return (
                    f"its body cannot pass {quote(value.name)} on: no Identity takes {value.type}"
                )
        return None


def with_other_domains(target: Target, graph: Graph) -> Target:
    """`target` with an opset for each other domain in `graph`: if possible, the model's own."""
    users: dict[str, list[Node]] = {}
    own = dict(graph.metadata.opsets)
    for node in graph.walk():
        if node.op.domain:
            users.setdefault(normal_domain(node.op.domain), []).append(node)
        if isinstance(node.op, ops.Opaque | ops.InvalidBranch):
            for domain, _, opset in unread_operators(node.op):
                users.setdefault(domain, []).append(node)
                own.setdefault(domain, opset)
    users.pop("", None)
    for domain, nodes in users.items():
        first = own.get(domain, 1)
        opsets = [first]
        if domain in NEWEST_OPSETS:
            opsets += [*range(first + 1, NEWEST_OPSETS[domain] + 1), *range(first - 1, 0, -1)]
        target = target.with_opset(domain, target.first_fitting(nodes, domain, opsets) or first)
    return target
