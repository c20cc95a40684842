"""Networks with the topology of published ones and a few channels, which the emulator runs in milliseconds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

Feeds = dict[str, Any]
Case = tuple[onnx.ModelProto, Feeds]


class Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.lines: list[str] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, operator: str, *inputs: str, outputs: int = 1) -> str:
        """Gives the names of the results, joined by commas."""
        names = ",".join(f"v{len(self.lines)}_{index}" for index in range(outputs))
        self.lines.append(f"{names} = {operator}({', '.join(inputs)})")
        return names

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape: int) -> Any:
        return self.random.standard_normal(shape, np.float32)

    def weights(self, *shape: int, fan_in: int = 10) -> str:
        return self.constant(self.normal(*shape) / math.sqrt(fan_in))

    def conv(self, x: str, channels: int, filters: int, size: int = 1, stride: int = 1, group: int = 1) -> str:
        depth = channels // group
        operator = f"Conv<strides = {[stride] * 2}, pads = {[size // 2] * 4}, group = {group}>"
        return self.op(
            operator, x, self.weights(filters, depth, size, size, fan_in=depth * size**2), self.weights(filters)
        )

    def linear(self, x: str, depth: int, width: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.weights(depth, width, fan_in=depth)), self.weights(width))

    def classify(self, x: str, channels: int) -> str:
        pooled = self.op("Flatten", self.op("ReduceMean", x, self.constant([-1, -2], np.int64)))
        return self.op("Gemm<transB = 1>", pooled, self.weights(10, channels, fan_in=channels), self.weights(10))

    def norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.constant(1 + self.normal(width) / 10), self.weights(width))

    def model(self, inputs: str, *outputs: str) -> onnx.ModelProto:
        graph = f"g ({inputs}) => ({', '.join(outputs)}) {{ {' '.join(self.lines)} }}"
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
        model.graph.initializer.extend(self.constants)
        return model


def resnet50() -> Case:
    net, channels = Network(), 4
    x = net.op("Relu", net.conv("image", 3, channels, 7, 2))
    x = net.op("MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>", x)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            width, stride = 3 + stage, 2 if stage > 0 and block == 0 else 1
            y = net.op("Relu", net.conv(x, channels, width))
            y = net.conv(net.op("Relu", net.conv(y, width, width, 3, stride)), width, 4 * width)
            x = net.op("Relu", net.op("Add", y, net.conv(x, channels, 4 * width, 1, stride) if block == 0 else x))
            channels = 4 * width
    return net.model("float[1, 3, 32, 32] image", net.classify(x, channels)), {"image": net.normal(1, 3, 32, 32)}


def efficientnet() -> Case:
    """Inverted residuals with squeeze and excitation. The second has ResNeXt's groups and MobileNet's activation."""
    net = Network()

    def silu(x: str) -> str:
        return net.op("Mul", x, net.op("Sigmoid", x))

    def relu6(x: str) -> str:
        return net.op("Clip", x, net.constant(0), net.constant(6))

    x = silu(net.conv("image", 3, 8, 3, 2))
    for width, group, activate in ((20, 20, silu), (36, 6, relu6)):
        y = activate(net.conv(activate(net.conv(x, 8, width)), width, width, 3, group=group))
        gate = net.conv(silu(net.conv(net.op("GlobalAveragePool", y), width, 2)), 2, width)
        x = net.op("Add", x, net.conv(net.op("Mul", y, net.op("Sigmoid", gate)), width, 8))
    return net.model("float[N, 3, H, W] image", net.classify(x, 8)), {"image": net.normal(2, 3, 8, 10)}


def densenet() -> Case:
    """Channels are split and joined, and scaled one by one."""
    net = Network()
    left, right = net.op("Split<axis = 1, num_outputs = 2>", net.conv("image", 3, 32, 3), outputs=2).split(",")
    x = net.op("Concat<axis = 1>", left, right, net.conv(right, 16, 16, 3))
    x = net.op("Relu", net.op("Add", net.op("Mul", x, net.weights(48, 1, 1)), net.weights(1, 48, 1, 1)))
    return net.model("float[1, 3, 5, 6] image", net.conv(x, 48, 5)), {"image": net.normal(1, 3, 5, 6)}


def attend(net: Network, query: str, key: str, value: str, bias: str | None = None) -> str:
    scores = net.op("Div", net.op("MatMul", query, net.op("Transpose<perm = [0, 1, 3, 2]>", key)), net.constant(4))
    weights = net.op("Softmax", net.op("Add", scores, bias) if bias else scores)
    mixed = net.op("Transpose<perm = [0, 2, 1, 3]>", net.op("MatMul", weights, value))
    return net.linear(net.op("Reshape", mixed, net.constant([0, 0, 32], np.int64)), 32, 32)


def heads(net: Network, x: str) -> str:
    split = net.op("Reshape", net.linear(x, 32, 32), net.constant([0, 0, 2, 16], np.int64))
    return net.op("Transpose<perm = [0, 2, 1, 3]>", split)


def feed_forward(net: Network, x: str) -> str:
    return net.linear(net.op("Gelu", net.linear(x, 32, 40)), 40, 32)


def bert() -> Case:
    """Its mask hides the padding with the lowest float32."""
    net = Network()
    hidden = net.op(
        "Sub", net.constant(1), net.op("Cast<to = 1>", net.op("Unsqueeze", "mask", net.constant([1, 2], np.int64)))
    )
    bias = net.op("Mul", hidden, net.constant(np.finfo(np.float32).min))
    x = net.norm(net.op("Gather", net.weights(50, 32, fan_in=1), "ids"), 32)
    for _ in range(2):
        x = net.norm(net.op("Add", x, attend(net, heads(net, x), heads(net, x), heads(net, x), bias)), 32)
        x = net.norm(net.op("Add", x, feed_forward(net, x)), 32)
    feeds = {"ids": net.random.integers(0, 50, (2, 5)), "mask": np.array([[1, 1, 1, 0, 0], [1] * 5])}
    return net.model("int64[B, S] ids, int64[B, S] mask", x), feeds


def gpt2() -> Case:
    """One token, with the embedding's table as the last layer's weights."""
    net = Network()
    table = net.weights(50, 32, fan_in=4)
    x = net.op("Gather", table, "token")
    normal = net.norm(x, 32)
    keys, values = (net.op("Concat<axis = 2>", past, heads(net, normal)) for past in ("keys", "values"))
    x = net.op("Add", x, attend(net, heads(net, normal), keys, values))
    x = net.op("Add", x, feed_forward(net, net.norm(x, 32)))
    logits = net.op("MatMul", net.norm(x, 32), net.op("Transpose", table))
    feeds = {"token": np.array([[7]]), "keys": net.normal(1, 2, 3, 16), "values": net.normal(1, 2, 3, 16)}
    return net.model(
        "int64[1, 1] token, float[1, 2, T, 16] keys, float[1, 2, T, 16] values", logits, keys, values
    ), feeds


def wavenet() -> Case:
    net = Network()
    x = net.op("Tanh", net.op("Conv<pads = [1, 1]>", "sound", net.weights(18, 2, 3)))
    y = net.op("Conv<group = 9, dilations = [2]>", x, net.weights(27, 2, 3), net.weights(27))
    return net.model("float[1, 2, L] sound", y), {"sound": net.normal(1, 2, 9)}


NETWORKS: dict[str, Callable[[], Case]] = {
    make.__name__: make for make in (resnet50, efficientnet, densenet, bert, gpt2, wavenet)
}
