import numpy as np
import pytest

import irfront
from tests.ops.microsoft.checks import check, contrib_model, int32s, load
from tests.support import ORT_OPSET, normal, run_ort


def recurrence(queries, keys, values, length=3):
    """The inputs of LinearAttention with these numbers of heads."""
    return [
        normal(2, length, queries * 4),
        normal(2, length, keys * 4, seed=1) / 2,
        normal(2, length, values * 3),
        normal(2, values, 4, 3),
        -abs(normal(2, length, values)),
        abs(normal(2, length, values, seed=1)) / 2,
    ]


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("heads", [(2, 2, 4), (4, 2, 2), (2, 2, 2), (2, 4, 4), (4, 2, 4)])
def test_linear_attention(heads):
    attributes = {"q_num_heads": heads[0], "kv_num_heads": heads[2]}
    check("LinearAttention", *recurrence(*heads), outputs=2, **attributes)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["linear", "gated", "delta"])
def test_update_rules(rule):
    inputs = recurrence(2, 2, 2)[:3]
    inputs += [None, -abs(normal(2, 3, 8)) if rule == "gated" else None]
    inputs += [abs(normal(2, 3, 1))] * (rule == "delta")
    attributes = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": rule, "scale": 0.7}
    check("LinearAttention", *inputs, outputs=2, **attributes)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(("activation", "dilation"), [("silu", 1), ("none", 2)])
@pytest.mark.parametrize("has_past", [True, False])
def test_convolution(activation, dilation, has_past):
    past = normal(2, 5, 3 * dilation) if has_past else None
    inputs = normal(2, 5, 4), normal(5, 1, 4), normal(5), past
    check(
        "CausalConvWithState",
        *inputs,
        outputs=2,
        activation=activation,
        dilation=dilation,
        plain_opset=ORT_OPSET if dilation > 1 else None,
    )


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("window", [2, 4])
@pytest.mark.parametrize("op_type", ["CausalConvWithState", "LinearAttention"])
def test_a_window_holds_the_states_after_the_latest_tokens(op_type, window):
    options = {"outputs": 2}
    if op_type == "LinearAttention":
        inputs = recurrence(2, 2, 4)
        options |= {"q_num_heads": 2, "kv_num_heads": 4}
        prefixes = [[x if x.ndim == 4 else x[:, :n] for x in inputs] for n in (1, 2, 3)]
    else:
        inputs = [normal(2, 5, 3), normal(5, 1, 4), None, normal(2, 5, 3, seed=1)]
        prefixes = [[inputs[0][..., :n], *inputs[1:]] for n in (1, 2, 3)]
    ys, states = zip(
        *(run_ort(*contrib_model(op_type, *p, **options)) for p in prefixes), strict=True
    )
    expected = [ys[-1], np.stack([0 * states[0], *states][-window:])]
    inputs[3] = np.stack([*[inputs[3] + 1] * (window - 1), inputs[3]])
    check(
        op_type, *inputs, expected=expected, state_window=window, plain_opset=ORT_OPSET, **options
    )


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(
    ("gate", "decay", "bias"),
    [
        ("qwen", (), ()),
        ("none", (), ()),
        ("kda", (4,), (4,)),
        ("softplus", (4,), ()),
        ("sigmoid", (), ()),
    ],
)
def test_gated_delta_net(gate, decay, bias):
    q, k, v = normal(2, 3, 2, 4), normal(2, 3, 2, 4, seed=1), normal(2, 3, 6, 5)
    q[0] *= 1e-6  # So that the epsilon of the norm counts.
    inputs = [q, k, v, None, -abs(normal(2, 3, 6, *decay)), normal(2, 3, 6), normal(2, 6, 5, 4)]
    inputs += [normal(6), normal(6, *bias, seed=1)] * (gate != "none")
    options = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    check("GatedDeltaNet", *inputs, outputs=2, **options)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_gates(dtype, tolerance):
    x, y = normal(2, 3, 8, dtype=dtype), normal(2, 3, 8, dtype=dtype, seed=1)
    options = {"of_largest": tolerance}
    check("LinearAttentionGate", x, normal(8), normal(8, seed=1), y, outputs=2, **options)
    check("GatedAdd", x, y, y[..., :1], **options)
    for activation in ("silu", "sigmoid"):
        check("GatedRMSNorm", x, y[0, 0, :4], y, activation=activation, epsilon=0.1, **options)


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 40), {"num_heads": 2, "rotary_embedding_dim": 16}),
        ((2, 3, 32), {"num_heads": 2, "interleaved": 1}),
        ((2, 2, 3, 16), {}),
    ],
)
def test_rotation_by_three_positions(shape, attributes, layout):
    positions = np.random.default_rng(0).integers(0, 9, (3, 2, 3))
    inputs = normal(*shape), positions, normal(9, 8), normal(9, 8, seed=1)
    check("MRotaryEmbedding", *inputs, mrope_section=[4, 1, 3], mrope_layout=layout, **attributes)


def test_refusals():
    x = normal(3, 2, 4)
    with pytest.raises(irfront.Error, match="cu_seqlens"):
        load("GatedDeltaNet", x, x, x, int32s(0, 3), update_rule="linear")
    with pytest.raises(irfront.Error, match="channels_last"):
        load("CausalConvWithState", x, normal(4, 1, 2), channels_last=1)
    with pytest.raises(irfront.ModelError, match="3 heads cannot share 2"):
        load("LinearAttention", *recurrence(2, 2, 3), q_num_heads=2, kv_num_heads=3)
