"""The text of one C function, with its sizes and its buffers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import count

import irfront
from irfront import Dim, Graph, Size, Value, shapes

C_TYPES = {"float32": "float", "int32": "int32_t", "int64": "int64_t", "bool": "_Bool"}

_TEMPLATE = """\
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int64_t i64;
static i64 add(i64 a, i64 b) {{ return a + b; }}
static i64 mul(i64 a, i64 b) {{ return a * b; }}
static i64 min(i64 a, i64 b) {{ return a < b ? a : b; }}
static i64 max(i64 a, i64 b) {{ return a > b ? a : b; }}
static i64 floordiv(i64 a, i64 b) {{ return a / b - (a % b != 0 && (a < 0) != (b < 0)); }}
static i64 mod(i64 a, i64 b) {{ return a - floordiv(a, b) * b; }}
static i64 broadcast(i64 a, i64 b) {{ return a == 1 ? b : a; }}

/* Returns 0, or the number of the check that failed. */
int model(const i64 *symbols, void *const *arguments, void *const *results) {{
  int failure = 0;
  void *heap[{slots}] = {{0}};
{body}
done:
  for (int slot = 0; slot < {slots}; slot++) free(heap[slot]);
  return failure;
}}
"""


class Function:
    """`model`, whose `arguments` are the graph's inputs and then its constants."""

    def __init__(self, graph: Graph) -> None:
        self.failures: list[str] = []
        self._sizes = {Dim(name): f"symbols[{k}]" for k, name in enumerate(graph.symbols)}
        self._pointers = {
            value: f"((const {c_type(value)} *)arguments[{k}])"
            for k, value in enumerate((*graph.inputs, *graph.constants))
        }
        self._slots: dict[Value, int] = {}
        self._size_lines: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._counters = count()

    def __str__(self) -> str:
        body = "\n".join([*self._size_lines, *self._lines])
        return _TEMPLATE.format(slots=len(self._slots) + 1, body=body)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def check(self, condition: str, failure: str) -> None:
        self.line(self._check(condition, failure))

    @contextmanager
    def loops(self, shape: Sequence[Size]) -> Iterator[list[str]]:
        """A nest of loops over `shape`. It yields their counters."""
        counters = [f"k{next(self._counters)}" for _ in shape]
        for i, size in zip(counters, shape, strict=True):
            self.line(f"for (i64 {i} = 0; {i} < {self.size(size)}; {i}++)")
        self.line("{")
        self._depth += 1
        yield counters
        self._depth -= 1
        self.line("}")

    def size(self, size: Size) -> str:
        """A C expression. Each distinct formula is computed once, at the top of the function."""
        if isinstance(size, int):
            return "INT64_MIN" if size == -(2**63) else f"({size})" if size < 0 else str(size)
        if size not in self._sizes:
            if size.operator == "symbol":
                raise irfront.Error(f"the C backend cannot allocate for {size}: it depends on data")
            operands = [self.size(operand) for operand in size.operands]
            if size.operator in ("floordiv", "mod") and isinstance(size.operands[1], Dim):
                self._size_lines.append("  " + self._check(operands[1], f"{size} divides by 0"))
            formula = reduce(lambda a, b: f"{size.operator}({a}, {b})", operands)
            self._sizes[size] = f"n{len(self._sizes)}"
            self._size_lines.append(f"  const i64 {self._sizes[size]} = {formula};")
        return self._sizes[size]

    def pointer(self, value: Value) -> str:
        """The first element. A tensor of sizes is written out where it is read."""
        if (sizes := value.as_sizes()) is not None:
            return f"(({c_type(value)}[]){{{', '.join(map(self.size, sizes or [0]))}}})"
        return self._pointers[value]

    def at(self, value: Value, index: Sequence[str]) -> str:
        """One element, in row-major order."""
        offset = "0"
        for i, size in zip(index, value.dims, strict=True):
            offset = f"({i})" if offset == "0" else f"({offset} * {self.size(size)} + {i})"
        return f"{self.pointer(value)}[{offset}]"

    def bytes_of(self, value: Value) -> str:
        return f"{self.size(shapes.product(value.dims))} * sizeof({c_type(value)})"

    def allocate(self, value: Value) -> None:
        slot = self._slots[value] = len(self._slots)
        self._pointers[value] = f"t{slot}"
        self.line(f"{c_type(value)} *t{slot} = heap[{slot}] = malloc({self.bytes_of(value)} + 1);")
        self.check(f"t{slot}", f"there is no memory for {value.name}")

    def free(self, value: Value) -> None:
        if (slot := self._slots.get(value)) is not None:
            self.line(f"free(heap[{slot}]), heap[{slot}] = 0;")

    def _check(self, condition: str, failure: str) -> str:
        self.failures.append(failure)
        return f"if (!({condition})) {{ failure = {len(self.failures)}; goto done; }}"


def c_type(value: Value) -> str:
    if value.dtype.name not in C_TYPES:
        raise irfront.Error(f"the C backend has no type for {value.name}: {value.type}")
    return C_TYPES[value.dtype.name]
