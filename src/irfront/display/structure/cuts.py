"""Where a stretch of blocks is best cut: at narrow points and changes of resolution."""

from collections.abc import Sequence
from itertools import accumulate
from math import log2

from irfront import ops
from irfront.display.structure.repeats import has_matrix
from irfront.display.values import is_size
from irfront.ir.node import Node, Value
from irfront.ir.types import Shape, TensorType

_LOOKAHEAD = 40


def widths(blocks: Sequence[Sequence[Node]]) -> list[int]:
    """For each position, how many computed values cross it.

    One that comes from outside counts from its first use, as the residual of a layer does.
    """
    last_use = {v: k for k, block in enumerate(blocks) for node in block for v in node.inputs}
    changes = [0] * (len(blocks) + 1)
    for position, block in enumerate(blocks):
        for value in (value for node in block for value in (*node.inputs, *node.outputs)):
            if value in last_use and value and value.producer and not is_size(value):
                changes[position + 1] += 1
                changes[last_use.pop(value) + 1] -= 1
    return list(accumulate(changes))


def cut_costs(blocks: Sequence[Sequence[Node]]) -> list[float]:
    """For each position, how much harm a cut there does."""
    crossing = widths(blocks)
    resolutions: list[Shape | None] = [None]
    for block in blocks:
        changes = [resolution(node.outputs[0]) for node in resamplers(block)]
        resolutions.append(changes[-1] if changes else resolutions[-1])

    def starts_stage(position: int) -> bool:
        # The strided node may sit in the midst of a residual block, so look to the block's end.
        ahead = range(position + 1, min(position + _LOOKAHEAD, len(crossing)))
        end = next((k for k in ahead if crossing[k] <= crossing[position]), position + 1)
        return resolutions[position] not in (None, resolutions[end])

    # A node without weights of its own, such as an activation, belongs with the one before it.
    continues = [not any(map(has_matrix, block)) for block in blocks]
    return [
        1.5 * log2(1 + crossing[k]) - starts_stage(k) + 0.5 * continues[k]
        for k in range(len(blocks))
    ]


def resamplers(nodes: Sequence[Node]) -> list[Node]:
    """The window operators and resizes among `nodes`, less those that give a single pixel."""
    spatial = (n for n in nodes if hasattr(n.op, "strides") or isinstance(n.op, ops.Resize))
    return [node for node in spatial if any(size != 1 for size in resolution(node.outputs[0]))]


def resolution(value: Value | None) -> Shape:
    """The sizes after the batch and the channels."""
    is_tensor = value is not None and isinstance(value.type, TensorType)
    return (value.shape or ())[2:] if value and is_tensor else ()
