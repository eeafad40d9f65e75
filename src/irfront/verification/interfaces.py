"""Lines up the inputs of two graphs, of which the second may be specialized or renamed."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve

from irfront.errors import printable, quote
from irfront.ir.graph import Graph
from irfront.ir.inlining import size_pairs
from irfront.ir.types import map_sizes, sizes_in
from irfront.passes.editing.renaming import rename
from irfront.symbolic.dims import Dim, substitute
from irfront.symbolic.facts import Requirement
from irfront.symbolic.unification import unify
from irfront.verification.feeds.trials import UserFeeds


def aligned(
    before: Graph, after: Graph, feeds: UserFeeds
) -> tuple[Graph, Graph, UserFeeds, list[str]]:
    """Both graphs and the feeds such that what suits the first suits the second; and notes."""
    notes = []
    if names := _former_names(before, after):
        after = rename(after, names)
        pairs = (f"{quote(new)} for {quote(old)}" for new, old in names.items())
        notes.append(f"the second graph has the input {', '.join(pairs)}")
    if ties := _ties(before, after):
        before = evolve(before, requirements=(*before.requirements, *ties))
        notes.append(printable(f"the second graph needs {', '.join(map(str, ties))}"))
    if fixed := _fixed_inputs(before, after):
        several = feeds if isinstance(feeds, Sequence) else [feeds or {}]
        feeds = [{**fixed, **each} if isinstance(each, Mapping) else each for each in several]
        notes.append(f"the second graph has a constant for {', '.join(map(quote, fixed))}")
    return before, after, feeds, notes


def _former_names(before: Graph, after: Graph) -> dict[str, str]:
    """The old name of each input that has a new one, but the same position and kind of type."""
    if len(before.inputs) != len(after.inputs):
        return {}
    return {
        new.name: old.name
        for old, new in zip(before.inputs, after.inputs, strict=True)
        if new.name not in before
        and old.name not in after
        and map_sizes(old.type, lambda _: 1) == map_sizes(new.type, lambda _: 1)
    }


def _ties(before: Graph, after: Graph) -> list[Requirement]:
    """What `after` demands by having one symbol where `before` has several."""
    types = {value.name: value.type for value in after.inputs}
    pairs = [(types[value.name], value.type) for value in before.inputs if value.name in types]
    former = unify(size_pairs(pairs))
    ties = (
        Requirement(substitute(new, former), "==", old, "the second graph")
        for new_type, old_type in pairs
        for new, old in zip(sizes_in(new_type), sizes_in(old_type), strict=False)
        if isinstance(new, Dim) and isinstance(old, Dim) and new.symbols <= former.keys()
    )
    return [
        tie for tie in dict.fromkeys(ties) if isinstance(tie.left, Dim) and tie.left != tie.right
    ]


def _fixed_inputs(before: Graph, after: Graph) -> dict[str, Any]:
    """The array for each input of `before` that `specialize` has made a constant."""
    gone = {value.name for value in before.inputs} - {value.name for value in after.inputs}
    return {name: data.read() for name, data in after.metadata.fixed_inputs.items() if name in gone}
