"""Tiny seeded models of the architectures that the passes find hardest, as PyTorch exports them."""

import functools
import io

import numpy as np
import onnx
import pytest

import irfront
from tests.models.test_experts_and_diffusion import seeded
from tests.support import assert_same, normal, op_types, run_ort

pytestmark = [
    pytest.mark.models,
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore"),  # PyTorch warns as it traces.
]

ENCODER = {
    "vocab_size": 50, "hidden_size": 16, "intermediate_size": 16,
    "num_hidden_layers": 1, "num_attention_heads": 2,
}  # fmt: skip
SPEECH = ENCODER | {
    "conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [6, 3],
    "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2,
}  # fmt: skip
TOKENS, SAMPLES, PIXELS = ((2, 9), (1, 14)), ((2, 150), (1, 231)), ((2, 3, 16, 24), (1, 3, 28, 20))
MODELS = {
    # Products as Einsum, with the batch last.
    "XLNetModel": (TOKENS, {"vocab_size": 50, "d_model": 16, "n_layer": 1, "n_head": 2}),
    # Heads folded into the batch, and biases for relative positions.
    "DebertaV2Model": (
        TOKENS, ENCODER | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    ),
    # A centred slice of a position table, convolutions in 1-D, and a group normalization.
    "Wav2Vec2ConformerModel": (
        SAMPLES, SPEECH | {"conv_depthwise_kernel_size": 3, "max_source_positions": 50},
    ),
    # Images flattened to tokens.
    "SegformerModel": (PIXELS, {
        "num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16],
        "num_attention_heads": [1, 2], "sr_ratios": [2, 1],
    }),
    # A scale for each head, and a reflection up to a multiple of the window.
    "Swin2SRModel": (PIXELS, {
        "image_size": 16, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 4,
    }),
    # Biases on scores whose axes are split into rows and columns, from tables that an If resizes.
    "VitDetModel": (PIXELS, {
        "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4,
        "image_size": 16, "pretrain_image_size": 16, "use_relative_position_embeddings": True,
    }),
}  # fmt: skip


def unet(layers, x):
    """Skip connections, to which the deeper levels are resized."""
    import torch
    from torch.nn import functional as F

    top = F.silu(layers["norm"](layers["stem"](x)))
    deep = layers["mix"](layers["down"](top).relu())
    up = F.interpolate(deep, size=top.shape[2:], mode="nearest")
    return layers["head"](torch.cat([top, up], 1))


def detector(layers, x):
    """A channel shuffle, and heads at two scales that are flattened to one list of boxes."""
    import torch

    fine = layers["stem"](x).relu()
    batch, _, height, width = fine.shape
    fine = fine.view(batch, 2, 4, height, width).transpose(1, 2).reshape(batch, 8, height, width)
    heads = [layers["mix"](level) for level in (fine, layers["down"](fine))]
    rows = [head.permute(0, 2, 3, 1).reshape(batch, -1, 4) for head in heads]
    return torch.cat(rows, 1).sigmoid()


def repeater(layers, x):
    """The number of repeats is a size, which PyTorch passes through a OneHot."""
    y = layers["stem"](x).mean(3)
    return y.repeat_interleave(x.shape[3] // 4, 0).repeat_interleave(2, 1)


def stretcher(layers, x):
    """Each row has its own number of repeats, for which PyTorch writes a Loop over a sequence."""
    rows = layers["stem"](x).mean(3)
    return rows.repeat_interleave((x[0, 0, :, 0] > 0).long() + 1, 2)


NETWORKS = {network.__name__: network for network in (unet, detector, repeater, stretcher)}


def module(name):
    import transformers
    from torch import nn

    class Network(nn.ModuleDict):
        def forward(self, x):
            return NETWORKS[name](self, x) if name in NETWORKS else self.net(x).last_hidden_state

    if name in MODELS:
        cls = getattr(transformers, name)
        return Network({"net": cls(cls.config_class(**MODELS[name][1]))})
    return Network({
        "stem": nn.Conv2d(3, 8, 3, padding=1), "norm": nn.GroupNorm(2, 8),
        "down": nn.Conv2d(8, 8, 3, 2, 1), "mix": nn.Conv2d(8, 8, 1), "head": nn.Conv2d(16, 2, 1),
    })  # fmt: skip


@functools.cache
def exported(name):
    """The graph, and feeds at two sizes with what ONNX Runtime makes of them."""
    import torch

    shapes, file = MODELS[name][0] if name in MODELS else PIXELS, io.BytesIO()
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, 50, s) if shapes is TOKENS else normal(*s) for s in shapes]
    axes = {0: "batch", 2: "height", 3: "width"} if shapes is PIXELS else {0: "batch", 1: "length"}
    options = {"input_names": ["x"], "dynamic_axes": {"x": axes}, "opset_version": 17}
    example = (torch.from_numpy(inputs[0]),)
    torch.onnx.export(seeded(lambda: module(name)), example, file, dynamo=False, **options)
    proto = onnx.load_from_string(file.getvalue())
    return irfront.load(proto), [({"x": x}, run_ort(proto, {"x": x})) for x in inputs]


def assert_unchanged(graph, runs):
    proto = irfront.to_onnx(graph)
    for feeds, expected in runs:
        assert_same(run_ort(proto, feeds), expected, of_largest=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_fuse_finds_every_attention(name):
    graph, runs = exported(name)
    fused = irfront.fuse(irfront.simplify(graph))
    assert op_types(fused).count("Attention") == op_types(graph).count("Softmax") > 0
    assert_unchanged(fused, runs)


@pytest.mark.parametrize("name", [*(n for n in MODELS if MODELS[n][0] is not TOKENS), *NETWORKS])
def test_channels_last_adds_transposes_only_for_the_input_and_the_output(name):
    graph, runs = exported(name)
    simple = irfront.simplify(graph)
    moved = irfront.channels_last(simple)
    assert not moved.find("Conv")
    assert len(moved.find("Transpose")) <= len(simple.find("Transpose")) + 2
    assert_unchanged(moved, runs)


@pytest.mark.parametrize("name", [*MODELS, "unet", "detector", "repeater"])
def test_lowering(name):
    graph, runs = exported(name)
    assert_unchanged(irfront.lower(graph, irfront.CORE), runs)
    assert "func.func" in irfront.to_stablehlo(graph)


def test_fuse_finds_the_group_normalization_of_a_unet():
    graph, runs = exported("unet")
    fused = irfront.fuse(irfront.simplify(graph))
    assert fused.find("GroupNormalization") and not fused.find("InstanceNormalization")
    assert_unchanged(fused, runs)


def test_repeat_interleave_lowers_to_tensor_operators():
    graph, runs = exported("stretcher")
    assert graph.find("Loop") and graph.find("SplitToSequence")
    assert_unchanged(irfront.lower(graph, irfront.CORE - {irfront.ops.Loop}), runs)
