"""Recognises the files that people mistake for ONNX models, and says what to do instead."""

import re

from irfront.onnx.files.text_forms import leading_text

HEAD_BYTES = 1024
"""How much of a file's start is enough to tell what it is."""

_ONNX = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_EXPORT_TORCH = "load it in PyTorch and export it with torch.onnx.export"
_UNPACK = "unpack it and load the model inside"
_DOWNLOADS = {
    rb"version https://git-lfs": (
        "a Git LFS pointer; fetch the real file with `git lfs pull`, or download it directly"
    ),
    rb"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|!--|(html|head|body|meta|script|title)[\s>])": (
        "an HTML page; download the raw file, not the page that shows it "
        "(on Hugging Face, the address with /resolve/ in place of /blob/)"
    ),
}
_FORMATS = {
    rb"PK\x03\x04.*(data\.pkl|/data/|/\.data/)": f"a PyTorch checkpoint; {_EXPORT_TORCH}",
    rb"PK\x03\x04": f"a zip archive; {_UNPACK}, or, for a PyTorch checkpoint, {_EXPORT_TORCH}",
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF": f"a PyTorch checkpoint; {_EXPORT_TORCH}",
    rb"\x80[\x02-\x05]": (
        "a Python pickle, such as a PyTorch checkpoint or a scikit-learn model; "
        "export it with torch.onnx.export or skl2onnx"
    ),
    rb".{4}\0{4}\{\s*[\"}]": (
        "a safetensors file, which has weights but no graph; "
        "export the model that uses them with torch.onnx.export or `optimum-cli export onnx`"
    ),
    rb".{4}TFL3": "a TFLite model; convert it with `python -m tf2onnx.convert --tflite`",
    rb".{4}ORTM": "in ONNX Runtime's own ORT format; load the .onnx file that it was made from",
    rb"GGUF": "a GGUF file; export the original model with `optimum-cli export onnx`",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; convert it with tf2onnx",
    rb"\x93NUMPY": "a NumPy array; check the path",
    rb".{257}ustar": f"a tar archive; {_UNPACK}",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": f"compressed, but not by gzip; {_UNPACK}",
}


def starts_like_onnx(head: bytes) -> bool:
    """Whether `head` starts as binary models do: with an IR version, then another field."""
    return _ONNX.match(head) is not None


def identify(head: bytes) -> str | None:
    """What a file that starts with `head` is and what to do about it, if it is a known mistake."""
    if starts_like_onnx(head):
        return None
    return _first_match(_FORMATS, head) or identify_failed_download(head)


def identify_failed_download(head: bytes) -> str | None:
    """Like `identify`, for what is left in place of any large file that was not really fetched."""
    return _first_match(_DOWNLOADS, leading_text(head).encode())


def _first_match(kinds: dict[bytes, str], head: bytes) -> str | None:
    return next((kind for start, kind in kinds.items() if re.match(start, head, re.DOTALL)), None)
