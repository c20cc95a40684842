"""ONNX Runtime's attention operators, against what it computes."""

import numpy as np
import onnxruntime
import pytest
from attention_models import DEVICES, run
from one_node import Case, assert_same, floats, i32, i64, integers, run_onnxruntime

import upflow

TABLES = floats(60, 8), floats(60, 8)


def with_inputs(op, inputs, **attributes):
    """`inputs` is by position."""
    return Case(f"com.microsoft.{op}", *(inputs.get(index) for index in range(max(inputs) + 1)), **attributes)


def grouped(new, lengths, past, more=(), keys=None, outputs="111", dtype=np.float32, **attributes):
    """Four heads of 16, which share two heads of keys. Beyond an item's tokens, a cache holds zeros."""
    batch, keys = len(lengths), new if keys is None else keys
    is_used = np.arange(past)[:, None] < i32(lengths)[:, None, None, None] - keys
    inputs = [floats(batch, new, 64), *(floats(batch, keys, 32) for _ in "kv")]
    inputs += [*(floats(batch, 2, past, 16) * is_used for _ in "kv")]
    inputs = [*(each.astype(dtype) for each in inputs), i32(lengths) - 1, i32(max(lengths))]
    inputs = dict(enumerate(inputs)) | dict(more)
    return with_inputs("GroupQueryAttention", inputs, outputs=outputs, num_heads=4, kv_num_heads=2, **attributes)


def quantized(new, lengths, bits, mode, more=(), **attributes):
    """Its caches have room for 9 tokens."""
    shape = (len(lengths), 2, 9, 2 * bits)
    is_used = np.arange(9)[:, None] < i32(lengths)[:, None, None, None] - new
    pasts = {index: integers(np.int8 if bits == 8 else np.uint8, *shape) * is_used for index in (3, 4)}
    scales = {
        index: floats(*((1, 2, 1, 16) if mode == "PER_CHANNEL" else (1,)), low=1, high=2) / 2**bits
        for index in (12, 13)
    }
    attributes |= {"k_quant_type": mode, "v_quant_type": mode, "kv_cache_bit_width": bits}
    return grouped(new, lengths, 9, pasts | scales | dict(more), **attributes)


def multi_head(queries, keys, more=(), batch=2, **attributes):
    inputs = {0: floats(batch, queries, 16), 1: floats(batch, keys, 16), 2: floats(batch, keys, 16)} | dict(more)
    return with_inputs("MultiHeadAttention", inputs, num_heads=2, **attributes)


def masked(inputs, batch=2, **attributes):
    inputs = {index: floats(batch, 1, 16) for index in range(3)} | inputs
    return with_inputs("DecoderMaskedMultiHeadAttention", inputs, num_heads=2, **attributes)


def projected(more=(), width=48, **attributes):
    inputs = {0: floats(2, 3, 16), 1: floats(16, width) / 3, 2: floats(width)} | dict(more)
    return with_inputs("Attention", inputs, num_heads=2, **attributes)


def rotary(*inputs, **attributes):
    return Case("com.microsoft.RotaryEmbedding", *inputs, **attributes)


def caches(batch, capacity, used):
    return {6: floats(batch, 2, capacity, 8), 7: floats(batch, 2, capacity, 8), 8: i32([used])}


def beams(items, width, capacity):
    return {9: i32(np.random.default_rng(0).integers(0, width, (items, width, capacity)))}


