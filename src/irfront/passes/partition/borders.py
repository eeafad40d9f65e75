"""States the sizes of a part's inputs in symbols that the part can read from them."""

from collections.abc import Callable, Sequence

from irfront import ir, symbolic


def input_types(
    inputs: Sequence[ir.Value], stand_in: Callable[[symbolic.Dim], symbolic.Dim]
) -> dict[ir.Value, ir.Type]:
    """The type of each input, with a `stand_in` for each size that no other one determines.

    A part cannot tell `h` from `(h + 1) // 2`, so that becomes a symbol `s`. Beside it,
    `(h + 3) // 4` is then `(s + 1) // 2`.
    """
    sizes = {s for value in inputs for s in ir.sizes_in(value.type) if isinstance(s, symbolic.Dim)}
    meanings = {name: symbolic.Dim(name) for name in symbolic.unify((size, 0) for size in sizes)}
    solutions: dict[str, symbolic.Size] = {**meanings}
    stated: dict[symbolic.Size, symbolic.Size] = {}
    for size in sorted(sizes, key=lambda size: (len(str(size)), str(size))):  # Simple ones first.
        guess = size.substitute(solutions)
        is_readable = symbolic.symbols_of(guess) <= meanings.keys()
        if is_readable and symbolic.substitute(guess, meanings) == size:
            stated[size] = guess
        else:
            stated[size] = symbol = stand_in(size)
            meanings |= dict.fromkeys(symbol.symbols, size)
            solutions = _solution(size, symbol) | solutions
    return {v: ir.map_sizes(v.type, lambda size: stated.get(size, size)) for v in inputs}


def _solution(size: symbolic.Dim, target: symbolic.Size) -> dict[str, symbolic.Size]:
    """A value of its symbol at which `size` is `target`, if it only adds, multiplies or divides."""
    if size.name:
        return {size.name: target}
    match size.operator, size.operands:
        case "add", (symbolic.Dim() as rest, int(n)) | (int(n), symbolic.Dim() as rest):
            return _solution(rest, target - n)
        case "mul", (int(n), symbolic.Dim() as rest):
            return _solution(rest, target // n)
        case "floordiv", (symbolic.Dim() as rest, int(n)):
            return _solution(rest, target * n)
    return {}
