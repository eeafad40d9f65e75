"""Turns an example into small drafts: the graph itself, or the rule's sites in a larger one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import chain, cycle, islice, zip_longest

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.verification.pairing import GraphPair
from irfront.verification.rules.checker import Checker
from irfront.verification.rules.draft import Draft, sizes_of
from irfront.verification.rules.repair import with_sizes
from irfront.verification.rules.shrink import fewer_nodes, shrunk
from irfront.verification.rules.variants import largest_tensor
from irfront.verification.sites.changes import operator_key

_SMALL = 8
"""An example with more nodes than this is searched for sites."""
MAX_NODES = 64
"""The most nodes in a graph that is varied."""
_SITE_SIZES = (1, 2, 4, 8, 16, 32, MAX_NODES)
_MAX_ROOTS, _MAX_SITES = 48, 12
_FEW_ELEMENTS, _SMALL_SIZE = 600, 8


def drafts_of(example: ir.Graph, checker: Checker) -> list[Draft]:
    """The drafts from which to start varying `example`."""

    def fires(draft: Draft) -> bool:
        return checker.rewritten(draft.graph) is not None

    sizes = _small_sizes(example)
    nodes, found = ir.nodes_needed_for(example.outputs, example.nodes), []
    if sum(1 for _ in example.walk()) > _SMALL or any(node.op.bodies for node in nodes):
        found = list(islice(_sites(example, checker.rewritten(example), sizes, fires), _MAX_SITES))
    if 0 < len(nodes) <= (_SMALL if found else MAX_NODES):
        with suppress(Error):
            whole = Draft.of(example, nodes, example.outputs, sizes)
            found.append(_scaled_down(whole, fires if fires(whole) else lambda _: True))
    return found


def _small_sizes(graph: ir.Graph) -> dict[str, int]:
    """A size for each symbol that the graph allows, distinct where possible."""
    wished = dict(zip(graph.symbols, cycle((2, 5, 6, 3, 4))))
    found = symbolic.find_sizes(wished, graph.requirements, {}) or wished
    return dict.fromkeys(ir.all_symbols(graph), 3) | found


def _sites(
    graph: ir.Graph, after: object, sizes: dict[str, int], fires: Callable[[Draft], bool]
) -> Iterator[Draft]:
    """One draft for each kind of place at which the rule changes `graph`, or crashes on it."""

    def if_it_fires(candidate: Draft, _: Draft) -> Draft | None:
        return smaller if fires(smaller := candidate.pruned()) else None

    if after is None:
        return
    changes = GraphPair(graph, after).changes.walk() if isinstance(after, ir.Graph) else ()
    kept = {node for each in changes for node in each.unchanged.values()}
    by_operator: dict[str, dict[Hashable, tuple[ir.Graph, ir.Node]]] = defaultdict(dict)
    for scope in (graph, *(body for node in graph.walk() for body in node.op.bodies.values())):
        for node in reversed(scope.nodes):
            if node not in kept:
                by_operator[node.op.op_type].setdefault(_kind(node), (scope, node))
    # Take the operators in turn, so that a frequent one does not crowd out the others.
    turns = zip_longest(*(roots.values() for roots in by_operator.values()))
    seen: set[Hashable] = set()
    for scope, root in islice(filter(None, chain(*turns)), _MAX_ROOTS):
        with suppress(Error):
            if site := next(filter(fires, _regions(scope, root, sizes)), None):
                site = shrunk(_scaled_down(site, fires), [fewer_nodes], if_it_fires)
                if (kind := tuple(map(_kind, site.graph.nodes))) not in seen:
                    seen.add(kind)
                    yield short if fires(short := site.with_short_names()) else site


def _kind(node: ir.Node) -> Hashable:
    """Equal for nodes that differ only in sizes and weights."""
    op: object = type(node.op) if node.op.bodies else operator_key(node.op)
    return op, tuple(map(_operand_kind, filter(None, node.inputs)))


def _operand_kind(value: ir.Value) -> Hashable:
    source = value.producer.op.op_type if value.producer else value.data is None
    return source, ir.element_type(value.type), len(sizes_of(value.type))


def _regions(graph: ir.Graph, root: ir.Node, sizes: dict[str, int]) -> Iterator[Draft]:
    """Ever more of the nodes that lead to `root`. Last come its readers, for rules that look."""
    order, near = {node: k for k, node in enumerate(graph.nodes)}, [root]
    for node in near:
        computed = (v for v in node.inputs if v and v.known is None and v.as_sizes() is None)
        if len(near) < MAX_NODES:
            near += dict.fromkeys(
                v.producer for v in computed if v.producer and v.producer not in near
            )
    readers = [node for value in root.outputs if value for node in graph.users(value)][:2]
    counts = dict.fromkeys(min(count, len(near)) for count in _SITE_SIZES)
    for nodes in (*(near[:count] for count in counts), [*near[:4], *readers]):
        nodes = sorted(set(nodes), key=order.__getitem__)
        read = {value for node in nodes for value in node.inputs}
        ends = [value for node in nodes for value in node.outputs if value and value not in read]
        yield Draft.of(graph, nodes, ends, sizes)


def _scaled_down(draft: Draft, fires: Callable[[Draft], bool]) -> Draft:
    """`draft` with small sizes in place of large ones, so that a variant is quick to run."""
    tried: set[int] = set()
    while largest_tensor(draft) > _FEW_ELEMENTS:
        sizes = {size for name in draft.static for size in sizes_of(draft.static[name].type)}
        if not (large := {size for size in sizes - tried if size > _SMALL_SIZE}):
            break
        tried.add(size := max(large))
        for changes in _reductions(size, sizes):
            with suppress(Error):
                if fires(smaller := with_sizes(draft, changes, in_parameters=True)):
                    draft = smaller
                    break
    return draft


def _reductions(size: int, sizes: set[int]) -> Iterator[dict[int, int]]:
    """Ways to reduce `size`: alone, or along with the sizes that share a factor with it."""
    unused = [n for n in (4, 6, 5, 3, 7, 8) if n not in sizes]
    yield from ({size: n} for n in (*unused[:2], 8))
    factors = sorted((n for n in sizes if n > _SMALL_SIZE and size % n == 0), reverse=True)
    for factor in factors:
        for small in (2, 4):
            yield {n: n // factor * small for n in sizes if n % factor == 0}
    for divisor in (8, 4, 2):
        if size % divisor == 0:
            yield {n: n // divisor for n in sizes if n % divisor == 0 and n > _SMALL_SIZE}
