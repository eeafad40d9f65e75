"""One run of a graph."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from irfront import ir, symbolic
from irfront.errors import Error, FileError, LimitError, RunError, quote
from irfront.interpreter.bindings import Bindings, SymbolConflict
from irfront.interpreter.buffers import detached, is_reusable
from irfront.interpreter.feeds import arguments_for
from irfront.interpreter.limits import limit_elements
from irfront.interpreter.planning import Pending, Step, plan_for

_NAME_SIZES_APART = (
    ". If the model uses one name for sizes that may differ, give each its own name with "
    "load(..., shapes={input: shape}), or --shape on the command line"
)
_UFUNC_BUFFER = 1024
"""NumPy copies a broadcast operand if rows are shorter than its buffer, which is slow if long."""


Kernel: TypeAlias = Callable[[list[Any]], list[Any]]
"""From the arguments of a node to its results."""


class Hook(Protocol):
    """Takes part in every node of a run, also in subgraphs and the formulas of composites.

    Such a run overwrites no array, and keeps no weight that it had to read from a file.
    """

    def compute(self, node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        """The results of `node`, usually `kernel(arguments)`."""

    def enter(self, body: ir.Graph, arguments: Sequence[Any]) -> Sequence[Any]:
        """The arguments that a subgraph runs on, usually `arguments`."""


def run(
    graph: ir.Graph,
    feeds: Mapping[str, Any],
    outputs: Sequence[str | ir.Value] | None = None,
    *,
    check: bool = False,
    seed: int = 0,
) -> list[Any]:
    """The results of `graph` on `feeds`, in output order, or the values named in `outputs`.

    A tensor is an array, a sequence a list, a map a dict and an empty optional `None`. The feeds
    must fit the input types and `graph.requirements`. With `check`, each value is compared with
    its inferred type. Random operators draw the same numbers for the same `seed`. A tensor of more
    than 2**35 elements, or a loop that is sure to repeat more than 10**8 times, is a `RunError`.
    """
    ir.require_graphs(graph)
    wanted = graph.outputs if outputs is None else graph.look_up(outputs)
    execution = Execution(graph, arguments_for(graph, feeds), wanted, check=check, seed=seed)
    results = execution.finish()
    try:
        return detached(results, set())
    except MemoryError as error:  # A broadcast takes no room until it is copied.
        raise RunError(f"the results do not fit in memory: {error}") from None


class Execution:
    """One run of a graph, which can be advanced node by node. It holds only the live values."""

    def __init__(
        self,
        graph: ir.Graph,
        arguments: Sequence[Any],
        wanted: Sequence[ir.Value],
        *,
        check: bool = False,
        seed: int = 0,
        hook: Hook | None = None,
        outer: "Execution | None" = None,
    ) -> None:
        self.values: dict[ir.Value, Any] = dict(zip(graph.inputs, arguments, strict=True))
        self._wanted = wanted
        self._plan = plan_for(graph, wanted)
        self._check = check
        self._seed = seed
        self._hook = hook
        self._generators: dict[str, np.random.Generator] = outer._generators if outer else {}
        self._bindings: Bindings
        self._pending = Pending()
        if outer and not (check or self._plan.needs_sizes):
            self._bindings = Bindings(outer._bindings)
            return
        try:
            self._bindings, self._pending = self._plan.bind(
                arguments, outer._bindings if outer else None
            )
        except LimitError:
            raise
        except Error as error:
            if outer:
                raise RunError(str(error)) from None
            advice = _NAME_SIZES_APART if isinstance(error, SymbolConflict) else ""
            raise RunError(f"the feeds do not suit the graph: {error}{advice}") from None

    @property
    def sizes(self) -> Mapping[str, int]:
        """The size of each symbol in the inputs."""
        return self._bindings.sizes

    def steps(self) -> Iterator[ir.Node]:
        """Run the nodes. Each is yielded while its inputs and outputs are still in `values`."""
        for step in self._plan.steps:
            with _numpy_settings():
                self._run_step(step, {})
            yield step.node
            for value in step.dead:
                del self.values[value]

    def finish(self) -> list[Any]:
        """Run all nodes and return the wanted values. Kernels may overwrite inputs that die."""
        with _numpy_settings():
            return self._run_all()

    def read(self, value: ir.Value | None) -> Any:
        """What a constant or a live value holds."""
        if value is None:
            return None
        if value.data is None:
            return self.values[value]
        return value.data.read() if self._hook is None else value.data.peek()

    def _run_all(self) -> list[Any]:
        values = self.values
        for step in self._plan.steps:
            for value in step.reusable if self._hook is None else ():
                if is_reusable(values, value):
                    self._run_step(step, {"out": values[value]})
                    break
            else:
                self._run_step(step, {})
            for value in step.dead:
                del values[value]
        return [self.read(value) for value in self._wanted]

    def _run_step(self, step: Step, keywords: dict[str, Any]) -> None:
        node, values = step.node, self.values
        results: Any
        try:
            if self._hook is not None:
                kernel = partial(self._compute_all, step)
                results = tuple(self._hook.compute(node, self._arguments(step), kernel))
            elif step.known is None or self._check:
                results = self._compute(step, self._arguments(step), keywords)
            else:
                results = step.known
            if type(results) is np.ndarray and step.only_output is not None:
                values[step.only_output] = results
            else:
                self._store(node, ir.as_results(results))
            if self._check or (step.symbols and not step.symbols <= self._bindings.sizes.keys()):
                for value in filter(None, node.outputs):
                    self._inspect(value, values[value])
        except FileError:  # A weight cannot be read, which is no fault of the node or the feeds.
            raise
        except Error as error:
            kind = LimitError if isinstance(error, LimitError) else RunError
            raise kind(f"{node.label} failed: {error}") from None
        except MemoryError as error:
            raise RunError(f"{node.label} ran out of memory: {error}") from None

    def _arguments(self, step: Step) -> list[Any]:
        arguments = [*map(self.values.get, step.node.inputs, step.constants)]
        for position in step.weights:
            arguments[position] = self.read(step.node.inputs[position])
        return arguments

    def _compute_all(self, step: Step, arguments: list[Any]) -> list[Any]:
        return ir.as_results(
            self._compute(step, arguments, {}) if step.known is None else step.known
        )

    def _compute(self, step: Step, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if step.formula is not None:
            pairs = zip(step.node.inputs, arguments, strict=True)
            given = [item for value, item in pairs if value is not None and value.data is None]
            return tuple(self._run_body(step.formula, given))
        if step.asks_for:
            self._offer(step.node, step.asks_for, keywords)
        if step.needs_inference:
            _infer_again(step.node, arguments)
        try:
            return step.node.op.compute(*arguments, **keywords)
        except (ValueError, IndexError, TypeError, ArithmeticError, RuntimeError):
            # With real operands the type rule may name the cause. If not, the bug is ours.
            _infer_again(step.node, arguments)
            raise

    def _offer(self, node: ir.Node, names: frozenset[str], keywords: dict[str, Any]) -> None:
        """Add the keywords that a kernel asks for."""
        if "outputs" in names:
            keywords["outputs"] = len(node.outputs)
        if "run_body" in names:
            keywords["run_body"] = self._run_body
        if "stated_shape" in names:
            keywords["stated_shape"] = partial(self._stated_shape, node)
        if "output_dtype" in names:
            keywords["output_dtype"] = node.outputs[0].dtype
        if "rng" in names:
            keywords["rng"] = self._generator(node)

    def _store(self, node: ir.Node, results: list[Any]) -> None:
        if len(results) < len(node.outputs):
            raise Error(f"its kernel gave {len(results)} of {len(node.outputs)} outputs")
        for value, result in zip(node.outputs, results, strict=False):
            if value is not None:
                self.values[value] = result

    def _run_body(self, body: ir.Graph, arguments: Sequence[Any]) -> list[Any]:
        hook = self._hook
        if hook is not None:
            arguments = hook.enter(body, arguments)
        inner = Execution(
            body, arguments, body.outputs, check=self._check, seed=self._seed, hook=hook, outer=self
        )
        return inner._run_all()

    def _stated_shape(self, node: ir.Node, position: int) -> tuple[int, ...] | None:
        """The shape of an output by its type, with 0 for sizes that this run has not met."""
        value = node.outputs[position] if position < len(node.outputs) else None
        if value is None or value.shape is None:
            return None
        return tuple(max(self._bindings.value_of(size) or 0, 0) for size in value.shape)

    def _generator(self, node: ir.Node) -> np.random.Generator:
        """A stream for each ONNX node, which is the same before and after any rewrite."""
        key = node.origin.nodes[0] if node.origin.nodes else node.name
        if key not in self._generators:
            own_seed = getattr(node.op, "seed", None)
            entropy = [abs(self._seed), zlib.crc32(key.encode(errors="replace"))]
            source = entropy if own_seed is None else _twister(own_seed)
            self._generators[key] = np.random.default_rng(source)
        return self._generators[key]

    def _inspect(self, value: ir.Value, result: Any) -> None:
        self._bindings.match(value.name, value.type, result, every_item=self._check)
        self._pending = self._pending.check(self._bindings)
        if self._check and value.contents is not None:
            for entry, element in zip(value.contents.flat, result.flat, strict=True):
                stated = (
                    self._bindings.value_of(entry)
                    if isinstance(entry, int | symbolic.Dim)
                    else None
                )
                if stated is not None and stated != element:
                    raise Error(f"{quote(value.name)} should hold {entry}, but holds {element}")


def _twister(seed: float) -> np.random.MT19937:
    """The stream for a `seed` attribute: the one that the data of ONNX's tests come from."""
    seed = float(np.float32(seed))  # Dropout's integer seed becomes a float when it is lowered.
    is_plain = seed.is_integer() and abs(seed) < 2**32
    whole = int(seed) if is_plain else zlib.crc32(repr(seed).encode())
    twister = np.random.MT19937()
    twister.state = np.random.RandomState(whole % 2**32).get_state(legacy=False)  # type: ignore[assignment]
    return twister


def _infer_again(node: ir.Node, arguments: list[Any]) -> None:
    """Raise if the type rule rejects the real operands, or gives a result past the limit."""
    if all(argument is None or isinstance(argument, np.ndarray) for argument in arguments):
        b = ir.Builder()
        operands = [
            None if argument is None else b.constant(ir.ArrayData(argument), name=value.name)
            for value, argument in zip(node.inputs, arguments, strict=True)
        ]
        for type_ in ir.infer_types(node.op, operands, len(node.outputs))[1]:
            if isinstance(type_, ir.TensorType) and symbolic.is_static(type_.shape):
                limit_elements("its result", type_.shape)


@contextmanager
def _numpy_settings() -> Iterator[None]:
    """Both settings hold for this thread alone, and until the block ends."""
    with np.errstate(all="ignore"):
        np.setbufsize(_UFUNC_BUFFER)
        yield
