"""The com.microsoft operators, whose only specification is what ONNX Runtime computes."""

import numpy as np
import pytest
from one_node import (
    Case,
    assert_matches,
    assert_same,
    floats,
    i32,
    i64,
    run_onnxruntime,
    run_upflow,
    write_run,
)

TOKENS = floats(2, 3, 32)
TABLES = floats(12, 8), floats(12, 8)


def microsoft(op, *inputs, **attributes):
    return Case(f"com.microsoft.{op}", *inputs, **attributes)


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


CASES = [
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
    ],
    ids=str,
)
def test_refuses_what_it_would_otherwise_ignore(upflow, tmp_path, case, cause):
    assert cause in upflow.refusal(*write_run(tmp_path, case.model(), case.inputs), "--device", "reference")
