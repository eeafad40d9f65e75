"""Models written as text: ONNX's own syntax, textproto and JSON."""

import io
import json
import re

import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto

from irfront.errors import FileError, printable
from irfront.onnx.limits import MAX_PROTOBUF_DEPTH
from irfront.onnx.protos.strings import as_text
from irfront.onnx.versions import NEWER_ONNX, ONNX_IS_OLDER

_COMMENT = r"#[^\r\n]*"
_PREAMBLE = re.compile(rf"(?:\s|{_COMMENT})*+")
_TEXTPROTO = re.compile(rf"(?:{'|'.join(ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{<]")
_ONNX_TEXT = re.compile(r'<\s*(?:#|\w+\s*:|>)|(?:\w+|"[^"\n]*")\s*\(')
_STRING_OR_COMMENT = re.compile(rf'("(?:[^"\\]|\\[\s\S])*+"?)|{_COMMENT}')
_TEXTPROTO_STRING_OR_COMMENT = re.compile(rf"""(["'])(?:(?!\1)[^\\\r\n]|\\.)*+\1?|{_COMMENT}""")
_LONGEST_DETAIL = 300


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
    """The parsers are recursive, and one in C++ that runs out of stack ends the process."""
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
