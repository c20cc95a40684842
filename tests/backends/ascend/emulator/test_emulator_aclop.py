"""Every Ascend IR operator against NumPy or ONNX's reference."""

import numpy as np
import pytest
from cann_client import Compiled, Const
from operator_cases import BIAS, DIVISORS, IMAGE, INTS, POSITIVE, ROW, UNIT, A, B, X, assert_close, normal, reference


def layers():
    nchw, weight = {"data_format": "NCHW"}, normal(4, 2, 3, 2)
    window = {"strides": [1, 1, 2, 1], "pads": [1, 0, 2, 1]}
    onnx_window = {"strides": [2, 1], "pads": [1, 2, 0, 1]}
    y = reference("Conv", IMAGE, weight, ROW, group=2, **onnx_window)
    yield "Conv2D", [IMAGE, weight, ROW], [y], {"groups": 2, **window, **nchw}
    y = reference("ConvTranspose", IMAGE, weight, **onnx_window)
    yield "Conv2DTranspose", [Const(y.shape), IMAGE, weight], [y], window | nchw
    y = reference("MaxPool", IMAGE, kernel_shape=[3, 3], **onnx_window)
    yield "MaxPoolV3", [IMAGE], [y], {"ksize": [1, 1, 3, 3], **window}
    y = reference("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")
    yield "AvgPoolV2", [IMAGE], [y], {"ksize": [1, 1, 3, 3], "strides": [1, 1, 2, 2], "padding_mode": "SAME"}
    yield "GlobalLpPool", [X], [np.linalg.norm(X, axis=2, keepdims=True)], {}
    yield "MatMulV2", [A, B.T, BIAS], [A @ B + BIAS], {"transpose_x2": True}
    yield "BatchMatMulV2", [INTS, INTS], [INTS.swapaxes(1, 2) @ INTS], {"adj_x1": True}
    inputs = [IMAGE, ROW, -ROW, UNIT[0, 0], POSITIVE[0, 0]]
    yield "BNInfer", inputs, [reference("BatchNormalization", *inputs, epsilon=0.01)], {"epsilon": 0.01}
    y, mean, inverse = reference("LayerNormalization", X, ROW, -ROW, outputs=3, epsilon=0.01)
    axes = {"begin_norm_axis": -1, "begin_params_axis": -1, "epsilon": 0.01}
    yield "LayerNorm", [X, ROW, -ROW], [y, mean, X.var(2, keepdims=True)], axes
    yield "LayerNormV3", [X, ROW, -ROW], [y, mean, inverse], axes
    squares = np.pad(IMAGE**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    yield (
        "LRN",
        [IMAGE],
        [IMAGE / (1 + squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]) ** 0.5],
        {"depth_radius": 1},
    )
    yield "MVNV2", [IMAGE], [(IMAGE - IMAGE.mean((0, 2, 3), keepdims=True)) / IMAGE.std((0, 2, 3), keepdims=True)], {}
    yield "SoftmaxV2", [X], [reference("Softmax", X, axis=1)], {"axes": [1]}
    yield "LogSoftmaxV2", [X], [reference("LogSoftmax", X)], {}
    yield "MatrixDeterminant", [X[..., :3]], [np.linalg.det(X[..., :3])], {}
    columns, window = normal(1, 2, 6, 8), {"kernel_size": [2, 3], "stride": [1, 2], "dilation": [1, 1]}
    y = reference("Col2Im", columns.reshape(1, 12, 8), [3, 5], [2, 3], strides=[1, 2], pads=[1, 0, 1, 0])
    yield "Col2im", [columns, Const(np.int32([3, 5]))], [y], {"padding": [1, 0], **window}
    yield "HardMax", [X], [reference("Hardmax", X, axis=1)], {"axis": 1}


