"""Cuts absolute paths to the file's name, since what irfront shows is made to be shared.

Exporters leave stack traces and the paths of checkpoints in doc strings and metadata. A path in
prose has no certain end, so in doubt this cuts too much.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from irfront.ir.attributes import Attributes
from irfront.ir.data import TensorData
from irfront.ir.domain import registry
from irfront.ir.dtypes import STRING
from irfront.ir.node import Node

_MAX_NAME = 500
_USUAL_ROOT = (
    r"[\\/]+(?:home|Users|root|mnt|media|Volumes|tmp|var|opt|usr|srv|private|data|scratch|work"
    r"|workspace|content|kaggle|nfs)[\\/]"
)
_USUAL_SUFFIX = (
    r"\.(?:pyc?|ipynb|pth?|ckpt|safetensors|onnx|pb|h5|keras|tflite|bin|np[yz]|pkl|json|ya?ml"
    r"|toml|cfg|txt|csv|log|cc|cpp|cu|h|so|dll|exe|png|jpe?g|wav|zip|gz)"
)
_WEB_ADDRESS = rf"""
    \b(?!(?i:file):) [A-Za-z][\w+.-]{{1,30}} : (?:\\?/){{2}} (?![\\/])
    (?: (?![,;=|](?:{_USUAL_ROOT}|[A-Za-z]:[\\/])) (?:\\/|[^\s"'<>\\]) )++
"""
_PART = r"""[^\s\\/:"'<>|~]{1,40}+"""
_SEPARATOR = r"(?:/|\\(?!n))[\\/]*+"
_END_OF_FILE_NAME = rf"""
    {_USUAL_SUFFIX} (?:[^\w\\/.-]|\.\s|\\n)
    (?!(?<=\ )[^\s\\/]{{1,40}}(?:/|\\(?!n)))  # `net.onnx copy/` is a directory,
    (?!(?<!\\n)(?:(?:{_PART}\ ){{0,4}}{_PART}{_SEPARATOR}){{2}})  # as is `net.onnx old copy/run/`.
"""
_DIRECTORY = rf"""
    (?:
        (?!{_END_OF_FILE_NAME})        # Spaces are allowed, but not after a file's name,
        (?!'[,:)\]}}]|\s')             # nor across the end or start of a quotation.
        [^\\/"<>|\t\r\n]
    )++
    (?<![\s,;:=(\[']) (?<!\s-[IL])     # After one of these, another path begins.
    [\\/]++
"""
_START = r"""
    (?<!\(\?)                                  # `(?i:\b` is a regular expression, not a drive.
    (?: (?<![\w\\/.)}*%])                      # Not within a word, a relative path or a fraction,
      | (?<=\\[nrt]) | (?<=\s-[IL])            # but after an escaped newline or a compiler's flag,
      | (?<=[\u2e80-\ud7ff]) (?=.[A-Za-z:])    # or in a language that has no spaces.
    )
"""
_ROOT = rf"""
    (?: (?i:file): [\\/]++ (?:[A-Za-z][:|][\\/]++)?             # A file URL,
      | (?:\\++[?.]\\++)? (?:[A-Za-z]:|UNC(?=\\)) [\\/]++       # a drive, perhaps in long form,
      | ~[\w.-]*+ /                                             # a home directory,
      | (?:\\?/|\\\\) [\\/]*+ (?!\s) {_DIRECTORY}               # a top directory or a server.
    )
"""
_ADDRESS_OR_DIRECTORIES = re.compile(
    rf"""
    (?P<address> {_WEB_ADDRESS} )
    | (?: {_START} {_ROOT} | (?<![\w\\/.]) {_USUAL_ROOT} ) (?:{_DIRECTORY})*+
    """,
    re.VERBOSE,
)
_WORD = re.compile(rf"""[^\s"'`,;()\[\]<>]{{0,{_MAX_NAME}}}""")
_EXPORTED_NAME = re.compile(rf"(?!{_USUAL_ROOT})(?:/[\w.]+)+/([A-Z]\w*?)(?:_\d+)?(?:_output_\d+)?")
_TWO_LETTERS = re.compile(r"(?<!-)\w\w(?!-)")  # But not those in `[a-zA-Z]`.
_HOMES = re.compile(r"(?:file:)?[\\/]*(?:\w:)?[\\/]+(?:home|Users)[\\/]+")


class PathCutter:
    """Cuts the paths in a text, but not web addresses, nor the names and scopes of `nodes`."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._nodes = nodes

    def __call__(self, text: str) -> str:
        """`text` without the directories of its absolute paths."""
        pieces, position = [], 0
        while found := _ADDRESS_OR_DIRECTORIES.search(text, position):
            pieces.append(text[position : found.start()])
            word, position = _word_at(text, found.start()), found.end()
            if found["address"]:
                pieces.append(found[0])
            elif self._is_name(word):
                pieces.append(word)
                position = found.start() + len(word)
            elif not (last := _word_at(text, position)):
                pieces.append("...")
            elif _HOMES.fullmatch(found[0]) and not re.search(_USUAL_SUFFIX + r"\b", last):
                pieces.append("~")  # The last part is the name of a user, not of a file.
                position += len(last)
        return "".join([*pieces, text[position:]])

    def attribute(self, value: Any) -> Any:
        """An attribute with its paths cut, which has to happen before it is abridged."""
        match value:
            case str():
                # Patterns and labels such as `\d+/\d+/\d+` and `/m/09x0r` name no directory.
                found = _ADDRESS_OR_DIRECTORIES.finditer(value)
                is_path = any(_TWO_LETTERS.search(f[0]) for f in found)
                return self(value) if is_path else value
            case bytes():
                return self.attribute(value.decode("latin-1")).encode("latin-1")
            case tuple() if value and not isinstance(value[0], int | float):
                return tuple(map(self.attribute, value))
            case Attributes():
                return Attributes({name: self.attribute(item) for name, item in value.items()})
            case TensorData() if value.dtype == STRING:
                return np.array([self.attribute(item) for item in value.peek().flat], object)
        return value

    def _is_name(self, word: str) -> bool:
        """Whether the nodes have this name, or it ends in an operator, as PyTorch's names do."""
        exported = _EXPORTED_NAME.fullmatch(word)
        return bool(exported and ("", exported[1]) in registry) or word.rstrip("/") in self._names

    @cached_property
    def _names(self) -> set[str]:
        """The names of the nodes and their values that begin with a slash, and their scopes."""
        names: set[str] = set()
        for node in self._nodes:
            values = filter(None, (*node.inputs, *node.outputs))
            names.update([node.name], node.origin.nodes, (value.name for value in values))
        parts = (name[:_MAX_NAME].split("/") for name in names if name.startswith("/"))
        return {scope for each in parts for scope in accumulate(each, "{}/{}".format) if scope}


def _word_at(text: str, position: int) -> str:
    """The word that begins at `position`, without the punctuation after it."""
    found = _WORD.match(text, position)
    return found[0].rstrip(".:") if found else ""
