"""Turns a file's content into a model, whatever form it is in, or says what is wrong with it."""

import gzip
import io
import re
import zlib
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import ModelProto

from irfront.errors import FileError
from irfront.onnx.files import wire
from irfront.onnx.files.text_forms import leading_text, parse_text
from irfront.onnx.limits import GZIP_ALLOWANCE, MAX_GZIP_RATIO, MAX_PROTOBUF_BYTES

HEAD_BYTES = 1024
"""How much of a file's start is enough to tell what it is."""

_ONNX = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_EXPORT_TORCH = "load it in PyTorch and export it with torch.onnx.export"
_UNPACK = "unpack it and load the model inside"
_FAILED_DOWNLOADS = {
    rb"version https://git-lfs": (
        "a Git LFS pointer; fetch the real file with `git lfs pull`, or download it directly"
    ),
    rb"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|!--|(html|head|body|meta|script|title)[\s>])": (
        "an HTML page; download the raw file, not the page that shows it "
        "(on Hugging Face, the address with /resolve/ in place of /blob/)"
    ),
}
_OTHER_FORMATS = {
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
_GZIP_MAGIC = b"\x1f\x8b"
_FETCH_AGAIN = "download or export it again"


def decompressed(stream: BinaryIO, label: str) -> BinaryIO:
    """The content of `stream` if that is a gzip file, else `stream` itself."""
    if not _head(stream).startswith(_GZIP_MAGIC):
        return stream
    content = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as archive:
            while chunk := archive.read(2**20):
                content.write(chunk)
                limit = min(GZIP_ALLOWANCE + MAX_GZIP_RATIO * stream.tell(), MAX_PROTOBUF_BYTES)
                if content.tell() > limit:
                    raise FileError(
                        f"{label} expands past the limit for gzip, which is {MAX_GZIP_RATIO} times "
                        "its size and 2 GiB at most; if you trust it, unpack it with gunzip"
                    )
    except EOFError:
        raise FileError(f"{label} is a truncated gzip file; {_FETCH_AGAIN}") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FileError(f"{label} is a damaged gzip file ({error}); {_FETCH_AGAIN}") from None
    return content


def parse(stream: BinaryIO, label: str) -> tuple[ModelProto, dict[bytes, wire.Field]]:
    """The model without its large weights, and where those lie; see `wire.skip_weights`."""
    head = _head(stream)
    if not head:
        raise FileError(f"{label} is empty; {_FETCH_AGAIN}")
    if head.startswith(_GZIP_MAGIC):
        raise FileError(f"{label} was compressed with gzip twice; unpack it with gunzip")
    if kind := _identify(head):
        raise FileError(f"{label} is not an ONNX model: it is {kind}")
    if stream.seek(0, io.SEEK_END) > MAX_PROTOBUF_BYTES and not starts_like_onnx(head):
        raise _not_a_model(label)

    skipped: dict[bytes, wire.Field] = {}
    if leading_text(head):
        stream.seek(0)
        model = parse_text(stream.read(), label)
    else:
        try:
            serialized, skipped = wire.skip_weights(stream)
            model = ModelProto.FromString(serialized)
        except DecodeError:
            raise _diagnose(stream, label) from None
    if part := missing_part(model):
        raise FileError(
            f"{label} has no {part}, so it is truncated or is not an ONNX model; {_FETCH_AGAIN}"
        )
    return model, skipped


def missing_part(model: ModelProto) -> str | None:
    """A required field that `model` lacks. Protobuf accepts a file cut off between two fields."""
    if not model.HasField("graph"):
        return "graph"
    # Opsets came with IR version 3.
    if not model.opset_import and model.ir_version not in (1, 2):
        return "opset_import"
    return None


def starts_like_onnx(head: bytes) -> bool:
    """Whether `head` starts as binary models do: with an IR version, then another field."""
    return _ONNX.match(head) is not None


def identify_failed_download(head: bytes) -> str | None:
    """What a file is and how to get the real one, if it is a Git LFS pointer or a web page."""
    return _first_match(_FAILED_DOWNLOADS, leading_text(head).encode())


def _identify(head: bytes) -> str | None:
    """What a file is and what to do about it, if people often mistake such files for models."""
    if starts_like_onnx(head):
        return None
    return _first_match(_OTHER_FORMATS, head) or identify_failed_download(head)


def _first_match(kinds: dict[bytes, str], head: bytes) -> str | None:
    return next((kind for start, kind in kinds.items() if re.match(start, head, re.DOTALL)), None)


def _head(stream: BinaryIO) -> bytes:
    stream.seek(0)
    head = stream.read(HEAD_BYTES)
    stream.seek(0)
    return head


def _diagnose(stream: BinaryIO, label: str) -> FileError:
    """Why protobuf could not parse `stream`."""
    head = _head(stream)
    if len(head) > 2 and not starts_like_onnx(head):
        return _not_a_model(label)
    size = stream.seek(0, io.SEEK_END)
    try:
        # A real model has few top-level fields, so the scan may stop early.
        for _ in zip(range(100_000), wire.fields(stream, 0, size), strict=False):
            pass
    except wire.TruncatedError as cut:
        return FileError(
            f"{label} is truncated: it has {size:,} bytes of at least {cut.end:,}; {_FETCH_AGAIN}"
        )
    except DecodeError:
        pass
    return FileError(
        f"{label} starts as an ONNX model but is damaged further on, as happens when a binary "
        f"file is copied as text or a download is left unfinished; {_FETCH_AGAIN}. "
        "Protobuf also refuses subgraphs that are nested too deeply, from about 30 levels on"
    )


def _not_a_model(label: str) -> FileError:
    return FileError(
        f"{label} is not an ONNX model, or its start is damaged; if it holds external data, "
        f"load the model that goes with it, or else {_FETCH_AGAIN}"
    )
