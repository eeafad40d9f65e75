"""Lets pickle and deepcopy take a node of a deep graph without recursing along its edges."""

import threading
import weakref
from typing import Any

_current = threading.local()


class Pickling:
    """The nodes that one pickler has met. Its memo holds this object, so both end together."""

    def __init__(self) -> None:
        self.met: set[Any] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def ancestors_first(node: Any) -> tuple[Pickling, list[Any]]:
    """What to store ahead of `node`: its ancestors that are new, each after its own."""
    pickling = _current.pickling() if hasattr(_current, "pickling") else None
    if pickling is None:
        pickling = Pickling()
        _current.pickling = weakref.ref(pickling)
    pickling.met.add(node)
    ordered, path = [], [(node, iter(node.inputs))]
    while path:
        producers = (value.producer for value in path[-1][1] if value and value.producer)
        new = next((producer for producer in producers if producer not in pickling.met), None)
        if new is None:
            ordered.append(path.pop()[0])
        else:
            pickling.met.add(new)
            path.append((new, iter(new.inputs)))
    return pickling, ordered[:-1]
