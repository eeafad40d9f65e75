"""Short names for the symbols of a graph, for display only."""

import re
from collections.abc import Iterator
from functools import cached_property

from irfront import ir, symbolic
from irfront.display import description as d
from irfront.display.wording import shorten
from irfront.errors import quote
from irfront.ops.tensor.selection import NonZero

_MAX_NAME = 16
_MAX_EXPRESSION = 28
_GENERATED = re.compile(r"\W|\d$|^unk_|dynamic", re.IGNORECASE)
_LAYOUTS = {2: "NL", 3: "NCL", 4: "NCHW", 5: "NCDHW"}


class Aliases:
    """Writes sizes and types with aliases. It records those it has used, for the `legend`."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._input_symbols = graph, set(graph.symbols)
        self._used: set[str] = set()
        self._texts: dict[tuple[ir.Type, bool], str] = {}
        symbols = ir.all_symbols(graph)
        names = ir.Names(symbols)
        self.axes = dict(_input_axes(graph))
        """For an input symbol, the conventional letter of the axis where it first appears."""
        self.aliased = {
            symbol: symbolic.Dim(names.fresh(self._suggestion(symbol)))
            for symbol in graph.symbols
            if len(symbol) > _MAX_NAME or (len(symbol) > 2 and _GENERATED.search(symbol))
        }
        """The symbols that have an alias, each with that alias."""
        if not symbols <= self._input_symbols:
            for number, symbol in enumerate(self._sources, 1):
                self.aliased[symbol] = symbolic.Dim(names.fresh(f"n{number}"))

    def size(self, size: symbolic.Size) -> symbolic.Size:
        """`size` in terms of the aliases."""
        self._used |= symbolic.symbols_of(size)
        return symbolic.substitute(size, self.aliased)

    def symbol(self, name: str) -> str:
        """The alias of a symbol, or its own name if it needs none."""
        return str(self.size(symbolic.Dim(name)))

    def type(self, type_: ir.Type, *, exact: bool = False) -> str:
        """The text of a type. Unless it is to be `exact`, a long size is shown as `…`."""

        def written(size: symbolic.Size) -> symbolic.Size:
            short = self.size(size)
            return short if exact or len(str(short)) <= _MAX_EXPRESSION else symbolic.Dim("…")

        if (type_, exact) not in self._texts:
            self._texts[type_, exact] = str(ir.map_sizes(type_, written))
        return self._texts[type_, exact]

    def legend(self) -> list[tuple[str, str]]:
        """Each alias that has been used so far, and what it stands for."""
        used = (symbol for symbol in self.aliased if symbol in self._used)
        return [(str(self.aliased[symbol]), self._meaning(symbol)) for symbol in used]

    def legend_table(self) -> d.Table:
        """The `legend`, for a description."""
        return d.Table([(d.code(alias), d.faint(meaning)) for alias, meaning in self.legend()])

    def _suggestion(self, symbol: str) -> str:
        words = re.findall(r"[A-Za-z]+", symbol)
        if len(words) > 1 and not _GENERATED.search(symbol):
            return "".join(word[0] for word in words[:4]).upper()
        return self.axes.get(symbol, "D")

    def _meaning(self, symbol: str) -> str:
        name = shorten(symbol, 60)
        if symbol in self._input_symbols:
            return name
        node, value = self._sources[symbol]
        label = f"{node.op.op_type} {quote(shorten(node.name, 40))}"
        shape = _shape(value)
        if symbolic.Dim(symbol) not in shape:
            return f"a size that {shorten(label, 100)} gives ({name})"
        role = "the length" if len(shape) == 1 else f"axis {shape.index(symbolic.Dim(symbol))}"
        role = "the count" if isinstance(node.op, NonZero) else role
        return f"{role} of {shorten(label, 100)} ({name})"

    @cached_property
    def _sources(self) -> dict[str, tuple[ir.Node, ir.Value]]:
        """For each data-dependent symbol, the first value that has it, and that value's node."""
        found: dict[str, tuple[ir.Node, ir.Value]] = {}
        seen: set[ir.Type] = set()
        for node in self._graph.walk():
            inner = (value for body in node.op.bodies.values() for value in body.inputs)
            for value in filter(None, (*node.outputs, *inner)):
                if value.type not in seen:
                    seen.add(value.type)
                    for size in ir.sizes_in(value.type):
                        for symbol in sorted(symbolic.symbols_of(size) - self._input_symbols):
                            found.setdefault(symbol, (node, value))
        return found


def _shape(value: ir.Value) -> ir.Shape:
    return value.shape or () if isinstance(value.type, ir.TensorType) else ()


def _input_axes(graph: ir.Graph) -> Iterator[tuple[str, str]]:
    """Symbols with the letters of their axes. The first input comes last, so it wins in a dict."""
    has_windows = any(hasattr(node.op, "strides") for node in graph.nodes)
    has_batch = any(isinstance(n, symbolic.Dim) for v in graph.inputs for n in _shape(v)[:1])
    for value in reversed(graph.inputs):
        shape = _shape(value)
        if has_batch and len(shape) == 3 and isinstance(shape[0], int):
            layout = "DN"  # The state of a recurrent layer: directions, batch, features.
        elif not has_windows:
            layout = "NL" if len(shape) > 1 else "L"
        elif len(shape) == 4 and isinstance(shape[3], int) and shape[3] <= 4:
            layout = "NHWC"
        else:
            layout = _LAYOUTS.get(len(shape), "")
        for size, letter in zip(shape, layout, strict=False):
            if isinstance(size, symbolic.Dim) and size.name:
                yield size.name, letter
