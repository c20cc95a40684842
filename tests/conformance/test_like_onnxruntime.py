"""Corners that ONNX leaves open or defines otherwise, where users want what PyTorch and ONNX Runtime gave them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import upflow

IMAGE = np.random.default_rng(3).uniform(-1, 1, (1, 2, 5, 7)).astype(np.float32)


def resize(scales, attributes, roi=""):
    return f"s = Constant<value_floats = [1.0, 1.0, {scales}]>() y = Resize<{attributes}>(x, {roi}, s)"


def model(body, opset=21):
    text = f'<ir_version: 10, opset_import: ["": {opset}]> g (float[N, 2, H, W] x) => (y) {{ {body} }}'
    return onnx.parser.parse_model(text)


BODIES = [
    resize("0.7, 1.5", 'mode = "cubic", coordinate_transformation_mode = "align_corners"'),
    resize("1.5, 1.5", 'coordinate_transformation_mode = "align_corners"'),
    resize("1.1, 1.1", 'mode = "linear"'),
    resize("1.1, 2.0", 'mode = "linear"'),
    resize("1.1, 0.6", 'mode = "linear", antialias = 1'),
    "r = Constant<value_floats = [0.0, 0.0, 0.1, 0.2, 1.0, 1.0, 0.8, 1.2]>() "
    + resize("1.5, 1.5", 'mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"', "r"),
    "y = MaxPool<kernel_shape = [6, 2], strides = [2, 2]>(x)",
    "y = AveragePool<kernel_shape = [2, 9], strides = [2, 3]>(x)",
    "y = AveragePool<kernel_shape = [8, 2], strides = [2, 2], pads = [1, 1, 1, 1], count_include_pad = 1>(x)",
    "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
    """s = Constant<value_ints = [3, 4]>() e = Constant<value_ints = [9223372036854775807, 2147483647]>()
    a = Constant<value_ints = [2, 3]>() d = Constant<value_ints = [-1, -2]>() y = Slice(x, s, e, a, d)""",
    "k = Constant<value_float = 0.0>() m = Div(x, k) y = Gelu(m)",
    'k = Constant<value_float = 0.0>() m = Div(x, k) y = Gelu<approximate = "tanh">(m)',
    "y = LpPool<kernel_shape = [6, 8], strides = [2, 2]>(x)",
    """r = Constant<value = float[2, 4] {-9000, -9, 30, 40, 0, 0, 9000, 3}>() i = Constant<value_ints = [0, 0]>()
    a = RoiAlign<output_height = 2, output_width = 3>(x, r, i) k = Constant<value_float = 1000.0>() y = Mul(a, k)""",
    "k = Constant<value_float = 1000.0>() m = Mul(x, k) y = Cast<to = 2>(m)",
    "z = Sub(x, x) q, y, p = DynamicQuantizeLinear(z)",
    "a = Constant<value_ints = [3, -1]>() y = ReduceSum(x, a)",
    "a = Constant<value_ints = [0, 0]>() y = Squeeze(x, a)",
]


@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_gives_what_onnx_runtime_does(body, device):
    [expected] = onnxruntime.InferenceSession(model(body).SerializeToString()).run(None, {"x": IMAGE})
    [found] = upflow.InferenceSession(model(body), device=device).run(None, {"x": IMAGE})
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5, strict=True)


@pytest.mark.parametrize("opset", [11, 18, 19])
def test_an_average_that_overhangs_its_padding_is_that_of_onnx_runtime(opset):
    window = "kernel_shape = [3, 4], strides = [3, 2], pads = [0, 1, 0, 1]"
    body = f"y = AveragePool<{window}, ceil_mode = 1, count_include_pad = 1>(x)"
    [expected] = onnxruntime.InferenceSession(model(body, opset).SerializeToString()).run(None, {"x": IMAGE})
    [found] = upflow.InferenceSession(model(body, opset)).run(None, {"x": IMAGE})
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5, strict=True)


def test_the_lone_row_of_an_affine_grid_lies_in_the_middle_as_in_pytorch():
    identity = np.float32([[[1, 0, 0], [0, 1, 0]]])
    grid = upflow.Op("AffineGrid", device="reference", opset=20, align_corners=1)(identity, np.array([1, 1, 1, 3]))
    np.testing.assert_array_equal(grid.numpy(), [[[[-1, 0], [0, 0], [1, 0]]]])
