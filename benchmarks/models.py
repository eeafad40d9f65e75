"""The files that are measured, their feeds, and how closely results must agree."""

import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from benchmarks import load_networks, networks
from tests.models import zoo

Feeds: TypeAlias = dict[str, Any]

REAL: tuple[str, ...] = zoo.NAMES
NAMES = (*REAL, "mobilenet", "lstm")
ALL = (*NAMES, "perceptron", "small_cnn", "constant_nodes", "large_encoder")
"""Those beyond `NAMES` are only loaded."""
BUILT: dict[str, Callable[[], onnx.ModelProto]] = {
    "mobilenet": networks.mobilenet,
    "lstm": networks.lstm,
    "big_convolution": networks.big_convolution,
    "tiny": networks.tiny,
    "perceptron": load_networks.perceptron,
    "small_cnn": load_networks.small_cnn,
    "constant_nodes": load_networks.constant_nodes,
    "large_encoder": load_networks.large_encoder,
}

# As a share of the largest output. Quantisation amplifies rounding errors.
_ERROR = {"piper": 1e-3, "minilm_int8": 0.1}
_USUAL_ERROR = 1e-4


@cache
def path(name: str) -> Path:
    """The file of a model."""
    return saved(BUILT[name](), name) if name in BUILT else Path(zoo.path(name))


def feeds(name: str) -> Feeds:
    """The standard feeds of a model."""
    if name in REAL:
        return dict(zoo.feeds(name))
    (x,) = onnx.load(path(name)).graph.input
    shape = [dim.dim_value for dim in x.type.tensor_type.shape.dim]
    return {x.name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def file_size(name: str) -> int:
    """The bytes of a model on disk, with its external data."""
    file = path(name)
    return sum(part.stat().st_size for part in file.parent.glob(f"{file.name}*"))


def agree(name: str, results: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Whether two runs of a model gave the same results, rounding errors aside."""
    error = _ERROR.get(name, _USUAL_ERROR)
    return len(results) == len(expected) and all(
        a.shape == b.shape and np.abs(a - b).max() <= error * np.abs(b).max()
        for a, b in zip(results, expected, strict=True)
    )


def saved(model: onnx.ModelProto, name: str) -> Path:
    """A file that holds `model` until this process ends."""
    file = Path(_folder().name, f"{name}.onnx")
    onnx.save(model, file)
    return file


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="irfront-bench-")
