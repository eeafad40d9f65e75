"""Exports a model of the zoo: `python export_from_torch.py NAME FILE`."""

import sys
from functools import partial

import torch
import transformers


class Logits(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model = model
        self.options = options

    def forward(self, x):
        return self.model(x, **self.options).logits


def resnet50(file):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    torch.onnx.export(
        Logits(model).eval(),
        (torch.randn(1, 3, 224, 224),),
        file,
        dynamo=False,
        opset_version=17,
        do_constant_folding=False,
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
    )


def gpt2(file):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    torch.onnx.export(
        Logits(model, use_cache=False).eval(),
        (torch.randint(0, 1000, (2, 16)),),
        file,
        dynamo=True,
        external_data=True,
        input_names=["input_ids"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch", 1: "seq"},),
    )


class WithCache(torch.nn.Module):
    """A decoder whose keys and values are plain inputs and outputs."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids, attention_mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def decoder(model, file, *, dynamo, opset):
    config = model.config
    parts = [f"{k}.{part}" for k in range(config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.randn(2, config.num_key_value_heads, 5, config.head_dim) for _ in parts]
    names = ["input_ids", "attention_mask", *(f"past_key_values.{part}" for part in parts)]
    axes = [{0: "batch", 1: "seq"}, {0: "batch", 1: "total"}]
    past_axes = [{0: "batch", 2: "past"} for _ in parts]
    torch.onnx.export(
        WithCache(model).eval(),
        (torch.randint(0, 100, (2, 3)), torch.ones(2, 8, dtype=torch.int64), past),
        file,
        dynamo=dynamo,
        opset_version=opset,
        input_names=names,
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(*axes, past_axes) if dynamo else None,
        dynamic_axes=None if dynamo else dict(zip(names, axes + past_axes, strict=True)),
    )


def smollm2(file, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", num_hidden_layers=4, dtype=torch.float32
    )
    decoder(model, file, **options)


EXPORTS = {
    "resnet50": resnet50,
    "gpt2": gpt2,
    "smollm2_opset18": partial(smollm2, dynamo=True, opset=18),
    "smollm2_opset23": partial(smollm2, dynamo=True, opset=23),
    "smollm2_torchscript": partial(smollm2, dynamo=False, opset=17),
}

if __name__ == "__main__":
    name, file = sys.argv[1:]
    EXPORTS[name](file)
