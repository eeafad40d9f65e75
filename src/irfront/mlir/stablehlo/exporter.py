"""`to_stablehlo`: lowers a graph to the operators that have a translation, and writes `@main`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from irfront import files, ir, ops, symbolic
from irfront.errors import ExportError, printable, quote
from irfront.mlir import syntax
from irfront.mlir.lowering import lowered, without_defaults
from irfront.mlir.refusals import at_sources
from irfront.mlir.stablehlo import translations  # noqa: F401
from irfront.mlir.stablehlo.function import MainFunction
from irfront.mlir.stablehlo.tensor import Tensor
from irfront.mlir.stablehlo.translator import KEPT, Translator
from irfront.mlir.stablehlo.types import kind_problem, type_problem
from irfront.mlir.syntax import (
    Operation,
    Ref,
    format_block,
    used_values,
)
from irfront.onnx.files.overwriting import Sources
from irfront.passes.lowering.global_pools import global_pool_as_reduction
from irfront.passes.rewriter.rules import formula_rule

# These go before constant folding, which would turn quantised weights into floats.
_RULES = (formula_rule(ops.DequantizeLinear), global_pool_as_reduction)


def to_stablehlo(graph: ir.Graph, *, weights: str | os.PathLike[str] | None = None) -> str:
    """The graph as a StableHLO module, in MLIR text. Symbolic sizes become dynamic ones.

    Its `@main` takes the inputs in order, less those with a default, which becomes a constant.
    If `weights` names an .npz file, the large constants are written there, and `@main` takes them
    after the inputs, in the order of the file. `ExportError` lists all that cannot be expressed.
    """
    ir.require_graphs(graph)
    if weights is None:
        return "".join(Module(graph).text(None))
    files.check_outputs([weights], Sources.of(graph))
    with files.replacing(weights) as [archive]:
        return "".join(Module(graph).text(archive))


class Module:
    """The translation of a graph, whose weights are not read yet."""

    def __init__(self, graph: ir.Graph) -> None:
        ir.require_graphs(graph)
        self.graph, refused = lowered(without_defaults(graph), "StableHLO", KEPT, _RULES)
        """What was translated."""
        self._function = function = MainFunction()
        self._arguments: dict[Ref, str] = {}
        self._problems: list[str] = []
        inputs = [self._argument(value) for value in self.graph.inputs]
        translator = Translator(function, self._bind_symbols(inputs), refused)
        results = translator.run(self.graph, inputs)
        for value in self.graph.outputs:
            if value.producer not in refused and (problem := kind_problem(value)):
                self._problems.append(f"output {quote(value.name)}: {problem}")
        if refused:
            self._problems += ir.format_reasons(at_sources(refused, self.graph, graph).items())
        if self._problems:
            heading = "the graph cannot be written as StableHLO"
            raise ExportError("\n  ".join([heading, *self._problems]))
        function.location = syntax.location([value.name for value in self.graph.outputs])
        valid = function.valid
        returned = [y.poison_unless(valid) if valid else y for y in results if y]
        function.emit("func.return", returned, [])

    def save(self, path: Path, archive: Path | None = None) -> None:
        """Write the text to `path` and the weights to `archive`: both files, or neither."""
        paths = [archive, path] if archive else [path]
        with files.replacing(*paths) as new, new[-1].open("wb") as file:
            file.writelines(piece.encode() for piece in self.text(new[0] if archive else None))

    def text(self, archive: Path | None) -> Iterator[str]:
        """The MLIR text, in pieces. The weights are in it, or else are written to `archive`."""
        operations = [*self._function.prologue, *self._function.block]
        used = used_values(operations)
        weights = {ref: weight for ref, weight in self._function.weights.items() if ref in used}
        arguments = dict(self._arguments)
        if archive is not None:
            numbered = enumerate(weights.values(), start=len(arguments))
            files.write_npz(archive, ((f"arg{k}", weight.stored()) for k, weight in numbered))
            arguments |= {ref: weight.name for ref, weight in weights.items()}
        yield syntax.main_header(arguments, operations[-1].operands)
        for ref, weight in weights.items() if archive is None else ():
            value = {"value": syntax.hexadecimal(weight.stored())}
            where = syntax.location([weight.name])
            constant = Operation("stablehlo.constant", [], [ref], value, [], where)
            yield from format_block([constant], used, "    ")
        yield from format_block(operations, used, "    ")
        yield syntax.MAIN_FOOTER

    def _argument(self, value: ir.Value) -> Tensor | None:
        if problem := type_problem(value):
            self._problems.append(f"input {quote(value.name)}: {problem}")
            return None
        argument = self._function.new_value(value.dtype, value.dims)
        self._arguments[argument.ref] = value.name
        return argument

    def _bind_symbols(self, arguments: Sequence[Tensor | None]) -> dict[str, symbolic.Size]:
        """Learn each symbol from the first axis that shows it, and assert that the others agree."""
        function = self._function
        axes: list[tuple[str, symbolic.Dim, symbolic.Dim]] = []
        for value, argument in zip(self.graph.inputs, arguments, strict=True):
            function.location = syntax.location([value.name])
            for axis, size in enumerate(argument.shape if argument else ()):
                if argument and isinstance(size, symbolic.Dim):
                    measured = symbolic.Dim(f"axis {axis} of {quote(value.name)}")
                    function.measure(measured, argument, axis)
                    axes.append((value.name, size, measured))
        found = symbolic.unify((size, measured) for _, size, measured in axes)
        for symbol, formula in found.items():
            function.define(symbolic.Dim(symbol), formula)
        symbols: dict[str, symbolic.Size] = {symbol: symbolic.Dim(symbol) for symbol in found}
        for name, size, measured in axes:
            function.location = syntax.location([name])
            if unknown := sorted(symbol for symbol in size.symbols if symbol not in symbols):
                problem = f"{' and '.join(unknown)} cannot be worked out from its size {size}"
                self._problems.append(f"input {quote(name)}: {printable(problem)}")
                for symbol in unknown:  # Stand-ins let the search for refusals go on.
                    symbols[symbol] = symbolic.Dim(symbol)
                    function.define(symbolic.Dim(symbol), measured)
            if size.name is None or found[size.name] != measured:
                function.require(symbolic.Requirement(measured, "==", size))
        return symbols
