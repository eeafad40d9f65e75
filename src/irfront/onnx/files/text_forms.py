"""Reads and writes models as text: ONNX's own syntax, textproto and JSON."""

import io
import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnx.serialization
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

from irfront.errors import Error, ExportError, FileError, ModelWarning, printable
from irfront.onnx.limits import MAX_PROTOBUF_DEPTH
from irfront.onnx.protos.strings import as_text, messages_in
from irfront.onnx.protos.tensors import decode_tensor
from irfront.onnx.versions import NEWER_ONNX, ONNX_IS_OLDER

_COMMENT = r"#[^\r\n]*"
_PREAMBLE = re.compile(rf"(?:\s|{_COMMENT})*+")
_TEXTPROTO = re.compile(rf"(?:{'|'.join(ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{<]")
_ONNX_TEXT = re.compile(r'<\s*(?:#|\w+\s*:|>)|(?:\w+|"[^"\n]*")\s*\(')
_STRING_OR_COMMENT = re.compile(rf'("(?:[^"\\]|\\[\s\S])*+"?)|{_COMMENT}')
_TEXTPROTO_STRING_OR_COMMENT = re.compile(rf"""(["'])(?:(?!\1)[^\\\r\n]|\\.)*+\1?|{_COMMENT}""")
_LONGEST_DETAIL = 300
_NOTES = ("doc_string", "metadata_props", "denotation", "quantization_annotation")
"""The fields that ONNX's own syntax has no place for within a graph."""


def leading_text(head: bytes) -> str:
    """The start of a file as text, or "" if the file is binary."""
    text = head.decode(json.detect_encoding(head), errors="replace")
    return text if text[:1].isascii() and all(c >= " " or c.isspace() for c in text[:64]) else ""


def parse_text(content: bytes, label: str) -> ModelProto:
    """The model in any of the text forms. `label` names the file in errors."""
    try:
        # Line ends are not translated, since ONNX's printer writes them into strings as they are.
        text = io.TextIOWrapper(
            io.BytesIO(content), json.detect_encoding(content), newline=""
        ).read()
    except UnicodeDecodeError as error:
        raise FileError(
            f"{label} starts as text, but byte {error.start:,} is not {error.encoding.upper()}; "
            "if it is a model in a text form, save it as UTF-8"
        ) from None
    start = match.end() if (match := _PREAMBLE.match(text)) else 0
    if start == len(text):
        raise FileError(f"{label} is empty but for blanks or comments; export the model again")
    try:
        if text.startswith("{", start):
            return _parse_json(text, label)
        if _TEXTPROTO.match(text, start):
            return _parse_textproto(text, label)
        if _ONNX_TEXT.match(text, start):
            return _parse_onnx_text(text, label)
    except (RecursionError, DecodeError):
        raise _too_deep(label) from None
    raise FileError(
        f"{label} is not an ONNX model but text that starts with "
        f"{text[start : start + 60].splitlines()[0]!r}; check the path, or download the model again"
    )


def has_comments(content: bytes) -> bool:
    """Whether a model in a text form has comments, which parsing discards."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    return any(match[0].startswith("#") for match in _STRING_OR_COMMENT.finditer(text))


def form_of(path: Path) -> str | None:
    """onnx's name for the text form that the suffix of `path` asks for, if any."""
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if form == "protobuf" else form


def loses_notes(model: ModelProto, form: str | None) -> bool:
    """Whether the graph has doc strings, metadata or annotations that `form` cannot hold."""
    parts = messages_in(model.graph) if form == "onnxtxt" else ()
    return any(getattr(part, field, None) for part in parts for field in _NOTES)


