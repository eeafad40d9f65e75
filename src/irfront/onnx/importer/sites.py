"""An ONNX node at the moment when it is built."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from attrs import frozen
from onnx import NodeProto

from irfront.errors import ModelError
from irfront.ir.node import Slot
from irfront.ir.op import Op
from irfront.onnx.importer.nodes import Names, node_error

if TYPE_CHECKING:
    from irfront.onnx.importer.scopes import Scope


@frozen
class Site:
    """A node with its scope, its resolved inputs, and the names that it and its outputs get."""

    scope: "Scope"
    node: NodeProto
    name: str
    inputs: Sequence[Slot]
    outputs: Names

    @property
    def step(self) -> str:
        """What tells this node from the others of its scope."""
        return next(filter(None, self.node.output), self.name)

    def emit(self, op: Op, *inputs: Slot) -> Sequence[Slot]:
        """Emit `op` as this node."""
        return self.scope.b.emit_many(op, *inputs, outputs=self.outputs, name=self.name)

    def error(self, problem: object) -> ModelError:
        """The error that says what is malformed about this node."""
        return node_error(self.node, self.name, problem)
