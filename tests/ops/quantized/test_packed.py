import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import irfront
from irfront.ops.kernels.gguf import FORMATS
from tests.support import check_node, node_model, run

EXACT = {"opset": 29, "rtol": 0, "atol": 0}


def reference(op, *inputs, **attributes):
    proto, feeds = node_model(op, *inputs, opset=29, **attributes)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, feeds)


def packed_row(codes, radix, count, word_bits):
    """The words of one row, by way of one long integer."""
    width = (radix**count - 1).bit_length()
    stream = sum(int(c) * radix ** (k % count) << k // count * width for k, c in enumerate(codes))
    words = -(-len(codes) // count * width // word_bits)
    return [stream >> k * word_bits & 2**word_bits - 1 for k in range(words)]


@pytest.mark.parametrize(("radix", "count"), [(8, 1), (256, 1), (3, 5), (5, 3), (3, 39), (2, 62)])
@pytest.mark.parametrize(("word", "code"), [(np.uint8, 2), (np.uint32, 12)])
@pytest.mark.parametrize("length", [0, 41])
def test_pack_and_unpack(radix, count, word, code, length):
    codes = np.random.default_rng(0).integers(radix, size=(length, 2)).astype(np.uint8)
    words = word([packed_row(row, radix, count, np.iinfo(word).bits) for row in codes.T]).T
    grouping = (
        {"bits": radix.bit_length() - 1} if count == 1 else {"radix": radix, "group_size": count}
    )
    options = {"axis": -2, **grouping, **EXACT}
    check_node("Pack", codes, output_type=code, expected=[words], **options)
    for fed in (1, 2):
        check_node("Unpack", words, np.int64(length), fed=fed, expected=[codes], **options)


@pytest.mark.parametrize("name", FORMATS)
def test_every_block_format_on_random_bytes(name):
    block = FORMATS[name]
    shape = [4, 4 * 256]
    x = np.random.default_rng(1).integers(256, size=4096 // block.elements * block.nbytes)
    x, attributes = x.astype(np.uint8), {"format": name, "shape": shape}
    expected = reference("DequantizePacked", x, **attributes)
    check_node("DequantizePacked", x, expected=expected, **attributes, **EXACT)


@pytest.mark.parametrize("name", ["gguf:mxfp4", "gguf:nvfp4"])
def test_every_one_byte_scale(name):
    block = FORMATS[name]
    x = np.arange(256, dtype=np.uint8).repeat(block.nbytes).reshape(256, -1)
    x[:, 4:] = 0x21
    attributes = {"format": name, "shape": [256, block.elements]}
    expected = reference("DequantizePacked", x.ravel(), **attributes)
    check_node("DequantizePacked", x.ravel(), expected=expected, **attributes, **EXACT)


@pytest.mark.parametrize("rows", [0, 2500])
def test_none_or_many_blocks_in_half_precision(rows):
    x = np.random.default_rng(2).integers(64, size=rows * 18).astype(np.uint8)
    attributes = {"format": "gguf:q4_0", "shape": [rows, 32], "output_dtype": 10}
    expected = reference("DequantizePacked", x, **attributes)
    check_node("DequantizePacked", x, expected=expected, **attributes, **EXACT)


@pytest.mark.parametrize(
    ("op", "others", "attributes", "message"),
    [
        ("Pack", (), {}, "either bits"),
        ("Pack", (), {"bits": 2, "radix": 4}, "either bits"),
        ("Pack", (), {"bits": 9}, "from 1 to 8"),
        ("Pack", (), {"radix": 3, "group_size": 2**40}, "below 2"),
        ("Pack", (), {"bits": 8, "output_type": 7}, "u8 or u32"),
        ("Pack", (), {"bits": 2}, "the code 17 is not below 4"),
        ("Unpack", (np.int64(5),), {"bits": 4}, "5 codes take 3 words"),
        ("Unpack", (np.int64(-1),), {"bits": 4}, "must not be negative"),
        ("DequantizePacked", (), {"format": "gguf:q4", "shape": [32]}, "did you mean"),
        ("DequantizePacked", (), {"format": "gguf:q4_0", "shape": [32, 1]}, "multiple of 32"),
        ("DequantizePacked", (), {"format": "gguf:q4_0", "shape": [64]}, "take 36 bytes"),
    ],
)
def test_bad_nodes(op, others, attributes, message):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model(op, np.arange(18, dtype=np.uint8), *others, opset=29, **attributes))
