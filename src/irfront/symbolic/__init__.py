"""Symbolic sizes: their algebra, and what a graph knows and requires of them."""

from irfront.symbolic.algebra.intervals import Interval
from irfront.symbolic.dims import (
    Dim,
    RunningSum,
    Size,
    SizeOverflow,
    broadcast,
    ceil_div,
    evaluate,
    is_static,
    maximum,
    minimum,
    product,
    substitute,
    symbols_of,
    trunc_div,
)
from irfront.symbolic.facts import (
    Facts,
    Problem,
    Requirement,
    assume_at_most,
    bounds,
    current,
    depends_on_data,
    fresh,
    is_at_most,
    is_divisible,
    is_equal,
    is_equal_if,
    is_less,
    is_volume,
    recording_as,
    require,
    require_at_most,
    require_broadcast,
    require_divisible,
    require_equal,
    simplified,
    symbol_for,
    using,
)
from irfront.symbolic.requirements import Status, connected
from irfront.symbolic.search import find_sizes
from irfront.symbolic.solver.requirement_set import RequirementSet
from irfront.symbolic.unification import Pair, as_line, fits, require_sizes, require_symbols, unify
