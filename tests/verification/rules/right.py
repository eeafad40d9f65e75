"""Right rules, written as a user would. `verify_rule` must raise no alarm on them."""

import numpy as np
from attrs import evolve

import irfront
from irfront import Pattern, formula, ops, rule, shapes
from tests.verification.rules import wrong
from tests.verification.rules.cases import collector, constants, is_all, is_float, made_by
from tests.verification.rules.wrong import CUBE, IMAGE, LAYER_NORM, LAYER_WEIGHTS, NORM, PADS, X

CASES = []
case = collector(CASES)

for each in wrong.CASES:
    if each.guard:
        case(each.text, **each.weights)(evolve(each.mended, name=f"mended_{each.name}"))


@case(X + "{ y = Relu(x) }")
@rule(ops.Relu)
def relu_as_max(b, node):
    return b.emit(ops.Max(), node.inputs[0], b.constant(0, node.inputs[0].dtype))


@case(IMAGE + "{ y = GlobalAveragePool(x) }")
@formula(ops.GlobalAveragePool)
def pool_over_one_axis(op, x):
    batch, channels, *spatial = x.shape
    flat = x.reshape([batch, channels, shapes.product(spatial)])
    return flat.mean(2).unsqueeze(*range(2, x.rank))


@case(X + "{ s = Sigmoid(x) y = Mul(x, s) }")
@rule(ops.Mul)
def swish(b, node):
    x = Pattern.value("x")
    match = (x * Pattern.op(ops.Sigmoid, x)).match(node.outputs[0], alone_in=b)
    return b.emit(ops.Swish(), match["x"]) if match else None


@case(CUBE + "{ t = Transpose<perm=[1, 0, 2]>(x) y = Transpose<perm=[0, 2, 1]>(t) }")
@rule(ops.Transpose)
def compose_transposes(b, node):
    if inner := made_by(node.inputs[0], ops.Transpose):
        perm = tuple(inner.op.perm[axis] for axis in node.op.perm)
        return b.emit(ops.Transpose(perm=perm), inner.inputs[0])


@case(
    IMAGE + "{ t = Conv(x, w) y = BatchNormalization(t, s, o, mean, var) }", w=(4, 2, 3, 3), **NORM
)
@rule(ops.BatchNormalization)
def norm_into_conv(b, node):
    conv, affine = made_by(node.inputs[0], ops.Conv), wrong.norm_as_affine(node)
    if conv and affine and constants(*conv.inputs[1:]):
        x, w, *bias = conv.inputs
        w = w.constant * affine[0].reshape(-1, *[1] * (len(w.dims) - 1))
        bias = affine[1] + sum(each.constant * affine[0] for each in bias)
        return b.emit(conv.op, x, b.constant(w, x.dtype), b.constant(bias, x.dtype))


@case(IMAGE + "{ t = Pad(x, p) y = Conv(t, w) }", p=PADS, w=(4, 2, 3, 3))
@rule(ops.Conv)
def pad_into_conv(b, node):
    if (found := wrong.spatial_zero_pads(node.inputs[0])) and node.op.pads:
        op = evolve(node.op, pads=tuple(node.op.pads + found[1]))
        return b.emit(op, found[0], *node.inputs[1:])


@case(CUBE + LAYER_NORM, **LAYER_WEIGHTS)
@rule(ops.Mul)
def layer_norm(b, node):
    return wrong.layer_norm(b, node, checks=("axes", "keepdims", "scale"))


@case(X + "{ t = Mul(x, a) y = Mul(t, c) }", a=2.0, c=3.0)
@rule(ops.Mul)
def merge_factors(b, node):
    inner = made_by(node.inputs[0], ops.Mul)
    if inner and (factors := constants(inner.inputs[1], node.inputs[1])):
        return b.emit(ops.Mul(), inner.inputs[0], b.constant(np.multiply(*factors)))


@case(X + "{ t = Add(x, a) y = Add(t, c) }", a=2.0, c=3.0)
@rule(ops.Add)
def merge_addends(b, node):
    inner = made_by(node.inputs[0], ops.Add)
    if inner and (addends := constants(inner.inputs[1], node.inputs[1])):
        return b.emit(ops.Add(), inner.inputs[0], b.constant(np.add(*addends)))


@case(X + "{ y = Pow(x, c) }", c=2.0)
@rule(ops.Pow)
def square_as_product(b, node):
    x, exponent = node.inputs
    return b.emit(ops.Mul(), x, x) if is_all(exponent, 2) and not exponent.dims else None


@case(X + "{ y = Softmax(x) }")
@formula(ops.Softmax)
def shifted_softmax(op, x):
    powers = (x - x.max(op.axis, keepdims=True)).exp()
    return powers / powers.sum(op.axis, keepdims=True)


@case(X + "{ y = Gemm(x, w, c) }", w=(3, 4), c=(4,))
@formula(ops.Gemm)
def gemm_as_matmul(op, x, w, c=None, *, node):
    if is_float(node):
        y = (x.transpose(1, 0) if op.transA else x) @ (w.transpose(1, 0) if op.transB else w)
        return y * op.alpha if c is None else y * op.alpha + c * op.beta


@case(X + "{ t = Exp(x) y = Sub(t, x) }")
def lower_without_sub(graph):
    return irfront.lower(graph, keep=["Exp", "Add", "Neg"])
