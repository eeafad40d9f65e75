"""Tiny seeded models, as onnxruntime-genai and ONNX Runtime's optimizer for U-Nets write them."""

import numpy as np
import onnx
import pytest

import irfront
from tests.support import assert_same, normal, op_types, run, run_ort

pytestmark = [
    pytest.mark.models,
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore"),  # The tools warn, and declare wrong types.
]

DECODER = {
    "vocab_size": 64, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128,
    "num_experts_per_tok": 2, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0,
}  # fmt: skip
EXPERTS = {"num_experts": 4, "moe_intermediate_size": 32}
QWEN = DECODER | EXPERTS | {
    "head_dim": 16, "layer_types": ["full_attention", "linear_attention"],
    "linear_num_key_heads": 2, "linear_num_value_heads": 4,
    "linear_key_head_dim": 16, "linear_value_head_dim": 8, "shared_expert_intermediate_size": 32,
    "rope_parameters": {
        "rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0,
        "mrope_section": [3, 3, 2], "mrope_interleaved": True,
    },
}  # fmt: skip
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
CONFIGS = {
    "GptOssForCausalLM": DECODER | {"head_dim": 16, "num_local_experts": 4, "sliding_window": 4},
    "Lfm2MoeForCausalLM": DECODER
    | EXPERTS
    | {"num_dense_layers": 0, "layer_types": ["conv", "full_attention"]},
    "Qwen3_5MoeForConditionalGeneration": {"text_config": QWEN, "vision_config": VISION},
}


def seeded(make):
    import torch

    torch.manual_seed(0)
    net = make().eval()
    for weight in net.parameters():  # Fresh weights are near 0 or all alike, which hides faults.
        noise = torch.randn_like(weight)
        weight.data = noise / weight.shape[-1] ** 0.5 if weight.ndim > 1 else weight + noise / 8
    return net


def decoder(folder, architecture, precision, provider, *options):
    import tokenizers
    import transformers
    from onnxruntime_genai.models import builder

    cls, source = getattr(transformers, architecture), folder / "source"
    seeded(lambda: cls(cls.config_class(**CONFIGS[architecture]))).save_pretrained(source)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(source)
    places = "", str(source), str(folder), precision, provider, str(folder / "cache")
    builder.create_model(
        *places, **builder.parse_extra_options(*places, ["hf_token=false", *options])
    )
    proto = onnx.load(folder / "model.onnx")
    for attribute in (a for node in proto.graph.node for a in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    return proto


def decoder_feeds(graph, batch, past, length):
    sizes = {
        "batch_size": batch, "sequence_length": length, "past_sequence_length": past,
        "total_sequence_length": past + length, "past_sliding_length": 16, "kv_cache_dim": 16,
    }  # fmt: skip
    rng, feeds = np.random.default_rng(0), {}
    for value in graph.inputs:
        shape = [irfront.shapes.evaluate(size, sizes) for size in value.shape]
        feeds[value.name] = rng.integers(0, 64, shape) if "ids" in value.name else normal(*shape)
    return feeds | {"attention_mask": np.ones((batch, past + length), np.int64)}


def assert_lowers_alike(graph, feeds, expected):
    """Compares the first outputs, since a sliding cache has rows that ONNX Runtime leaves open."""
    assert_same(run(graph, feeds)[:1], expected[:1], of_largest=1e-4)
    for keep in irfront.STANDARD, irfront.CORE:
        plain = irfront.to_onnx(irfront.lower(graph, keep))
        assert_same(run_ort(plain, feeds)[:1], expected[:1], of_largest=1e-4)


@pytest.mark.parametrize(
    "how",
    [
        ("GptOssForCausalLM", "fp32", "cpu"),
        ("Lfm2MoeForCausalLM", "int4", "cpu"),
        ("Qwen3_5MoeForConditionalGeneration", "int4", "cpu"),
        ("Qwen3_5MoeForConditionalGeneration", "fp32", "cuda", "linear_attn_op=gated_delta_net"),
    ],
    ids="-".join,
)
def test_decoders(tmp_path, how):
    proto = decoder(tmp_path, *how)
    graph = irfront.load(proto)
    assert {"MoE", "QMoE"} & set(op_types(graph))
    for sizes in (2, 0, 5), (1, 3, 1):
        feeds = decoder_feeds(graph, *sizes)
        assert_lowers_alike(graph, feeds, run_ort(proto, feeds))


def unet_blocks():
    """Residual blocks and a transformer block, in the form that the optimizer looks for."""
    from torch import nn
    from torch.nn import functional

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.inputs = nn.ModuleList(nn.Linear(320, 320, bias=False) for _ in "qkv")
            self.output = nn.Linear(320, 320)

        def forward(self, x, context):
            parts = (
                linear(y) for linear, y in zip(self.inputs, (x, context, context), strict=True)
            )
            q, k, v = (part.view(x.shape[0], -1, 8, 40).transpose(1, 2) for part in parts)
            y = functional.scaled_dot_product_attention(q, k, v)
            return self.output(y.transpose(1, 2).reshape(x.shape[0], -1, 320))

    class Blocks(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.ModuleList(nn.Conv2d(320, 320, k, padding=k // 2) for k in (3, 1, 1))
            self.groups = nn.ModuleList(nn.GroupNorm(32, 320) for _ in range(3))
            self.norms = nn.ModuleList(nn.LayerNorm(320) for _ in range(3))
            self.own, self.cross = Attention(), Attention()
            self.up, self.down = nn.Linear(320, 2560), nn.Linear(1280, 320)

        def forward(self, x, time, text):
            h = self.convs[0](functional.silu(self.groups[0](x))) + time[:, :, None, None]
            x = x + self.convs[1](functional.silu(self.groups[1](h)))
            batch, channels, height, width = x.shape
            h = self.convs[2](self.groups[2](x))
            h = h.permute(0, 2, 3, 1).reshape(batch, height * width, channels)
            normalized = self.norms[0](h)
            h = self.own(normalized, normalized) + h
            h = self.cross(self.norms[1](h), text) + h
            linear, gate = self.up(self.norms[2](h)).chunk(2, dim=-1)
            h = self.down(linear * functional.gelu(gate)) + h
            return h.reshape(batch, height, width, channels).permute(0, 3, 1, 2) + x

    return Blocks()


def test_an_optimized_unet_matches_the_original(tmp_path):
    import torch
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    feeds = {"x": normal(2, 320, 3, 4), "time": normal(2, 320), "text": normal(2, 5, 320)}
    file, arguments = str(tmp_path / "unet.onnx"), tuple(map(torch.from_numpy, feeds.values()))
    options = {"input_names": list(feeds), "opset_version": 17}
    torch.onnx.export(seeded(unet_blocks), arguments, file, dynamo=False, **options)
    optimized = optimize_model(
        file, "unet", 8, 320, optimization_options=FusionOptions("unet"), opt_level=0
    )
    optimized.topological_sort()
    graph = irfront.load(optimized.model)
    fusions = "GroupNorm SkipGroupNorm NhwcConv BiasSplitGelu BiasAdd MultiHeadAttention"
    assert set(fusions.split()) <= set(op_types(graph))
    assert_lowers_alike(graph, feeds, run_ort(onnx.load(file), feeds))
