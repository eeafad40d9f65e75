"""Takes the user's data out of a failing case, so that it can be sent to a stranger.

Weights and feeds are replaced by seeded numbers wherever the backend still fails on those.
Doc strings and metadata are always removed.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from attrs import evolve, fields

from irfront import ir, ops
from irfront.errors import Error
from irfront.ops.opaque import InvalidBranch, Opaque
from irfront.verification.cost import TooCostly
from irfront.verification.reproducer import Reproducer
from irfront.verification.run import Feeds, Run, Trial

_DRAWS = 4
"""How many kinds of seeded numbers are tried. See `_seeded_array`."""
_MAX_ATTEMPTS = 256
"""The most calls of the backend. What is not replaced by then stays, and is reported."""
_MAX_AXES = 16
"""A longer list of integers is data, whatever its name."""
_DATA_LIST = re.compile("int64|_ints|ids$|string|stopwords")
"""How ONNX names attributes that list labels, words or tree nodes, as opposed to axes or modes."""


class _Attribute(NamedTuple):
    node: ir.Node
    name: str


_Place: TypeAlias = ir.Value | _Attribute
"""Where a case holds data: an input, a constant or an attribute."""


def anonymize(
    graph: ir.Graph,
    feeds: Feeds,
    problem: str,
    problem_in: Callable[[ir.Graph, Feeds], str | None],
    *,
    public: Collection[str] = (),
) -> Reproducer:
    """The failing case with as much as possible of its data replaced.

    `problem_in` runs the backend on a candidate, and describes the fault if that still shows.
    The feeds and constants named in `public` stay, since they are not the user's.
    """
    kept_data = {value for value in (*graph.inputs, *graph.constants) if value.name in public}
    originals = {place: item for place, item in _data_in(graph, feeds) if place not in kept_data}
    run = Run(graph, Trial(feeds))
    run.finish()
    limit = 12 * run.cost + 0.05  # A seeded trip count or size must not make a run endless.
    rng, attempts = np.random.default_rng(0), count()

    def attempt(replaced: Mapping[_Place, Any], prunes: bool) -> Reproducer | None:
        try:
            case = _rebuilt(graph, feeds, replaced, prunes=prunes)
            Run(case.graph, Trial(case.feeds, limit=limit)).finish()
        except (Error, TooCostly):
            return None
        found = next(attempts) < _MAX_ATTEMPTS and problem_in(case.graph, case.feeds)
        return evolve(case, problem=found) if found else None

    best = evolve(_rebuilt(graph, feeds, {}, prunes=False), problem=problem)
    pruned = attempt({}, prunes=True) if best.private else None
    best, replaced = pruned or best, dict[_Place, Any]()
    # Replace everything at once. If that hides the fault, try each half, and so on.
    groups = deque([list(originals)] if originals else [])
    while groups:
        group = groups.popleft()
        for draw in range(_DRAWS):
            drawn = {place: _seeded(originals[place], draw, rng) for place in group}
            seeded = {place: item for place, item in drawn.items() if item is not None}
            if seeded and (case := attempt(replaced | seeded, prunes=pruned is not None)):
                best, replaced = case, replaced | seeded
                if rest := [place for place in group if place not in seeded]:
                    groups.append(rest)
                break
        else:
            if len(group) > 1:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
    present = {_label(place) for place, _ in _data_in(best.graph, best.feeds)}
    kept = (_label(place) for place in originals if place not in replaced)
    return evolve(best, private=(*dict.fromkeys(filter(present.__contains__, kept)), *best.private))


def _label(place: _Place) -> str:
    return place.name if isinstance(place, ir.Value) else f"{place.node.name}.{place.name}"


def _data_in(graph: ir.Graph, feeds: Feeds) -> Iterator[tuple[_Place, Any]]:
    """Each feed, weight and attribute that holds data, with that data."""
    shapes = _shape_constants(graph)
    found: list[tuple[_Place, Any]] = [(value, feeds[value.name]) for value in graph.inputs]
    found += [(value, value.data) for value in graph.constants if value not in shapes]
    found += [(value, value.data) for value in graph.defaults.values()]
    for node in graph.walk():
        for name in (field.name for field in fields(type(node.op))):
            if _holds_data(name, item := getattr(node.op, name)):
                found.append((_Attribute(node, name), item))
    return (each for each in found if not _is_empty(each[1]))


def _holds_data(name: str, item: object) -> bool:
    """Whether an attribute may hold what a model has learned. Single numbers are settings."""
    match item:
        case ir.TensorData() | np.ndarray() | (float(), *_):
            return True
        case (int() | str() as first, *rest):
            is_long = isinstance(first, int) and len(rest) >= _MAX_AXES
            return is_long or bool(_DATA_LIST.search(name))
    return False


def _is_empty(item: Any) -> bool:
    return item is None or (len(item) if isinstance(item, list | tuple | dict) else item.size) == 0


def _shape_constants(graph: ir.Graph) -> set[ir.Value]:
    """The small values that determine a shape, such as axes. They are structure, not data."""
    found: set[ir.Value] = set()
    for node in (node for node in reversed(list(graph.walk())) if not node.op.bodies):
        gives_shape = not found.isdisjoint(node.outputs)
        for position, value in enumerate(node.inputs):
            if value is None or (value.known is None and value.contents is None):
                continue
            may_be = (
                ir.is_integer(value.dtype) or node.op.input_role(position) is not ir.InputRole.DATA
            )
            if may_be and _inferred(node, value, gives_shape) != _inferred(node, None, gives_shape):
                found.add(value)
    return found


def _inferred(node: ir.Node, hidden: ir.Value | None, with_contents: bool) -> list[object]:
    """What the type rule says of the outputs if it does not know the numbers in `hidden`."""
    b = ir.Builder()

    def operand(value: ir.Value) -> ir.Value:
        if value is hidden:
            return b.input(value.name, value.type)
        return value if value.data else b.input_like(value, value.name)

    try:
        operands = [value and operand(value) for value in node.inputs]
        outputs = b.emit_many(node.op, *operands, outputs=len(node.outputs))
    except Error:
        return []
    return [(value.type, with_contents and value.as_sizes()) for value in outputs]


def _seeded(item: Any, draw: int, rng: np.random.Generator) -> Any:
    """Seeded data in the form of `item`, or `None` if this draw would give `item` away."""
    if isinstance(item, list):
        parts = [_seeded(part, draw, rng) for part in item]
        return None if any(part is None for part in parts) else parts
    if isinstance(item, dict):
        keys, values = (_seeded(tuple(each), draw, rng) for each in (item, item.values()))
        return dict(zip(keys, values, strict=True)) if keys and values else None
    if isinstance(item, tuple):
        if isinstance(item[0], int):  # Keys and labels have to be distinct.
            return tuple(rng.permutation(len(item)).tolist())
        array = _seeded(np.array(item, ir.STRING if isinstance(item[0], str) else None), draw, rng)
        return None if array is None else tuple(array.tolist())
    original = item.peek() if isinstance(item, ir.TensorData) else item
    with np.errstate(all="ignore"):
        array = np.asarray(_seeded_array(original, draw, rng)).astype(original.dtype)
    is_independent = draw == 0 or array.dtype in (ir.BOOL, ir.STRING) or not array.size
    return array if is_independent or not ir.same_bits(array, original) else None


def _seeded_array(original: ir.Array, draw: int, rng: np.random.Generator) -> Any:
    """Draw 0 ignores the original numbers. Later draws imitate more and more of their range.

    Draw 1 has their signs and order of magnitude. Draw 2 stays near that magnitude. Draw 3 also
    has some zeros, infinities and NaNs if the original does, in other positions.
    """
    dtype, shape = original.dtype, original.shape
    if dtype == ir.STRING:
        return np.reshape([f"word{k}" for k in rng.permutation(original.size)], shape)
    if dtype == ir.BOOL:
        return rng.random(shape) < (0.5, 0.5, 1, 0)[draw]
    if draw == 0:
        return rng.integers(1, 8, shape) if ir.is_integer(dtype) else rng.standard_normal(shape)
    numbers = (original.real if dtype in ir.COMPLEX else original).astype(float).ravel()
    is_ordinary = np.isfinite(numbers) & (numbers != 0)
    ordinary = numbers[is_ordinary] if is_ordinary.any() else np.ones(1)
    info = ml_dtypes.iinfo(dtype) if ir.is_integer(dtype) else ml_dtypes.finfo(dtype)
    top = min(2 ** (np.floor(np.log2(np.abs(ordinary).max())) + 1), float(info.max))
    drawn = rng.uniform(0.5 if draw == 2 else 0, 1, numbers.size) * top
    drawn *= rng.choice(np.unique(np.sign(ordinary)), numbers.size)
    if draw == 3 and not is_ordinary.all():
        positions = rng.permutation(numbers.size)[: 1 + numbers.size // 4]
        drawn[positions] = np.resize(np.unique(numbers[~is_ordinary]), positions.size)
    return drawn.reshape(shape)


def _rebuilt(
    graph: ir.Graph, feeds: Feeds, replaced: Mapping[_Place, Any], *, prunes: bool
) -> Reproducer:
    """The case with the `replaced` data. Its `private` lists only the unopened nodes."""
    b = ir.Builder(graph.name)
    inliner = _Anonymizer(b, replaced, prunes)
    defaults = {name: inliner.operand(value) for name, value in graph.defaults.items()}
    inputs = [b.input(v.name, v.type, default=defaults.get(v.name)) for v in graph.inputs]
    outputs = inliner.graph(graph, inputs)
    metadata = ir.Metadata(opsets=graph.metadata.opsets, ir_version=graph.metadata.ir_version)
    new_feeds = {value.name: replaced.get(value, feeds[value.name]) for value in graph.inputs}
    return Reproducer(b.finish(outputs, metadata=metadata), new_feeds, "", tuple(inliner.unopened))


class _Anonymizer(ir.Inliner):
    """Emits nodes with replaced constants and attributes, and without doc strings or metadata.

    A branch that is opaque or cannot be typed cannot be rebuilt. With `prunes`, the other branch
    takes its place; otherwise its node is listed in `unopened`.
    """

    def __init__(self, b: ir.Builder, replaced: Mapping[_Place, Any], prunes: bool) -> None:
        super().__init__(b)
        self.unopened: dict[str, None] = {}
        self._replaced, self._prunes = replaced, prunes
        self._constants = {
            place: b.constant(ir.ArrayData(array), name=place.name)
            for place, array in replaced.items()
            if isinstance(place, ir.Value) and place.data is not None
        }

    def operand(self, value: ir.Value) -> ir.Value:
        return self._constants.get(value) or super().operand(value)

    def body(self, body: ir.Graph, arguments: Sequence[ir.Value | ir.Type]) -> ir.Graph:
        return evolve(super().body(body, arguments), metadata=ir.Metadata(), removed={})

    def node(self, node: ir.Node, operands: Sequence[ir.Slot]) -> Sequence[ir.Slot]:
        self.b.origin = ir.Origin(node.origin.nodes, node.origin.rules, node.origin.functions)
        places = (_Attribute(node, field.name) for field in fields(type(node.op)))
        changes = {each.name: self._replaced[each] for each in places if each in self._replaced}
        op = self.op(evolve(node.op, **changes) if changes else node.op, operands)
        names = [value.name if value else None for value in node.outputs]
        op = self._without_unopened_branch(node, op)
        return self.b.emit_many(op, *operands, outputs=names, name=node.name)

    def _without_unopened_branch(self, node: ir.Node, op: ir.Op) -> ir.Op:
        rebuilt = [
            body
            for role, body in op.bodies.items()
            if body is not node.op.bodies[role]
            and not any(isinstance(inner.op, Opaque | InvalidBranch) for inner in body.nodes)
        ]
        if len(rebuilt) < len(op.bodies):
            if self._prunes and rebuilt and ir.is_a(op, ops.If):
                return evolve(op, then_branch=rebuilt[0], else_branch=rebuilt[0])
            self.unopened[node.name] = None
        return op
