"""Chooses sizes at which a graph runs, so that its cost can be given in numbers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from irfront import ir, ops, symbolic
from irfront.display.aliases import Aliases
from irfront.errors import Error
from irfront.ops.type_rules.operands import only_entry


def example_sizes(
    graph: ir.Graph, symbols: Iterable[str], fixed: Mapping[str, int], aliases: Aliases
) -> dict[str, int]:
    """Usual sizes that meet the requirements: a batch of 1, images of 224, and else 128.

    They also meet those of each subgraph that may run, unless an earlier one rules that out.
    """
    others = set(symbols).union(*(each.symbols for each in graph.constraints))
    ordered = (*graph.symbols, *filter(others.__contains__, aliases.aliased), *sorted(others))
    letters = {symbol: aliases.axes.get(symbol) for symbol in ordered}
    bodies = [body for node in graph.walk() for body in node.op.bodies.values()]
    # Sizes that broadcast, such as the batch of an input and that of a state, are usually equal.
    for need in (need for each in (graph, *bodies) for need in each.constraints):
        names = [side.name for side in (need.left, need.right) if isinstance(side, symbolic.Dim)]
        pair = [symbol for symbol in graph.symbols if symbol in names]
        if need.relation != "<=" and len(pair) == 2:
            letters[pair[1]] = letters[pair[0]]

    sizes, needs = _usual_sizes(graph, letters, fixed), list(graph.constraints)
    covering = sizes | _mask_lengths(graph, sizes) | dict(fixed)
    sizes = covering if all(need.holds(covering) for need in needs) else sizes
    # Other sizes may select other branches, so each round looks anew.
    while body := next((b for b in _failing_bodies(graph, sizes) if b in bodies), None):
        bodies.remove(body)
        needs_of_both = [*needs, *_needs_among(body, sizes)]
        if found := symbolic.find_sizes(sizes, needs_of_both, fixed):
            sizes, needs = found, needs_of_both
    return sizes


def _mask_lengths(graph: ir.Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    """A decoder's mask covers the past and the new tokens, as the cache that it returns does.

    No requirement says so, since the mask is only read by index.
    """
    uses = Counter(symbol for value in graph.inputs for symbol in ir.symbols_in(value.type))
    totals = (
        sum(sizes[symbol] for symbol in symbols)
        for size in (size for value in graph.outputs for size in ir.sizes_in(value.type))
        if len(symbols := symbolic.symbols_of(size).intersection(uses)) == 2
        and size == sum(map(symbolic.Dim, symbols))
    )
    total = next(totals, None)
    masks = (value for value in graph.inputs if "mask" in value.name)
    lengths = (size for value in masks for size in list(ir.sizes_in(value.type))[-1:])
    names = (size.name for size in lengths if isinstance(size, symbolic.Dim))
    return {name: total for name in names if total and name and uses[name] == 1}


def _usual_sizes(
    graph: ir.Graph, letters: Mapping[str, str | None], fixed: Mapping[str, int]
) -> dict[str, int]:
    def usual(image: int, length: int = 128) -> dict[str, int]:
        by_letter: dict[str | None, int] = {"N": 1, "H": image, "W": image, "L": length}
        return {s: fixed.get(s, by_letter.get(letter, 128)) for s, letter in letters.items()}

    # A length that must be well over 128 is probably audio, so try one second at 16 kHz.
    for sizes in (*map(usual, (224, 256, 512)), usual(224, 16_000)):
        if all(each.holds(sizes) for each in graph.constraints):
            return sizes
    attempts = (
        symbolic.find_sizes(usual(224), each, fixed)
        for each in (graph.constraints, graph.requirements)
    )
    return next(filter(None, attempts), usual(224))


def _failing_bodies(graph: ir.Graph, sizes: Mapping[str, int]) -> Iterator[ir.Graph]:
    """The subgraphs that may run at `sizes` and would fail, outermost first."""
    for node in graph.nodes:
        for body in _possible_bodies(node, sizes):
            if not all(need.holds(sizes) for need in _needs_among(body, sizes)):
                yield body
            yield from _failing_bodies(body, sizes)


def _possible_bodies(node: ir.Node, sizes: Mapping[str, int]) -> Iterable[ir.Graph]:
    if ir.is_a(node.op, ops.If) and (condition := only_entry(node.inputs[0])) is not None:
        with suppress(Error):  # It may depend on a size that only the subgraph has.
            is_true = symbolic.evaluate(condition, sizes)
            return [node.op.then_branch if is_true else node.op.else_branch]
    return node.op.bodies.values()


def _needs_among(body: ir.Graph, sizes: Mapping[str, int]) -> Sequence[symbolic.Requirement]:
    return [need for need in body.constraints if need.symbols <= sizes.keys()]
