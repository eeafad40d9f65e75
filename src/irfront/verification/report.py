"""What `verify` found."""

from collections.abc import Mapping

from attrs import frozen

from irfront.errors import printable
from irfront.verification.blame import Departure


@frozen(repr=False, kw_only=True)
class Report:
    """True if the results agree. Its text says how closely, or else where they part."""

    trials: tuple[Mapping[str, int], ...]
    """The sizes of the symbols in each run. If the results differ, they do so in the last."""
    error: float
    """The largest absolute error in any output, or in an input of a discontinuous operator."""
    problems: tuple[str, ...] = ()
    """What is wrong with each output that differs, or why the second graph could not run."""
    departure: Departure | None = None
    """The first value that is wrong, with the nodes and rules that it comes from."""
    notes: tuple[str, ...] = ()
    """Why the check proves less than it may seem to."""

    def __bool__(self) -> bool:
        return not self.problems

    @property
    def summary(self) -> str:
        """The verdict in one line."""
        if self:
            runs = f"{len(self.trials)} runs" if len(self.trials) > 1 else "1 run"
            closeness = f"largest error {self.error:.3g}" if self.error else "exactly"
            return f"The results agree in {runs} ({closeness})"
        sizes = _format_sizes(self.trials[-1]) if self.trials else ""
        return f"The results differ{f' at {sizes}' if sizes else ''}"

    def __str__(self) -> str:
        details = self.problems or dict.fromkeys(f"at {_format_sizes(s)}" for s in self.trials if s)
        lines = [self.summary, *(f"  {detail}" for detail in details)]
        if self.departure is not None:
            lines.append(str(self.departure))
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        from irfront.display.result_html import report_html

        return report_html(self)

    def __repr__(self) -> str:
        cause = f"; first {self.departure.origin}"[:200] if self.departure else ""
        return f"<Report: {self.summary[:200]}{cause}>"


def _format_sizes(sizes: Mapping[str, int]) -> str:
    return printable(", ".join(f"{symbol}={size}" for symbol, size in sizes.items()))
