"""Checks that a value can replace another, and passes on its type, contents and origin."""

from collections.abc import Sequence, Set

from attrs import evolve

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.opaque import Opaque
from irfront.ops.type_rules.joins import contradicts
from irfront.passes.rewriter.rules import Replacement

_LONGEST_ORIGIN = 32
"""Origins are cut to this many entries, or collapsing a long chain would take quadratic time."""


def checked_replacement(node: ir.Node, result: Replacement) -> tuple[ir.Value | None, ...]:
    """One value for each output of `node`. Raises if `result` provably cannot stand for them."""
    values = tuple(result) if isinstance(result, tuple | list) else (result,)
    values += (None,) * (len(node.outputs) - len(values))
    for old, new in zip(node.outputs, values, strict=False):
        if old is None:
            continue
        if not isinstance(new, ir.Value):
            raise Error(f"it gave {new!r} for the output {quote(old.name)}, not a Value")
        if new.producer is node:
            raise Error("it returned the value that it replaces; return None to leave a node alone")
        differs = type(old.type) is not type(new.type) or contradicts(old.type, new.type)
        is_guess = isinstance(node.op, Opaque) and node.outputs.index(old) in node.op.guessed
        if differs and not is_guess:
            raise Error(f"it changed {quote(old.name)} from {old.type} to {new.type}")
    return tuple(new if old else None for old, new in zip(node.outputs, values, strict=False))


def inherit_type_and_contents(new: ir.Value, old: ir.Value, input_symbols: Set[str]) -> None:
    """Give `new` the sizes and elements that are known more exactly of `old`, which it replaces."""
    ir.set_fields(new, type=_more_exact(old.type, new.type, input_symbols))
    if new.known is None and old.known is not None:
        ir.set_fields(new, known=old.known, contents=None)
    elif new.known is None and old.contents is not None:
        ir.set_fields(new, contents=old.contents)


def types_alike(old: ir.Value | None, new: ir.Value | None) -> bool:
    """Whether a type rule would learn no more from `new` than from `old`."""
    if old is new or old is None or new is None:
        return old is new
    return (
        (old.type is new.type or old.type == new.type)
        and (old.known is None) == (new.known is None)
        and (old.contents is None) == (new.contents is None)
    )


def _more_exact(old: ir.Type, new: ir.Type, input_symbols: Set[str]) -> ir.Type:
    if not isinstance(old, ir.TensorType) or not isinstance(new, ir.TensorType):
        is_alike = isinstance(old, ir.SequenceType) and not contradicts(old, new)
        return old if is_alike or old == new else new
    if old.shape is None or new.shape is None:
        return new if old.shape is None else evolve(new, shape=old.shape)

    def vagueness(size: symbolic.Size) -> int:
        return 0 if isinstance(size, int) else 1 if size.symbols <= input_symbols else 2

    pairs = zip(old.shape, new.shape, strict=True)
    return evolve(new, shape=[min(pair, key=vagueness) for pair in pairs])


def derived_origin(origin: ir.Origin, rule: str) -> ir.Origin:
    """The origin of the nodes that `rule` makes out of a node with `origin`."""
    rules = (*origin.rules, rule)[-_LONGEST_ORIGIN:]
    return ir.Origin(origin.nodes, rules, origin.functions, origin.doc, origin.properties)


def merge_origins(root: ir.Node, made: Sequence[ir.Node], results: Sequence[ir.Slot]) -> None:
    """If the nodes in `made` also replace nodes before `root`, add those to their origins."""
    if not made:
        return
    read = {*results, *(value for node in made for value in node.inputs)}
    consumed = _between(root, read - {value for node in made for value in node.outputs})
    if not consumed:
        return
    sources = [name for node in consumed for name in node.origin.nodes]
    rules = [name for node in consumed for name in node.origin.rules]
    for node in made:
        own = node.origin
        merged_nodes = tuple(dict.fromkeys((*own.nodes, *sources)))[:_LONGEST_ORIGIN]
        merged_rules = tuple(dict.fromkeys((*rules, *own.rules)))[-_LONGEST_ORIGIN:]
        ir.set_fields(
            node,
            origin=ir.Origin(merged_nodes, merged_rules, own.functions, own.doc, own.properties),
        )


def _between(root: ir.Node, boundary: set[ir.Slot]) -> list[ir.Node]:
    """The nodes on the paths from the computed values in `boundary` to `root`."""
    boundary = {value for value in boundary if value is not None and value.data is None}
    if all(value in boundary for value in root.inputs if value and value.producer):
        return []
    nearby = [root]
    for node in nearby:
        producers = (v.producer for v in node.inputs if v is not None and v not in boundary)
        if len(nearby) < _LONGEST_ORIGIN:
            nearby += [p for p in dict.fromkeys(producers) if p is not None and p not in nearby]
    reached, found = set(boundary), set[ir.Node]()
    while more := [n for n in nearby[1:] if n not in found and not reached.isdisjoint(n.inputs)]:
        found.update(more)
        reached.update(value for node in more for value in node.outputs if value is not None)
    return [node for node in nearby if node in found]
