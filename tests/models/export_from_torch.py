"""Exports resnet50 or gpt2: `python export_from_torch.py NAME FILE`."""

import sys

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


if __name__ == "__main__":
    name, file = sys.argv[1:]
    {"resnet50": resnet50, "gpt2": gpt2}[name](file)
