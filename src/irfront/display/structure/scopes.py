"""The name scopes that exporters give to nodes."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

from irfront.display.paths import PathCutter
from irfront.display.structure.size_nodes import computes_sizes
from irfront.ir.node import Node

NameScope: TypeAlias = tuple[str, ...]

_MAX_DEPTH = 32
_NO_MODULE = "_empty_nn_module_stack"
"""How the name begins that PyTorch gives to the module of a node that is in none."""


def scopes_of(nodes: Sequence[Node]) -> dict[Node, NameScope]:
    """The scope of each node, outermost part first. `nodes` are in depth-first order.

    Exporters and optimisers state none for some nodes in the midst of a module. A stretch of
    those takes the scope that the nodes before and after it share.
    """
    scopes = {node: _stated_scope(node) for node in nodes}
    before: NameScope = ()
    stretch: list[Node] = []
    for node in nodes:
        if not scopes[node]:
            stretch.append(node)
        elif not computes_sizes(node):
            scopes |= dict.fromkeys(stretch, common_scope([before, scopes[node]]))
            before, stretch = scopes[node], []
    return scopes


def _stated_scope(node: Node) -> NameScope:
    properties = dict(node.origin.properties)
    if "namespace" in properties:
        modules = PathCutter([node])(properties["namespace"]).split("/")
        path = _relative(module.partition(": ")[0] for module in modules)
    elif "pkg.torch.onnx.name_scopes" in properties:
        listed = PathCutter([node])(properties["pkg.torch.onnx.name_scopes"])
        path = _relative(re.findall(r"'([^']*)'", listed))
    else:
        # A rule may extend the name of the node that it replaces, which opens no scope.
        path = (node.origin.nodes or (node.name,))[0].split("/")
    parts = (part for part in path[:-1] if part and not part.startswith(_NO_MODULE))
    return tuple(parts)[:_MAX_DEPTH]


def _relative(modules: Iterable[str]) -> list[str]:
    """`model`, `model.h.0` as `model`, `h.0`."""
    return [inner.removeprefix(f"{outer}.") for outer, inner in pairwise(["", *modules])]


def common_scope(scopes: Iterable[NameScope]) -> NameScope:
    """The innermost scope that holds all of `scopes`."""
    distinct = set(scopes)
    low, high = min(distinct, default=()), max(distinct, default=())
    differing = (k for k, (a, b) in enumerate(zip(low, high, strict=False)) if a != b)
    return low[: next(differing, len(low))]


def scope_name(scope: NameScope) -> str:
    """A scope as users write it."""
    return "".join(f"/{part}" for part in scope)
