"""What changed between two graphs."""

import math
from collections.abc import Iterator

import numpy as np
from attrs import field, frozen

from irfront.analysis.alignment import Alignment
from irfront.displayable import Result
from irfront.errors import quote
from irfront.ir.data import TensorData
from irfront.ir.dtypes import COMPLEX, STRING, dtype_name, is_integer
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.node import Node, Value
from irfront.ir.printer import format_attributes
from irfront.ir.types import Type, map_sizes
from irfront.symbolic.dims import Dim, substitute

_CHUNK = 2**18


@frozen
class Change:
    """A node that is in both graphs, but not quite the same."""

    old: Node
    """The node in the first graph."""
    new: Node
    """The node in the second graph."""
    details: tuple[str, ...]
    """What differs, as one phrase for each difference."""
    weight_error: float | None = field(default=None, kw_only=True)
    """The largest absolute difference between its old and new constants of the same shape."""

    def __str__(self) -> str:
        return f"{self.new.label}: {'; '.join(self.details)}"


@frozen(repr=False, kw_only=True)
class Diff(Result):
    """True if the graphs differ in more than names and the order of their nodes."""

    removed: tuple[Node, ...]
    """The nodes that only the first graph has."""
    added: tuple[Node, ...]
    """The nodes that only the second graph has."""
    changed: tuple[Change, ...]
    """A `Change` for each node that is in both graphs, but differs."""
    interface: tuple[str, ...]
    """How the inputs and outputs differ."""

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.changed or self.interface)

    @property
    def summary(self) -> str:
        """The counts in one line."""
        if not self:
            return "no differences"
        counts = (
            f"{len(self.removed)} removed, {len(self.added)} added, {len(self.changed)} changed"
        )
        return counts + "; inputs or outputs differ" * bool(self.interface)

    def __repr__(self) -> str:
        return f"<Diff: {self.summary}>"


def diff(a: Graph, b: Graph) -> Diff:
    """The nodes that were removed, added or changed from `a` to `b`. Renaming is no change."""
    require_graphs(a, b)
    aligned = Alignment(a, b)
    pairs = ((old, aligned.nodes[old]) for old in a.nodes if old in aligned.nodes)
    changes = (
        Change(old, new, details, weight_error=_weight_error(aligned, old, new))
        for old, new in pairs
        if (details := tuple(_details(aligned, old, new)))
    )
    return Diff(
        removed=tuple(node for node in a.nodes if node not in aligned.nodes),
        added=tuple(node for node in b.nodes if node not in aligned.paired),
        changed=tuple(changes),
        interface=(*_inputs(aligned, a, b), *_outputs(aligned, a, b)),
    )


def _details(aligned: Alignment, old: Node, new: Node) -> Iterator[str]:
    before, after = aligned.fingerprints.of_fields(old), aligned.fingerprints.of_fields(new)
    for name in (name for name in before if before[name] != after.get(name)):
        was, now = (format_attributes(node.op).get(name, "the default") for node in (old, new))
        yield f"{name} differs" if was == now else f"{name} was {was}, is {now}"
    for position in range(max(len(old.inputs), len(new.inputs))):
        if problem := _operand(aligned, old.input(position), new.input(position)):
            yield f"input {position} {problem}"
    if [value is None for value in old.outputs] != [value is None for value in new.outputs]:
        yield "it has other outputs"


def _operand(aligned: Alignment, old: Value | None, new: Value | None) -> str:
    if old is None or new is None:
        return "" if old is new else "was added" if old is None else "was dropped"
    if old.data is not None and new.data is not None:
        if aligned.fingerprints.same_constant(old, new):
            return ""
        if old.type == new.type:
            return "holds other numbers"
        if old.shape == new.shape:
            return f"was {dtype_name(old.dtype)}, is {dtype_name(new.dtype)}"
        return f"was {old.type}, is {new.type}"
    # An edge that moved because its node came or went says nothing new.
    came = new.producer is not None and new.producer not in aligned.paired
    went = old.producer is not None and old.producer not in aligned.nodes
    if came or went or aligned.counterpart(old) is new:
        return ""
    return f"was {quote(old.name)}, is {quote(new.name)}"


def _weight_error(aligned: Alignment, old: Node, new: Node) -> float | None:
    errors = [
        _largest_difference(one.data, other.data)
        for one, other in zip(old.inputs, new.inputs, strict=False)
        if one and other and one.data and other.data and one.data.shape == other.data.shape
        if STRING not in (one.dtype, other.dtype)
        and not aligned.fingerprints.same_constant(one, other)
    ]
    return max(errors, default=None)


def _largest_difference(one: TensorData, other: TensorData) -> float:
    """NaN is no distance from NaN, and infinitely far from any number."""
    integers = is_integer(one.dtype) and is_integer(other.dtype)
    wide = np.complex128 if COMPLEX & {one.dtype, other.dtype} else np.float64
    left, right, largest = one.peek().ravel(), other.peek().ravel(), 0.0
    for start in range(0, left.size, _CHUNK):
        # Python's integers keep the differences of large int64s exact.
        dtype = object if integers and max(left.itemsize, right.itemsize) == 8 else wide
        a, b = (side[start : start + _CHUNK].astype(dtype) for side in (left, right))
        differs = (a != b) & ((a == a) | (b == b))
        with np.errstate(over="ignore", invalid="ignore"):
            gap = float(np.abs(a[differs] - b[differs]).max(initial=0))
        largest = max(largest, math.inf if math.isnan(gap) else gap)
    return largest


def _inputs(aligned: Alignment, a: Graph, b: Graph) -> Iterator[str]:
    for old in a.inputs:
        new = aligned.inputs.get(old)
        if new is None:
            yield f"input {quote(old.name)} was dropped"
        elif _anonymous(old.type, a) != _anonymous(new.type, b):
            yield f"input {quote(new.name)} was {old.type}, is {new.type}"
        elif not aligned.fingerprints.same_constant(
            a.defaults.get(old.name), b.defaults.get(new.name)
        ):
            yield f"input {quote(new.name)} has another default"
    kept = [aligned.inputs[value] for value in a.inputs if value in aligned.inputs]
    yield from (f"input {quote(new.name)} was added" for new in b.inputs if new not in kept)
    if kept != [value for value in b.inputs if value in kept]:
        yield "the inputs are in another order"


def _outputs(aligned: Alignment, a: Graph, b: Graph) -> Iterator[str]:
    if len(a.outputs) != len(b.outputs):
        yield f"the number of outputs changed from {len(a.outputs)} to {len(b.outputs)}"
    for position, (old, new) in enumerate(zip(a.outputs, b.outputs, strict=False)):
        if problem := _operand(aligned, old, new):
            yield f"output {position} {problem}"


def _anonymous(type_: Type, graph: Graph) -> Type:
    numbered = {symbol: Dim(f"#{number}") for number, symbol in enumerate(graph.symbols)}
    return map_sizes(type_, lambda size: substitute(size, numbered))
