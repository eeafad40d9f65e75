"""Folds many nodes into a few groups: scopes, repeated blocks, and the runs between good cuts."""

import math
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate, groupby, pairwise
from typing import TypeAlias

from attrs import evolve, frozen

from irfront.display.structure.cuts import cut_costs, widths
from irfront.display.structure.outline import Outline
from irfront.display.structure.repeats import block_key, find_repeats, has_matrix
from irfront.display.structure.scopes import NameScope, common_scope
from irfront.display.structure.size_nodes import size_nodes
from irfront.display.values import weight_bytes
from irfront.ir.node import Node

_BLOCK_BOXES = 6
"""The block of an open repeat is drawn coarsely, to keep the picture an overview."""
_MIN_RUN = 4
"""A shorter run says less than its nodes would."""


@frozen(eq=False)
class Group:
    """Consecutive nodes that share a box. A repeat has `blocks`; any other group is a run or
    a whole scope."""

    nodes: Sequence[Node]
    shown: Sequence[Node]
    """`nodes` without those that only compute sizes."""
    scope: NameScope
    """The innermost scope that holds all that is shown."""
    is_scope: bool = False
    blocks: "Sequence[Group]" = ()
    parts: "Sequence[Group]" = ()
    """For a repeat that is drawn open: the parts of its first block."""

    @property
    def node(self) -> Node | None:
        """The only node that is shown, if the group is to be drawn as that."""
        return self.shown[0] if len(self.shown) == 1 else None


Groups: TypeAlias = Sequence[Group]


class Folding:
    """At most `limit` `groups` that stand for `nodes`, unless `unfolded` or fewer are shown.

    If there are too many nodes, those that only compute sizes are `hidden`, except the `marked`.
    A repeat of all the nodes falls into its blocks if it `is_opened`. Any other repeat with most of
    the nodes gets `parts`, unless `opens_repeats` is false.
    """

    def __init__(
        self,
        outline: Outline,
        nodes: Sequence[Node],
        limit: int,
        *,
        unfolded: int = 0,
        marked: Collection[Node] = (),
        is_opened: bool = False,
        opens_repeats: bool = True,
    ) -> None:
        self.outline, self.nodes, self.limit = outline, nodes, limit
        self._opens_repeats = opens_repeats
        self.hidden = size_nodes(outline.graph, nodes, marked) if len(nodes) > limit else set()
        whole = self._group(nodes)
        self.scope = whole.scope
        self.groups = self._fold(whole, limit, max(limit, unfolded), is_opened)

    def _fold(self, whole: Group, limit: int, unfolded: int, is_opened: bool) -> Groups:
        if len(whole.shown) <= unfolded:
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
        """The children of `group`. One that dominates `whole` is opened, unless it has a twin."""
        children = self._children(group)
        for child in children:
            others = (other for other in children if other is not child)
            if child.node or not _dominates(child, whole) or _key(child) in map(_key, others):
                yield child
            else:
                yield from self._opened(child, whole)

    def _children(self, group: Group) -> list[Group]:
        """The scopes and nodes directly within `group`. Hidden ones join what follows them."""
        depth, scopes = len(group.scope), self.outline.scopes
        stretches: list[list[Node]] = [[]]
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
        essences = list(map(_essence, items))

        def key_of(start: int, stop: int) -> Hashable:
            return block_key([node for nodes in essences[start:stop] for node in nodes])

        keys = list(map(_key, items))
        crossing, done = widths([item.shown for item in items]), 0
        for repeat in find_repeats(keys, _offsets(items), crossing, key_of, at_least):
            starts = range(repeat.start, repeat.stop, repeat.period)
            blocks = [self._joined(items[k : k + repeat.period]) for k in starts]
            # Two like stretches of bare arithmetic are more often chance than design.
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
        costs = cut_costs([item.shown for item in items])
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
        spare = limit - len(cuts) + 1
        for start, stop in pairwise(sorted(cuts)):
            run = items[start:stop]
            if sum(len(item.shown) for item in run) < _MIN_RUN and len(run) - 1 <= spare:
                groups += run
                spare -= len(run) - 1
            else:
                groups.append(self._joined(run))
        return groups

    def _group(self, nodes: Sequence[Node]) -> Group:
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


def _key(item: Group) -> Hashable:
    return stem(item), block_key(_essence(item))


def _essence(item: Group) -> Sequence[Node]:
    """The nodes by which an item is compared with others.

    A scope is compared by its weights, since the first layer often also computes what all share.
    """
    return (item.is_scope and list(filter(has_matrix, item.shown))) or item.shown


def _dominates(group: Group, whole: Group) -> bool:
    """Whether a closed box would hide too much. Nodes without weights are of less interest."""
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
