"""Compares one of ONNX Runtime's operators with ONNX Runtime, at every stage."""

import numpy as np
import onnx
from onnx import helper

import irfront
from tests.support import assert_same, node_model, run, run_ort


def codes(*shape, dtype=np.uint8, seed=0):
    """Seeded integers over the whole range of `dtype`."""
    info = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(info.min, info.max + 1, shape, dtype)


def scales(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.01, 0.05, shape).astype(np.float32)


def int32s(*values):
    return np.array(values, np.int32)


def contrib_model(op_type, *inputs, fed=1, symbolic=False, outputs=1, **attributes):
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"
    proto, feeds = node_model(
        op_type,
        *inputs,
        fed=fed,
        symbolic=symbolic,
        outputs=outputs,
        domain=domain,
        opset=1 if domain else 17,
    )
    proto.graph.node[0].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
    for output in proto.graph.output[3:]:  # ONNX Runtime cannot infer the type of some scores.
        output.type.tensor_type.elem_type = proto.graph.input[0].type.tensor_type.elem_type
    return proto, feeds


def load(op_type, *inputs, **options):
    return irfront.load(contrib_model(op_type, *inputs, **options)[0])


def check(
    op_type, *inputs, expected=None, compare=None, of_largest=1e-5, plain_opset=None, **options
):
    """The node must give what ONNX Runtime gives, or else `expected`: as loaded, lowered to
    STANDARD and to CORE, and exported; with constant and with symbolic sizes.

    `plain_opset` is for a formula that would need a newer one than ONNX Runtime reads.
    Returns the graph with symbolic sizes.
    """

    def assert_close(results, wanted):
        assert_same(results, wanted, of_largest=of_largest)

    compare, runtime_has_it = compare or assert_close, expected is None
    for symbolic in (False, True):
        proto, feeds = contrib_model(op_type, *inputs, symbolic=symbolic, **options)
        expected = run_ort(proto, feeds) if expected is None else expected
        graph = irfront.load(proto)
        standard = irfront.lower(graph, irfront.STANDARD)
        for stage in (graph, standard, irfront.lower(graph, irfront.CORE)):
            compare(run(stage, feeds), expected)
        saved = irfront.to_onnx(graph)
        assert not saved.functions
        assert irfront.load(saved).nodes[0].op == graph.nodes[0].op
        if runtime_has_it:
            compare(run_ort(saved, feeds), expected)
        plain = irfront.to_onnx(standard, opset=plain_opset)
        onnx.checker.check_model(plain, full_check=True)
        assert [opset.domain for opset in plain.opset_import] == [""]
        compare(run_ort(plain, feeds), expected)
    return graph


def assert_same_codes(results, expected):
    """ONNX Runtime orders its float operations otherwise, so a tie may round the other way."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        steps = np.abs(result.astype(int) - wanted)
        assert steps.max(initial=0) <= 1
        assert steps.sum() <= 1 + steps.size // 200
