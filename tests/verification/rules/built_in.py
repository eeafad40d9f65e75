"""Every rule under `irfront.passes`, with examples on which it fires.

Most examples are found among onnx's conformance cases. The others are written out here.
"""

import importlib
import pkgutil
import warnings
from functools import cache

import numpy as np
from onnx import numpy_helper

import irfront
import irfront.passes
from irfront import ir, ops
from irfront.passes.lowering.decompositions.table import built_in_rules
from irfront.passes.rewriter.folding import Folding, folding_rule
from irfront.passes.rewriter.rules import rules_in
from tests.conformance import passable_cases
from tests.passes.fusion import test_attention as attention
from tests.passes.fusion import test_formulas as formulas
from tests.passes.fusion import test_rotary as rotary
from tests.passes.lowering import test_sequences as sequences
from tests.support import ints, model, normal

_MODULES = [
    importlib.import_module(each.name)
    for each in pkgutil.walk_packages(irfront.passes.__path__, "irfront.passes.")
]
_ALL = (*built_in_rules(), *rules_in(*_MODULES), folding_rule(Folding.SIMPLIFY))
RULES = {rule.name: rule for rule in _ALL}

WEIGHTS = formulas.WEIGHTS | {
    "w": normal(4, 2, 3, 3),
    "depthwise": normal(2, 1, 3, 3),
    "matrix": normal(4, 3),
    "channels": normal(4, 1, 1),
    "positive": abs(normal(4)) + 1,
    "codes": np.arange(12, dtype=np.int8).reshape(4, 3),
    "nine": np.int32(9),
    "yes": np.array(True),
    "empty": normal(2, 0, 4),
    "pads": ints(0, 0, 1, 1, 0, 0, 1, 1),
    "no_pads": ints(0, 0, 0, 0, 0, 0),
    "spatial": ints(2, 3),
    "first": ints(0),
    "second": np.int64(1),
    "twelve": ints(12),
    "groups": ints(0, 2, -1),
    "picture": ints(1, 2, 6, 6),
    "ones": np.ones(2, np.float32),
    "zeros": np.zeros(2, np.float32),
    "pair": normal(2, 1, 1),
    "wide": ints(4, 6),
    "far": ints(9),
    "rows": ints(6, 4),
    "cube": ints(2, 3, 4),
    "thin": ints(2, 3, 3),
    "turned": ints(4, 2, 3),
    "scales": np.float32([1, 1, 2, 2]),
    "places": ints(1, 0, 2).reshape(1, 3, 1),
    "region": np.float32([[0, 0, 1, 4, 5]]),
}
INPUTS = """float[2, 3, 4] x, float[1, 2, 6, 6] image, float[3, 4] table, int8[2, 3, 4] bytes,
    int32[2, 3] whole, float16[1, 4, 2] narrow, uint8[1, 2, 6, 6] pixels, float[n, 3, 4] batch"""
CONV = "c = Conv(image, w)"
NORM = f"{formulas.CENTRE} {formulas.ROOT}"
TURN = "t = Transpose<perm=[2, 0, 1]>"
POOL = "y = AveragePool<kernel_shape=[4, 4], strides=[2, 2]>(image)"
TILES = "y = AveragePool<kernel_shape=[6, 6], strides=[6, 6]>(image)"

