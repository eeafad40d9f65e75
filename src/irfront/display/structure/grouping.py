"""Divides many nodes into a few groups, each of which is drawn as one box.

A group is a name scope, a repeat (consecutive blocks that are alike), or a run of other nodes.
Runs end where few values cross, or where the resolution of an image changes.
"""

import math
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate, groupby, pairwise
from math import log2
from typing import TypeAlias

from attrs import evolve, frozen

from irfront import ir, ops
from irfront.display.structure.outline import NameScope, Outline, common_scope, computes_sizes
from irfront.display.structure.repeats import block_key, find_repeats, has_matrix
from irfront.display.values import is_size, weight_bytes

_BLOCK_BOXES = 6
"""The most boxes for the block of an open repeat, so that the picture stays an overview."""
_MIN_RUN = 4
"""The nodes of a shorter run get a box each, if there is room."""
_LOOKAHEAD = 40


@frozen(eq=False)
class Group:
    """Consecutive nodes that share a box. A repeat has `blocks`; any other group is a run or
    a whole scope."""

    nodes: Sequence[ir.Node]
    shown: Sequence[ir.Node]
    """`nodes` without those that only compute sizes."""
    scope: NameScope
    """The innermost scope that holds all that is shown."""
    is_scope: bool = False
    blocks: "Sequence[Group]" = ()
    parts: "Sequence[Group]" = ()
    """For a repeat that is drawn open: the parts of its first block."""

    @property
    def node(self) -> ir.Node | None:
        """Its node, if it shows only one."""
        return self.shown[0] if len(self.shown) == 1 else None


Groups: TypeAlias = Sequence[Group]


