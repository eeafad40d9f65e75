"""Matches the inputs and values of two graphs, so that they can be run side by side."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error, RunError, printable, quote
from irfront.passes.editing.renaming import rename
from irfront.verification.guards import guarding_nodes
from irfront.verification.narrowing import MAX_ERROR, narrow_types_inside
from irfront.verification.run import Event, Run, Trial, with_weights_last
from irfront.verification.sites.changes import Changes
from irfront.verification.tolerance import coarsest, is_conversion
from irfront.verification.trials import UserFeeds, pinned_symbols

T = TypeVar("T")
_Conversion: TypeAlias = tuple[ir.DType, ir.DType]


class Key(NamedTuple):
    """Identifies a value of the first graph and the matching value of the second."""

    name: str
    is_in_subgraph: bool
    """Needed because a subgraph's input has the same name as the outer value that it captures."""


class GraphPair:
    """Two versions of a model. The second may be rewritten, specialized, renamed or converted.

    Inputs match by name, or by position if they were renamed. Outputs match by position.
    Inner values match by name, since a replacement inherits the name of the value it replaces.
    """

    def __init__(self, before: ir.Graph, after: ir.Graph) -> None:
        self.old_input_names = names = _old_input_names(before, after)
        """For each renamed input of `after`, its name in `before`."""
        renamed = rename(after, _making_room(names, after)) if names else after
        self._equalities = _size_equalities(before, renamed)
        if self._equalities:
            before = evolve(before, requirements=(*before.requirements, *self._equalities))
        self.before, self.after = before, after
        self.graphs = before, renamed
        """Both graphs with the same input names, for generating feeds."""
        self._fixed = _fixed_inputs(before, renamed)

        self.keys: dict[ir.Value, Key] = {}
        """The key of each computed value and each subgraph input, in both graphs."""
        self.originals: dict[Key, ir.Value] = {}
        """The value of `before` that has each key."""
        self.last_step: dict[Key, int] = {}
        """For each key, how many top-level nodes of `before` must run to compute all its values."""
        for step, value, key in _values(before):
            self.keys[value], self.originals[key], self.last_step[key] = key, value, step
        own = {value: key for _, value, key in _values(after)}
        taken = set(own.values())
        new = {value: self._followed(key, taken) for value, key in own.items()}
        self.keys |= new
        self.shared = self.originals.keys() & new.values()
        """The keys that both graphs have."""

        inputs = {value.name: value for value in before.inputs}
        ends = [(inputs[value.name], value) for value in renamed.inputs if value.name in inputs]
        ends += zip(before.outputs, after.outputs, strict=False)
        inner = [(self.originals[key], value) for value, key in new.items() if key in self.shared]
        inside = [(ir.FLOAT32, dtype) for dtype in narrow_types_inside(before, after)]
        self.conversions = list(dict.fromkeys(_conversions(_dtypes(ends), _dtypes(inner)) + inside))
        """The intended changes of element type, as pairs of the old and the new type."""
        floats = (dtype for pair in self.conversions for dtype in pair if dtype in ir.FLOATS)
        self.precision = coarsest(ir.FLOAT64, *floats)
        """The coarsest float type in those conversions, or float64 if there is none."""
        self.is_narrowed = any(
            new in MAX_ERROR and old.itemsize >= new.itemsize for old, new in self.conversions
        )
        """Whether `after` is a conversion to 16-bit floats, at its ends or only inside."""

    @cached_property
    def changes(self) -> Changes:
        """Which nodes the graphs have in common, and which values were changed."""
        return _changes(self.before, self.after, self.old_input_names)

    @cached_property
    def static(self) -> set[ir.Value]:
        """The `static` values of the `changes`, with those in subgraphs."""
        return set[ir.Value]().union(*(changes.static for changes in self.changes.walk()))

    @cached_property
    def has_changed_guard(self) -> bool:
        """Whether `before` guards against NaN or infinity, and `after` changes or drops that."""
        for changes in () if self.conversions else self.changes.walk():
            kept = {value for node in changes.unchanged.values() for value in node.outputs}
            results = (v for node in guarding_nodes(changes.before) for v in node.outputs if v)
            if not kept.issuperset(map(changes.first_copy, results)):
                return True
        return False

    def match(self, value: ir.Value) -> ir.Value | None:
        """The value of `before` that a value of `after` stands for. Either may be a constant."""
        if (key := self.keys.get(value)) in self.shared:
            return self.originals[key]
        name = self.old_input_names.get(value.name, value.name)
        return self.before[name] if name in self.before else None  # noqa: SIM401

    def feeds_for(self, feeds: UserFeeds) -> UserFeeds:
        """The user's feeds, plus the arrays that `specialize` put in place of inputs."""
        if not self._fixed:
            return feeds
        several = feeds if isinstance(feeds, Sequence) else [feeds or {}]
        return [{**self._fixed, **each} if isinstance(each, Mapping) else each for each in several]

    def dims_for(self, dims: Mapping[str, int] | None) -> dict[str, int]:
        """The user's sizes, which may name the symbols of either graph, in those of `before`."""
        before, after = self.graphs
        dims, former = dims or {}, symbolic.unify(ir.size_pairs(_input_types(before, after)))
        symbolic.require_sizes(dims, {*before.symbols, *former})
        own = {name: size for name, size in dims.items() if name in before.symbols}
        others = {name: int(size) for name, size in dims.items() if name not in own}
        solved = symbolic.unify(((former[name], size) for name, size in others.items()), own)
        own |= {name: size for name, size in solved.items() if isinstance(size, int)}
        for name, size in others.items():
            if not symbolic.fits(former[name], size, own):
                actual = printable(str(symbolic.substitute(former[name], own)))
                raise Error(f"{quote(name)} cannot be {size}: the first graph has {actual} there")
        return own

    def trial_for_after(self, trial: Trial) -> Trial:
        """A trial of `before`, with the input names and element types of `after`."""
        new_names = {old: new for new, old in self.old_input_names.items()}
        feeds = {new_names.get(name, name): feed for name, feed in trial.feeds.items()}
        return evolve(trial, feeds=feeds).adapted_to(self.after)

    def interface_problems(self) -> Iterator[str]:
        """Why `after` cannot be called in place of `before`."""
        before, after = self.graphs
        if len(before.outputs) != len(after.outputs):
            yield f"the graphs have {len(before.outputs)} and {len(after.outputs)} outputs"
        fed = {value.name for value in before.inputs} | after.defaults.keys()
        for value in after.inputs:
            if value.name not in fed:
                yield f"only the second graph has the input {quote(value.name)}"

    def notes(self, *, generates_feeds: bool) -> Iterator[str]:
        """The intended differences between the graphs, for the report."""
        if names := self.old_input_names:
            pairs = (f"{quote(new)} for {quote(old)}" for new, old in names.items())
            yield f"the second graph has the input {', '.join(pairs)}"
        if self._equalities:
            yield printable(f"the second graph needs {', '.join(map(str, self._equalities))}")
        if self._fixed:
            yield f"the second graph has a constant for {', '.join(map(quote, self._fixed))}"
        elif generates_feeds and (pinned := pinned_symbols(self.graphs)):
            yield f"the second graph fixes {', '.join(map(quote, pinned))}"
        if self.conversions:
            pairs = (
                f"{ir.dtype_name(new)} for {ir.dtype_name(old)}" for old, new in self.conversions
            )
            yield f"the second graph has {', '.join(pairs)}, so the coarser type set the tolerance"

    def _followed(self, key: Key, taken: set[Key]) -> Key:
        """The key in `before` of a value that a pass may have moved into or out of a subgraph."""
        moved = Key(key.name, not key.is_in_subgraph)
        has_moved = key not in self.originals and moved in self.originals and moved not in taken
        return moved if has_moved else key


