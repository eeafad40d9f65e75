"""The files that are measured, their feeds, and how closely results must agree."""

import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from benchmarks import load_networks, networks, speech_networks
from tests.models import zoo

Feeds: TypeAlias = dict[str, Any]

REAL: tuple[str, ...] = zoo.NAMES
SEEDED = ("mobilenet_v2", "mobilenet_v3", "lstm", "speech_encoder", "voice_detector")
DECODING = {
    "smollm2_prompt": ("smollm2_whole", 0, 64),
    "smollm2_step": ("smollm2_whole", 64, 1),
    "smollm2_int4_step": ("smollm2_int4", 64, 1),
}
"""A decoder, how many tokens its cache holds, and how many it is fed."""
QUANTISED = ("minilm_int8", "smollm2_int4_step")
RUN = (*REAL, *DECODING, *SEEDED)
LOADED = (*REAL, *SEEDED, "perceptron", "small_cnn", "constant_nodes", "large_encoder")
BUILT: dict[str, Callable[[], onnx.ModelProto]] = {
    "mobilenet_v2": networks.mobilenet_v2,
    "mobilenet_v3": networks.mobilenet_v3,
    "text_detector": networks.text_detector,
    "efficientnet": networks.efficientnet,
    "speech_encoder": speech_networks.speech_encoder,
    "voice_detector": speech_networks.voice_detector,
    "lstm": networks.lstm,
    "big_convolution": networks.big_convolution,
    "tiny": networks.tiny,
    "perceptron": load_networks.perceptron,
    "small_cnn": load_networks.small_cnn,
    "constant_nodes": load_networks.constant_nodes,
    "large_encoder": load_networks.large_encoder,
}

# As a share of the largest output. Quantisation amplifies rounding errors.
_ERROR = {"piper": 1e-3, **dict.fromkeys(QUANTISED, 0.1)}
_USUAL_ERROR = 1e-4


@cache
def path(name: str) -> Path:
    """The file of a model."""
    if name in BUILT:
        return saved(BUILT[name](), name)
    return Path(zoo.path(DECODING[name][0] if name in DECODING else name))


def feeds(name: str) -> Feeds:
    """The standard feeds of a model."""
    if name in REAL:
        return dict(zoo.feeds(name))
    if name in DECODING:
        model, past, length = DECODING[name]
        return dict(zoo.decoder_feeds(model, 1, past, length))
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    if name == "voice_detector":
        return {"x": normal((1, 576)), "state": normal((2, 1, 128)), "rate": np.array(16000)}
    (x,) = onnx.load(path(name)).graph.input
    return {x.name: normal([dim.dim_value for dim in x.type.tensor_type.shape.dim])}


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
