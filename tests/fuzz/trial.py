"""Takes one mutant through the library, and notes each promise that is broken."""

import math
import pickle
import re
import signal
import traceback
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import onnx
from attrs import frozen

import irfront
from irfront.ir.types import sizes_in
from irfront.ops.opaque import InvalidBranch, Opaque
from irfront.symbolic.dims import evaluate, symbols_of
from tests.support import check_model

SECONDS = 5
"""The processor time that one step may take."""
MEMORY = 256 * 2**20
"""How much one step may add to the memory in use, unless it runs the graph."""
MOST_ELEMENTS = 2**16
PASSES = {
    "simplify": irfront.simplify,
    "fuse": irfront.fuse,
    "lower": lambda graph: irfront.lower(graph, keep=irfront.CORE),
}


@frozen
class Fault:
    kind: str
    """The same for faults that probably have one cause."""
    detail: str


class Broken(Exception):
    """A step gave a result, but a wrong one."""


class TooSlow(BaseException):
    """Not an `Exception`, so that nothing on the way catches it."""


class Trial:
    def __init__(self):
        self.faults = []
        self.passed = []
        """The steps that gave a result."""
        self.feeds = self.results = None

    def load(self, path):
        """The graph of the mutant at `path`, or `None`."""
        graph = None
        with self._step("load"):
            try:
                graph = irfront.load(path)
            except irfront.UnsupportedError:
                graph = irfront.load(path, strict=False)
        return graph

    def use(self, graph, feeds):
        """Try all else on a graph. `feeds` are used if they suit it."""
        with self._step("str"):
            str(graph)
        with self._step("cost"):
            str(irfront.cost(graph))
        with self._step("pickle"):
            if str(pickle.loads(pickle.dumps(graph))) != str(graph):
                raise Broken("the copy differs")
        if _is_small(graph):
            with self._step("run", runs=graph):
                self._run(graph, feeds)
        self.transform(graph)

    def transform(self, graph):
        """Apply each pass. If the graph has run, the results must stay the same."""
        export = partial(_round_trip, is_valid=self.results is not None)
        for name, transform in {**PASSES, "export": export}.items():
            after = None
            if name != "export" or all(map(_has_few_elements, graph.constants)):
                with self._step(name):
                    after = transform(graph)
            if after is None or self.results is None:
                continue
            if name == "export" or str(after) != str(graph):
                with self._step(f"verify {name}", runs=after):
                    report = irfront.verify(graph, after, self.feeds)
                    if not (report or report.inconclusive):  # A mutant may give only NaN.
                        raise Broken(f"{_subject(graph)} differs\n{report}")
                    _run_checked(after, self.feeds)

    def _run(self, graph, given):
        names = {value.name for value in graph.inputs}
        self.feeds = {name: feed for name, feed in given.items() if name in names}
        try:
            irfront.run(graph, self.feeds)
        except irfront.Error:
            self.feeds = irfront.sample_feeds(graph)
            irfront.run(graph, self.feeds)
        self.results = _run_checked(graph, self.feeds)

    @contextmanager
    def _step(self, name, *, runs=None):
        """Run a block, which may raise an `irfront.Error` that does not blame a rule."""
        try:
            with _limits(memory=runs is None), warnings.catch_warnings(action="error"):
                warnings.simplefilter("ignore", irfront.ModelWarning)
                yield
            self.passed.append(name)
        except Broken as error:
            gist = re.sub(r'".*?"|\(.*?\)|\[.*?\]|-?\d+', "_", str(error).splitlines()[0])
            self.faults.append(Fault(f"{name}: {gist[:100]}", str(error)))
        except TooSlow as error:
            if runs is None or not any(node.op.bodies for node in runs.walk()):
                self._note(name, error)
        except Exception as error:
            if isinstance(error, irfront.RuleError) or not isinstance(error, irfront.Error):
                self._note(name, error)

    def _note(self, step, error):
        cause = error.__cause__ if isinstance(error, irfront.RuleError) else None
        frames = traceback.extract_tb((cause or error).__traceback__)
        own = [frame for frame in frames if "/irfront/" in frame.filename] or frames
        if isinstance(error, irfront.RuleError | TooSlow):
            own = [frame for frame in own if re.search("/ops/|/decomp", frame.filename)][:1] or own
        place = f"{Path(own[-1].filename).name}:{own[-1].name}"
        calls = [f"  {Path(f.filename).name}:{f.lineno}: {f.line}" for f in frames[-5:]]
        detail = "\n".join([*calls, f"during {step}: {error}"])
        self.faults.append(Fault(f"{type(error).__name__} in {place}", detail))


@contextmanager
def _limits(*, memory):
    def interrupt(*_):
        raise TooSlow

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = _peak_memory()
    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        if memory and _peak_memory() - start > MEMORY:
            raise Broken(f"it takes {(_peak_memory() - start) >> 20} MiB")


def _peak_memory():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def _run_checked(graph, feeds):
    """For feeds that the graph is known to run on."""
    try:
        return irfront.run(graph, feeds, check=True)
    except irfront.RunError as error:
        raise Broken(str(error)) from None


def _round_trip(graph, *, is_valid):
    """A graph that has never run may be invalid in ways that only ONNX's checker can tell."""
    exported = irfront.to_onnx(graph)
    is_opaque = any(isinstance(node.op, Opaque | InvalidBranch) for node in graph.walk())
    ends = (*graph.inputs, *graph.outputs)
    # The checker insists on a rank for the inputs and outputs, and on nodes that it can type.
    if (
        is_valid
        and not is_opaque
        and all(getattr(value.type, "shape", ()) is not None for value in ends)
    ):
        try:
            check_model(exported)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Broken(f"{_subject(graph)} fails the checker\n{error}") from None
    try:
        return irfront.load(exported, strict=False)
    except irfront.Error as error:
        raise Broken(f"{_subject(graph)} does not load again\n{error}") from None


def _subject(graph):
    return graph.nodes[0].op.op_type if len(graph.nodes) == 1 else "a graph"


def _is_small(graph):
    computed = (value for node in graph.walk() for value in node.outputs if value is not None)
    return all(map(_has_few_elements, (*graph.inputs, *graph.constants, *computed)))


def _has_few_elements(value):
    """With a few for each symbol. Empty tensors count by their other axes."""
    sizes = []
    for size in sizes_in(value.type):
        with suppress(irfront.Error):
            sizes.append(abs(evaluate(size, dict.fromkeys(symbols_of(size), 3))))
    return math.prod(filter(None, sizes)) <= MOST_ELEMENTS


def steps_passed(proto):
    """Take a model through the library as the fuzzer does, which must find no fault."""
    trial = Trial()
    graph = trial.load(proto)
    assert graph is not None
    trial.use(graph, {})
    assert trial.faults == []
    return trial.passed