BODIES = {
    "batch_norm_into_conv": f"{CONV} y = BatchNormalization(c, g, h, g, positive)",
    "batch_normalization_in_half": "y = BatchNormalization(narrow, g, h, g, positive)",
    "channel_arithmetic_into_conv": f"{CONV} t = Mul(c, channels) y = Add(t, channels)",
    "zero_padding_into_conv": "t = Pad(image, pads) y = Conv(t, w)",
    "conv_by_groups": "y = Conv<group=2>(image, depthwise)",
    "conv_without_bias": "y = Conv(image, w, g)",
    "conv_without_dilation": "y = Conv<dilations=[2, 2]>(image, w)",
    "matmul_as_conv": "y = MatMul(x, matrix)",
    "matmul_from_left_as_conv": "y = MatMul(matrix, x)",
    "div_by_constant_as_mul": "y = Div(x, three)",
    "div_of_one_as_reciprocal": "y = Div(one, x)",
    "whole_power_as_mul": "y = Pow(x, three)",
    "half_power_as_sqrt": "y = Pow(x, half)",
    "half_power_as_plain_sqrt": "y = Pow(x, half)",
    "max_with_zero_as_relu": "y = Max(x, zero)",
    "extreme_with_number_as_clip": "y = Min(x, six)",
    "reduction_keeping_axes": "y = ReduceSum<keepdims=0>(x, last)",
    "spatial_reduction_as_pool": "y = ReduceMean(image, spatial)",
    "pad_as_gather": 'y = Pad<mode="reflect">(image, pads)',
    "pool_as_chain": POOL,
    "pool_over_copies": "y = AveragePool<kernel_shape=[3, 3]>(image)",
    "average_pool_as_conv_chain": POOL,
    "average_pool_as_matmul": TILES,
    "integer_sum_as_pools": "t = Cast<to=6>(pixels) y = ReduceSum(t, spatial)",
    "drop_neutral_operand": "y = Mul(x, one)",
    "drop_double_negation": "t = Neg(x) y = Neg(t)",
    "drop_repetition": "t = Relu(x) y = Relu(t)",
    "drop_decided_choice": "y = Where(yes, x, zero)",
    "drop_copy_of_same_shape": "y = Expand(x, cube)",
    "drop_whole_slice": "y = Slice(x, first, far)",
    "drop_empty_padding": "y = Pad(x, no_pads)",
    "drop_empty_parts": "y = Concat<axis=1>(x, empty)",
    "drop_needless_expand": "t = Expand(g, cube) y = Add(x, t)",
    "drop_idle_cast": "t = Cast<to=11>(x) y = Cast<to=1>(t)",
    "if_as_taken_branch": """y = If<then_branch=one() => (a) { a = Relu(x) },
        else_branch=other() => (b) { b = Neg(x) }>(yes)""",
    "reshape_by_constant": """s = Shape<end=1>(batch) t = Concat<axis=0>(s, twelve)
        y = Reshape(batch, t)""",
    "merge_transposes": f"{TURN}(x) y = Transpose<perm=[0, 2, 1]>(t)",
    "merge_transposes_across_reshape": f"{TURN}(x) m = Reshape(t, wide) y = Transpose(m)",
    "merge_reshapes": "t = Reshape(x, rows) y = Reshape(t, turned)",
    "merge_concats": "t = Concat<axis=0>(x, x) y = Concat<axis=0>(t, x)",
    "merge_slices": "t = Slice(x, middle, far, last) y = Slice(t, middle, far)",
    "transpose_without_merging": "m = Reshape(x, rows) t = Transpose(m) y = Reshape(t, turned)",
    "gemm_without_flattening": "m = Reshape(x, rows) t = Gemm(m, matrix) y = Reshape(t, thin)",
    "measure_before_transpose": f"{TURN}(x) y = Shape(t)",
    "dequantize_last": f"d = DequantizeLinear(bytes, half) {TURN}(d) y = Relu(t)",
    "quantize_first": f"{TURN}(x) y = QuantizeLinear(t, half)",
    "measure_codes": "d = DequantizeLinear(bytes, half) y = Shape(d)",
    "dequantize_after_product": (
        "d = DequantizeLinear(bytes, half) e = DequantizeLinear(codes, half) y = MatMul(d, e)"
    ),
    "state_expanded_shape": "y = Expand(x, middle)",
    "slice_every_axis": "y = Slice(x, middle, far, last)",
    "pad_every_axis": "y = Pad(image, pads)",
    "expand_NonZero": "s = Shape<end=1>(batch) t = Expand(one, s) y = NonZero(t)",
    "expand_Squeeze": "y = Squeeze(image, first)",
    "expand_Unsqueeze": "y = Unsqueeze(x, last)",
    "expand_MaxRoiPool": "y = MaxRoiPool<pooled_shape=[2, 2]>(image, region)",
    "fold_constants": "t = Add(g, h) y = Mul(x, t)",
    "fuse_gelu": f"{formulas.ERF} t = Mul(x, p) y = Mul(t, half)",
    "fuse_tanh_gelu": """c = Pow(x, three) k = Mul(c, cubic) s = Add(x, k) a = Mul(s, root2_pi)
        t = Tanh(a) p = Add(t, one) u = Mul(x, half) y = Mul(u, p)""",
    "fuse_swish": "a = Mul(quick, x) s = Sigmoid(a) y = Mul(x, s)",
    "fuse_hard_swish": "a = Add(x, three) c = Clip(a, zero, six) t = Mul(x, c) y = Div(t, six)",
    "fuse_layer_normalization": f"{NORM} y = Div(d, r)",
    "fuse_tensorflow_layer_normalization": f"""{NORM} i = Reciprocal(r) s = Mul(i, g)
        a = Mul(x, s) b = Mul(m, s) c = Sub(h, b) y = Add(a, c)""",
    "fuse_rms_normalization": f"""q = Mul(x, x) v = ReduceMean(q, last) {formulas.ROOT}
        y = Div(x, r)""",
    "fuse_group_normalization": """m = Reshape(image, groups)
        n = InstanceNormalization(m, ones, zeros) y = Reshape(n, picture)""",
    "fuse_channel_scale_and_shift": """t = GroupNormalization<num_groups=2>(image, ones, zeros)
        u = Mul(t, pair) y = Add(u, pair)""",
    "fuse_scale_and_shift": "t = LayerNormalization(x, g) y = Add(t, h)",
    "sequence_length_as_size": "s = SplitToSequence(batch) y = SequenceLength(s)",
    "item_from_its_source": "s = SplitToSequence<axis=1>(x) y = SequenceAt(s, second)",
    "concat_of_items": "s = SplitToSequence(batch) y = ConcatFromSequence<axis=1>(s)",
    "expand_OneHotEncoder": "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[1, 2]>(whole)",
    "expand_FeatureVectorizer": "y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[4]>(table)",
    "expand_Imputer": "y = ai.onnx.ml.Imputer<imputed_value_floats=[2.0]>(table)",
    "expand_Normalizer": 'y = ai.onnx.ml.Normalizer<norm="L1">(table)',
    "expand_Scaler": "y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(table)",
    "expand_LinearRegressor": (
        "y = ai.onnx.ml.LinearRegressor<coefficients=[1.0, 2.0, 3.0, 4.0]>(table)"
    ),
    "expand_LinearClassifier": """l, y = ai.onnx.ml.LinearClassifier<classlabels_ints=[0, 1],
        coefficients=[1.0, 2.0, 3.0, 4.0, 2.0, 1.0, 0.0, -1.0], intercepts=[0.0, 1.0]>(table)""",
}


