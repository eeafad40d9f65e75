"""The text of one C function, which keeps all its tensors in one arena."""

from collections.abc import Sequence
from itertools import count

import irfront
from irfront import Graph, Size, Value, ops

C_TYPES = {"float32": "float", "int32": "int32_t", "int64": "int64_t", "bool": "_Bool"}


class Function:
    """`model` for a static, explicit graph. It returns 0, or the number of the node that failed."""

    def __init__(self, graph: Graph) -> None:
        self.plan = irfront.plan_memory(graph, fused=_is_expanded)
        self.lines: list[str] = []
        self._constants = {value: k for k, value in enumerate(graph.constants)}
        self._counters = count()

    def __str__(self) -> str:
        head = (
            "#include <math.h>\n#include <stdint.h>\n\nint model(char *arena, char **constants) {"
        )
        return "\n  ".join([head, *self.lines, "return 0;\n}\n"])

    def loop(self, shape: Sequence[Size]) -> list[str]:
        """Loops over `shape` around the next statement. Returns their counters."""
        index = [f"k{next(self._counters)}" for _ in shape]
        for i, size in zip(index, shape, strict=True):
            self.lines.append(f"for (int64_t {i} = 0; {i} < {size}; {i}++)")
        return index

    def line(self, statement: str) -> None:
        self.lines.append(f"  {statement};")

    def at(self, value: Value, index: Sequence[str]) -> str:
        """The element at `index`, or the only one of a scalar. An Expand is read at its source."""
        if value.producer and value.name not in self.plan.offsets:
            return self.broadcast(value.producer.inputs[0], index)
        return self.flat(value, row_major(value.dims, index))

    def broadcast(self, value: Value, index: Sequence[str]) -> str:
        """The element that an Expand puts at `index`."""
        pairs = zip(value.dims, index[len(index) - len(value.dims) :], strict=True)
        return self.at(value, ["0" if size == 1 else i for size, i in pairs])

    def flat(self, value: Value, position: str) -> str:
        if value in self._constants:
            address = f"constants[{self._constants[value]}]"
        else:
            address = f"(arena + {self.plan.offsets[value.name]})"
        return f"(({C_TYPES[value.dtype.name]} *){address})[{position}]"


def row_major(shape: Sequence[Size], index: Sequence[str]) -> str:
    position = "0"
    for size, i in zip(shape, index, strict=False):
        position = f"({i})" if position == "0" else f"({position} * {size} + {i})"
    return position


def _is_expanded(value: Value) -> bool:
    return value.producer is not None and isinstance(value.producer.op, ops.Expand)
