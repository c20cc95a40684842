"""The com.microsoft operators, whose only specification is what ONNX Runtime computes."""

import numpy as np
import pytest
from one_node import (
    Case,
    assert_matches,
    assert_same,
    f32,
    floats,
    i32,
    i64,
    integers,
    run_onnxruntime,
    run_upflow,
    write_run,
)
from onnx import helper

TOKENS = floats(2, 3, 32)
TABLES = floats(12, 8), floats(12, 8)


def microsoft(op, *inputs, **attributes):
    return Case(f"com.microsoft.{op}", *inputs, **attributes)


def n_bits(bits, depth, zero_points=None, bias=None, rows=(2, 3), dtype=np.float32):
    blocks = -(-depth // 16)
    weights = integers(np.uint8, 5, blocks, 2 * bits)
    inputs = (
        floats(*rows, depth).astype(dtype),
        weights,
        floats(5 * blocks).astype(dtype) / 2**bits,
        zero_points,
        None,
        bias,
    )
    return microsoft("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=16)


def grouped(new, lengths, past=0, *more, packed=False, dtype=np.float32, **attributes):
    """Four heads of 16, which share two heads of keys. `lengths` count the new tokens too."""
    batch = len(lengths)
    operands = (
        [floats(batch, new, 128), None, None] if packed else [floats(batch, new, width) for width in (64, 32, 32)]
    )
    # Beyond an item's tokens, a cache holds zeros.
    is_used = np.arange(past)[:, None] < i32(lengths)[:, None, None, None] - new
    operands += [floats(batch, 2, past, 16) * is_used for _ in "kv"]
    inputs = [None if each is None else each.astype(dtype) for each in operands]
    inputs += [i32(lengths) - 1, i32(max(lengths)), *more]
    return microsoft("GroupQueryAttention", *inputs, outputs="111", num_heads=4, kv_num_heads=2, **attributes)


def multi_head(key, value, *more, **attributes):
    return microsoft("MultiHeadAttention", TOKENS, key, value, *more, num_heads=4, **attributes)


def attention(*more, width=96, **attributes):
    return microsoft("Attention", TOKENS, floats(32, width) / 3, floats(width), *more, num_heads=4, **attributes)


def quantized(*shape, dtype=np.uint8):
    """The integers, their scale and their zero point."""
    return integers(dtype, *shape) // 2, floats(low=0.01, high=0.03), integers(dtype) // 4


def softmax(version):
    case = microsoft("QLinearSoftmax", *quantized(2, 3, 2), f32(1 / 256), np.array(0, np.uint8), axis=1)
    case.node.attribute.append(helper.make_attribute("opset", version))
    return case


RESULT = f32(0.0173), np.array(90, np.uint8)

CASES = [
    microsoft("QLinearAdd", *quantized(2, 5), *quantized(5), *RESULT),
    microsoft("QLinearMul", *quantized(2, 5, dtype=np.int8), *quantized(2, 1, dtype=np.int8), f32(0.02), np.int8(-3)),
    microsoft("QLinearSigmoid", *quantized(2, 9), *RESULT),
    microsoft("QLinearLeakyRelu", *quantized(2, 9), *RESULT, alpha=0.3),
    microsoft("QLinearGlobalAveragePool", *quantized(2, 3, 4, 5), *RESULT, channels_last=0),
    microsoft("QLinearAveragePool", *quantized(1, 2, 5, 5), *RESULT, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    microsoft("QLinearConcat", *RESULT, *quantized(2, 3), *quantized(2, 1), axis=1),
    *(softmax(version) for version in (11, 13)),
    microsoft("QGemm", *quantized(3, 8), *quantized(4, 8), i32([500, -40, 0, 7]), f32(0.11), RESULT[1], transB=1),
    microsoft("QGemm", *quantized(8, 3), *quantized(8, 4), transA=1, alpha=0.5),
    microsoft("DynamicQuantizeMatMul", TOKENS, *quantized(32, 4), floats(4)),
    microsoft(
        "MatMulIntegerToFloat", integers(np.uint8, 2, 8), integers(np.uint8, 8, 3), f32(0.02), floats(3), RESULT[1]
    ),
    microsoft("Gelu", 3 * TOKENS),
    microsoft("BiasGelu", TOKENS, floats(32)),
    microsoft("FastGelu", 3 * TOKENS),
    microsoft("FastGelu", TOKENS, floats(32)),
    microsoft("QuickGelu", TOKENS),
    microsoft("QuickGelu", TOKENS, alpha=1.0),
    Case("SimplifiedLayerNormalization", TOKENS, floats(3, 32), opset=14, axis=1, epsilon=0.1, stash_type=1),
    microsoft("SkipLayerNormalization", TOKENS / 1000, floats(3, 32) / 1000, floats(32)),
    microsoft(
        "SkipLayerNormalization",
        TOKENS,
        floats(2, 3, 32),
        floats(32),
        floats(32),
        floats(32),
        outputs="1001",
        epsilon=0.1,
    ),
    microsoft("SkipSimplifiedLayerNormalization", TOKENS, floats(2, 3, 32), floats(32), floats(32), outputs="1001"),
    n_bits(4, 32),
    n_bits(4, 40, integers(np.uint8, 5 * 2), floats(5)),
    n_bits(4, 32, floats(5, 2, low=0, high=15)),
    n_bits(8, 40, integers(np.uint8, 5, 3)),
    n_bits(2, 64),
    n_bits(4, 40, rows=(1,), dtype=np.float16),
    n_bits(8, 32, dtype=np.float16),
    microsoft("RotaryEmbedding", TOKENS, i64([4]), *TABLES),
    microsoft(
        "RotaryEmbedding",
        TOKENS,
        i64([[0, 5, 2], [7, 8, 9]]),
        floats(12, 2),
        floats(12, 2),
        num_heads=4,
        rotary_embedding_dim=4,
    ),
    microsoft("RotaryEmbedding", floats(2, 3, 2, 16), i64([[0, 5], [7, 8]]), *TABLES, interleaved=1),
    grouped(5, [5, 5]),
    grouped(5, [5, 5], packed=True, local_window_size=2, softcap=0.7, scale=0.5),
    grouped(1, [7, 4], 6),
    grouped(1, [7, 4], 6, dtype=np.float16),
    grouped(1, [5, 3], 9, *TABLES, do_rotary=1),
    grouped(3, [7], 4, *TABLES, do_rotary=1, rotary_interleaved=1, smooth_softmax=1),
    grouped(1, [4, 4], 3, *TABLES, i64([[9], [2]]), floats(2, 1, 1, 4), floats(4), do_rotary=1),
    multi_head(
        floats(2, 5, 32), floats(2, 5, 16), floats(80), i32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]]), floats(1, 4, 3, 5)
    ),
    multi_head(floats(2, 5, 32), floats(2, 5, 32), None, i32([2, 4]), scale=0.9),
    multi_head(floats(2, 4, 5, 8), floats(2, 4, 5, 8)),
    multi_head(
        floats(2, 3, 32),
        floats(2, 3, 32),
        None,
        None,
        None,
        floats(2, 4, 2, 8),
        floats(2, 4, 2, 8),
        outputs="111",
        unidirectional=1,
    ),
    attention(i32([2, 3])),
    attention(i32([3, 2, 1, 0]), mask_filter_value=-2.0),
    attention(i32([np.tri(3), 1 - np.eye(3)]), None, floats(2, 4, 3, 3)),
    attention(width=80, qkv_hidden_sizes=[32, 32, 16]),
    attention(i32([[1, 0, 1, 1, 1], [1, 1, 1, 1, 1]]), floats(2, 2, 4, 2, 8), outputs="11", unidirectional=1),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnx_runtime(upflow, tmp_path, case):
    assert_matches(upflow, tmp_path, case)


@pytest.mark.parametrize("case", {str(case): case for case in CASES}.values(), ids=str)
def test_matches_onnx_runtime_on_cpu(upflow, tmp_path, case):
    found = run_upflow(upflow, tmp_path, case.model(symbolic=True), case.inputs, "cpu")
    assert_same(found, run_onnxruntime(case.model(), case.inputs))


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
@pytest.mark.parametrize("case", [case for case in CASES if str(case) == "MatMulNBits"], ids=str)
def test_n_bit_weights_stay_packed_in_one_kernel(upflow, tmp_path, case, device):
    found = run_upflow(upflow, tmp_path, case.model(symbolic=True), case.inputs, device)
    assert_same(found, run_onnxruntime(case.model(), case.inputs))
    plan = upflow("inspect", tmp_path / "model.onnx", "--device", device, "--no-fallback", "--json").stdout
    assert "BlockQuantizedMatMul" in plan


def test_packed_operands_of_multi_head_attention_mean_the_same_as_separate_ones(upflow, tmp_path):
    packed, bias = floats(2, 3, 4, 3, 8), floats(96)
    query, key, value = (packed[:, :, :, index].reshape(2, 3, 32) for index in range(3))
    separate = microsoft("MultiHeadAttention", query, key, value, bias, num_heads=4)
    expected = run_onnxruntime(separate.model(), separate.inputs)
    for operands in [(packed, None, None), (query, packed[:, :, :, 1:], None)]:
        assert_matches(upflow, tmp_path, microsoft("MultiHeadAttention", *operands, bias, num_heads=4), expected)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (attention(do_rotary=1), 'attribute "do_rotary" is 1, but only 0 is supported'),
        (attention(None, None, None, i32(0)), "input 6 is not supported"),
        (microsoft("SkipLayerNormalization", TOKENS, TOKENS, floats(32), outputs="11"), '"y1" is read, but that'),
        (microsoft("Gelu", TOKENS, approximate=0), 'no attribute "approximate"'),
        (microsoft("BiasGelu", TOKENS), "input 1 is missing"),
        (n_bits(3, 32), "bits is 3, but must be 2, 4 or 8"),
    ],
    ids=str,
)
def test_refuses_what_it_would_otherwise_ignore(upflow, tmp_path, case, cause):
    assert cause in upflow.refusal(*write_run(tmp_path, case.model(), case.inputs), "--device", "reference")