def _is_small(node):
    kernel = node.op.kernel_shape or node.inputs[1].shape[2:]
    return max(kernel) <= 3


_GLUE = ["Pad", "Mul", "Add", "Slice", "Reshape", "Transpose", "Concat", "Expand", "Shape"]
_GLUE += ["Cast", "Gather", "Squeeze", "Unsqueeze"]
_SMALL_POOLS = [(ops.AveragePool, _is_small), (ops.MaxPool, _is_small), *_GLUE]
KEEP = {
    "pool_as_chain": _SMALL_POOLS,
    "pool_over_copies": ["MatMul", *_GLUE],
    "average_pool_as_conv_chain": [(ops.Conv, _is_small), *_GLUE],
    "average_pool_as_matmul": ["MatMul", *_GLUE],
    "integer_sum_as_pools": _SMALL_POOLS,
    "integer_window_sum_as_chain": _SMALL_POOLS,
    "conv_by_groups": [(ops.Conv, lambda node: node.op.group == 1), "Split", *_GLUE],
}
"""For the rules that ask what the backend keeps."""


def subject(name):
    """What to give `verify_rule`."""
    if name in KEEP:
        return lambda graph: irfront.lower(graph, KEEP[name], RULES[name])
    if name == "lp_pool_as_mean":  # High powers underflow unless `lower` can rescale them first.
        return [RULES["lp_pool_rescaled"], RULES[name]]
    return RULES[name]


def fires(name, graph):
    """Whether the result says that this very rule made it."""
    with warnings.catch_warnings(action="ignore"):
        after = subject(name)(graph) if name in KEEP else irfront.rewrite(graph, RULES[name])
    origins = [*(node.origin for node in after.walk()), *after.removed.values()]
    return any(name in origin.rules for origin in origins)


def examples(name):
    if name in BODIES:
        return [_parsed(INPUTS, BODIES[name], WEIGHTS)]
    if name in _OTHERS:
        return _OTHERS[name]()
    candidates = (g for g in _conformance_graphs() if ir.is_a(g.nodes[0].op, *RULES[name].roots))
    by_operator = {}
    for graph in candidates:
        if type(graph.nodes[0].op) not in by_operator and fires(name, graph):
            by_operator[type(graph.nodes[0].op)] = graph
    return list(by_operator.values())[:3]


def _parsed(inputs, body, weights):
    opsets = {"": 24, "ai.onnx.ml": 3}
    graph = irfront.load(model(f"({inputs}) => (y) {{ {body} }}", opset=opsets, **weights))
    return irfront.extract(graph, None, None)


def _node(op, *operands):
    """A graph of one node. A shape as an operand is an input of floats, and an array a constant."""
    b = irfront.Builder()
    values = [
        b.input(f"x{k}", irfront.TensorType("float32", each))
        if isinstance(each, tuple)
        else b.constant(each)
        for k, each in enumerate(operands)
    ]
    return [b.finish(b.emit(op, *values))]


def _integer_sum():
    b = irfront.Builder()
    x = irfront.Term(b, b.input("x", irfront.TensorType("int8", (1, 2, 6, 6)))).cast("int32")
    return [b.finish((x * 36).apply(ops.AveragePool(kernel_shape=(6, 6))).value)]


