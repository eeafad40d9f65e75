"""The figures of a benchmark, as Markdown."""

from collections.abc import Collection, Sequence
from statistics import geometric_mean

from attrs import frozen

from benchmarks.measuring import Timing


@frozen
class Target:
    """A ratio that should not exceed a limit. It is `None` if there is nothing to compare with."""

    work: str
    ratio: float | None
    limit: float
    is_correct: bool = True

    @property
    def verdict(self) -> str:
        """Whether it holds, in a word."""
        if not self.is_correct:
            return "wrong result"
        if self.ratio is None:
            return "not measured"
        return "yes" if self.ratio <= self.limit else "no"


@frozen
class Section:
    """A table of measurements, and the targets that they decide."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    targets: Sequence[Target] = ()

    def __str__(self) -> str:
        rule = ["---", *["--:"] * (len(self.columns) - 1)]
        lines = (f"| {' | '.join(row)} |" for row in (self.columns, rule, *self.rows))
        return "\n".join([f"### {self.title}", "", *lines])


def summary(targets: Sequence[Target]) -> Section:
    """One row for each target."""
    rows = [[t.work, times(t.ratio), f"{t.limit:g}x", t.verdict] for t in targets]
    return Section("Targets", ["Work", "Measured", "At most", "Holds"], rows)


def mean(ratios: Collection[float]) -> float | None:
    """The geometric mean, if there are any ratios."""
    return geometric_mean(ratios) if ratios else None


def times(ratio: float | None) -> str:
    """A ratio, as a cell."""
    return "-" if ratio is None else f"{ratio:.2f}x"


def milliseconds(timing: Timing | None) -> str:
    """A time, as a cell."""
    if timing is None:
        return "failed"
    count = timing.seconds * 1000
    return f"{count:,.0f} ms" if count >= 100 else f"{count:#.3g} ms"


def megabytes(size: int) -> str:
    """A number of bytes, as a cell."""
    return f"{size / 1e6:,.0f} MB"


def yes_or_no(answer: bool) -> str:
    """A truth value, as a cell."""
    return "yes" if answer else "no"
