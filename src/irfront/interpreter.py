"""Runs a graph with the NumPy kernels of its ops."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from irfront.errors import Error, RunError, quote
from irfront.ir.bindings import Bindings, own_symbols
from irfront.ir.builder import Builder
from irfront.ir.dims import Dim
from irfront.ir.feeds import arguments_for
from irfront.ir.graph import Graph, nodes_needed_for
from irfront.ir.inference import infer_types
from irfront.ir.node import Node, Value
from irfront.ir.op import call_kernel, signature


def run(
    graph: Graph,
    feeds: Mapping[str, Any],
    outputs: Sequence[str | Value] | None = None,
    *,
    check: bool = False,
    seed: int = 0,
) -> list[Any]:
    """The results of `graph` on `feeds`, in output order, or the values named in `outputs`.

    A tensor is an array, a sequence a list, a map a dict and an empty optional `None`. The feeds
    must fit the input types and `graph.requirements`. With `check`, every computed value is
    compared with its inferred type. Random operators draw the same numbers for the same `seed`.
    """
    if not isinstance(graph, Graph):
        raise Error(f"run needs a Graph, as `load` returns it, not a {type(graph).__name__}")
    wanted = graph.outputs if outputs is None else graph.look_up(outputs)
    execution = Execution(graph, arguments_for(graph, feeds), wanted, check=check, seed=seed)
    return _detach(execution.finish(), set())


class Execution:
    """One run of a graph, which can be taken node by node. It holds only the live values."""

    def __init__(
        self,
        graph: Graph,
        arguments: Sequence[Any],
        wanted: Sequence[Value],
        *,
        check: bool = False,
        seed: int = 0,
        outer: "Execution | None" = None,
    ) -> None:
        self.values: dict[Value, Any] = dict(zip(graph.inputs, arguments, strict=True))
        self._wanted = wanted
        self._body_plans: dict[Graph, _Plan] = outer._body_plans if outer else {}
        self._plan = self._body_plans[graph] if outer else _Plan(graph, wanted)
        self._check = check
        self._seed = seed
        self._generators: dict[str, np.random.Generator] = outer._generators if outer else {}
        self._bindings: Bindings = Bindings(outer._bindings if outer else None)
        if outer:
            self._bindings.forget(self._plan.own_symbols)
        try:
            for value, argument in self.values.items():
                self._bindings.match(value.name, value.type, argument)
            self._pending = self._bindings.check((*graph.requirements, *graph.assumptions))
        except Error as error:
            raise RunError(
                str(error) if outer else f"the feeds do not suit the graph: {error}"
            ) from None

    @property
    def sizes(self) -> Mapping[str, int]:
        """The size of each symbol in the inputs."""
        return self._bindings.sizes

    def steps(self) -> Iterator[Node]:
        """Run the nodes. Each is yielded while its inputs and outputs are still in `values`."""
        values = self.values
        for node, last_read in self._plan.steps:
            self._step(node)
            yield node
            for value in last_read:
                del values[value]

    def finish(self) -> list[Any]:
        """Run to the end, and return the wanted values."""
        for _ in self.steps():
            pass
        return [self.read(value) for value in self._wanted]

    def read(self, value: Value | None) -> Any:
        """What a constant or a live value holds."""
        if value is None:
            return None
        return self.values[value] if value.data is None else value.data.read()

    def _step(self, node: Node) -> None:
        arguments = [self.read(value) for value in node.inputs]
        try:
            results = self._compute(node, arguments)
            for value, result in zip(node.outputs, results, strict=False):
                if value is not None:
                    self.values[value] = result
                    if self._check or self._pending or self._plan.has_bodies:
                        self._inspect(value, result)
        except Error as error:
            raise RunError(f"{node.label} failed: {error}") from None
        except MemoryError as error:
            raise RunError(f"{node.label} ran out of memory: {error}") from None

    def _compute(self, node: Node, arguments: list[Any]) -> list[Any]:
        offered: dict[str, Any] = {"outputs": len(node.outputs), "run_body": self._run_body}
        keywords = signature(type(node.op)).compute_keywords
        if "stated_shape" in keywords:
            offered["stated_shape"] = lambda position: self._stated_shape(node, position)
        if "output_dtype" in keywords:
            offered["output_dtype"] = node.outputs[0].dtype
        if "rng" in keywords:
            offered["rng"] = self._generator(node)
        try:
            with np.errstate(all="ignore"):
                results = call_kernel(node.op, arguments, **offered)
        except (ValueError, IndexError, TypeError, ArithmeticError):
            # With real operands the type rule may name the cause. If not, the bug is ours.
            _infer_again(node, arguments)
            raise
        if len(results) < len(node.outputs):
            raise Error(f"its kernel gave {len(results)} of {len(node.outputs)} outputs")
        return results

    def _run_body(self, body: Graph, arguments: Sequence[Any]) -> list[Any]:
        if body not in self._body_plans:
            self._body_plans[body] = _Plan(body, body.outputs)
        inner = Execution(
            body, arguments, body.outputs, check=self._check, seed=self._seed, outer=self
        )
        return inner.finish()

    def _stated_shape(self, node: Node, position: int) -> tuple[int, ...] | None:
        """The shape of an output by its type, with 0 for sizes that this run has not met."""
        value = node.outputs[position] if position < len(node.outputs) else None
        if value is None or value.shape is None:
            return None
        return tuple(max(self._bindings.value_of(size) or 0, 0) for size in value.shape)

    def _generator(self, node: Node) -> np.random.Generator:
        """A stream for each ONNX node, which is the same before and after any rewrite."""
        key = node.origin.nodes[0] if node.origin.nodes else node.name
        if key not in self._generators:
            own_seed = getattr(node.op, "seed", None)
            entropy = [abs(self._seed), zlib.crc32(key.encode(errors="replace"))]
            source = entropy if own_seed is None else _twister(own_seed)
            self._generators[key] = np.random.default_rng(source)
        return self._generators[key]

    def _inspect(self, value: Value, result: Any) -> None:
        self._bindings.match(value.name, value.type, result)
        self._pending = self._bindings.check(self._pending)
        if self._check and value.contents is not None:
            for entry, element in zip(value.contents.flat, result.flat, strict=True):
                stated = self._bindings.value_of(entry) if isinstance(entry, int | Dim) else None
                if stated is not None and stated != element:
                    raise Error(f"{quote(value.name)} should hold {entry}, but holds {element}")


class _Plan:
    """What all runs of one graph share. A loop runs its body many times."""

    def __init__(self, graph: Graph, wanted: Sequence[Value]) -> None:
        self.steps = schedule(graph, wanted)
        self.has_bodies = any(node.op.bodies for node in graph.nodes)
        """If so, the sizes of all symbols are followed: a loop that never runs needs them."""
        self._graph = graph

    @cached_property
    def own_symbols(self) -> frozenset[str]:
        return own_symbols(self._graph)


def schedule(graph: Graph, wanted: Sequence[Value]) -> list[tuple[Node, list[Value]]]:
    """The nodes that `wanted` depends on, each with the values that are dead once it has run."""
    needed = set(wanted)
    plan = []
    for node in reversed(nodes_needed_for(wanted, graph.nodes)):
        touched = dict.fromkeys((*node.inputs, *node.outputs))
        dead = [v for v in touched if v is not None and v.data is None and v not in needed]
        needed.update(dead)
        plan.append((node, dead))
    return plan[::-1]


def _twister(seed: float) -> np.random.MT19937:
    """The stream for a `seed` attribute: the one that the data of ONNX's tests come from."""
    seed = float(np.float32(seed))  # Dropout's integer seed becomes a float when it is lowered.
    is_plain = seed.is_integer() and abs(seed) < 2**32
    whole = int(seed) if is_plain else zlib.crc32(repr(seed).encode())
    twister = np.random.MT19937()
    twister.state = np.random.RandomState(whole % 2**32).get_state(legacy=False)  # type: ignore[assignment]
    return twister


def _infer_again(node: Node, arguments: list[Any]) -> None:
    if all(argument is None or isinstance(argument, np.ndarray) for argument in arguments):
        b = Builder()
        operands = [
            None if argument is None else b.constant(argument, name=value.name)
            for value, argument in zip(node.inputs, arguments, strict=True)
        ]
        infer_types(node.op, operands, len(node.outputs))


def _detach(results: list[Any], seen: set[int]) -> list[Any]:
    """Results that the caller may write to, without touching a feed, a weight or each other."""
    detached = []
    for result in results:
        if isinstance(result, list):
            result = _detach(result, seen)
        elif isinstance(result, np.ndarray):
            owner = id(result if result.base is None else result.base)
            if owner in seen or not result.flags.writeable:
                result = result.copy()
            seen.add(owner)
        detached.append(result)
    return detached