def _quantized(op):
    b, scale, zero = irfront.Builder(), np.float32(0.5), np.uint8(3)
    x = b.input("x", irfront.TensorType("uint8", (1, 2, 3, 4)))
    parameters = map(b.constant, (scale, zero, scale, zero))
    return [b.finish(b.emit(op, x, *parameters))]


def _moe():
    op = ops.microsoft.MoE(k=2)
    return _node(op, (2, 4), (2, 3), normal(3, 2, 4), normal(3, 2), normal(3, 4, 2))


def _quantized_moe():
    op = ops.microsoft.QMoE(k=2, normalize_routing_weights=True)
    packed, scales = np.arange(0, 240, 10, np.uint8).reshape(3, 4, 2), abs(normal(3, 4))
    return _node(op, (2, 4), (2, 3), packed, scales, normal(3, 4), packed, scales)


def _appending_loop():
    body = sequences.appending("t = SequenceInsert(s, next)", "n")
    return [_parsed("float[n, 3] x", body, {"start": normal(3)})]


def _repeat_interleave():
    return [_parsed("float[n, 3] x, int64[n] repeats", sequences.repeat_interleave(0), {})]


def _attention():
    scores, plain = attention.SCORES, attention.PLAIN
    bodies = [
        f"{scores} d = Div(s, cap) a = Add(m, d) {plain}",
        f"{scores} a = Where(c, s, hidden) {attention.GUARDED}",
    ]
    return [_parsed(attention.INPUTS, body, attention.WEIGHTS) for body in bodies]


def _rotary(body):
    return lambda: [_parsed(rotary.INPUTS, body, rotary.WEIGHTS)]


_OTHERS = {
    "expand_Upsample": lambda: _node(ops.Upsample(), (1, 2, 3, 3), WEIGHTS["scales"]),
    "expand_Scatter": lambda: _node(ops.Scatter(axis=1), (2, 3, 4), WEIGHTS["places"], (1, 3, 1)),
    "expand_Constant": lambda: _node(ops.Constant(value_floats=(1.0, 2.0))),
    "expand_Bernoulli": lambda: _node(ops.Bernoulli(), (2, 3)),
    "expand_Multinomial": lambda: _node(ops.Multinomial(), (2, 3)),
    "expand_RandomNormal": lambda: _node(ops.RandomNormal(shape=(2, 3))),
    "expand_RandomUniform": lambda: _node(ops.RandomUniform(shape=(2, 3))),
    "random_of_fixed_shape": lambda: _node(ops.RandomUniformLike(), (2, 3)),
    "integer_window_sum_as_chain": _integer_sum,
    "quantized_global_pool": lambda: _quantized(ops.microsoft.QLinearGlobalAveragePool()),
    "count_attribute_from_front": lambda: _quantized(
        ops.microsoft.QLinearSoftmax(axis=-1, opset=13)
    ),
    "expand_MoE": _moe,
    "expand_QMoE": _quantized_moe,
    "mixture_of_all_experts": lambda: [*_moe(), *_quantized_moe()],
    "loop_over_tensors": _appending_loop,
    "repeat_interleave_as_gather": _repeat_interleave,
    "move_channels_first": lambda: [
        irfront.channels_last(_parsed(INPUTS, "y = Conv(image, w)", WEIGHTS))
    ],
    "fuse_attention": _attention,
    "fuse_rotary_embedding": _rotary(
        f"{rotary.TWICE} {rotary.WAVES} {rotary.HALVES} {rotary.ROTATE}"
    ),
    "fuse_rotation_by_parts": _rotary(f"{rotary.SPLIT} {rotary.PARTS} y = Concat<axis=3>(p, q)"),
}


@cache
def _conformance_graphs():
    """The cases of one node, with their parameters as constants; those of moderate size first."""
    graphs = []
    for case in passable_cases():
        if len(case.model.graph.node) == 1:
            sizes = [getattr(feed, "size", 1) for feed in case.feeds.values()]
            with warnings.catch_warnings(action="ignore"):
                graph = _with_constants(case)
            if graph.nodes:
                graphs.append((not 6 <= max(sizes, default=6) <= 600, len(graphs), graph))
    return [graph for *_, graph in sorted(graphs)]


def _with_constants(case):
    """All inputs but the first become constants if they are integers or have few elements."""
    fixed = {
        name: feed
        for k, (name, feed) in enumerate(case.feeds.items())
        if isinstance(feed, np.ndarray)
        and (feed.dtype in ir.INDICES or (k and feed.size <= 4))
        and (k or feed.size <= 4)
    }
    proto = type(case.model)()
    proto.CopyFrom(case.model)
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in fixed.items())
    return irfront.load(proto, freeze_defaults=True)
