"""What the GenAI model builder writes besides attention. What ONNX Runtime computes is the specification."""

import numpy as np
import pytest
from one_node import Case, assert_matches, assert_same, floats, i64, integers, run_onnxruntime, run_upflow, write_run

TOKENS, TABLES = floats(2, 3, 32), (floats(12, 8), floats(12, 8))
POSITIONS = i64(np.arange(18).reshape(3, 2, 3) * 5 % 12)
# No token chooses the last expert.
LOGITS = 3 * floats(6, 4) - np.array([0, 0, 0, 9], np.float32)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def microsoft(op, *inputs, **attributes):
    return Case(f"com.microsoft.{op}", *inputs, **attributes)


def experts(hidden=16, **attributes):
    layers = floats(4, hidden, 32) / 3, floats(4, hidden), floats(4, 32, 16) / 3
    return microsoft("MoE", TOKENS, LOGITS, *layers, **attributes)


def quantized_experts(bits, blocks=(), zero_points=(), **attributes):
    def layer(columns):
        return integers(np.uint8, 4, columns, 4 * bits), floats(4, columns, *blocks) / 2**bits, floats(4, columns)

    layers = *layer(64), *layer(32), None, None, None, *zero_points
    return microsoft("QMoE", TOKENS, LOGITS, *layers, k=2, expert_weight_bits=bits, **SWIGLU, **attributes)


def linear_attention(**attributes):
    keys, state, decay, rate = floats(2, 3, 8) / 2, floats(2, 2, 4, 3), floats(2, 3, 2, high=0), floats(2, 3, 2, low=0)
    inputs = floats(2, 3, 16), keys, floats(2, 3, 6), state, decay, rate
    return microsoft("LinearAttention", *inputs, outputs="11", q_num_heads=4, kv_num_heads=2, **attributes)


CASES = [
    experts(),
    experts(k=2, activation_type="gelu", normalize_routing_weights=1),
    experts(k=3, activation_type="silu"),
    experts(32, k=2, activation_alpha=1.7, activation_beta=1.0, swiglu_limit=1.0, **SWIGLU),
    quantized_experts(8),
    quantized_experts(4, zero_points=(integers(np.uint8, 4, 32), integers(np.uint8, 4, 16))),
    quantized_experts(4, [2], (integers(np.uint8, 4, 64, 1), integers(np.uint8, 4, 32, 1)), block_size=16),
    microsoft("CausalConvWithState", floats(2, 4, 5), floats(4, 1, 3), outputs="11"),
    microsoft(
        "CausalConvWithState",
        *(floats(2, 4, 1), floats(4, 1, 3), floats(4), floats(2, 4, 2)),
        outputs="11",
        activation="silu",
        ndim=1,
        state_window=0,
    ),
    linear_attention(scale=1.0, state_window=0),
    microsoft("LinearAttentionGate", TOKENS, floats(32), floats(32), -TOKENS, outputs="11"),
    microsoft("GatedRMSNorm", TOKENS, floats(8), -TOKENS, activation="sigmoid"),
    microsoft("GatedRMSNorm", TOKENS, floats(8), -TOKENS, epsilon=0.1),
    microsoft("GatedAdd", TOKENS, -TOKENS, floats(2, 3, 1)),
    microsoft("MRotaryEmbedding", floats(2, 2, 3, 16), POSITIONS, *TABLES, mrope_section=[2, 3, 3], scale=0.5),
    microsoft(
        "MRotaryEmbedding",
        TOKENS,
        POSITIONS,
        *TABLES,
        mrope_section=[4, 3, 1],
        mrope_layout=1,
        num_heads=2,
        interleaved=1,
    ),
    microsoft(
        "MRotaryEmbedding", TOKENS, POSITIONS, *TABLES, mrope_section=[2, 3, 3], num_heads=1, rotary_embedding_dim=16
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnx_runtime(upflow, tmp_path, case):
    assert_matches(upflow, tmp_path, case)


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
@pytest.mark.parametrize("case", {str(case): case for case in CASES}.values(), ids=str)
def test_matches_onnx_runtime_on_each_device(upflow, tmp_path, case, device):
    found = run_upflow(upflow, tmp_path, case.model(symbolic=True), case.inputs, device)
    assert_same(found, run_onnxruntime(case.model(), case.inputs))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (experts(use_sparse_mixer=1), 'attribute "use_sparse_mixer" is 1'),
        (experts(32, activation_type="swiglu", swiglu_fusion=2), "swiglu_fusion must be 1"),
        (experts(20), "must have shape [4, 32, 20]"),
        (quantized_experts(3), "the weights have 3 bits"),
        (linear_attention(state_window=2), 'attribute "state_window" is 2'),
        (microsoft("MRotaryEmbedding", TOKENS, POSITIONS, *TABLES, mrope_section=[2, 3, 4]), "whose sum is 8"),
    ],
    ids=str,
)
def test_refuses_what_it_would_otherwise_ignore(upflow, tmp_path, case, cause):
    assert cause in upflow.refusal(*write_run(tmp_path, case.model(), case.inputs), "--device", "reference")
