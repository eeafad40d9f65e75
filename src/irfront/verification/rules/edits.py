"""The random edits that turn an example into a variant.

Each takes a well-typed draft and changes one thing. `repair.py` then fits the rest to it. An edit
that finds nothing to change raises `NotApplicable`.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.ops.domains import ONNX
from irfront.verification.rules.chooser import DTYPES, Chooser
from irfront.verification.rules.draft import Draft, Leaf, Sizes, Step, has_rank, sizes_of
from irfront.verification.rules.idioms import other_idiom
from irfront.verification.rules.repair import guessed_leaf, with_axis, with_sizes

Edit: TypeAlias = Callable[[Draft, Chooser], Draft]


def other_constant(draft: Draft, rng: Chooser) -> Draft:
    """Other elements in a constant, and sometimes in its equals too."""
    name = rng.pick(_constants(draft))
    leaf = draft.leaves[name]
    old, reader = leaf.data.read(), rng.pick(s for s in draft.steps if name in s.inputs)
    new: Any
    if name in draft.parameters and old.ndim == 1:
        may_be_huge = ir.is_a(reader.op, ops.Slice)
        numbers = rng.integers(old.tolist(), _first_shape(draft, reader), may_be_huge=may_be_huge)
        new = np.array(numbers, object).clip(*ir.value_range(leaf.dtype))
    elif name in draft.parameters:
        new, k = old.copy(), rng.pick(range(old.size))
        new.flat[k] = rng.integer(int(old.flat[k]), _first_shape(draft, reader))
    elif leaf.dtype in ir.FLOATS and _only_selects(draft, name) and rng.chance(0.1):
        new = np.full(old.shape, rng.one_of(np.inf, -np.inf))
    elif rng.chance(0.1):
        other = draft.leaves[rng.pick(_constants(draft))]
        return draft.with_leaves({name: other.retyped(leaf.dtype).resized(leaf.shape)})
    else:
        new = rng.elements(old)
    changed = evolve(leaf.holding(new), is_private=leaf.is_private and _resembles(new, old))
    equals = [each for each, other in draft.leaves.items() if other.key == leaf.key]
    return draft.with_leaves(dict.fromkeys(equals if rng.chance(0.3) else [name], changed))


def other_attribute(draft: Draft, rng: Chooser) -> Draft:
    """Another value for an attribute, and sometimes for the same one of other nodes too."""
    fields = [
        (k, name, annotation)
        for k, step in enumerate(draft.steps)
        for name, annotation in ir.field_types(type(step.op)).items()
        if name != "captures"
    ]
    position, name, annotation = rng.pick(fields)
    old = getattr(draft.static.nodes[position].op, name)
    new = rng.attribute(annotation, old, _first_shape(draft, draft.steps[position]))
    alike = [k for k, other, _ in fields if other == name]
    for k in alike if rng.chance(0.3) else [position]:
        draft = draft.with_step(k, op=evolve(draft.steps[k].op, **{name: new}))
    return draft


def other_element_type(draft: Draft, rng: Chooser) -> Draft:
    """Another element type for one leaf, or for all that have the same."""
    numeric = _numeric(draft)
    is_single, new = rng.chance(0.25), rng.pick(DTYPES)
    data = [name for name in numeric if is_single or name not in draft.parameters]
    name = rng.pick(data)
    old = draft.leaves[name].dtype
    names = [name] if is_single else [each for each in data if draft.leaves[each].dtype == old]
    if new == ir.FLOAT16 and not all(_is_moderate(draft.leaves[each]) for each in names):
        raise NotApplicable("a constant is too large or too small for float16")
    return draft.with_leaves({each: draft.leaves[each].retyped(new) for each in names})


def other_size(draft: Draft, rng: Chooser) -> Draft:
    """Another size for one axis of one leaf."""
    name = rng.pick(_data(draft))
    shape = list(draft.leaves[name].shape)
    axis = rng.pick(range(len(shape)))
    shape[axis] = rng.size(shape[axis], shape)
    return draft.with_leaves({name: _resized(draft.leaves[name], shape, rng)})


def other_size_everywhere(draft: Draft, rng: Chooser) -> Draft:
    """Another size wherever one occurs, or the same for all axes, which hides mixed-up axes."""
    sizes = list(dict.fromkeys(n for name in _data(draft) for n in draft.leaves[name].shape))
    old = rng.pick(sizes)
    if rng.chance(0.25):
        changes = dict.fromkeys((n for n in sizes if n > 1), rng.one_of(2, 3, old))
    else:
        changes = {old: rng.size(old, sizes)}
    return with_sizes(draft, changes, in_parameters=rng.chance(0.5))


def symbolic_sizes(draft: Draft, rng: Chooser) -> Draft:
    """Symbols for one size, for one axis of each input, or for all sizes; or none at all."""
    inputs = {n: draft.leaves[n] for n in draft.tensors if draft.leaves[n].elements is None}
    chosen = rng.pick(inputs)
    axis = rng.pick(range(len(inputs[chosen].shape)))
    size = inputs[chosen].shape[axis]
    symbol: Callable[[str, int, int], str | None] = rng.one_of(
        lambda name, k, n: f"{name}_{k}" if (name, k) == (chosen, axis) else None,
        lambda name, k, n: f"{name}_{k}" if k == axis else None,
        lambda name, k, n: f"{name}_{k}",
        lambda name, k, n: f"n{n}" if n == size else None,
        lambda name, k, n: f"n{n}",
        lambda name, k, n: None,
    )
    return draft.with_leaves(
        {
            name: evolve(leaf, symbols=tuple(symbol(name, *each) for each in enumerate(leaf.shape)))
            for name, leaf in inputs.items()
        }
    )


def other_rank(draft: Draft, rng: Chooser) -> Draft:
    """An axis more or fewer for one leaf, or for all of the same rank."""
    name = rng.pick(_data(draft))
    rank = len(draft.leaves[name].shape)
    size = rng.one_of(None, None, 1, 2, 3) if rank else rng.one_of(1, 2)
    last = rank - (size is None)
    axis = rng.one_of(0, last, rng.randint(0, last))
    alike = [each for each in _data(draft) if len(draft.leaves[each].shape) == rank]
    leaves = {each: draft.leaves[each] for each in rng.one_of([name], alike)}
    return draft.with_leaves(
        {each: leaf.resized(with_axis(leaf.shape, axis, size)) for each, leaf in leaves.items()}
    )


def other_broadcast(draft: Draft, rng: Chooser) -> Draft:
    """A leaf with a shape that broadcasts to that of another value, or beyond it."""
    name = rng.pick(_data(draft))
    reader = rng.pick(step for step in draft.steps if name in step.inputs)
    near = filter(None, (*reader.inputs, *reader.outputs))
    full = list(sizes_of(draft.static[rng.pick(near)].type))
    shape = [1] * len(full)
    match rng.randrange(6):
        case 0:
            shape = rng.one_of([], [1], shape, [1, *shape])
        case 1:
            shape = rng.one_of(full, [1, *full], [2, *full])
        case 2:
            shape = [rng.one_of(1, 2, 3) if n == 1 else rng.one_of(1, n) for n in full]
        case 3:
            shape = rng.sample(full, len(full))
        case _:
            axis = rng.pick(range(len(full)))
            shape[axis] = full[axis]
            shape = shape[rng.one_of(0, axis) :]
    return draft.with_leaves({name: _resized(draft.leaves[name], shape, rng)})


def swapped_operands(draft: Draft, rng: Chooser) -> Draft:
    """Two operands of a node change places."""
    k = rng.pick(k for k, step in enumerate(draft.steps) if len(step.inputs) > 1)
    inputs = draft.steps[k].inputs
    i, j = rng.sample(range(len(inputs)), 2)
    return draft.with_operand(k, i, inputs[j]).with_operand(k, j, inputs[i])


def other_operand(draft: Draft, rng: Chooser) -> Draft:
    """A node reads another value of the graph, or a new one like its old operand."""
    k = rng.pick(range(len(draft.steps)))
    slot, old = rng.pick((i, name) for i, name in enumerate(draft.steps[k].inputs) if name)
    type_ = draft.static[old].type
    if rng.chance(0.6):
        dtype = ir.element_type(type_)
        others = (
            n for n in draft.names_before(k) if ir.element_type(draft.static[n].type) == dtype
        )
        return draft.with_operand(k, slot, rng.pick(name for name in others if name != old))
    name, leaf = draft.fresh("x"), draft.leaves.get(old) or input_like(type_)
    return draft.with_leaves({name: leaf}).with_operand(k, slot, name)


def optional_input(draft: Draft, rng: Chooser) -> Draft:
    """A node gains or loses an optional or variadic input."""
    k, slot = rng.pick((k, i) for k, step in enumerate(draft.steps) for i in optional_slots(step))
    step = draft.steps[k]
    if slot < len(step.inputs) and step.inputs[slot]:
        return draft.with_operand(k, slot, None)
    is_variadic = slot >= len(ir.signature(type(step.op)).inputs)
    if is_variadic and rng.chance(0.3):
        return draft.with_operand(k, slot, rng.pick(step.inputs))
    types = [draft.static[name].type for name in (*step.inputs, *step.outputs) if name]
    name, leaf = draft.fresh("c"), guessed_leaf(types, rng)
    if is_variadic and rng.chance(0.7):
        like = rng.pick(filter(None, step.inputs))
        leaf = draft.leaves.get(like) or input_like(draft.static[like].type)
    return draft.with_leaves({name: leaf}).with_operand(k, slot, name)


def optional_output(draft: Draft, rng: Chooser) -> Draft:
    """A node gains an output, which the graph returns."""
    k = rng.pick(k for k, s in enumerate(draft.steps) if ir.Trait.ELEMENTWISE not in s.op.traits)
    name = draft.fresh("y")
    draft = draft.with_step(k, outputs=(*draft.steps[k].outputs, name))
    return evolve(draft, outputs=(*draft.outputs, name))


def other_reader(draft: Draft, rng: Chooser) -> Draft:
    """A value is also returned, or read by a further node."""
    names = [name for name in draft.names_before(len(draft.steps)) if name not in draft.outputs]
    inner = [name for name in names if name not in draft.leaves]
    name = rng.pick(inner if inner and rng.chance(0.7) else names)
    if name in inner and rng.chance(0.5):
        return evolve(draft, outputs=(*draft.outputs, name))
    result = draft.fresh("y")
    reader = Step(rng.one_of(ops.Identity(), ops.Abs()), (name,), (result,))
    return Draft(draft.leaves, (*draft.steps, reader), (*draft.outputs, result))


def other_kind(draft: Draft, rng: Chooser) -> Draft:
    """A constant becomes an input, perhaps with a default, or an input becomes a constant."""
    name = rng.pick(_numeric(draft))
    leaf = draft.leaves[name]
    if leaf.elements is None:
        leaf = Leaf.of(rng.array(leaf.dtype, leaf.shape))
    elif leaf.kind != "constant":
        leaf = evolve(leaf, kind="constant")
    elif name in draft.parameters:
        leaf = evolve(leaf, kind="input")
    else:
        leaf = evolve(leaf, kind="default") if rng.chance(0.4) else input_like(leaf.type)
    return draft.with_leaves({name: leaf})


def other_operator(draft: Draft, rng: Chooser) -> Draft:
    """A node, and sometimes its equals, get a similar operator or one that the rule mentions."""
    position = rng.pick(range(len(draft.steps)))
    old = type(draft.steps[position].op)
    similar = _siblings(old)
    hinted = [cls for cls in rng.hints.operators if cls is not old]
    cls = rng.pick(rng.one_of(similar, hinted, [cls for cls in hinted if cls in similar]))
    alike = [k for k, step in enumerate(draft.steps) if type(step.op) is old]
    for k in rng.one_of([position], alike):
        draft = draft.with_step(k, op=_instance(cls, draft.steps[k].op.attributes.items()))
    return draft


def copied_nodes(draft: Draft, rng: Chooser) -> Draft:
    """A second copy of some nodes, which shares most of their operands."""
    start = rng.pick(range(len(draft.steps)))
    copies: dict[str | None, str] = {}
    for step in draft.steps[start : rng.one_of(start + 1, None)]:
        for name in filter(None, step.inputs):
            if name in draft.leaves and name not in copies and rng.chance(0.3):
                copies[name] = draft.fresh(name)
                draft = draft.with_leaves({copies[name]: draft.leaves[name]})
        copies |= {name: draft.fresh(name) for name in step.outputs if name}
        inputs, outputs = (
            tuple(map(copies.get, each, each)) for each in (step.inputs, step.outputs)
        )
        draft = evolve(draft, steps=(*draft.steps, Step(step.op, inputs, outputs)))
    last = draft.steps[-1].outputs
    return evolve(draft, outputs=(*draft.outputs, *filter(None, last)))


def longer_chain(draft: Draft, rng: Chooser) -> Draft:
    """An operand first passes through a further node, like one that the graph has."""
    k = rng.pick(range(len(draft.steps)))
    slot, old = rng.pick((i, name) for i, name in enumerate(draft.steps[k].inputs) if name)
    model, name = rng.pick(draft.steps[: k + 1]), draft.fresh("t")
    step = Step(model.op, (old, *model.inputs[1:]), (name,))
    draft = draft.with_operand(k, slot, name)
    return evolve(draft, steps=(*draft.steps[:k], step, *draft.steps[k:]))


EDITS: dict[Edit, int] = {
    other_constant: 12,
    other_attribute: 12,
    other_idiom: 6,
    other_element_type: 4,
    other_size: 4,
    other_size_everywhere: 4,
    symbolic_sizes: 3,
    other_rank: 5,
    other_broadcast: 6,
    swapped_operands: 2,
    other_operand: 3,
    optional_input: 4,
    optional_output: 1,
    other_reader: 2,
    other_kind: 4,
    other_operator: 4,
    copied_nodes: 1,
    longer_chain: 1,
}
"""Each edit with its relative frequency."""


def input_like(type_: ir.Type) -> Leaf:
    """An input that can stand for a value of a static graph."""
    return Leaf(ir.map_sizes(type_, lambda _: 2), "input")


def optional_slots(step: Step) -> list[int]:
    """The positions at which `step` may gain or lose an input."""
    takes, count = ir.signature(type(step.op)), len(step.inputs)
    further = (count - 1, count) if takes.variadic and not step.op.bodies else ()
    return [*range(takes.required, len(takes.inputs)), *further]


def _numeric(draft: Draft) -> list[str]:
    return [name for name in draft.tensors if draft.leaves[name].dtype != ir.STRING]


def _constants(draft: Draft) -> list[str]:
    filled = (name for name in _numeric(draft) if draft.leaves[name].elements is not None)
    return [name for name in filled if draft.leaves[name].dtype not in ir.COMPLEX]


def _data(draft: Draft) -> list[str]:
    """The tensors whose shape is worth varying. That of a list of axes follows its elements."""
    lists = (n for n in draft.parameters if not _holds_indices(draft, n))
    return sorted(set(draft.tensors).difference(lists))


def _holds_indices(draft: Draft, name: str) -> bool:
    readers = draft.static.users(name)
    return any(
        node.input(1) is draft.static[name] and node.op.index_bounds(node) for node in readers
    )


def _first_shape(draft: Draft, step: Step) -> Sizes:
    """The shape to which the axes and indices of `step` most likely refer."""
    types = (draft.static[name].type for name in step.inputs if name)
    return next((sizes_of(type_) for type_ in types if has_rank(type_)), ())


def _resized(leaf: Leaf, shape: Iterable[int], rng: Chooser) -> Leaf:
    """`leaf` in another shape. A constant either repeats its elements or gets new ones."""
    leaf = leaf.resized(shape)
    if leaf.elements is None or leaf.dtype not in ir.FLOATS or rng.chance(0.5):
        return leaf
    return evolve(leaf, elements=rng.array(leaf.dtype, leaf.shape), is_private=False)


def _only_selects(draft: Draft, name: str) -> bool:
    """Whether a value is only compared or copied, so that infinity is an ordinary number."""
    readers = (step.op for step in draft.steps if name in step.inputs)
    return all(op.traits & (ir.Trait.COMPARISON | ir.Trait.MOVEMENT) for op in readers)


def _resembles(new: ir.Array, old: ir.Array) -> bool:
    """Whether `new` may give away some of `old`. An edit leaves its first or its last element."""
    ends = np.abs(np.array([*new.flat[:1], *new.flat[-1:]], float))[:, None]
    step = 1 if ir.is_integer(old.dtype) else 1e-6
    return bool(np.isclose(ends, np.abs(old.astype(float)).ravel(), rtol=0.05, atol=step).any())


def _is_moderate(leaf: Leaf) -> bool:
    if leaf.elements is None:
        return True
    sizes = np.abs(leaf.elements)
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    return bool(largest == 0 or 1e-5 <= largest <= 200)


@ir.per_class
def _siblings(cls: type[ir.Op]) -> list[type[ir.Op]]:
    """The standard operators that have the same base class or the same inputs."""
    base = cls.__bases__[0] if cls.__bases__[0] is not ir.Op else cls
    inputs = ir.signature(cls).inputs
    return [c for c in ONNX.operators if issubclass(c, base) or ir.signature(c).inputs == inputs]


def _instance(cls: type[ir.Op], attributes: Iterable[tuple[str, Any]]) -> ir.Op:
    """An operator with those of `attributes` that it has too."""
    if "rng" in ir.signature(cls).compute_keywords:
        raise NotApplicable("random results cannot be compared")
    try:
        return cls(**{name: value for name, value in attributes if name in ir.field_types(cls)})
    except TypeError:
        raise NotApplicable("it needs further attributes") from None
