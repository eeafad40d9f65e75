"""`to_tosa`: lowers a graph to the operators that have a translation, and writes `@main`."""

from collections.abc import Iterator
from pathlib import Path

from attrs import evolve

from irfront import files, ir, symbolic
from irfront.errors import ExportError, NotApplicable, printable, quote
from irfront.mlir import syntax
from irfront.mlir.lowering import lowered, without_defaults
from irfront.mlir.refusals import at_sources, has_rules
from irfront.mlir.syntax import Operation, Ref
from irfront.mlir.tosa import translations  # noqa: F401
from irfront.mlir.tosa.function import MainFunction, is_narrowed, offset_of, storage_of, tensor_type
from irfront.mlir.tosa.rules import RULES
from irfront.mlir.tosa.tensor import Tensor
from irfront.mlir.tosa.translations.rescale import change_sign
from irfront.mlir.tosa.translator import KEPT, Translator, require_type, shape_of
from irfront.passes.rewriter.folding import FOLD
from irfront.passes.rewriter.rewriting import rewrite


def to_tosa(graph: ir.Graph) -> str:
    """A static graph as a module of TOSA 1.0 at level 8K, in MLIR text.

    Its `@main` takes the inputs and gives the outputs in order, in their own layout. An
    input with a default becomes a constant. `ExportError` lists all that cannot be expressed.
    """
    return "".join(Module(graph).text())


class Module:
    """The translation of a graph."""

    def __init__(self, graph: ir.Graph) -> None:
        ir.require_graphs(graph)
        self.graph, refused = lowered(rewrite(without_defaults(graph), FOLD), "TOSA", KEPT, RULES)
        """What was translated."""
        self._function = function = MainFunction()
        self._arguments: dict[Ref, str] = {}
        self._results: list[Ref] = []
        self._problems: list[str] = []
        inputs = {v: x for v in self.graph.inputs if (x := self._argument(v))}
        translator = Translator(function, inputs, refused)
        translator.run(self.graph)
        for value in self.graph.outputs:
            if value.producer not in refused:
                self._result(value, translator)
        if any(ir.symbols_in(value.type) for value in self.graph.inputs):
            refused = {node: why for node, why in refused.items() if not _needs_sizes(node)}
        if refused:
            self._problems += ir.format_reasons(at_sources(refused, self.graph, graph).items())
        if self._problems:
            raise ExportError("\n  ".join(["the graph cannot be written as TOSA", *self._problems]))
        names = syntax.location([value.name for value in self.graph.outputs])
        function.block.append(Operation("func.return", self._results, [], {}, [], names))

    def save(self, path: Path) -> None:
        """Write the text to `path`, completely or not at all."""
        with files.replacing(path) as [new], new.open("wb") as file:
            file.writelines(piece.encode() for piece in self.text())

    def text(self) -> Iterator[str]:
        """The MLIR text, in pieces."""
        block = self._function.block
        yield syntax.main_header(self._arguments, self._results)
        yield from syntax.format_block(block, syntax.used_values(block), "    ")
        yield syntax.MAIN_FOOTER

    def _argument(self, value: ir.Value) -> Tensor | None:
        self._function.location = syntax.location([value.name])
        try:
            _require_interface_type(value)
            if not symbolic.is_static(value.shape):
                raise NotApplicable(printable(f"it is {value.type}; pin its sizes for TOSA"))
            ref = self._function.new_value(tensor_type(storage_of(value.dtype), shape_of(value)))
        except NotApplicable as problem:
            self._problems.append(f"input {quote(value.name)}: {problem}")
            return None
        self._arguments[ref] = value.name
        x = Tensor.of(self._function, ref, value.dtype, shape_of(value))
        return evolve(x, source=change_sign(x, is_input=True)) if offset_of(value.dtype) else x

    def _result(self, value: ir.Value, translator: Translator) -> None:
        self._function.location = syntax.location([value.name])
        try:
            _require_interface_type(value)
            if not symbolic.is_static(value.shape):
                return  # Reported where the size comes from.
            y = translator.tensor(value).expand(shape_of(value))
            ref = change_sign(y, is_input=False) if offset_of(y.dtype) else y.ref()
        except NotApplicable as problem:
            self._problems.append(f"output {quote(value.name)}: {problem}")
            return
        # TOSA's files name each result after the operation that makes it.
        if y.array is not None or ref in self._arguments or ref in self._results:
            ref = self._function.append("identity", [ref], ref.type)
        self._results.append(ref)


def _needs_sizes(node: ir.Node) -> bool:
    """Whether pinning the inputs may mend `node`: it has to do with sizes, or its rules do."""
    inputs = [value for value in node.inputs if value]
    if has_rules(node.op) and any(ir.symbols_in(value.type) for value in inputs):
        return True
    return node.computes_sizes or any(v.producer and v.producer.computes_sizes for v in inputs)


def _require_interface_type(value: ir.Value) -> None:
    require_type(value)
    if is_narrowed(value.dtype):
        raise NotApplicable(f"TOSA has no {value.dtype}; if its numbers fit, convert it to int32")