ROTARY = {7: TABLES[0], 8: TABLES[1]}
LEFT_PADDED = i32([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0]])
PACKED = {0: floats(2, 5, 128), 1: None, 2: None}
CASES = {
    "prompt": grouped(5, [5, 5], 0),
    "packed": grouped(5, [5, 5], 0, PACKED, local_window_size=2, softcap=0.7, scale=0.5),
    "packed and rotated": grouped(5, [5, 5], 0, PACKED | ROTARY | {3: None, 4: None}, do_rotary=1),
    "growing cache": grouped(1, [7, 4], 6),
    "float16": grouped(1, [7, 4], 6, dtype=np.float16),
    "roomy cache": grouped(1, [5, 3], 9, ROTARY, do_rotary=1),
    "interleaved and smooth": grouped(3, [7], 4, ROTARY, do_rotary=1, rotary_interleaved=1, smooth_softmax=1),
    "a position for each item": grouped(1, [4, 4], 3, ROTARY | {9: i64([[9], [2]]), 11: floats(4)}, do_rotary=1),
    "long prompt": grouped(37, [37, 37], 50, ROTARY, do_rotary=1, local_window_size=9),
    "later chunk": grouped(18, [41], 23, ROTARY | {10: floats(1, 4, 18, 41), 11: floats(4)}, do_rotary=1, softcap=2.0),
    "first prompt reads one position": grouped(3, [3, 3], 0, ROTARY | {9: i64([[5, 1, 1], [9, 9, 9]])}, do_rotary=1),
    "later chunk reads all positions": grouped(3, [7], 4, ROTARY | {9: i64([[5, 1, 8]])}, do_rotary=1),
    "rotary options that are off": grouped(2, [2], 0, ROTARY | {9: i64([[5, 1]])}, rotary_interleaved=1),
    "bias shorter than the cache": grouped(1, [5, 3], 12, {10: floats(2, 1, 1, 5)}),
    "not causal": grouped(6, [9], 3, causal=0),
    "cache of another layer": grouped(1, [6], 6, ROTARY, keys=0, do_rotary=1),
    "scores before softmax": grouped(
        2, [5], 7, ROTARY | {10: floats(1, 4, 2, 5)}, outputs="1111", qk_output=1, do_rotary=1
    ),
    "scores after softmax": grouped(1, [5, 3], 7, outputs="1111", qk_output=2, local_window_size=3, softcap=0.5),
    "cache of bytes": quantized(1, [9, 9], 8, "PER_TENSOR", ROTARY, do_rotary=1),
    "cache of 4 bits": quantized(3, [9], 4, "PER_CHANNEL"),
    "quantised prompt": quantized(9, [9], 8, "PER_CHANNEL"),
    "masked step": masked(
        {5: floats(2, 2, 9, 8), 6: floats(2, 2, 9, 8), 7: i32([4]), 10: floats(48)},
        outputs="111",
        past_present_share_buffer=1,
    ),
    "masked step with beams": masked(
        {5: floats(6, 2, 9, 8), 6: floats(6, 2, 9, 8), 7: i32([4]), 8: i32([3])} | beams(2, 3, 9),
        batch=6,
        outputs="1111",
        output_qk=1,
        past_present_share_buffer=1,
    ),
    "masked cross attention": masked(
        {1: floats(2, 2, 6, 8), 2: floats(2, 2, 6, 8), 3: LEFT_PADDED}, outputs="1001", output_qk=1
    ),
    "scores with a fixed cache": multi_head(1, 1, caches(2, 9, 4) | beams(2, 1, 9), outputs="1111"),
    "causal with left padding": multi_head(6, 6, {4: LEFT_PADDED}, unidirectional=1, mask_filter_value=-3e38),
    "causal with a mild penalty": multi_head(6, 6, {4: LEFT_PADDED}, unidirectional=1, mask_filter_value=-2.0),
    "all padding": multi_head(6, 5, {4: i32([0, 3])}, mask_filter_value=-3e38),
    "mask of 3 B + 2": multi_head(6, 5, {4: i32([4, 2, 0, 6, 12, 0, 5, 10])}),
    "mask for each query": multi_head(6, 6, {4: i32([np.tri(6), 1 - np.eye(6)]), 5: floats(1, 2, 6, 6)}),
    "scores": multi_head(3, 5, {4: i32([4, 2])}, outputs="1111"),
    "fixed cache": multi_head(1, 1, caches(2, 9, 4) | beams(2, 1, 9) | {3: floats(48)}, outputs="111"),
    "fixed cache with beams": multi_head(1, 1, caches(6, 9, 4) | beams(2, 3, 9), batch=6, outputs="111"),
    "biases": multi_head(3, 6, {2: floats(2, 6, 8), 3: floats(40), 4: LEFT_PADDED, 5: floats(1, 2, 3, 6)}, scale=0.9),
    "keys with heads first": multi_head(3, 5, {1: floats(2, 2, 5, 8), 2: floats(2, 2, 5, 8), 3: floats(48)}),
    "causal with a past": multi_head(3, 3, caches(2, 2, 0) | {8: None}, outputs="111", unidirectional=1),
    "ends": projected({3: i32([2, 3])}),
    "ends and starts": projected({3: i32([3, 2, 1, 0])}, mask_filter_value=-2.0),
    "flags and bias": projected({3: i32([np.tri(3), 1 - np.eye(3)]), 5: floats(2, 2, 3, 3)}),
    "narrow values": projected(width=40, qkv_hidden_sizes=[16, 16, 8]),
    "past": projected({3: LEFT_PADDED[:, 1:], 4: floats(2, 2, 2, 2, 8)}, outputs="11", unidirectional=1),
    "rotation from an offset": rotary(floats(2, 3, 32), i64([4]), *TABLES, scale=0.5),
    "partial rotation": rotary(floats(1, 3, 48), i64([[0, 5, 2]]), *TABLES, num_heads=2, rotary_embedding_dim=16),
    "rotation with heads first": rotary(floats(2, 3, 2, 16), i64([[0, 5], [7, 8]]), *TABLES, interleaved=1),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, device):
    case = CASES[name]
    typed = case.model()
    for output in typed.graph.output:
        like = 3 if "x12" in case.inputs and output.name != "y0" else 0
        output.type.tensor_type.elem_type = typed.graph.input[like].type.tensor_type.elem_type
    expected = run_onnxruntime(typed, case.inputs)
    assert_same(run(case.model(), case.inputs, device, optimize=False), expected)
    assert_same(run(case.model(symbolic=True), case.inputs, device), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("queries", [1, 6])
@pytest.mark.parametrize("mask", [i32([5, 3]), i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])], ids=["lengths", "flags"])
def test_padding_may_hold_nan(mask, queries, device):
    case = multi_head(queries, 5, {4: mask})
    expected = run_onnxruntime(case.model(), case.inputs)
    case.inputs["x1"][1, 3:] = case.inputs["x2"][1, 3:] = np.nan
    assert_same(run(case.model(), case.inputs, device), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_a_padded_chunk_gives_what_its_valid_tokens_give(device):
    padded = grouped(5, [7], 12, ROTARY | {6: i32(12), 16: i32([3])}, outputs="1", do_rotary=1)
    feed = padded.inputs | {name: padded.inputs[name][:, :3] for name in ("x0", "x1", "x2")} | {"x6": i32(7)}
    del feed["x16"]
    expected = run_onnxruntime(grouped(3, [7], 12, ROTARY, do_rotary=1).model(), feed)[0]
    assert_same([run(padded.model(), padded.inputs, device)[0][:, :3]], [expected])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("new", "lengths"), [(1, [3, 7, 8, 13]), (4, [12]), (9, [9, 9])])
