"""How ONNX Runtime's quantised operators are placed, and the forms that it cannot judge directly."""

import ml_dtypes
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
)

RESULT = f32(0.0173), np.array(90, np.uint8)
SHUFFLED = np.random.default_rng(1).permutation(40)


def microsoft(op, *inputs, **attributes):
    return Case(f"com.microsoft.{op}", *inputs, **attributes)


def quantized(*shape, dtype=np.uint8):
    """The integers, their scale and their zero point."""
    return integers(dtype, *shape) // 2, floats(low=0.01, high=0.03), integers(dtype) // 4


def n_bits(bits, depth, zero_points=None, groups=None, bias=None, rows=(2, 3), dtype=np.float32):
    blocks = -(-depth // 16)
    weights = integers(np.uint8, 5, blocks, 2 * bits)
    inputs = floats(*rows, depth).astype(dtype), weights, floats(5 * blocks).astype(dtype) / 2**bits
    return microsoft("MatMulNBits", *inputs, zero_points, groups, bias, K=depth, N=5, bits=bits, block_size=16)


def gather(table, scales, zero_points=None, indices=((2, -1), (0, 2)), **attributes):
    """The table is a constant in both forms of the model."""
    case = microsoft("GatherBlockQuantized", table, i64(indices), scales, zero_points, block_size=16, **attributes)
    case.inputs = {"x1": case.inputs["x1"]} | case.inputs
    return case


def nibbles(*shape):
    return (integers(np.int8, *shape) // 16).astype(ml_dtypes.int4)


N_BITS = [
    n_bits(4, 32),
    n_bits(4, 40, integers(np.uint8, 5 * 2), bias=floats(5)),
    n_bits(4, 32, floats(5, 2, low=0, high=15)),
    n_bits(4, 40, floats(5, 3, low=0, high=15), i32(SHUFFLED // 16)),
    n_bits(8, 40, integers(np.uint8, 5, 3)),
    n_bits(2, 64),
    n_bits(4, 40, rows=(1,), dtype=np.float16),
    n_bits(8, 32, dtype=np.float16),
]

PACKED_TABLES = [
    gather(integers(np.uint8, 3, 24), floats(3, 3), indices=[1, 3, -4, -3]),
    gather(integers(np.uint8, 3, 24), floats(3, 3).astype(np.float16), integers(np.uint8, 3, 2)),
    gather(integers(np.uint8, 3, 8), floats(3, 2), integers(np.uint8, 3, 1), bits=2),
    gather(integers(np.uint8, 3, 20), floats(3, 2), bits=8),
]

INTEGER_PRODUCTS = [
    microsoft("QGemm", *quantized(3, 8), *quantized(4, 8), i32([500, -40, 0, 7]), f32(0.11), RESULT[1], transB=1),
    microsoft("QGemm", *quantized(8, 3), *quantized(8, 4), transA=1, alpha=0.5),
    microsoft("QGemm", *quantized(3, 8), *quantized(8, 4), None, f32(2)),
    microsoft(
        "MatMulIntegerToFloat", integers(np.uint8, 2, 8), integers(np.uint8, 8, 3), f32(0.02), floats(3), RESULT[1]
    ),
    microsoft("MatMulIntegerToFloat", integers(np.uint8, 2, 8), integers(np.uint8, 8, 3), floats(2, 1), floats(1, 3)),
]

# ONNX Runtime is fed no such types.
NARROW_TABLES = [
    gather(nibbles(3, 20), floats(3, 2), nibbles(3, 2)),
    gather(nibbles(20, 3), floats(2, 3), quantize_axis=0, gather_axis=1),
    gather(nibbles(20, 3), floats(2, 3), nibbles(2, 3), quantize_axis=0),
    gather(floats(3, 20).astype(ml_dtypes.float8_e4m3fn), floats(1, 2)),
]


@pytest.mark.parametrize("case", INTEGER_PRODUCTS, ids=str)
def test_ascend_takes_an_integer_product_whole(upflow, tmp_path, case):
    found = run_upflow(upflow, tmp_path, case.model(symbolic=True), case.inputs, "ascend-emu")
    assert_same(found, run_onnxruntime(case.model(), case.inputs))
    assert "QuantizedMatMul" in upflow("inspect", tmp_path / "model.onnx", "--device", "ascend-emu", "--json").stdout


@pytest.mark.parametrize("case", NARROW_TABLES, ids=str)
def test_gathers_from_tables_of_narrow_types(upflow, tmp_path, case):
    model = case.model(symbolic=True)
    assert_same(run_upflow(upflow, tmp_path, model, case.inputs), run_onnxruntime(model, {"x1": case.inputs["x1"]}))


def test_packed_zero_points_count_with_reordered_blocks_too(upflow, tmp_path):
    """ONNX Runtime 1.32 drops them there, so it is given the same numbers as floats."""
    case = n_bits(4, 32, integers(np.uint8, 5, 1), i32(SHUFFLED[SHUFFLED < 32] // 16))
    data, weights, scales, packed, groups = case.inputs.values()
    unpacked = f32(np.hstack([packed % 16, packed // 16]))
    plain = microsoft("MatMulNBits", data, weights, scales, unpacked, groups, K=32, N=5, block_size=16)
    assert_matches(upflow, tmp_path, case, run_onnxruntime(plain.model(), plain.inputs))


def test_a_dynamically_quantized_lstm_is_an_lstm_of_the_real_weights(upflow, tmp_path):
    x, bias, lengths, state = floats(4, 2, 3), floats(2, 16), i32([4, 2]), floats(2, 2, 2)
    w, w_scale, w_zero = integers(np.int8, 2, 3, 8), floats(2, 8, low=0.001, high=0.01), integers(np.int8, 2, 8) // 8
    r, r_scale, r_zero = integers(np.int8, 2, 2, 8), f32([0.004, 0.007]), np.array([0, 5], np.int8)
    real_w = (f32(w) - w_zero[:, None]) * w_scale[:, None]
    real_r = (f32(r) - r_zero[:, None, None]) * r_scale[:, None, None]
    rest, attributes = (bias, lengths, state, state, None), {"hidden_size": 2, "direction": "bidirectional"}
    plain = Case("LSTM", x, real_w.mT, real_r.mT, *rest, outputs="011", **attributes)
    case = microsoft(
        "DynamicQuantizeLSTM", x, w, r, *rest, w_scale, w_zero, r_scale, r_zero, outputs="011", **attributes
    )
    assert_matches(upflow, tmp_path, case, run_onnxruntime(plain.model(), plain.inputs))


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
@pytest.mark.parametrize("case", [*N_BITS, *PACKED_TABLES], ids=str)
def test_weights_stay_on_the_device_and_packed_where_it_reads_them_so(upflow, tmp_path, case, device):
    found = run_upflow(upflow, tmp_path, case.model(symbolic=True), case.inputs, device)
    assert_same(found, run_onnxruntime(case.model(), case.inputs))
    plan = upflow("inspect", tmp_path / "model.onnx", "--device", device, "--no-fallback", "--json").stdout
    if device == "ascend-emu" and str(case) == "MatMulNBits":
        # CANN's call takes no blocks of 16, so these become floats at load.
        assert "BlockQuantizedMatMul" not in plan
        assert "BitShift" not in plan
    elif device == "ascend-emu":
        assert "QuantizedGather" in plan
    else:
        assert ("BlockQuantizedMatMul" if str(case) == "MatMulNBits" else "DequantizeLinear") in plan