def elementwise():
    for name in ["Add", "Sub", "Mul", "Pow", "Greater", "Less", "Equal"]:
        yield name, [POSITIVE, ROW], [reference(name, POSITIVE, ROW)], {}
    for name in ["Sqrt", "Erf", "Exp", "Log", "Neg", "Tanh", "Sigmoid", "Softsign"]:
        yield name, [POSITIVE], [reference(name, POSITIVE)], {}
    yield "RealDiv", [X, ROW], [X / ROW], {}
    yield "Div", [INTS, DIVISORS], [INTS // DIVISORS], {}
    yield "Maximum", [X, ROW], [np.maximum(X, ROW)], {}
    yield "Minimum", [X, ROW], [np.minimum(X, ROW)], {}
    yield "LeftShift", [INTS, abs(DIVISORS)], [INTS << abs(DIVISORS)], {}
    yield "RightShift", [INTS, abs(DIVISORS)], [INTS >> abs(DIVISORS)], {}
    yield "SelectV2", [X > 0, X, ROW], [np.where(X > 0, X, ROW)], {}
    yield "ClipByValue", [X, -abs(ROW), abs(ROW)], [X.clip(-abs(ROW), abs(ROW))], {}
    yield "Cast", [X], [X.astype("f2")], {"dst_type": 1}
    yield "Relu", [INTS], [INTS.clip(0)], {}
    yield "Relu6", [X * 9], [(X * 9).clip(0, 6)], {}
    yield "LeakyRelu", [X], [X.clip(0)], {}
    yield "PRelu", [X, ROW[:1]], [np.where(X < 0, X * ROW[0], X)], {}
    yield "HardSigmoid", [X], [reference("HardSigmoid", X)], {"alpha": 0.2}
    yield "HardSwish", [X], [X * np.clip(X / 6 + 0.5, 0, 1)], {}
    yield "Gelu", [X], [X / 2 * (1 + np.tanh(0.7978845608 * (X + 0.044715 * X**3)))], {}
    yield "GeluV2", [X], [X / 2 * (1 + reference("Erf", X / 2**0.5))], {}
    yield "Shrink", [X], [reference("Shrink", X, bias=0.25)], {"bias": 0.25}


def movement():
    yield "ReduceMean", [X, Const([0, 2])], [X.mean((0, 2))], {}
    yield "ReduceSum", [X, Const([1])], [X.sum(1, keepdims=True)], {"keep_dims": True}
    yield "ReduceMax", [INTS, Const([-1])], [INTS.max(-1)], {}
    yield "ArgMaxV2", [X, Const(np.int32(1))], [X.argmax(1)], {}
    yield "ReverseSequence", [X, np.array([2, 3])], [np.stack([X[0, [1, 0, 2]], X[1, ::-1]])], {"seq_dim": 1}
    yield "Identity", [INTS], [INTS], {}
    yield "Transpose", [X, Const([1, 2, 0])], [X.transpose(1, 2, 0)], {}
    yield "GatherV2", [X, np.array([-1, 0]), Const([1])], [X[:, [-1, 0]]], {"negative_index_support": True}
    yield "GatherElements", [X, INTS % 3], [np.take_along_axis(X, INTS % 3, 1)], {"dim": 1}
    yield "ConcatD", [X, UNIT], [np.dstack([X, UNIT])], {"concat_dim": -1, "N": 2}
    yield "SplitV", [X, Const([1, 2]), Const(1)], [X[:, :1], X[:, 1:]], {"num_split": 2}
    yield "Slice", [X, Const([1, 0, 1]), Const([1, -1, 2])], [X[1:, :, 1:3]], {}
    bounds = [Const([0, 9, 1]), Const([2, 9, 4]), Const([1, -1, 2])]
    yield "StridedSlice", [X, *bounds], [X[:, ::-1, 1::2]], {"begin_mask": 2, "end_mask": 2}
    yield "PadV3", [X, Const([0, 0, 1, 2, 3, 0])], [np.pad(X, [(0, 0), (1, 2), (3, 0)], "reflect")], {"mode": "reflect"}
    yield "BroadcastTo", [ROW, Const(X.shape)], [np.broadcast_to(ROW, X.shape)], {}
    yield "Tile", [X, Const([2, 1, 3])], [np.tile(X, (2, 1, 3))], {}
    yield "Fill", [Const([2, 3]), ROW[:1]], [np.full((2, 3), ROW[0])], {}
    blocks, deep = {"block_size": 2, "data_format": "NCHW"}, normal(1, 8, 2, 4)
    yield "SpaceToDepth", [deep], [reference("SpaceToDepth", deep, blocksize=2)], blocks
    for mode in ("DCR", "CRD"):
        yield "DepthToSpace", [deep], [reference("DepthToSpace", deep, blocksize=2, mode=mode)], blocks | {"mode": mode}


@pytest.mark.parametrize("case", [*layers(), *elementwise(), *movement()], ids=lambda case: case[0])
def test_result(cann, case):
    name, inputs, outputs, attributes = case
    for actual, expected in zip(Compiled(cann, name, inputs, outputs, **attributes).compile().run(), outputs):
        assert_close(actual, expected)
