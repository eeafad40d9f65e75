"""Lets objects show themselves without importing `display/`, which registers the renderers."""

from collections.abc import Callable
from typing import Literal

RENDERERS: dict[Literal["text", "html"], Callable[[object], str]] = {}
"""Filled once, when `irfront` imports `display/`."""


class Displayable:
    """A notebook shows it as HTML."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return RENDERERS["html"](self)


class Result(Displayable):
    """`print` and a notebook show the same description of it, from `display/results.py`."""

    __slots__ = ()

    def __str__(self) -> str:
        return RENDERERS["text"](self)
