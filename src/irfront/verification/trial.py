"""One set of feeds, with what the judge has to know about it."""

from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from irfront.errors import RunError, quote
from irfront.ir.dtypes import dtype_name, is_integer, widen
from irfront.ir.graph import Graph
from irfront.ir.node import Value
from irfront.ir.types import TensorType
from irfront.verification.budget import Budget
from irfront.verification.comparison import fits, is_conversion, is_inexact
from irfront.verification.runs import Evaluator, Feeds, Observer, Run

_LARGE = 1e4


@frozen
class Trial:
    """Feeds to run graphs on. `Trial(feeds)` stands for those of a user."""

    feeds: Feeds
    seed: int = 0
    """For random operators."""
    is_generated: bool = False
    is_extreme: bool = False
    """Whether the numbers were chosen to be hard, and are unlike those of ordinary use."""
    limit: float = np.inf
    """The cost at which a run is given up."""
    budget: Budget = field(factory=Budget, eq=False)
    """What each run is charged to."""

    def start(
        self, graph: Graph, *, evaluate: Evaluator | None = None, observe: Observer | None = None
    ) -> Run:
        """A run of `graph` on the feeds, before its first node."""
        feeds, seed, budget, limit = self.feeds, self.seed, self.budget, self.limit
        return Run(graph, feeds, seed, budget, limit=limit, evaluate=evaluate, observe=observe)

    def adapted_to(self, graph: Graph) -> "Trial":
        """This trial for a graph that may have fewer inputs, and take them in other types."""
        fed = (value for value in graph.inputs if value.name in self.feeds)
        return evolve(self, feeds={value.name: _converted(value, self.feeds) for value in fed})

    @property
    def is_finite(self) -> bool:
        """Whether no feed holds NaN or infinity."""
        return not any(map(_is_nonfinite, self.feeds.values()))

    def made_finite(self) -> "Trial":
        """This trial with numbers in place of NaN and infinity."""
        finite = {
            name: np.nan_to_num(widen(x), nan=0.5, posinf=_LARGE, neginf=-_LARGE).astype(x.dtype)
            for name, x in self.feeds.items()
            if _is_nonfinite(x)
        }
        return evolve(self, feeds={**self.feeds, **finite})


def _converted(value: Value, feeds: Feeds) -> Any:
    feed = feeds[value.name]
    if not (isinstance(feed, np.ndarray) and isinstance(value.type, TensorType)):
        return feed
    if not is_conversion(feed.dtype, value.dtype):
        return feed
    if is_integer(value.dtype) and not fits(feed, value.dtype):
        raise RunError(f"the feed for {quote(value.name)} does not fit {dtype_name(value.dtype)}")
    with np.errstate(over="ignore"):
        return feed.astype(value.dtype)


def _is_nonfinite(feed: Any) -> bool:
    return is_inexact(feed) and not np.isfinite(feed).all()
