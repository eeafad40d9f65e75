"""How time and memory grow from 10,000 to 100,000 nodes, and from 300 to 3,000 symbols."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx.parser
from attrs import frozen
from onnx import helper

import irfront
from benchmarks import models
from benchmarks.measuring import ROUNDS, Timing, isolated, peak, reset_peak, timed
from benchmarks.tables import Section, Target, megabytes, milliseconds, times

Step: TypeAlias = tuple[str, list[str]]
"""An operator and its inputs. Step `i` gives the value `v{i}`; the input is `x`."""

SMALL, LARGE = 10_000, 100_000
STAGES = ("load", "simplify", "lower", "run", "export")
FEW_SYMBOLS, MANY_SYMBOLS = 300, 3_000
_UFUNCS: dict[str, np.ufunc] = {"Sin": np.sin, "Cos": np.cos, "Add": np.add, "Mul": np.multiply}
_X = np.linspace(0.1, 0.8, 8, dtype=np.float32)


@frozen
class Pass:
    """One way through all the stages."""

    seconds: dict[str, float]
    memory: int
    result: Any


def deep(count: int) -> list[Step]:
    """A chain."""
    return [("Cos" if i % 2 else "Sin", [f"v{i - 1}" if i else "x"]) for i in range(count)]


def wide(count: int) -> list[Step]:
    """Many different values that are live at once, and a tree that sums them."""
    leaves = count // 2
    sums = [("Add", [f"v{2 * i}", f"v{2 * i + 1}"]) for i in range(leaves - 1)]
    return [*deep(leaves), *sums]


def shared(count: int) -> list[Step]:
    """A chain in which every node also reads the input."""
    return [("Mul" if i % 2 else "Add", [f"v{i - 1}" if i else "x", "x"]) for i in range(count)]


FORMS = {"deep": deep, "wide": wide, "shared": shared}


@cache
def path(form: str, count: int) -> Path:
    """The file of a graph of about `count` nodes."""
    nodes = [
        helper.make_node(op_type, inputs, [f"v{i}"], f"n{i}")
        for i, (op_type, inputs) in enumerate(FORMS[form](count))
    ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, _X.shape)
        for name in ("x", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, form, [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    return models.saved(model, f"{form}_{count}")


def report(_: Sequence[str]) -> Iterator[Section]:
    """What each stage takes on the large graph, and how many times the small graph's that is."""
    yield _many_nodes()
    yield _many_symbols()


def _many_nodes() -> Section:
    rows, in_time, in_memory, is_correct = [], [], [], True
    for form, steps in FORMS.items():
        passes: dict[int, list[Pass]] = {SMALL: [], LARGE: []}
        for count in [SMALL, LARGE] * ROUNDS:
            made = isolated(partial(_go_through, path(form, count), path(form, 10)))
            passes[count].append(made)
            is_correct = is_correct and models.agree(form, made.result, [_expected(steps(count))])
        cells = []
        for stage in STAGES:
            small, large = (min(p.seconds[stage] for p in passes[count]) for count in passes)
            in_time.append(large / small)
            cells.append(f"{milliseconds(Timing(large))} ({times(in_time[-1])})")
        small, large = (min(p.memory for p in passes[count]) for count in passes)
        in_memory.append(large / small)
        rows.append([form, *cells, f"{megabytes(large)} ({times(in_memory[-1])})"])
    targets = [
        Target("Ten times the nodes: time of the worst stage", max(in_time), 12, is_correct),
        Target("Ten times the nodes: memory", max(in_memory), 12, is_correct),
    ]
    title = f"{LARGE:,} nodes, and the ratio to {SMALL:,}"
    return Section(title, ["Graph", *STAGES, "peak memory"], rows, targets)


def _many_symbols() -> Section:
    passes: dict[int, list[Pass]] = {FEW_SYMBOLS: [], MANY_SYMBOLS: []}
    for count in [FEW_SYMBOLS, MANY_SYMBOLS] * ROUNDS:
        passes[count].append(isolated(partial(_go_through_recommender, count)))
    is_correct = all(p.result == [[1.0, 2.0] * count] for count in passes for p in passes[count])
    rows, ratios = [], []
    for stage in passes[FEW_SYMBOLS][0].seconds:
        few, many = (min(p.seconds[stage] for p in passes[count]) for count in passes)
        ratios.append(many / few)
        rows.append([stage, milliseconds(Timing(many)), times(ratios[-1])])
    target = Target("Ten times the symbols: time of the worst stage", max(ratios), 12, is_correct)
    title = f"{MANY_SYMBOLS:,} symbols, and the ratio to {FEW_SYMBOLS:,}"
    return Section(title, ["Stage", "Time", "Ratio"], rows, [target])


def recommender(count: int) -> onnx.ModelProto:
    """A model that embeds and sums `count` lists, each of its own length."""
    inputs = ", ".join(f"int64[n, len{k}] x{k}" for k in range(count))
    nodes = " ".join(
        f"e{k} = Gather(table, x{k})  s{k} = ReduceSum<keepdims = 0>(e{k}, one)"
        for k in range(count)
    )
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        recommender ({inputs}) => (y) <float[2, 2] table = {{1, 2, 3, 4}}, int64[1] one = {{1}}>
        {{ {nodes}  y = Concat<axis = 1>({", ".join(f"s{k}" for k in range(count))}) }}""")


def _go_through_recommender(count: int) -> Pass:
    _measure_recommender(recommender(2))
    return _measure_recommender(recommender(count))


def _measure_recommender(model: onnx.ModelProto) -> Pass:
    before = reset_peak()
    loaded = timed(lambda: irfront.load(model))
    graph = loaded.result
    timings = {
        "load": loaded,
        "cost": timed(lambda: irfront.cost(graph)),
        "summary": timed(graph._repr_html_),
        "diff": timed(lambda: irfront.diff(graph, graph)),
        "specialize": timed(lambda: irfront.specialize(graph, dims={"n": 1})),
        "convert_types": timed(lambda: irfront.convert_types(graph, {"float32": "float16"})),
        "simplify": timed(lambda: irfront.simplify(graph)),
        "lower": timed(lambda: irfront.lower(graph, keep=irfront.CORE)),
        "export": timed(lambda: irfront.to_onnx(graph)),
    }
    feeds = {value.name: np.zeros((1, 1), np.int64) for value in graph.inputs}
    (y,) = irfront.run(timings["convert_types"].result, feeds)
    seconds = {stage: timing.seconds for stage, timing in timings.items()}
    return Pass(seconds, peak() - before, y.tolist())


def _go_through(file: Path, tiny: Path) -> Pass:
    _measure_stages(tiny)
    return _measure_stages(file)


def _measure_stages(file: Path) -> Pass:
    before = reset_peak()
    loaded = timed(lambda: irfront.load(file))
    simple = timed(lambda: irfront.simplify(loaded.result))
    lowered = timed(lambda: irfront.lower(simple.result, keep=irfront.CORE))
    ran = timed(lambda: irfront.run(lowered.result, {"x": _X}))
    exported = timed(lambda: irfront.to_onnx(lowered.result))
    seconds = [timing.seconds for timing in (loaded, simple, lowered, ran, exported)]
    return Pass(dict(zip(STAGES, seconds, strict=True)), peak() - before, ran.result)


def _expected(steps: Sequence[Step]) -> Any:
    values = {"x": _X}
    for i, (op_type, inputs) in enumerate(steps):
        values[f"v{i}"] = _UFUNCS[op_type](*(values[name] for name in inputs))
    return values[f"v{len(steps) - 1}"]
