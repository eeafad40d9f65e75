"""Changes that know what a model means. Each takes a `Draft` and edits it in place."""

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from tests.fuzz import oddities
from tests.fuzz.damage import messages_in

SCHEMAS = {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}
OPERATORS = sorted(SCHEMAS)


class NothingToChange(Exception):
    """The model has no part that the mutation applies to."""


class Draft:
    """A copy of an original on its way to being a mutant."""

    def __init__(self, original, rng):
        self.model = onnx.ModelProto()
        self.model.CopyFrom(original.model)
        self.graph = self.model.graph
        self.feeds = {k: v for k, v in original.feeds.items() if isinstance(v, np.ndarray)}
        self.rng = rng

    def choose(self, items):
        if not (items := list(items)):
            raise NothingToChange
        return self.rng.choice(items)

    def every(self, kind):
        return [message for message in messages_in(self.model) if isinstance(message, kind)]

    def node(self):
        return self.choose(self.every(onnx.NodeProto))

    def name(self):
        names = [
            name for node in self.every(onnx.NodeProto) for name in (*node.input, *node.output)
        ]
        return self.choose(names if self.rng.random() < 0.85 else oddities.NAMES)

    def tensor_types(self):
        types = (value.type for value in self.graph.input)
        return [type_.tensor_type for type_ in types if type_.HasField("tensor_type")]

    def constants(self):
        """Each tensor that can still be read, with its array."""
        for tensor in self.every(onnx.TensorProto):
            if not tensor.external_data:
                yield tensor, numpy_helper.to_array(tensor)

    def add_constant(self, array):
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def freeze(self, value, array):
        """Make an input a constant."""
        self.graph.initializer.append(numpy_helper.from_array(array, value.name))
        self.graph.input.remove(value)


def _store(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array, order="C"), tensor.name))


def vary(draft):
    """What leaves a model valid, but takes it down other paths: constant operands and symbols."""
    rng = draft.rng
    first = rng.choice((0, 1, 1, 1, 1, 2, 100))
    for value in draft.graph.input[first:]:
        if value.name in draft.feeds:
            draft.freeze(value, draft.feeds[value.name])
    share = rng.choice((0, 0, 0.5, 1))
    for index, tensor_type in enumerate(draft.tensor_types()):
        for axis, dim in enumerate(tensor_type.shape.dim):
            if rng.random() < share:
                dim.dim_param = f"in{index}_{axis}"
        if share and rng.random() < 0.2:
            tensor_type.ClearField("shape")


def set_attribute(draft):
    """Give a node an odd value, of the right kind, for one of its operator's attributes."""
    node, rng = draft.node(), draft.rng
    schema = SCHEMAS.get((node.domain, node.op_type))
    kinds = {name: int(a.type) for name, a in schema.attributes.items()} if schema else {}
    kinds |= {attribute.name: attribute.type for attribute in node.attribute}
    name = draft.choose(sorted(kinds))
    attribute = next((a for a in node.attribute if a.name == name), None)
    fill(attribute or node.attribute.add(name=name, type=kinds[name]), rng)


def fill(attribute, rng):
    """Give an attribute a value of its kind, or change the one that it has."""
    match attribute.type:
        case AttributeProto.INT if attribute.name in (
            "to",
            "dtype",
            "output_dtype",
            "output_datatype",
        ):
            attribute.i = oddities.element_type(rng)
        case AttributeProto.INT:
            attribute.i = rng.randint(0, 1) if rng.random() < 0.4 else oddities.integer(rng)
        case AttributeProto.FLOAT:
            attribute.f = oddities.real(rng)
        case AttributeProto.STRING:
            attribute.s = oddities.word(rng).encode()
        case AttributeProto.INTS:
            _edit(rng, attribute.ints, lambda: oddities.integer(rng), filler=1)
        case AttributeProto.FLOATS:
            _edit(rng, attribute.floats, lambda: oddities.real(rng), filler=1)
        case AttributeProto.STRINGS:
            _edit(rng, attribute.strings, lambda: oddities.word(rng).encode(), filler=b"Tanh")
        case AttributeProto.TENSOR:
            _store(attribute.t, oddities.array(rng, oddities.dtype(rng), oddities.shape(rng)))


def _edit(rng, items, draw, filler):
    if not items:
        items.extend([filler] * rng.choice((1, 2, 2, 3, 4)))
    if rng.random() < 0.75:
        items[rng.randrange(len(items))] = draw()
    else:
        items[:] = rng.choice(
            ([], items[:-1], [*items, draw()], items[::-1], [draw()] * len(items))
        )


def drop_attribute(draft):
    attributes = draft.node().attribute
    del attributes[draft.choose(range(len(attributes)))]


def change_element(draft):
    tensor, array = draft.choose(draft.constants())
    _store(tensor, oddities.with_odd_element(draft.rng, array))


def reshape_constant(draft):
    tensor, array = draft.choose(draft.constants())
    shapes = (oddities.shape(draft.rng), (1, *array.shape), array.shape[1:], array.shape[::-1])
    _store(tensor, np.resize(array, draft.choose(shapes)) if array.size else array.ravel())


def freeze_input(draft):
    value = draft.choose(v for v in draft.graph.input if v.type.tensor_type.elem_type)
    tensor_type = value.type.tensor_type
    shape = [min(abs(dim.dim_value), 8) or 2 for dim in tensor_type.shape.dim[:4]]
    dtype = helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
    draft.freeze(value, oddities.array(draft.rng, dtype, shape))


