"""What is shown of the numbers in a value."""

from collections.abc import Sequence

from irfront import ir, symbolic
from irfront.display.aliases import Aliases
from irfront.verification.statistics import Statistics, statistics

MAX_BYTES = 2**28
"""A larger weight is not read just to be shown."""
_MAX_ENTRIES = 8


def is_size(value: ir.Value) -> bool:
    """Whether a value is small and its entries are all known, as numbers or expressions."""
    if value.contents is None:
        return value.known is not None
    return all(entry is not None for entry in value.contents.flat)


def format_entries(value: ir.Value, aliases: Aliases | None = None) -> str | None:
    """The entries of a short vector or a scalar, if they are known without reading weights."""
    if not is_size(value):
        return None
    array = value.known if value.contents is None else value.contents
    if array is None or array.ndim > 1 or array.size > _MAX_ENTRIES:
        return None
    items = (aliases.size(e) if aliases and isinstance(e, symbolic.Dim) else e for e in array.flat)
    entries = ", ".join(map(ir.format_attribute, map(ir.PathCutter().attribute, items)))
    return f"[{entries}]" if array.ndim else entries


def weight_bytes(nodes: Sequence[ir.Node]) -> int:
    """The size of the constants that `nodes` and their subgraphs read, each counted once."""
    operands = {value for node in nodes for value in node.inputs if value is not None}
    operands.update(v for node in nodes for b in node.op.bodies.values() for v in b.constants)
    return sum(value.data.nbytes for value in operands if value.data is not None)


def weight_statistics(data: ir.TensorData) -> Statistics | None:
    """`None` for text, complex numbers, a single number, and what is too large to read."""
    if (
        data.dtype == ir.STRING
        or data.dtype in ir.COMPLEX
        or data.size < 2
        or data.nbytes > MAX_BYTES
    ):
        return None
    return statistics(data.peek())


def format_range(found: Statistics) -> str:
    """The least and the greatest finite element, and how many are not finite."""
    ends = (
        f"{n:.0f}" if n.is_integer() and abs(n) < 2**53 else f"{n:.4g}"
        for n in (found.min, found.max)
    )
    parts = [" to ".join(ends)] if found.count > found.nonfinite else []
    return ", ".join(parts + [f"{found.nonfinite:,} not finite"] * bool(found.nonfinite))
