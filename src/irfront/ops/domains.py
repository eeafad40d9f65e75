"""The domains that ONNX specifies."""

from irfront import ir
from irfront.ops.control import flow, loops, optionals, sequences
from irfront.ops.math import (
    arithmetic,
    cumulative,
    einsum,
    linear_algebra,
    logic,
    random,
    ranking,
    reductions,
    signal,
    transcendental,
)
from irfront.ops.ml import encoders, features, linear, maps, svm, trees
from irfront.ops.nn import (
    activations,
    attention,
    convolution,
    deformable,
    detection,
    images,
    linear_attention,
    losses,
    normalization,
    pooling,
    recurrent,
    resize,
    sampling,
    softmax,
    unpooling,
)
from irfront.ops.quantized import convolution as quantized_convolution
from irfront.ops.quantized import packed, quantization
from irfront.ops.quantized import products as quantized_products
from irfront.ops.tensor import (
    casts,
    creation,
    gathering,
    layout,
    padding,
    rearranging,
    reshaping,
    scattering,
    selection,
    shape_queries,
    slicing,
)
from irfront.ops.text import strings

_FAMILIES = (
    flow, loops, optionals, sequences,
    arithmetic, cumulative, einsum, linear_algebra, logic, random, ranking, reductions, signal,
    transcendental,
    activations, attention, convolution, deformable, detection, images, linear_attention, losses,
    normalization, pooling, recurrent, resize, sampling, softmax, unpooling,
    quantized_convolution, packed, quantized_products, quantization,
    casts, creation, gathering, layout, padding, rearranging, reshaping, scattering, selection,
    shape_queries, slicing,
    strings,
)  # fmt: skip

ONNX = ir.Domain("", 29, ir.operators_in(*_FAMILIES), is_standard=True)
ML = ir.Domain(
    "ai.onnx.ml", 5, ir.operators_in(encoders, features, linear, maps, svm, trees), is_standard=True
)
PREVIEW = ir.Domain("ai.onnx.preview", 1, (), is_standard=True)
"""Its operators are inlined from the bodies that their schemas give."""

STANDARD_DOMAINS = {domain.name: domain for domain in (ONNX, ML, PREVIEW)}
