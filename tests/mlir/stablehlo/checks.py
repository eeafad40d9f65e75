"""What the tests of StableHLO share."""

import pytest

import irfront
from tests.mlir.stablehlo.compilers import xla
from tests.support import assert_same, node_model, run_ort


def check_node(op_type, *inputs, expected=None, rtol=1e-5, atol=1e-6, **options):
    """XLA must give `expected` (by default what ONNX Runtime gives), with constant sizes and with
    symbolic ones. `options` go to `node_model`.
    """
    for symbolic in (False, True):
        proto, feeds = node_model(op_type, *inputs, symbolic=symbolic, **options)
        expected = run_ort(proto, feeds) if expected is None else expected
        assert_same(xla(irfront.load(proto))(feeds), expected, rtol=rtol, atol=atol)


def check_model(proto, *all_feeds, rtol=1e-5, atol=1e-5):
    """One module must give what ONNX Runtime gives, for each of the feeds."""
    compiled = xla(irfront.load(proto))
    for feeds in all_feeds:
        assert_same(compiled(feeds), run_ort(proto, feeds), rtol=rtol, atol=atol)


def refusals(proto, **options):
    """The lines of the error, without its heading."""
    graph = irfront.load(proto, **options)
    with pytest.raises(irfront.ExportError) as caught:
        irfront.to_stablehlo(graph)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]
