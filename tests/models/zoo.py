"""The real models of the tests and benchmarks. They are cached outside the repository."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("IRFRONT_MODELS", Path.home() / ".cache" / "irfront-models"))

DOWNLOADED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTED = ("resnet50", "gpt2")
NAMES = (*DOWNLOADED, *EXPORTED)


def path(name):
    """The file of a model, which is downloaded or exported on first use."""
    if name in DOWNLOADED:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*DOWNLOADED[name]))
    file = CACHE / f"{name}.onnx"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("export_from_torch.py")
        subprocess.run([sys.executable, script, name, file], check=True)
    return file


def feeds(name, *, standard=True):
    """The model's standard feeds, or others at different sizes."""
    rng = np.random.default_rng(0)
    if name == "resnet50":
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