class Grouping:
    """Divides `nodes` into at most `limit` `groups`.

    Up to `ungrouped` nodes get a box each, even if that is more than `limit`. Past the limit, nodes
    that only compute sizes are `hidden`, unless they are `marked`.

    If the nodes are one repeat and the user opened it (`is_opened`), its blocks are the groups.
    Otherwise, with `opens_repeats`, a repeat that holds most nodes shows its first block's `parts`.
    """

    def __init__(
        self,
        outline: Outline,
        nodes: Sequence[ir.Node],
        limit: int,
        *,
        ungrouped: int = 0,
        marked: Collection[ir.Node] = (),
        is_opened: bool = False,
        opens_repeats: bool = True,
    ) -> None:
        self.outline, self.nodes, self.limit = outline, nodes, limit
        self._opens_repeats = opens_repeats
        self.hidden = _size_nodes(outline.graph, nodes, marked) if len(nodes) > limit else set()
        whole = self._group(nodes)
        self.scope = whole.scope
        self.groups = self._divide(whole, limit, max(limit, ungrouped), is_opened)

    def _divide(self, whole: Group, limit: int, ungrouped: int, is_opened: bool) -> Groups:
        if len(whole.shown) <= ungrouped:
            return [self._group([node]) for node in whole.shown]
        items = self._items(whole, limit, opens_scopes=True)
        largest = max(items, key=lambda item: len(item.nodes))
        if largest.blocks and len(items) == 1 and is_opened:
            count = len(largest.blocks)
            chunks = count if count <= limit else max(1, limit // 2)
            bounds = pairwise(count * k // chunks for k in range(chunks + 1))
            return [self._repeat(largest.blocks[start:stop]) for start, stop in bounds]
        if not (largest.blocks and self._opens_repeats and _dominates(largest, whole)):
            return self._merged(items, limit)
        groups = self._merged(items, max(min(3, limit), limit * 3 // 5))
        room, block = limit - len(groups) + 1, largest.blocks[0]
        if room < 2 or block.node:
            return groups
        if len(block.shown) <= min(room, 10):
            parts: Groups = [self._group([node]) for node in block.shown]
        else:
            parts = self._merged(
                self._items(block, 3, opens_scopes=False), min(room, _BLOCK_BOXES), pieces=1.15
            )
        return [evolve(group, parts=parts) if group is largest else group for group in groups]

    def _items(self, group: Group, limit: int, *, opens_scopes: bool) -> list[Group]:
        """The scopes, repeats and single nodes that `group` consists of."""
        items = list(self._opened(group, group)) if opens_scopes else self._children(group)
        return list(self._with_repeats(items, max(_MIN_RUN, len(group.nodes) / limit)))

    def _opened(self, group: Group, whole: Group) -> Iterator[Group]:
        """The children of `group`. One that dominates `whole` and is unique is split up too."""
        children = self._children(group)
        for child in children:
            others = (other for other in children if other is not child)
            if child.node or not _dominates(child, whole) or _key(child) in map(_key, others):
                yield child
            else:
                yield from self._opened(child, whole)

    def _children(self, group: Group) -> list[Group]:
        """The scopes and nodes directly within `group`. A hidden node joins the next."""
        depth, scopes = len(group.scope), self.outline.scopes
        stretches: list[list[ir.Node]] = [[]]
        for _, stretch in groupby(
            group.nodes, lambda n: scopes[n][: depth + 1] if len(scopes[n]) > depth else n
        ):
            nodes = list(stretch)
            stretches[-1] += nodes
            if not self.hidden.issuperset(nodes):
                stretches.append([])
        trailing = stretches.pop()
        stretches[-1] += trailing
        return [self._group(nodes) for nodes in stretches]

    def _with_repeats(self, items: Groups, at_least: float) -> Iterator[Group]:
        signatures = list(map(_signature_nodes, items))

        def key_of(start: int, stop: int) -> Hashable:
            return block_key([node for nodes in signatures[start:stop] for node in nodes])

        keys = list(map(_key, items))
        crossing, done = _widths([item.shown for item in items]), 0
        for repeat in find_repeats(keys, _offsets(items), crossing, key_of, at_least):
            starts = range(repeat.start, repeat.stop, repeat.period)
            blocks = [self._joined(items[k : k + repeat.period]) for k in starts]
            # Two equal runs without weights or a scope are probably a coincidence.
            if len(blocks) > 2 or blocks[0].is_scope or any(map(has_matrix, blocks[0].shown)):
                yield from items[done : repeat.start]
                yield self._repeat(blocks)
                done = repeat.stop
        yield from items[done:]

    def _merged(self, items: Groups, limit: int, *, pieces: float = 10) -> list[Group]:
        """`items` in at most `limit` groups, made by cutting the largest in two again and again.

        A large scope or repeat gets a box of its own. Other stretches are cut until each is at most
        one in `pieces` of the whole, or the limit is half used.
        """
        offsets = _offsets(items)
        small = max(min(16, offsets[-1] / 3), offsets[-1] / min(pieces, limit / 2))
        weights = [weight_bytes(item.nodes) for item in items]
        least_nodes, least_bytes = offsets[-1] / limit / 2, max(1, sum(weights) / limit / 2)
        is_major = [
            not item.node and (len(item.nodes) >= least_nodes or size >= least_bytes)
            for item, size in zip(items, weights, strict=True)
        ]
        costs = _cut_costs([item.shown for item in items])
        for k in range(1, len(items)):
            shared = common_scope([items[k - 1].scope, items[k].scope])
            costs[k] += 4 * len(shared) - 3 * (is_major[k - 1] or is_major[k])
        cuts, pending = [0, len(items)], [(-offsets[-1], 0, len(items))]
        while pending and len(cuts) <= limit:
            negated_size, start, stop = heappop(pending)
            if stop - start > 1 and (-negated_size > small or any(is_major[start:stop])):
                cut = _best_cut(costs, offsets, start, stop)
                cuts.append(cut)
                heappush(pending, (offsets[start] - offsets[cut], start, cut))
                heappush(pending, (offsets[cut] - offsets[stop], cut, stop))
        groups: list[Group] = []
        boxes_left = limit - len(cuts) + 1
        for start, stop in pairwise(sorted(cuts)):
            run = items[start:stop]
            if sum(len(item.shown) for item in run) < _MIN_RUN and len(run) - 1 <= boxes_left:
                groups += run
                boxes_left -= len(run) - 1
            else:
                groups.append(self._joined(run))
        return groups

    def _group(self, nodes: Sequence[ir.Node]) -> Group:
        shown = [node for node in nodes if node not in self.hidden]
        scope = common_scope(self.outline.scopes[node] for node in shown)
        members = self.outline.members.get(scope, [])
        is_scope = bool(scope) and len(members) <= len(nodes) and set(members) <= set(nodes)
        return Group(nodes, shown, scope, is_scope)

    def _joined(self, groups: Groups) -> Group:
        return groups[0] if len(groups) == 1 else self._group([n for g in groups for n in g.nodes])

    def _repeat(self, blocks: Groups) -> Group:
        return blocks[0] if len(blocks) == 1 else evolve(self._joined(blocks), blocks=blocks)


def stem(group: Group) -> str:
    """The name of a scope without its numbers: `layer` for `/encoder/layer.3`."""
    return re.sub(r"[._]?\d+", "", group.scope[-1]) if group.is_scope else ""


def _size_nodes(
    graph: ir.Graph, nodes: Sequence[ir.Node], marked: Collection[ir.Node]
) -> set[ir.Node]:
    """The nodes that only compute sizes, and so need no box. Empty if no other would be left."""
    results = set(graph.outputs)
    found = {
        node
        for node in nodes
        if node not in marked and computes_sizes(node) and results.isdisjoint(node.outputs)
    }
    return found if len(found) < len(nodes) else set()


def _key(item: Group) -> Hashable:
    return stem(item), block_key(_signature_nodes(item))


def _signature_nodes(item: Group) -> Sequence[ir.Node]:
    """The nodes by which an item is compared with others.

    For a scope, only those with weights: the first layer often has more nodes, such as for a mask.
    """
    return (item.is_scope and list(filter(has_matrix, item.shown))) or item.shown


def _dominates(group: Group, whole: Group) -> bool:
    """Whether `group` is too much of `whole` for one box. Weights make it count for more."""
    share = len(group.nodes) / len(whole.nodes)
    return share > 0.55 or (
        share > 0.4 and weight_bytes(group.nodes) >= 0.1 * weight_bytes(whole.nodes)
    )


def _offsets(groups: Groups) -> list[int]:
    return list(accumulate((len(group.nodes) for group in groups), initial=0))


def _best_cut(costs: Sequence[float], offsets: Sequence[int], start: int, stop: int) -> int:
    def cost(cut: int) -> float:
        share = (offsets[cut] - offsets[start]) / (offsets[stop] - offsets[start])
        return costs[cut] + 0.3 / math.pow(share * (1 - share), 0.75)

    return min(range(start + 1, stop), key=cost)


def _widths(blocks: Sequence[Sequence[ir.Node]]) -> list[int]:
    """For each position, how many computed values cross it.

    A value from outside `blocks`, such as a layer's residual, counts from its first use on.
    """
    last_use = {v: k for k, block in enumerate(blocks) for node in block for v in node.inputs}
    changes = [0] * (len(blocks) + 1)
    for position, block in enumerate(blocks):
        for value in (value for node in block for value in (*node.inputs, *node.outputs)):
            if value in last_use and value and value.producer and not is_size(value):
                changes[position + 1] += 1
                changes[last_use.pop(value) + 1] -= 1
    return list(accumulate(changes))


def _cut_costs(blocks: Sequence[Sequence[ir.Node]]) -> list[float]:
    """For each position, the cost of ending a group there. The cheapest position is chosen."""
    crossing = _widths(blocks)
    resolutions: list[ir.Shape | None] = [None]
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


def resamplers(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """The convolutions, pools and resizes among `nodes`, except those that give one pixel."""
    spatial = (n for n in nodes if hasattr(n.op, "strides") or isinstance(n.op, ops.Resize))
    return [node for node in spatial if any(size != 1 for size in resolution(node.outputs[0]))]


def resolution(value: ir.Value | None) -> ir.Shape:
    """The sizes after the batch and the channels."""
    is_tensor = value is not None and isinstance(value.type, ir.TensorType)
    return (value.shape or ())[2:] if value and is_tensor else ()
