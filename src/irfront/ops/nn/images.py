"""Decoding image files."""

import io
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.type_rules.checks import require_dtype, require_rank

__all__ = ["ImageDecoder"]

# Only the formats that ONNX names: pillow hands some others to outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


@frozen
class ImageDecoder(ir.Op):
    """Decodes the bytes of an image file to [height, width, channels].

    It needs the extra `image`. Bytes that cannot be decoded give an image of height and width 0.
    Alpha is dropped, and 16-bit samples keep their upper 8 bits.
    """

    pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"

    @property
    def _channels(self) -> int:
        return 1 if self.pixel_format == "Grayscale" else 3

    def infer(self, encoded_stream: ir.Value) -> ir.TensorType:
        require_dtype(encoded_stream, {ir.UINT8})
        require_rank(encoded_stream, 1)
        return ir.TensorType(
            ir.UINT8, (symbolic.fresh("height"), symbolic.fresh("width"), self._channels)
        )

    def compute(self, encoded_stream: ir.Array) -> ir.Array:
        try:
            from PIL import Image
        except ImportError:
            raise Error("decoding images needs pillow: pip install 'irfront[image]'") from None
        stream = io.BytesIO(encoded_stream.tobytes())
        try:
            image: Image.Image = Image.open(stream, formats=_FORMATS)
            image.load()
            image.info.pop("transparency", None)  # The result has none, which Pillow warns of.
            if image.mode.startswith("I"):
                image = Image.fromarray((np.asarray(image) >> 8).astype(ir.UINT8))
            image = image.convert("L" if self._channels == 1 else "RGB")
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise Error(f"the image is too large to decode: {error}") from None
        except (OSError, ValueError, SyntaxError, EOFError):
            return np.zeros((0, 0, self._channels), ir.UINT8)
        pixels = np.asarray(image).reshape(image.height, image.width, self._channels)
        return pixels[..., ::-1] if self.pixel_format == "BGR" else pixels
