"""Translates the nodes of a graph or a subgraph, and notes those that cannot be expressed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import Error, NotApplicable, quote
from irfront.interpreter.bindings import own_symbols
from irfront.mlir import syntax
from irfront.mlir.refusals import NO_FORMULA
from irfront.mlir.rounding import rounded_values
from irfront.mlir.stablehlo.function import MainFunction
from irfront.mlir.stablehlo.tensor import Tensor
from irfront.mlir.stablehlo.types import kind_problem, type_problem
from irfront.passes.lowering.keep import Condition

Translation = TypeVar("Translation", bound=Callable[..., Tensor | Sequence[Tensor | None]])

TRANSLATIONS: dict[type[ir.Op], Callable[..., Any]] = {}
KEPT: dict[type[ir.Op], Condition | bool] = {}
"""What `lower` has to reach."""


def translation(
    *classes: type[ir.Op], when: Condition | bool = True
) -> Callable[[Translation], Translation]:
    """Register a function from a `Call` and a tensor for each input to the node's results.

    Nodes that do not meet the condition `when` are lowered to other operators.
    """

    def register(function: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(classes, function))
        KEPT.update(dict.fromkeys(classes, when))
        return function

    return register


class Translator:
    """Translates one graph. `symbols` gives its symbols in terms of the function's arguments."""

    def __init__(
        self,
        function: MainFunction,
        symbols: Mapping[str, symbolic.Size],
        refused: dict[ir.Node, str],
        *,
        is_body: bool = False,
    ) -> None:
        self.function = function
        self.is_body = is_body
        self.symbols = symbols
        self.refused = refused
        self.asserted: list[symbolic.Requirement] = []
        """What holds here, in terms of the function's arguments."""
        self.rounded: set[ir.Value] = set()
        """The values whose last bit may decide how a later node rounds or compares."""
        self._constants: dict[ir.Value, Tensor] = {}
        self._tensors: dict[ir.Value, Tensor] = {}
        self._reported: set[str] = set()

    def enter(self, body: ir.Graph, arguments: Sequence[Tensor]) -> "Translator":
        """The translator of a body, whose inputs take their sizes from `arguments`."""
        own = own_symbols(body)
        symbols = {name: size for name, size in self.symbols.items() if name not in own}
        pairs: list[symbolic.Pair] = []
        for value, argument in zip(body.inputs, arguments, strict=True):
            if problem := type_problem(value):
                raise NotApplicable(problem)
            pairs += zip(value.dims, argument.shape, strict=True)
        return self._derived(symbols | symbolic.unify(pairs, known=symbols), self.asserted)

    def renamed(self, sizes: Mapping[str, symbolic.Size]) -> "Translator":
        """This translator with other sizes in place of those of the function's arguments."""
        symbols = {name: symbolic.substitute(size, sizes) for name, size in self.symbols.items()}
        return self._derived(symbols, _substituted(self.asserted, sizes))

    def _derived(
        self, symbols: Mapping[str, symbolic.Size], asserted: Iterable[symbolic.Requirement]
    ) -> "Translator":
        translator = Translator(self.function, symbols, self.refused, is_body=True)
        translator.asserted, translator._constants = list(asserted), self._constants
        return translator

    def constraints(self, graph: ir.Graph) -> list[symbolic.Requirement]:
        """What `graph` needs of the function's arguments."""
        return _substituted(graph.constraints, self.symbols)

    def run(self, graph: ir.Graph, arguments: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The results of `graph`, with `None` for each that a refusal leaves without a type."""
        for need in self.constraints(graph):
            self.function.require(need)
            self.asserted += [need] if need.symbols else []
        facts, self.rounded = symbolic.Facts(self.asserted), rounded_values(graph, self.is_body)
        self._tensors.update((v, x) for v, x in zip(graph.inputs, arguments, strict=True) if x)
        outer = self.function.location
        for node in graph.nodes:
            self.function.location = syntax.location(node.origin.nodes or [node.name])
            with symbolic.using(facts.child()):
                self._visit(node)
        self.function.location = outer
        return [self._tensor(value) for value in graph.outputs]

    def resolve(self, sizes: Iterable[symbolic.Size]) -> tuple[symbolic.Size, ...]:
        """Sizes of this graph in terms of the function's arguments."""
        return tuple(symbolic.simplified(symbolic.substitute(size, self.symbols)) for size in sizes)

    def is_resolved(self, sizes: Iterable[symbolic.Size]) -> bool:
        """Whether the function's arguments settle `sizes`."""
        return all(symbolic.symbols_of(size) <= self.symbols.keys() for size in sizes)

    def _visit(self, node: ir.Node) -> None:
        outputs = [value for value in node.outputs if value is not None]
        if all(value.known is not None for value in outputs) and node not in self.refused:
            return
        if problem := self._problem(node):
            self.refused[node] = problem
        typed = [v for v in outputs if not type_problem(v) and self.is_resolved(v.dims)]
        inputs = [value and self._tensor(value) for value in node.inputs]
        is_ready = typed == outputs and inputs.count(None) == node.inputs.count(None)
        try:
            if is_ready and node not in self.refused:
                if ir.Trait.ELEMENTWISE in node.op.traits:  # StableHLO does not broadcast scalars.
                    inputs = [x and x.expand(self.resolve(outputs[0].dims)) for x in inputs]
                results = TRANSLATIONS[type(node.op)](Call(node, self), *inputs)
                results = [results] if isinstance(results, Tensor) else results
                self._tensors.update((v, y) for v, y in zip(node.outputs, results, strict=False))
                return
        except Error as error:
            self.refused[node] = str(error)
        # Stand-ins let the search for refusals go on.
        for value in typed:
            self._tensors[value] = self.function.new_value(value.dtype, self.resolve(value.dims))

    def _problem(self, node: ir.Node) -> str | None:
        """Why the types at `node` cannot be written.

        A data-dependent size is reported at the node that introduces it.
        """
        inputs, outputs = ([v for v in side if v] for side in (node.inputs, node.outputs))
        if problem := next(filter(None, map(kind_problem, inputs + outputs)), None):
            return problem
        if any(value.shape is None for value in inputs):
            return None
        if any(value.shape is None for value in outputs):
            return "the rank of its result is known only at run time"
        unbound = _symbols(outputs) - self.symbols.keys()
        # Equal masks share a symbol, so a refused node may be making one that was met before.
        new = unbound - (_symbols(inputs) if node in self.refused else self._reported)
        self._reported |= unbound
        return NO_FORMULA if new else None

    def _tensor(self, value: ir.Value) -> Tensor | None:
        if value in self._tensors or type_problem(value):
            return self._tensors.get(value)
        if value not in self._constants:
            if value.known is not None:
                self._constants[value] = self.function.literal(value.known, value.dtype)
            elif value.data is not None and ir.is_small(value.type):
                self._constants[value] = self.function.literal(value.data.peek(), value.dtype)
            elif value.data is not None:
                self._constants[value] = self.function.weight(value.name, value.data)
        return self._constants.get(value)


@frozen
class Call(Generic[ir.OpT]):
    """A node that is being translated."""

    node: ir.Node[ir.OpT]
    translator: Translator

    @property
    def op(self) -> ir.OpT:
        return self.node.op

    @property
    def function(self) -> MainFunction:
        return self.translator.function

    @property
    def types(self) -> list[tuple[ir.DType, ir.Shape]]:
        """The types of the results that are not omitted."""
        outputs = filter(None, self.node.outputs)
        return [
            (value.dtype, ir.as_shape(self.translator.resolve(value.dims))) for value in outputs
        ]

    @property
    def dtype(self) -> ir.DType:
        return self.types[0][0]

    @property
    def shape(self) -> ir.Shape:
        return self.types[0][1]

    def sizes(self, position: int) -> tuple[symbolic.Size, ...]:
        """The elements of an input that holds sizes."""
        value = self.node.inputs[position]
        sizes = value.as_sizes()
        if sizes is None or not self.translator.is_resolved(sizes):
            raise NotApplicable(f"its input {quote(value.name)} is known only at run time")
        return self.translator.resolve(sizes)

    def reads_data(self, *positions: int) -> bool:
        """Whether data decide one of these inputs, which set the size of the result.

        The result may have a known size all the same, because later nodes require one.
        """
        contents = (ir.contents_of(v) for v in map(self.node.input, positions) if v)
        return any(
            entries is None
            or any(entry is None for entry in entries.flat)
            or not self.translator.is_resolved(
                entry for entry in entries.flat if isinstance(entry, symbolic.Dim)
            )
            for entries in contents
        )

    def check_sizes(self, given: Tensor, sizes: Sequence[symbolic.Size]) -> None:
        """Poison the results unless the data ask for the sizes that the result has."""
        self.function.check(given.reshape([len(sizes)]).equals(self.function.sizes(sizes)))

    def require_at_most(self, low: symbolic.Size, high: symbolic.Size) -> None:
        """Assert `low <= high`. A body may never run, so there it is checked when it does."""
        if symbolic.is_at_most(low, high):
            return
        if self.translator.is_body:
            self.function.check(self.function.size(low) <= self.function.size(high))
        else:
            self.function.require(symbolic.Requirement(low, "<=", high, self.node.label))


def _substituted(
    needs: Iterable[symbolic.Requirement], sizes: Mapping[str, symbolic.Size]
) -> list[symbolic.Requirement]:
    """Those of `needs` that `sizes` settle, in their terms."""
    return [
        evolve(
            need,
            left=symbolic.substitute(need.left, sizes),
            right=symbolic.substitute(need.right, sizes),
        )
        for need in needs
        if need.symbols <= sizes.keys()
    ]


def _symbols(values: Iterable[ir.Value]) -> set[str]:
    return set[str]().union(*(ir.symbols_in(value.type) for value in values))
