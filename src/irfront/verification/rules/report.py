"""The result of `verify_rule`."""

from contextlib import suppress

import numpy as np
from attrs import frozen

from irfront.errors import Error, printable, quote
from irfront.onnx.exporter.exporter import to_onnx
from irfront.onnx.files.text_forms import serialize
from irfront.verification.report import Report
from irfront.verification.reproducer import Reproducer

_MAX_SHOWN_FEED, _MAX_SHOWN_CONSTANTS = 32, 4096


@frozen(eq=False, repr=False)
class RuleReproducer(Reproducer):
    """The smallest graph found that a rule breaks. It prints as ONNX text."""

    @property
    def text(self) -> str:
        """The graph in ONNX's text syntax. `load(text.encode())` reads it."""
        model = to_onnx(self.graph, for_onnxruntime=False)
        model.graph.ClearField("value_info")
        return serialize(model, "onnxtxt").decode()

    def __str__(self) -> str:
        listing = str(self.graph)
        if sum(v.data.size for v in self.graph.constants if v.data) <= _MAX_SHOWN_CONSTANTS:
            with suppress(Error):  # The syntax cannot express every graph.
                listing = self.text
        lines = [printable(line) for line in listing.splitlines()]
        for name, feed in self.feeds.items():
            if isinstance(feed, np.ndarray) and feed.size <= _MAX_SHOWN_FEED:
                elements = np.array2string(feed, separator=", ", floatmode="unique").split()
                lines.append(printable(f"# {name} = {' '.join(elements)}"))
        if self.private:
            names = ", ".join(map(quote, self.private))
            lines.append(f"# Your own numbers are in {names}: seeded ones did not show the fault")
        return "\n  ".join(["The smallest graph that it breaks:", *lines])


@frozen(repr=False, kw_only=True)
class RuleReport(Report):
    """True if a rule fired and broke no graph. The fields of `Report` describe a broken one."""

    variants: int
    """How many graphs the rule was applied to, counting the examples."""
    fired: int
    """How many of those it changed, or failed on."""

    @property
    def summary(self) -> str:
        """The verdict in one line."""
        counts = f"fired in {self.fired:,} of {self.variants:,} variant{'s' * (self.variants != 1)}"
        if self.inconclusive:
            return f"The check is inconclusive: the rule {counts}"
        return f"The rule {counts}, and broke {'none' if self else 'one'}"