class ReferenceRun(Generic[T]):
    """Runs the first graph only as far as is needed to match each value of the second.

    `record` picks what to keep from each event. Each record is released once it is taken, so
    few tensors are in memory at a time.
    """

    def __init__(
        self, pair: GraphPair, trial: Trial, record: Callable[[Event], Iterable[tuple[Key, T]]]
    ) -> None:
        self.steps = 0
        """How many top-level nodes have run."""
        self._last_step = pair.last_step
        self._record: Callable[[Event], Iterable[tuple[Key, T]]] | None = record
        self._queues: dict[Key, deque[T]] = defaultdict(deque)
        self.run = Run(pair.before, trial, observe=self._observe)

    def take(self, key: Key) -> T | None:
        """The next record with this key, if any is left. A loop makes one in each iteration."""
        queue = self.pending(key)
        return queue.popleft() if queue else None

    def pending(self, key: Key) -> deque[T]:
        """The records with this key that were not taken yet. It runs on until there is one."""
        queue = self._queues[key]
        while not queue and self.steps < self._last_step.get(key, 0):
            self.advance()
        return queue

    def advance(self) -> None:
        """Run one more top-level node."""
        self.steps += 1
        try:
            self.run.step()
        except RunError as error:
            raise _ReferenceFailure(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Stop recording. If the first graph failed within the block, raise its `RunError`."""
        self._record = None
        self._queues.clear()
        if isinstance(error, _ReferenceFailure):
            raise error.args[0] from None

    def _observe(self, event: Event) -> None:
        for key, record in self._record(event) if self._record else ():
            self._queues[key].append(record)


class _ReferenceFailure(Exception):
    """Wraps a `RunError` of the first graph, so that it is not taken for one of the second."""


def _old_input_names(before: ir.Graph, after: ir.Graph) -> dict[str, str]:
    """An input counts as renamed if it keeps its position, element type and rank."""
    if len(before.inputs) != len(after.inputs):
        return {}
    names = {
        new.name: old.name
        for old, new in zip(before.inputs, after.inputs, strict=True)
        if new.name != old.name
        and ir.map_sizes(old.type, lambda _: 1) == ir.map_sizes(new.type, lambda _: 1)
    }
    # Swapped input names look like inputs in another order. Only the nodes can tell them apart.
    kept = {value.name for value in after.inputs} - names.keys()
    if names and kept.isdisjoint(names.values()):
        by_position, by_name = (_changes(before, after, each).replaced for each in (names, {}))
        if by_name and not by_position:
            return names
    old_names, new_names = ({value.name for value in g.inputs} for g in (before, after))
    return {
        new: old
        for new, old in names.items()
        if new not in old_names and old not in new_names and (old in after or new not in before)
    }


def _changes(before: ir.Graph, after: ir.Graph, old_names: Mapping[str, str]) -> Changes:
    inputs = {value.name: value for value in before.inputs}
    pairs = ((value, inputs.get(old_names.get(value.name, value.name))) for value in after.inputs)
    return Changes(before, after, {new: old for new, old in pairs if old})


def _making_room(names: Mapping[str, str], graph: ir.Graph) -> dict[str, str]:
    """`names`, and another name for each value that has one of the new ones."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    present = set(graph).union(*bodies)
    unused = ir.Names(present | set(names.values()))
    return {name: unused.fresh(name) for name in names.values() if name in present} | dict(names)


def _input_types(before: ir.Graph, after: ir.Graph) -> list[tuple[ir.Type, ir.Type]]:
    """The new and the old type of each input that both graphs have."""
    types = {value.name: value.type for value in after.inputs}
    return [(types[value.name], value.type) for value in before.inputs if value.name in types]


def _size_equalities(before: ir.Graph, after: ir.Graph) -> list[symbolic.Requirement]:
    """The sizes of `before` that must be equal, because `after` has one symbol for them."""
    pairs = _input_types(before, after)
    former = symbolic.unify(ir.size_pairs(pairs))
    equalities = (
        symbolic.Requirement(symbolic.substitute(new, former), "==", old, "the second graph")
        for new_type, old_type in pairs
        for new, old in zip(ir.sizes_in(new_type), ir.sizes_in(old_type), strict=False)
        if isinstance(new, symbolic.Dim)
        and isinstance(old, symbolic.Dim)
        and new.symbols <= former.keys()
    )
    return [
        each
        for each in dict.fromkeys(equalities)
        if isinstance(each.left, symbolic.Dim) and each.left != each.right
    ]


def _fixed_inputs(before: ir.Graph, after: ir.Graph) -> dict[str, Any]:
    """The array for each input of `before` that `specialize` has made a constant."""
    gone = {value.name for value in before.inputs} - {value.name for value in after.inputs}
    return {name: data.read() for name, data in after.metadata.fixed_inputs.items() if name in gone}


def _values(graph: ir.Graph) -> Iterator[tuple[int, ir.Value, Key]]:
    """Each computed value and subgraph input, with the number of its top-level node."""
    for step, node in enumerate(with_weights_last(graph).nodes, 1):
        yield from ((step, value, Key(value.name, False)) for value in node.outputs if value)
        yield from ((step, value, Key(value.name, True)) for value in _inner_values(node))


def _inner_values(node: ir.Node) -> Iterator[ir.Value]:
    for body in node.op.bodies.values():
        yield from body.inputs
        for inner in body.nodes:
            yield from filter(None, inner.outputs)
            yield from _inner_values(inner)


def _dtypes(pairs: Iterable[tuple[ir.Value, ir.Value]]) -> list[_Conversion]:
    return [
        (old.dtype, new.dtype)
        for old, new in pairs
        if isinstance(old.type, ir.TensorType) and isinstance(new.type, ir.TensorType)
    ]


def _conversions(ends: list[_Conversion], inner: list[_Conversion]) -> list[_Conversion]:
    """The changes of element type at inputs and outputs (`ends`) and at inner values.

    An inner change does not count here if an input or output keeps either type: the graph then
    still promises that type's precision, unless `narrow_types_inside` says otherwise.
    """
    unchanged = {old for old, new in ends if old == new}
    pairs = dict.fromkeys([*ends, *filter(unchanged.isdisjoint, inner)])
    return [pair for pair in pairs if is_conversion(*pair)]