def test_a_sliding_cache_keeps_the_latest_tokens(new, lengths, device):
    more = ROTARY | {index: floats(len(lengths), 2, 6, 16) for index in (3, 4)} | {10: floats(1, 4, new, max(lengths))}
    case = grouped(new, lengths, 6, more, do_rotary=1, local_window_size=4, sliding_window_cache=1)
    found, expected = run(case.model(), case.inputs, device), run_onnxruntime(case.model(), case.inputs)
    resident = [length - 3 * max(-((6 - length) // 3), 0) for length in lengths]
    is_resident = np.arange(6)[:, None] < i32(resident)[:, None, None, None]
    assert_same(*([y, np.where(is_resident, k, 0), np.where(is_resident, v, 0)] for y, k, v in (found, expected)))


def sparse(tokens, pasts, lengths):
    layouts = i32([[0, 1, 3, 5, 8], [0, 1, 2, 4, 6]]), i32([[0, 0, 1, 1, 2, 1, 2, 3], [0, 1, 0, 2, 0, 3, 0, 0]])
    inputs = [*tokens, *[None] * (3 - len(tokens)), *pasts, *layouts, i32([max(lengths)]), i32(lengths), *TABLES]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1}
    return with_inputs("SparseAttention", dict(enumerate(inputs)), outputs="111", **attributes)


def run_onnxruntime_in_place(case):
    session = onnxruntime.InferenceSession(case.model().SerializeToString())
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(value.copy()) for name, value in case.inputs.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("new", "lengths", "widths"), [(60, [60], (64, 32, 32)), (1, [50, 20], (128,))])
def test_sparse_attention_sees_only_the_listed_blocks(new, lengths, widths, device):
    """ONNX Runtime is given one item at a time, as it garbles those that are shorter than the longest."""
    tokens, pasts = [floats(len(lengths), new, width) for width in widths], floats(2, len(lengths), 2, 64, 16)
    alone = [
        run_onnxruntime_in_place(sparse([x[[item]] for x in tokens], pasts[:, [item]], [length]))
        for item, length in enumerate(lengths)
    ]
    case = sparse(tokens, pasts, lengths)
    for symbolic in (False, True):
        assert_same(run(case.model(symbolic), case.inputs, device), [np.concatenate(each) for each in zip(*alone)])


def test_queries_and_keys_are_normalised_before_they_are_rotated():
    gains = floats(16), floats(16)
    case = grouped(3, [7], 4, ROTARY | {14: gains[0], 15: gains[1]}, do_rotary=1, k_norm_epsilon=0.5)
    feed = {name: value for name, value in case.inputs.items() if name not in ("x14", "x15")}
    for name, gain, epsilon in (("x0", gains[0], 1e-6), ("x1", gains[1], 0.5)):
        heads = feed[name].reshape(1, 3, -1, 16)
        feed[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * gain).reshape(1, 3, -1)
    expected = run_onnxruntime(grouped(3, [7], 4, ROTARY, do_rotary=1).model(), feed)
    assert_same(run(case.model(), case.inputs, "cpu"), expected)


def test_attention_with_a_shared_buffer_gives_what_a_growing_cache_gives():
    inputs = {0: floats(2, 1, 16), 1: floats(16, 48), 2: floats(48), 3: i32([[0, 1, 1, 1], [1, 1, 1, 1]])}
    past = floats(2, 2, 2, 3, 8)
    growing = with_inputs("Attention", inputs | {4: past}, outputs="11", num_heads=2, unidirectional=1)
    y, present = run_onnxruntime(growing.model(), growing.inputs)
    inputs |= {4: np.concatenate([past, np.full_like(past, np.nan)], 3), 6: i32(3)}
    shared = with_inputs("Attention", inputs, outputs="11", num_heads=2, unidirectional=1, past_present_share_buffer=1)
    for device in DEVICES:
        found = run(shared.model(), shared.inputs, device)
        assert_same([found[0], found[1][:, :, :, :4]], [y, present])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("more", [{5: i32([8])}, {7: floats(4, 8), 8: floats(4, 8)}], ids=["length", "position"])
def test_a_token_beyond_the_cache_or_the_tables_is_refused(more, device):
    case = grouped(1, [5], 8, ROTARY | more, do_rotary=1)
    with pytest.raises(upflow.OutOfRangeError):
        run(case.model(), case.inputs, device)


def test_packed_operands_of_multi_head_attention_mean_the_same_as_separate_ones():
    packed, bias = floats(2, 3, 2, 3, 8), floats(48)
    query, key, value = (packed[:, :, :, index].reshape(2, 3, 16) for index in range(3))
    separate = multi_head(3, 3, {0: query, 1: key, 2: value, 3: bias})
    expected = run_onnxruntime(separate.model(), separate.inputs)
    for operands in [{0: packed, 1: None}, {0: query, 1: packed[:, :, :, 1:]}]:
        case = multi_head(3, 3, operands | {2: None, 3: bias})
        assert_same(run(case.model(symbolic=True), case.inputs, "reference"), expected)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (projected(do_rotary=1), 'attribute "do_rotary" is 1, but only 0 is supported'),
        (quantized(1, [2], 8, "PER_TENSOR", {3: floats(1, 2, 9, 16)}), "with 8 bits must be int8"),
        (grouped(1, [2], 1, {12: floats(1)}), "input 12 is not supported"),
    ],
    ids=str,
)
def test_refuses_what_it_would_otherwise_ignore(case, cause):
    with pytest.raises(upflow.UnsupportedError, match=cause):
        run(case.model(), case.inputs, "reference")
