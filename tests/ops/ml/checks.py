"""Shorthands for nodes of the domain ai.onnx.ml."""

import numpy as np
import pytest

import irfront
from tests.support import check_node, node_model, run

DOMAIN = "ai.onnx.ml"
FEATURE_DTYPES = [np.float32, np.float64, np.int32, np.int64]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
LABELS = [[7, 3, 9, 4], ["pear", "fig", "plum", "date"]]


def floats(*values):
    return np.array(values, np.float32)


def texts(*values):
    return np.array(values, object)


def labelled(labels, *, ints="classlabels_ints"):
    """The attribute that holds `labels`."""
    return {"classlabels_strings" if isinstance(labels[0], str) else ints: labels}


def check(op_type, *inputs, opset=1, lowers=False, **options):
    return check_node(op_type, *inputs, domain=DOMAIN, opset=opset, lowers=lowers, **options)


def refuses(message, op_type, *inputs, opset=1, domain=DOMAIN, at_run=False, **options):
    """The node must fail with `message`, when it is loaded unless `at_run`."""
    proto, feeds = node_model(op_type, *inputs, domain=domain, opset=opset, **options)
    graph = irfront.load(proto) if at_run else None
    with pytest.raises(irfront.Error, match=message):
        run(graph, feeds) if at_run else irfront.load(proto)
