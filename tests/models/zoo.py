"""The real models of the tests and benchmarks. They are cached outside the repository."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.models import onnxruntime_tools as tools

CACHE = Path(os.environ.get("IRFRONT_MODELS", Path.home() / ".cache" / "irfront-models"))

DOWNLOADED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTED = ("resnet50", "gpt2")
NAMES = (*DOWNLOADED, *EXPORTED)

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOUR_LAYERS = "num_hidden_layers=4"
DERIVED = {
    "minilm_fused": ("minilm", tools.fused_bert),
    "minilm_optimised": ("minilm", tools.optimised),
    "minilm_nbits": ("minilm", tools.four_bit_blocks),
    "minilm_bnb4": ("minilm", tools.four_bit_codes),
    "minilm_int8_optimised": ("minilm_int8", tools.optimised),
    "resnet50_optimised": ("resnet50", tools.optimised),
    "resnet50_qdq": ("resnet50", lambda *files: tools.calibrated(*files, _images(), "QDQ")),
    "resnet50_qoperator": (
        "resnet50",
        lambda *files: tools.calibrated(*files, _images(), "QOperator"),
    ),
    "smollm2": (SMOLLM2, lambda *files: tools.decoder(*files, "fp32", FOUR_LAYERS)),
    "smollm2_int4": (SMOLLM2, lambda *files: tools.decoder(*files, "int4", FOUR_LAYERS)),
    "smollm2_whole": (SMOLLM2, lambda *files: tools.decoder(*files, "fp32")),
}
"""What ONNX Runtime's tools make: the model that each starts from, and the tool."""
DECODERS_FROM_TORCH = ("smollm2_opset18", "smollm2_opset23", "smollm2_torchscript")


def path(name):
    """The file of a model, which is downloaded or made on first use."""
    from huggingface_hub import hf_hub_download, snapshot_download

    if name in DOWNLOADED:
        return Path(hf_hub_download(*DOWNLOADED[name]))
    if name == SMOLLM2:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    file = CACHE / f"{name}.onnx"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            _make(name, Path(folder) / file.name)
            # The model comes after its weights, so that an interrupted run leaves none.
            for made in sorted(Path(folder).glob(f"{file.name}*"), reverse=True):
                made.rename(CACHE / made.name)
    return file


def _make(name, file):
    if name in DERIVED:
        source, tool = DERIVED[name]
        tool(path(source), file)
    else:
        script = Path(__file__).with_name("export_from_torch.py")
        subprocess.run([sys.executable, script, name, file], check=True)


def _images():
    return [feeds("resnet50", standard=standard) for standard in (True, False)]


def feeds(name, *, standard=True):
    """The model's standard feeds, or others at different sizes."""
    rng = np.random.default_rng(0)
    if name.startswith("smollm2"):
        # ONNX Runtime runs PyTorch's RotaryEmbedding only on a batch of one.
        batch = 1 if standard or name == "smollm2_opset23" else 2
        return decoder_feeds(name, batch, *((0, 12) if standard else (7, 1)))
    if name.startswith("resnet50"):
        shape = (1, 3, 224, 224) if standard else (2, 3, 97, 130)
        return {"pixels": rng.standard_normal(shape, np.float32)}
    if name == "piper":
        phonemes = 23 if standard else 9
        return {
            "input": rng.integers(1, 120, (1, phonemes)),
            "input_lengths": np.array([phonemes]),
            "scales": np.array([0, 1, 0], np.float32),  # no noise
        }
    tokens = rng.integers(1000, 20000, (1, 128) if standard else (3, 17))
    if name == "gpt2":
        return {"input_ids": tokens}
    mask = np.ones_like(tokens)
    mask[1:, -5:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def decoder_feeds(name, batch, past, length):
    """Feeds of `length` tokens for a decoder whose cache holds `past`."""
    rng = np.random.default_rng(0)
    feeds = {
        "input_ids": rng.integers(1000, 20000, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
    }
    for layer in range(30 if name == "smollm2_whole" else 4):
        for part in ("key", "value"):
            cache = rng.standard_normal((batch, 3, past, 64), np.float32)
            feeds[f"past_key_values.{layer}.{part}"] = cache
    return feeds