def serialize(model: ModelProto, form: str) -> bytes:
    """`model` as onnx writes it in a text form. Raises unless that reads back as the same model."""
    # The printer leaves out some tensors, and older ones round floats.
    try:
        content: bytes = onnx.serialization.registry.get(form).serialize_proto(model)
        is_exact = _comparable(parse_text(content, "it")) == _comparable(model)
    except (Error, ValueError):
        is_exact = False
    if not is_exact:
        raise ExportError(
            f"onnx cannot write this model as {form} so that it reads back the same; "
            "save it as .onnx, or in another text form"
        )
    if loses_notes(model, form):
        warnings.warn(
            "ONNX's text syntax leaves out the graph's doc strings, metadata and annotations",
            ModelWarning,
            stacklevel=7,
        )
    return content


def _comparable(item: Any) -> Any:
    """A message as plain data, without notes, and the same however its tensors are stored."""
    if isinstance(item, TensorProto) and not item.external_data:
        array = decode_tensor(item)
        if array.dtype.kind == "f" and array.itemsize > 2:  # Text has only one NaN.
            array = np.where(np.isnan(array), np.nan, array)
        content = array.tolist() if array.dtype == object else array.tobytes()
        return item.name, item.data_type, array.shape, content
    if isinstance(item, Message):
        fields = ((field.name, value) for field, value in item.ListFields() if value != "")
        return {name: _comparable(value) for name, value in fields if name not in _NOTES}
    if isinstance(item, str | bytes | int | float):
        return repr(item)
    return list(map(_comparable, item))


def _parse_json(text: str, label: str) -> ModelProto:
    try:
        document = json.loads(text)
    except ValueError as error:
        raise _syntax_error(label, "JSON", error) from None
    if "graph" not in document:
        raise FileError(
            f'{label} is JSON without a "graph", so not an ONNX model; '
            "if it is a model's configuration, load the .onnx file that goes with it"
        )
    try:
        return json_format.Parse(text, ModelProto(), max_recursion_depth=MAX_PROTOBUF_DEPTH)
    except json_format.ParseError as error:
        raise _syntax_error(label, "ONNX JSON", error) from None


def _parse_textproto(text: str, label: str) -> ModelProto:
    _check_nesting(_TEXTPROTO_STRING_OR_COMMENT.sub("", text), "{<", "}>", label)
    try:
        return text_format.Parse(io.StringIO(text, newline=None).read(), ModelProto())
    # Protobuf only warns of a bad escape, but the user's filters may make that an exception.
    except (text_format.ParseError, DeprecationWarning) as error:
        raise _syntax_error(label, "ONNX textproto", error) from None


def _parse_onnx_text(text: str, label: str) -> ModelProto:
    _check_nesting(_STRING_OR_COMMENT.sub("", text), "({", ")}", label)
    try:
        # Comments are removed, since the parser ends them at line feeds only.
        return onnx.parser.parse_model(_STRING_OR_COMMENT.sub(r"\1", text))
    except (onnx.parser.ParseError, UnicodeDecodeError) as error:
        # An older parser lacks the newer element types, and names in quotes.
        other_cause = f", or needs {NEWER_ONNX}" if ONNX_IS_OLDER else ""
        raise _syntax_error(label, f"ONNX text{other_cause}", error) from None


def _check_nesting(code: str, opening: str, closing: str, label: str) -> None:
    """Refuse deep nesting before parsing: a stack overflow in the C++ parser ends the process."""
    depth = 0
    for bracket in re.findall(f"[{opening}{closing}]", code):
        depth = max(0, depth + (1 if bracket in opening else -1))
        if depth > MAX_PROTOBUF_DEPTH:
            raise _too_deep(label)


def _too_deep(label: str) -> FileError:
    return FileError(
        f"{label} is nested too deeply: the limit is {MAX_PROTOBUF_DEPTH} levels of protobuf "
        "messages, or about 30 subgraphs inside each other"
    )


def _syntax_error(label: str, form: str, error: Exception) -> FileError:
    reason = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error)
    detail = " ".join(as_text(reason).split())
    if len(detail) > _LONGEST_DETAIL:
        detail = f"{detail[: _LONGEST_DETAIL // 2]} ... {detail[-_LONGEST_DETAIL // 2 :]}"
    return FileError(f"{label} is truncated or is not valid {form}: {printable(detail)}")
