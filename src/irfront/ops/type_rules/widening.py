"""Builds the bodies of control-flow operators: their captures, and the types that loops carry."""

from collections.abc import Callable, Iterable, Sequence

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.type_rules.applications import related_symbols
from irfront.ops.type_rules.joins import join

_CHANGING = symbolic.Dim("<changing>")
"""Marks each place that needs a symbol of its own."""

_EXACT_ROUNDS = 8
"""After this many rounds every carried size is left open, and after twice as many every rank."""


def captures_among(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    """Those of `values` that a body has to take as inputs in order to read them, each once."""
    return [value for value in dict.fromkeys(values) if value is not None and value.data is None]


def capture(body: ir.Builder, captures: Iterable[ir.Value]) -> dict[ir.Value, ir.Value]:
    """Add an input to `body` for each outer value, with all that is known of that value."""
    return {outer: body.input_like(outer, outer.name) for outer in captures}


class Widening:
    """Finds types for a loop's carried values that hold in every iteration.

    It remembers what it had to leave open. An inner loop is typed again in each round of an outer
    one, and would take time exponential in the depth if it started afresh.
    """

    def __init__(self) -> None:
        self._open: set[symbolic.Size] = set()
        self._settled: list[ir.Type] | None = None

    def body(
        self,
        b: ir.Builder,
        operands: Sequence[ir.Value],
        *,
        carried: int,
        first_result: int,
        build: Callable[[Sequence[ir.Type]], ir.Graph],
    ) -> ir.Graph:
        """What `build` makes of the narrowest such types.

        The first `carried` of `operands` are the initial values, and the others are all else that
        the body sees. The body's outputs hold the next values from `first_result` on.
        """
        with symbolic.using(b.facts):
            outer = frozenset[str]().union(*map(_symbols_shown_by, operands))
            types = self._start([value.type for value in operands[:carried]], outer)
        rounds = 0
        while True:
            body = build(types)
            results = body.outputs[first_result : first_result + carried]
            facts = b.facts.child()
            facts.assume(body.constraints)
            with symbolic.using(facts):
                wider = [self._widen(t, r, outer) for t, r in zip(types, results, strict=False)]
                if wider == types or len(wider) < carried:
                    self._settled = types
                    return body
                rounds += 1
                types = [self._give_up(type_, rounds) for type_ in wider]

    def _start(self, initial: list[ir.Type], outer: frozenset[str]) -> list[ir.Type]:
        if self._settled is None:
            return initial

        def checked(size: symbolic.Size) -> symbolic.Size:
            return size if size in self._open or symbolic.symbols_of(size) <= outer else self._new()

        return [
            ir.map_sizes(join(new, old, lambda a, b: b if b in self._open else a), checked)
            for new, old in zip(initial, self._settled, strict=True)
        ]

    def _widen(self, type_: ir.Type, result: ir.Value, outer: frozenset[str]) -> ir.Type:
        def outside(size: symbolic.Size) -> symbolic.Size:
            forms = (size, symbolic.simplified(size))
            return next((form for form in forms if symbolic.symbols_of(form) <= outer), _CHANGING)

        def merge(a: symbolic.Size, b: symbolic.Size) -> symbolic.Size:
            return a if a in self._open or symbolic.is_equal(a, b) else _CHANGING

        try:
            joined = join(type_, ir.map_sizes(result.type, outside), merge)
        except Error:
            return type_  # The operator's type rule names the mismatch.
        return ir.map_sizes(joined, lambda size: self._new() if size == _CHANGING else size)

    def _give_up(self, type_: ir.Type, rounds: int) -> ir.Type:
        """Leave sizes or ranks open, since a chain of carried values could take a round each."""
        if rounds >= 2 * _EXACT_ROUNDS and isinstance(type_, ir.TensorType):
            return ir.TensorType(type_.dtype, None)
        if rounds >= _EXACT_ROUNDS:
            return join(type_, type_, lambda size, _: size if size in self._open else self._new())
        return type_

    def _new(self) -> symbolic.Dim:
        size = symbolic.fresh("size")
        self._open.add(size)
        return size


def _symbols_shown_by(value: ir.Value) -> frozenset[str]:
    entries = () if value.contents is None else value.contents.flat
    sizes = (
        size for size in (*ir.sizes_in(value.type), *entries) if isinstance(size, symbolic.Dim)
    )
    return frozenset[str]().union(*map(related_symbols, sizes))
