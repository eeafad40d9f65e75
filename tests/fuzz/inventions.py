"""Makes up a model of one node from any version of any schema. Few real ones use the old ones."""

import onnx
from onnx import TensorProto, helper
from onnx.defs import OpSchema

from tests.fuzz import mutations, oddities
from tests.fuzz.originals import Original

SCHEMAS = sorted(
    onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version)
)
_TYPE_CODES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}


def invented(schema, rng):
    """Its operands have allowed element types and related shapes, so that it is often valid."""
    node = helper.make_node(schema.name, [], [], domain=schema.domain)
    graph = helper.make_graph([], "invented", [], [])
    shape = [rng.choice((1, 2, 2, 3)) for _ in range(rng.randint(1, 4))]
    codes, feeds = _element_types(schema, rng), {}
    for k in range(rng.randint(schema.min_input, min(schema.max_input, len(schema.inputs) + 1))):
        formal = schema.inputs[min(k, len(schema.inputs) - 1)]
        if formal.option == OpSchema.FormalParameterOption.Optional and rng.random() < 0.3:
            node.input.append("")
            continue
        code = codes.get(formal.type_str, TensorProto.FLOAT)
        dims = rng.choice(_related(shape)) if k else shape
        feeds[f"x{k}"] = oddities.array(rng, helper.tensor_dtype_to_np_dtype(code), dims)
        graph.input.append(helper.make_tensor_value_info(f"x{k}", code, dims))
        node.input.append(f"x{k}")
    for k in range(rng.randint(max(schema.min_output, 1), len(schema.outputs))):
        node.output.append(graph.output.add(name=f"y{k}").name)
    for name, attribute in sorted(schema.attributes.items()):
        if attribute.required or rng.random() < 0.3:
            mutations.fill(node.attribute.add(name=name, type=int(attribute.type)), rng)
    graph.node.append(node)
    opsets = {"": 21, schema.domain: schema.since_version}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
    return Original(f"{schema.name}-{schema.since_version}", model, feeds)


def _element_types(schema, rng):
    codes = dict(_TYPE_CODES)
    for constraint in schema.type_constraints:
        allowed = sorted(codes[name] for name in constraint.allowed_type_strs if name in codes)
        if allowed:
            codes[constraint.type_param_str] = rng.choice((allowed[0], rng.choice(allowed)))
    return codes


def _related(shape):
    rank = len(shape)
    return shape, shape, [], [], [1], shape[1:2], shape[-1:], shape[1:], [rank], [2 * rank]