def change_dim(draft):
    dim = draft.choose(draft.choose(draft.tensor_types()).shape.dim)
    if draft.rng.random() < 0.8:
        dim.dim_value = oddities.size(draft.rng)
    else:
        dim.dim_param = draft.choose(oddities.NAMES)


def change_size_everywhere(draft):
    """Replace one size in all inputs and constants, so that they may still fit each other."""
    dims = [dim for tensor_type in draft.tensor_types() for dim in tensor_type.shape.dim]
    constants = list(draft.constants())
    sizes = [dim.dim_value for dim in dims] + [n for _, array in constants for n in array.shape]
    old, new = draft.choose(filter(None, sizes)), oddities.size(draft.rng)
    for dim in dims:
        if dim.dim_value == old:
            dim.dim_value = new
    for tensor, array in constants:
        if 0 <= new < 10 and array.size:
            _store(tensor, np.resize(array, [new if n == old else n for n in array.shape]))


def change_rank(draft):
    tensor_type = draft.choose(draft.tensor_types())
    match draft.rng.randrange(5):
        case 0 | 1:
            tensor_type.ClearField("shape")
        case 2:
            del tensor_type.shape.dim[draft.rng.randrange(3) :]
        case 3:
            del tensor_type.shape.dim[:1]
        case 4:
            for _ in range(draft.choose((1, 1, 1, 2, 30, 60))):
                tensor_type.shape.dim.add(dim_value=1)


def change_element_type(draft):
    """Replace one element type, mostly everywhere."""
    holders = [*draft.tensor_types(), *draft.constants()]
    codes = [h[0].data_type if isinstance(h, tuple) else h.elem_type for h in holders]
    old, new = draft.choose(codes), oddities.element_type(draft.rng)
    for holder, code in zip(holders, codes, strict=True):
        if code != old or draft.rng.random() < 0.1:
            continue
        if isinstance(holder, tuple):
            _store(holder[0], oddities.converted(holder[1], helper.tensor_dtype_to_np_dtype(new)))
        else:
            holder.elem_type = new


def wrap_input(draft):
    """Make an input a sequence, an optional or a map of what it was."""
    type_ = draft.choose(draft.graph.input).type
    wrappers = (
        helper.make_sequence_type_proto,
        helper.make_optional_type_proto,
        lambda element: helper.make_map_type_proto(onnx.TensorProto.INT64, element),
    )
    type_.CopyFrom(draft.choose(wrappers)(type_))


def change_opset(draft):
    draft.choose(draft.every(onnx.OperatorSetIdProto)).version = draft.rng.randint(1, 29)


def rewire(draft):
    """Drop, blank, swap, replace or add an input or output of a node."""
    node, rng = draft.node(), draft.rng
    names = node.input if rng.random() < 0.7 else node.output
    first, second = (draft.choose(range(len(names))) for _ in range(2))
    match rng.randrange(6):
        case 0:
            del names[first]
        case 1:
            names[first] = ""
        case 2:
            names[first], names[second] = names[second], names[first]
        case 3:
            names[first] = draft.name()
        case 4:
            names.append(draft.name())
        case 5:
            del names[first:]
    if rng.random() < 0.8:
        _return_what_exists(draft)


def add_operand(draft):
    node, rng = draft.node(), draft.rng
    dtype = draft.choose((np.int64, np.int64, np.float32, np.float32, oddities.dtype(rng)))
    name = draft.add_constant(oddities.array(rng, dtype, oddities.shape(rng)))
    position = rng.randint(0, len(node.input))
    node.input[:] = [*node.input[:position], name, *node.input[position + 1 :]]


def add_output(draft):
    """Return an inner value too, or one more output of a node."""
    outputs = draft.choose(draft.graph.node).output
    if draft.rng.random() < 0.6:
        outputs.append(f"extra{len(draft.graph.output)}")
    draft.graph.output.add(name=draft.choose(outputs))


def swap_operator(draft):
    node = draft.node()
    takers = (key for key in OPERATORS if len(node.input) in _input_counts(SCHEMAS[key]))
    node.domain, node.op_type = key = draft.choose(takers)
    for attribute in list(node.attribute):
        if attribute.name not in SCHEMAS[key].attributes:
            node.attribute.remove(attribute)
    if node.domain not in [entry.domain for entry in draft.model.opset_import]:
        draft.model.opset_import.add(domain=node.domain, version=SCHEMAS[key].since_version)


def _input_counts(schema):
    return range(schema.min_input, schema.max_input + 1)


def rename(draft):
    """Rename a value throughout, maybe to a name that is taken."""
    old, new = draft.name(), draft.name()
    for node in draft.every(onnx.NodeProto):
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
    for named in draft.every(onnx.ValueInfoProto | onnx.TensorProto):
        if named.name == old:
            named.name = new


def _return_what_exists(draft):
    defined = {name for node in draft.graph.node for name in node.output}
    for value in list(draft.graph.output):
        if value.name not in defined:
            draft.graph.output.remove(value)


WEIGHTS = {
    set_attribute: 10,
    change_element: 7,
    change_size_everywhere: 4,
    change_element_type: 4,
    change_rank: 3,
    rewire: 3,
    change_opset: 3,
    change_dim: 2,
    reshape_constant: 2,
    freeze_input: 2,
    add_operand: 2,
    swap_operator: 2,
    drop_attribute: 1,
    add_output: 1,
    rename: 1,
    wrap_input: 0.5,
}
"""Each mutation, and how often it is tried."""
