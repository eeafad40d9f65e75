"""The types that a model declares: binding for its inputs, and only hints for other values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from attrs import Factory, frozen
from onnx import GraphProto, TypeProto

from irfront import ir, symbolic
from irfront.errors import Error, ModelError, quote
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.types import dim_name, read_type
from irfront.ops.type_rules.joins import contradicts, join

_OPEN = symbolic.Dim("?")


class InputTypes:
    """The inputs of a model, with `shapes` replacing whole shapes and `dims` pinning symbols."""

    def __init__(
        self,
        listed: Sequence[tuple[str, TypeProto]],
        defaults: Mapping[str, ir.Value],
        formulas: Mapping[str, symbolic.Size],
        shapes: Mapping[str, Iterable[symbolic.Size | str]],
        dims: Mapping[str, symbolic.Size | str],
    ) -> None:
        self.contradictions: list[str] = []
        """A phrase for each input whose default does not have its declared type."""
        self._names = ir.Names(name for _, proto in listed for name in _dim_names(proto))
        self._names.taken.update(*map(symbolic.symbols_of, formulas.values()))
        self._formulas = formulas
        types: dict[str, ir.Type] = {}
        for name, proto in listed:
            if name in types:
                raise ModelError(f"two inputs are named {quote(name)}")
            types[name] = self._type(name, proto, defaults.get(name))
        types = ir.with_shapes(types, shapes)
        pins = ir.pins_of(dims, types.values())
        self.types = {name: ir.with_pins(type_, pins) for name, type_ in types.items()}
        present = set[str]().union(*map(ir.symbols_in, types.values()))
        named = {name: symbolic.Dim(name) for name in present} | dict(formulas)
        self.symbols = {
            name: symbolic.substitute(size, pins)
            for name, size in named.items()
            if symbolic.symbols_of(size) <= present
        }
        """What each of the model's own symbols stands for."""

    def _type(self, name: str, proto: TypeProto, default: ir.Value | None) -> ir.Type:
        if default is not None and proto.WhichOneof("value") is None:
            return default.type
        declared = ir.map_sizes(_declared_type(name, proto, self._names), self._as_formula)
        if default is not None and contradicts(declared, default.type):
            self.contradictions.append(f"{quote(name)} is {default.type}, not {declared}")
            return default.type
        return declared

    def _as_formula(self, size: symbolic.Size) -> symbolic.Size:
        return symbolic.substitute(size, self._formulas)


def _declared_type(name: str, proto: TypeProto, symbols: ir.Names) -> ir.Type:
    stem = re.sub(r"\W+", "_", name).strip("_")
    stem = stem if stem.isidentifier() else f"input_{stem}"
    try:
        return read_type(
            proto, lambda dim, axis: symbolic.Dim(dim or symbols.fresh(f"{stem}_{axis}"))
        )
    except Error as error:
        raise ModelError(f"input {quote(name)}: {error}") from None


def _dim_names(proto: TypeProto) -> Iterator[str]:
    yield from filter(None, map(dim_name, proto.tensor_type.shape.dim))
    if proto.HasField("sequence_type"):
        yield from _dim_names(proto.sequence_type.elem_type)
    if proto.HasField("optional_type"):
        yield from _dim_names(proto.optional_type.elem_type)


@frozen
class TypeHints:
    """How to read declared types."""

    symbols: Mapping[str, symbolic.Size] = Factory(dict)
    """What each name in the shapes of the inputs stands for."""
    are_stale: bool = False
    """Whether the user replaced shapes of inputs, so that no declared size need hold."""

    def type_of(self, proto: TypeProto | None, named: dict[str, symbolic.Size]) -> ir.Type | None:
        """The declared type of an opaque output, if it is usable. `named` collects new symbols."""

        def size_for(name: str | None, axis: int) -> symbolic.Size:
            if name is None or self.are_stale:
                return symbolic.fresh("size")
            if name not in named:
                named[name] = self.symbols[name] if name in self.symbols else symbolic.fresh(name)
            return named[name]

        try:
            type_ = None if proto is None else read_type(proto, size_for)
        except Error:
            return None
        if type_ is not None and self.are_stale:
            return join(
                type_, type_, lambda n, _: symbolic.fresh("size") if isinstance(n, int) else n
            )
        return type_

    def contradictions(self, graph: GraphProto, values: Mapping[str, ir.Value]) -> Iterator[str]:
        """A phrase for each of `values` that cannot have the type that `graph` declares for it."""
        if self.are_stale:
            return
        # Few types are distinct, and both reading and comparing them are slow.
        read, differ = cache(self._comparable), cache(contradicts)
        # A constant states its own type, and onnxruntime-genai declares each to be a scalar.
        constants = {name for name, value in values.items() if value.data is not None}
        inner = (info for info in graph.value_info if as_text(info.name) not in constants)
        for info in (*graph.output, *inner):
            name, declared = as_text(info.name), read(info.type.SerializeToString())
            if name in values and declared is not None and differ(declared, values[name].type):
                yield f"{quote(name)} is {values[name].type}, not {declared}"

    def _comparable(self, serialized: bytes) -> ir.Type | None:
        proto = TypeProto.FromString(serialized)
        try:
            return read_type(proto, lambda name, _: self.symbols.get(name or "", _OPEN))
        except Error:
            return None
