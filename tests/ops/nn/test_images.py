import io
import sys

import numpy as np
import pytest
from PIL import Image

import irfront
from tests.support import check_node, node_model, run

RGBA = np.random.default_rng(0).integers(0, 256, (3, 4, 4), np.uint8)


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return np.frombuffer(file.getvalue(), np.uint8)


def check(stream, expected, **options):
    check_node("ImageDecoder", stream, expected=[expected], lowers=False, **options)


def test_alpha_is_dropped():
    check(encoded(RGBA), RGBA[..., :3])
    check(encoded(RGBA), RGBA[..., 2::-1], pixel_format="BGR")


def test_grey_images_of_8_and_16_bits():
    grey = RGBA[..., :1]
    check(encoded(grey[..., 0]), grey.repeat(3, axis=2))
    check(encoded(grey[..., 0].astype(np.uint16) * 256 + 7), grey, pixel_format="Grayscale")


@pytest.mark.parametrize("stream", [encoded(RGBA)[:60], encoded(RGBA)[:0], encoded(RGBA, "GIF")])
def test_what_cannot_be_decoded_is_empty(stream):
    check(stream, np.zeros((0, 0, 3), np.uint8))


def test_says_how_to_get_pillow(monkeypatch):
    proto, feeds = node_model("ImageDecoder", encoded(RGBA))
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(irfront.Error, match=r"irfront\[image\]"):
        run(proto, feeds)
