"""Corners of the core operators that ONNX's node cases leave out. Expected values follow the specification."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

INF, NAN = np.inf, np.nan
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def typed(dtype):
    return lambda values: np.array(values, dtype)


f32, i8, i32, i64, u8, u64 = map(typed, (np.float32, np.int8, np.int32, np.int64, np.uint8, np.uint64))
flags, strings = typed(bool), typed(object)


@dataclass
class Case:
    op: str
    inputs: list
    expected: object  # An array, a list of them, or part of an error message.
    attributes: dict = field(default_factory=dict)
    opset: int = 25

    def write(self, folder):
        """All operands are graph inputs, so that nothing is folded."""
        outputs = self.expected if isinstance(self.expected, list) else [self.expected]
        names = {f"x{i}": array for i, array in enumerate(self.inputs)}
        results = [f"y{i}" for i in range(len(outputs))]
        graph = helper.make_graph(
            [helper.make_node(self.op, list(names), results, **self.attributes)],
            "g",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in names.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
        )
        data = folder / "test_data_set_0"
        data.mkdir(parents=True)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)]), folder / "model.onnx")
        for role, arrays in (("input", self.inputs), ("output", outputs)):
            for i, array in enumerate(arrays):
                if not isinstance(array, str):
                    onnx.save_tensor(numpy_helper.from_array(array), data / f"{role}_{i}.pb")


ANSWERS = {
    "div_truncates_and_never_traps": Case("Div", [i64([-7, 7, LOWEST]), i64([2, -2, -1])], i64([-3, -3, LOWEST])),
    "div_is_unsigned_for_uint64": Case("Div", [u64([2**64 - 1]), u64([2])], u64([HIGHEST])),
    "mod_follows_the_divisor": Case("Mod", [i64([-7, 7, LOWEST]), i64([3, -3, -1])], i64([2, -2, 0])),
    "add_wraps": Case("Add", [i8([127, -128]), i8([1, -1])], i8([-128, 127])),
    "pow_of_integers_is_exact": Case("Pow", [i64([3, -1, 2]), i64([39, -3, -1])], i64([3**39, -1, 0])),
    "shift_by_the_width_clears": Case("BitShift", [u64([5, 5]), u64([64, 1])], u64([0, 2]), {"direction": "RIGHT"}),
    "less_is_unsigned_for_uint64": Case("Less", [u64([2**63, 1]), u64([1, 2**63])], flags([False, True])),
    "nan_is_unordered": Case("GreaterOrEqual", [f32([NAN, NAN, -0.0]), f32([NAN, 1, 0])], flags([0, 0, 1])),
    "max_passes_nan_on": Case("Max", [f32([NAN, 1]), f32([1, NAN])], f32([NAN, NAN])),
    "clip_with_crossed_bounds_gives_max": Case("Clip", [f32([0, 9]), f32(5), f32(2)], f32([2, 2])),
    "clip_reads_attributes_before_opset_11": Case("Clip", [f32([-3, 9])], f32([-1, 9]), {"min": -1.0}, 10),
    "softplus_does_not_overflow": Case("Softplus", [f32([1000, -1000])], f32([1000, 0])),
    "log_softmax_of_huge_inputs": Case("LogSoftmax", [f32([3e38, 3e38])], f32([-np.log(2)] * 2)),
    "hardmax_flattens_before_opset_13": Case("Hardmax", [f32([[[1, 3], [3, 2]]])], f32([[[0, 1], [0, 0]]]), {}, 11),
    "cast_reads_strings": Case("Cast", [strings(["+1.5e1", "-inf", "NaN"])], f32([15, -INF, NAN]), {"to": 1}),
    "cast_reads_int64_exactly": Case("Cast", [strings([str(HIGHEST), "2.9"])], i64([HIGHEST, 2]), {"to": 7}),
    "cast_writes_strings": Case("Cast", [f32([0.1, -INF, 3])], strings(["0.1", "-INF", "3"]), {"to": 8}),
    "cast_of_infinity_to_fnuz_was_nan": Case(
        "Cast",
        [f32([INF, 1e9])],
        np.array([NAN, 240], ml_dtypes.float8_e4m3fnuz),
        {"to": TensorProto.FLOAT8E4M3FNUZ},
        21,
    ),
    "where_selects_strings": Case("Where", [flags([1, 0]), strings("a"), strings(["b", "c"])], strings(["a", "c"])),
    "pad_reflects_repeatedly": Case(
        "Pad", [i32([1, 2, 3]), i64([5, 0])], i32([2, 1, 2, 3, 2, 1, 2, 3]), {"mode": "reflect"}
    ),
    "pad_crops_before_it_wraps": Case("Pad", [i32([1, 2, 3]), i64([-1, 3])], i32([2, 3, 2, 3, 2]), {"mode": "wrap"}),
    "pad_fills_an_empty_tensor": Case("Pad", [strings([]), i64([1, 1]), strings("-")], strings(["-", "-"])),
    "slice_reads_attributes_before_opset_10": Case(
        "Slice", [i32([1, 2, 3])], i32([2]), {"starts": [1], "ends": [-1]}, 9
    ),
    "scatter_adds_duplicates": Case(
        "ScatterElements", [i64([2**60, 0]), i64([0, -2]), i64([1, 2])], i64([2**60 + 3, 0]), {"reduction": "add"}
    ),
    "one_hot_ignores_outliers": Case("OneHot", [i64([-1, 2, -3]), f32(2), i32([7, 9])], i32([[7, 9], [7, 7], [7, 7]])),
    "non_zero_may_find_nothing": Case("NonZero", [f32([[0, -0.0]])], np.zeros((2, 0), np.int64)),
    "max_of_no_integers_is_the_lowest": Case("ReduceMax", [i8([])], i8([-128])),
    "min_of_no_integers_is_the_highest": Case("ReduceMin", [u8([])], u8([255])),
    "log_sum_exp_of_infinities": Case(
        "ReduceLogSumExp", [f32([[-INF, -INF], [INF, 1]]), i64([1])], f32([[-INF], [INF]])
    ),
    "noop_reduction_still_squares": Case("ReduceSumSquare", [f32([2, -3])], f32([4, 9]), {"noop_with_empty_axes": 1}),
    "top_k_prefers_the_earlier": Case("TopK", [u64([1, 2**63, 1, 0]), i64([3])], [u64([2**63, 1, 1]), i64([1, 0, 2])]),
    "matmul_of_integers_is_exact": Case("MatMul", [i64([[2**31, 1]]), i64([2**31, 1])], i64([2**62 + 1])),
    "gemm_ignores_c_when_beta_is_zero": Case("Gemm", [f32([[2]]), f32([[3]]), f32([NAN])], f32([[6]]), {"beta": 0.0}),
    "max_pool_indices_count_across_channels": Case(
        "MaxPool", [f32([[[1, 1], [2, 3]]])], [f32([[[1], [3]]]), i64([[[0], [3]]])], {"kernel_shape": [2]}
    ),
    "average_ignores_what_ceil_mode_adds": Case(
        "AveragePool",
        [f32([[[3, 3, 6]]])],
        f32([[[2, 4.5]]]),
        {"kernel_shape": [3], "strides": [2], "pads": [1, 0], "ceil_mode": 1, "count_include_pad": 1},
    ),
    "global_lp_pool": Case("GlobalLpPool", [f32([[[3, -4]]])], f32([[[5]]])),
    "group_norm_scales_groups_in_opset_18": Case(
        "GroupNormalization", [f32([[[0], [2]]]), f32([3]), f32([1])], f32([[[-2], [4]]]), {"num_groups": 1}, 18
    ),
    "batch_norm_need_not_be_spatial_in_opset_7": Case(
        "BatchNormalization",
        [f32([[[1, 1]]]), f32([[2, 3]]), f32([[0, 1]]), f32([[0, 0]]), f32([[1, 1]])],
        f32([[[2, 4]]]),
        {"spatial": 0},
        7,
    ),
}

ERRORS = {
    "gather": Case("Gather", [f32([1, 2]), i64([0, 2])], "indices[1] is 2"),
    "gather_elements": Case("GatherElements", [f32([1, 2]), i64([-3])], "indices[0] is -3"),
    "gather_nd": Case("GatherND", [f32([[1, 2]]), i64([[0, HIGHEST]])], f"indices[1] is {HIGHEST}"),
    "scatter_nd": Case("ScatterND", [f32([1, 2]), i64([[2]]), f32([0])], "accepts -2 to 1"),
    "max_unpool": Case("MaxUnpool", [f32([[[1]]]), i64([[[2]]])], "accepts 0 to 1", {"kernel_shape": [2]}),
    "tensor_scatter": Case("TensorScatter", [f32([[[1], [2]]]), f32([[[3]]]), i64([2])], "write_indices[0] is 2"),
    "reverse_sequence": Case("ReverseSequence", [f32([[1], [2]]), i64([3])], "sequence_lens[0] is 3"),
    "div": Case("Div", [i32([1, 2]), i32([1, 0])], "divisor[1] is 0"),
    "mod": Case("Mod", [u8([1]), u8([0])], "divisor[0] is 0"),
    "cast": Case("Cast", [strings(["12 monkeys"])], 'is "12 monkeys", but must be a number', {"to": 1}),
    "dropout": Case("Dropout", [f32([1]), f32(1), flags(True)], "ratio is 1"),
    "reshape": Case("Reshape", [f32([1, 2, 3]), i64([2, -1])], "do not fit the shape [2, -1]"),
}


def verdicts(upflow, cases, folder, device):
    for name, case in cases.items():
        case.write(folder / name)
    return {case["name"]: case for case in upflow.json("test", folder, "--device", device, status=None)}


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_corner_cases_follow_the_specification(upflow, tmp_path, device):
    found = verdicts(upflow, ANSWERS, tmp_path, device)
    assert {name: found[name]["detail"] for name in ANSWERS if found[name]["status"] != "pass"} == {}


def test_bad_elements_are_named(upflow, tmp_path):
    found = verdicts(upflow, ERRORS, tmp_path, "reference")
    assert {name: found[name] for name, case in ERRORS.items() if case.expected not in found[name]["detail"]} == {}
