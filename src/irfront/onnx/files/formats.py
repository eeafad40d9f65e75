"""Turns a file's content into a model, whatever form it is in, or says what is wrong with it."""

import gzip
import io
import zlib
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import ModelProto

from irfront.errors import FileError
from irfront.onnx.files import wire, wrong_files
from irfront.onnx.files.text_forms import leading_text, parse_text
from irfront.onnx.limits import GZIP_ALLOWANCE, MAX_GZIP_RATIO, MAX_PROTOBUF_BYTES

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
    """The model in `stream`, and the weights that `wire.lift_weights` has left there."""
    head = _head(stream)
    if not head:
        raise FileError(f"{label} is empty; {_FETCH_AGAIN}")
    if head.startswith(_GZIP_MAGIC):
        raise FileError(f"{label} was compressed with gzip twice; unpack it with gunzip")
    if kind := wrong_files.identify(head):
        raise FileError(f"{label} is not an ONNX model: it is {kind}")
    if stream.seek(0, io.SEEK_END) > MAX_PROTOBUF_BYTES and not wrong_files.starts_like_onnx(head):
        raise _not_a_model(label)

    lifted: dict[bytes, wire.Field] = {}
    if leading_text(head):
        stream.seek(0)
        model = parse_text(stream.read(), label)
    else:
        try:
            serialized, lifted = wire.lift_weights(stream)
            model = ModelProto.FromString(serialized)
        except DecodeError:
            raise _diagnose(stream, label) from None
    if part := missing_part(model):
        raise FileError(
            f"{label} has no {part}, so it is truncated or is not an ONNX model; {_FETCH_AGAIN}"
        )
    return model, lifted


def missing_part(model: ModelProto) -> str | None:
    """What a model lacks. Protobuf itself cannot tell when a file ends between two fields."""
    if not model.HasField("graph"):
        return "graph"
    # Opsets came with IR version 3.
    if not model.opset_import and model.ir_version not in (1, 2):
        return "opset_import"
    return None


def _head(stream: BinaryIO) -> bytes:
    stream.seek(0)
    head = stream.read(wrong_files.HEAD_BYTES)
    stream.seek(0)
    return head


def _diagnose(stream: BinaryIO, label: str) -> FileError:
    """Why protobuf could not parse `stream`."""
    head = _head(stream)
    if len(head) > 2 and not wrong_files.starts_like_onnx(head):
        return _not_a_model(label)
    size = stream.seek(0, io.SEEK_END)
    try:
        # A model has few fields of its own, so there is no need to follow an endless run of them.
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
