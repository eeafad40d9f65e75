"""The types that a model declares for its inner values and outputs, which are only hints."""

from collections.abc import Iterator, Mapping
from functools import cache

from attrs import Factory, frozen
from onnx import GraphProto, TypeProto

from irfront.errors import Error, quote
from irfront.ir.node import Value
from irfront.ir.types import Type
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.types import read_type
from irfront.ops.type_rules.joins import contradicts, join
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
        # Few types are distinct, and both reading and comparing them are slow.
        read, differ = cache(self._comparable), cache(contradicts)
        for info in (*graph.output, *graph.value_info):
            name, declared = as_text(info.name), read(info.type.SerializeToString())
            if name in values and declared is not None and differ(declared, values[name].type):
                yield f"{quote(name)} is {values[name].type}, not {declared}"

    def _comparable(self, serialized: bytes) -> Type | None:
        proto = TypeProto.FromString(serialized)
        try:
            return read_type(proto, lambda name, _: self.symbols.get(name or "", _OPEN))
        except Error:
            return None
