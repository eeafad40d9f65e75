"""Models written as text: ONNX's own syntax, textproto and JSON."""

import codecs
import json
import re

import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto

from irfront.errors import FileError, printable
from irfront.onnx.limits import MAX_PROTOBUF_DEPTH

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNMARKED = {
    re.compile(rb"(?:[\t\n\r -~]\0){2}"): "utf-16-le",
    re.compile(rb"(?:\0[\t\n\r -~]){2}"): "utf-16-be",
    re.compile(rb"[\t\n\r -~][^\0-\x08\x0e-\x1f]{0,63}+(?:\Z|(?<=[\s\S]{64}))"): "utf-8",
}
_PREAMBLE = re.compile(r"(?:\s|#.*)*+")
_TEXTPROTO = re.compile(rf"(?:{'|'.join(ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{<]")
_ONNX_TEXT = re.compile(r'<\s*(?:#|\w+\s*:|>)|(?:\w+|"[^"\n]*")\s*\(')
_BRACKET = re.compile(r'"(?:[^"\\]|\\[\s\S])*+"?|#.*|([({])|([)}])')
_LONGEST_DETAIL = 300


def text_encoding(head: bytes) -> str | None:
    """The encoding of a file that starts with `head`, or `None` if it is not text."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    return next((name for pattern, name in _UNMARKED.items() if pattern.match(head)), None)


def parse_text(content: bytes, encoding: str, label: str) -> ModelProto:
    """The model in any of the text forms. `label` names the file in errors."""
    try:
        text = _with_unix_newlines(content.decode(encoding))
    except UnicodeDecodeError as error:
        raise FileError(
            f"{label} starts as text, but byte {error.start:,} is not {error.encoding.upper()}; "
            "if it is a model in a text form, save it as UTF-8"
        ) from None
    start = match.end() if (match := _PREAMBLE.match(text)) else 0
    if start == len(text):
        raise FileError(f"{label} is empty but for blanks or comments; export the model again")
    if text.startswith("{", start):
        return _parse_json(text, label)
    if _TEXTPROTO.match(text, start):
        return _parse_textproto(text, label)
    if _ONNX_TEXT.match(text, start):
        return _parse_onnx_text(text, label)
    first_line = text[start : start + 60].partition("\n")[0]
    raise FileError(
        f"{label} is not an ONNX model but text that starts with {first_line!r}; "
        "check the path, or download the model again"
    )


def _with_unix_newlines(text: str) -> str:
    """A file with any bare line feed keeps its carriage returns, which may be inside strings."""
    if "\n" not in text:
        return text.replace("\r", "\n")
    return text.replace("\r\n", "\n") if text.count("\r\n") == text.count("\n") else text


def _parse_json(text: str, label: str) -> ModelProto:
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep(label) from None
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
    try:
        return text_format.Parse(text, ModelProto(), max_recursion_depth=MAX_PROTOBUF_DEPTH)
    # Protobuf only warns of a bad escape, but the user's filters may make that an exception.
    except (text_format.ParseError, DeprecationWarning) as error:
        raise _syntax_error(label, "ONNX textproto", error) from None


def _parse_onnx_text(text: str, label: str) -> ModelProto:
    # The parser is C++ and recursive, so running out of stack would end the process.
    depth = 0
    for bracket in _BRACKET.finditer(text):
        depth = max(0, depth + bool(bracket[1]) - bool(bracket[2]))
        if depth > MAX_PROTOBUF_DEPTH:
            raise too_deep(label)
    try:
        return onnx.parser.parse_model(text)
    except DecodeError:
        raise too_deep(label) from None
    except (onnx.parser.ParseError, UnicodeDecodeError) as error:
        raise _syntax_error(label, "ONNX text", error) from None


def too_deep(label: str) -> FileError:
    """The error for a file that nests past protobuf's limit."""
    return FileError(
        f"{label} is nested too deeply: the limit is {MAX_PROTOBUF_DEPTH} levels of protobuf "
        "messages, or about 30 subgraphs inside each other"
    )


def _syntax_error(label: str, form: str, error: Exception) -> FileError:
    reason = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error)
    if isinstance(reason, bytes):
        reason = reason.decode(errors="replace")
    if "too deep" in reason:
        return too_deep(label)
    detail = " ".join(reason.split())
    if len(detail) > _LONGEST_DETAIL:
        detail = f"{detail[: _LONGEST_DETAIL // 2]} ... {detail[-_LONGEST_DETAIL // 2 :]}"
    return FileError(f"{label} is truncated or is not valid {form}: {printable(detail)}")
