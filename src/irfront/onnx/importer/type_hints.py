"""The types that a model declares for its inner values and outputs, which are only hints."""

from collections.abc import Iterator, Mapping

from attrs import Factory, frozen
from onnx import GraphProto, TypeProto

from irfront.errors import Error, quote
from irfront.ir.node import Value
from irfront.ir.types import Type
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.types import read_type
from irfront.ops.support.typing.joins import contradicts, join
from irfront.symbolic.dims import Dim, Size
from irfront.symbolic.facts import fresh

_OPEN = Dim("?")


@frozen
class TypeHints:
    """How to read declared types."""

    symbols: Mapping[str, Size] = Factory(dict)
    """What each name in the shapes of the inputs stands for."""
    are_stale: bool = False
    """Whether the user replaced shapes of inputs, so that no declared size need hold."""

    def type_of(self, proto: TypeProto | None, named: dict[str, Size]) -> Type | None:
        """A declared type for what inference cannot type. `named` collects its new symbols."""

        def size_for(name: str | None, axis: int) -> Size:
            if name is None or self.are_stale:
                return fresh("size")
            if name not in named:
                named[name] = self.symbols[name] if name in self.symbols else fresh(name)
            return named[name]

        try:
            type_ = None if proto is None else read_type(proto, size_for)
        except Error:
            return None
        if type_ is not None and self.are_stale:
            return join(type_, type_, lambda n, _: fresh("size") if isinstance(n, int) else n)
        return type_

    def contradictions(self, graph: GraphProto, values: Mapping[str, Value]) -> Iterator[str]:
        """A phrase for each of `values` that cannot have the type that `graph` declares for it."""
        if self.are_stale:
            return
        known: dict[bytes, Type | None] = {}
        for info in (*graph.output, *graph.value_info):
            key, value = info.type.SerializeToString(), values.get(as_text(info.name))
            if key not in known:
                known[key] = self._comparable(info.type)
            declared = known[key]
            if value is not None and declared is not None and contradicts(declared, value.type):
                yield f"{quote(as_text(info.name))} is {value.type}, not {declared}"

    def _comparable(self, proto: TypeProto) -> Type | None:
        try:
            return read_type(proto, lambda name, _: self.symbols.get(name or "", _OPEN))
        except Error:
            return None
