"""Small networks, spelled as exporters spell them, with something for each of ONNX Runtime's rewrites."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from one_node import Array

CONVOLUTIONAL = """
(float[N, 3, 8, 8] x) => (float[N, 16] y, float[N, 16] probabilities, float[N, 8, 8, 8] maps)
<float[4] twice = {1, 1, 2, 2}, float zero = {0}, float six = {6}> {
  a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
  b = Relu(a)
  c = Conv <group = 2> (b, w2)
  d = Add(b, c)
  e = Clip(d, zero, six)
  f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
  g = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (e)
  gate = Sigmoid(g)
  h = Mul(f, gate)
  i = LeakyRelu <alpha = 0.2> (h)
  j = Concat <axis = 1> (i, g)
  maps = Resize <mode = "nearest"> (j, , twice)
  k = GlobalAveragePool(j)
  l = Flatten(k)
  m = MatMul(l, w3)
  n = Gemm <transB = 1> (m, w4, b4)
  y = Tanh(n)
  probabilities = Softmax(y)
}"""

RECURRENT = """
(float[T, N, 16] x) => (float[T, 2, N, 16] y) {
  states = LSTM <hidden_size = 16, direction = "bidirectional"> (x, w, r, b)
  y = MatMul(states, dense)
}"""


def layer_norm(x: str, y: str) -> str:
    return f"""
      {y}_mean = ReduceMean <axes = [-1]> ({x})  {y}_centred = Sub({x}, {y}_mean)  {y}_squares = Pow({y}_centred, two)
      {y}_variance = ReduceMean <axes = [-1]> ({y}_squares)  {y}_padded = Add({y}_variance, epsilon)
      {y}_deviation = Sqrt({y}_padded)  {y}_normal = Div({y}_centred, {y}_deviation)
      {y}_scaled = Mul({y}_normal, {y}_gamma)  {y} = Add({y}_scaled, {y}_beta)"""


def linear(x: str, y: str) -> str:
    return f"{y}_product = MatMul({x}, {y}_w)  {y} = Add({y}_product, {y}_b)"


def heads(y: str, order: list[int]) -> str:
    return f"{linear('h', y)}  {y}_split = Reshape({y}, split)  {y}_heads = Transpose <perm = {order}> ({y}_split)"


ENCODER = f"""
(int64[N, S] ids, int64[N, S] segments, int64[N, S] mask) => (float[N, S, 32] y)
<float one = {{1}}, float two = {{2}}, float half = {{0.5}}, float root_two = {{1.4142135}}, float root_size = {{4}},
 float epsilon = {{1e-12}}, float hidden = {{-10000}}, int64[4] split = {{0, 0, 2, 16}}, int64[3] merged = {{0, 0, 32}},
 int64 second = {{1}}, int64[1] axis0 = {{0}}, int64[1] axis1 = {{1}}, int64[1] axis2 = {{2}},
 int64[1, 8] counting = {{0, 1, 2, 3, 4, 5, 6, 7}}> {{
  shape = Shape(ids)  length = Gather <axis = 0> (shape, second)  end = Unsqueeze(length, axis0)
  positions = Slice(counting, axis0, end, axis1, axis1)
  words = Gather(word_table, ids)  kinds = Gather(segment_table, segments)  places = Gather(position_table, positions)
  partial = Add(words, kinds)  embedded = Add(partial, places)
  {layer_norm("embedded", "h")}
  mask3 = Unsqueeze(mask, axis1)  mask4 = Unsqueeze(mask3, axis2)  seen = Cast <to = 1> (mask4)
  unseen = Sub(one, seen)  penalty = Mul(unseen, hidden)
  {heads("q", [0, 2, 1, 3])}  {heads("k", [0, 2, 3, 1])}  {heads("v", [0, 2, 1, 3])}
  products = MatMul(q_heads, k_heads)  scores = Div(products, root_size)  masked = Add(scores, penalty)
  weights = Softmax <axis = 3> (masked)  mixed = MatMul(weights, v_heads)
  tokens = Transpose <perm = [0, 2, 1, 3]> (mixed)  context = Reshape(tokens, merged)
  {linear("context", "o")}  attended = Add(o, h)  {layer_norm("attended", "g")}
  {linear("g", "up")}  ratio = Div(up, root_two)  erf = Erf(ratio)  shifted = Add(erf, one)
  gated = Mul(up, shifted)  gelu = Mul(gated, half)
  {linear("gelu", "down")}  fed = Add(down, g)  {layer_norm("fed", "y")}
}}"""


@dataclass
class Network:
    text: str
    weights: dict[str, tuple[int, ...]]
    inputs: dict[str, Array]

    def model(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 16]> network {self.text}')
        for index, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{index}"
        random = np.random.default_rng(5)
        for name, shape in self.weights.items():
            values = random.uniform(-0.4, 0.4, shape) + name.endswith("gamma")
            model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
        return model


def _noise(*shape: int) -> Any:
    return np.random.default_rng(6).uniform(-1, 1, shape).astype(np.float32)


NETWORKS = {
    "convolutional": Network(
        CONVOLUTIONAL,
        {"w1": (4, 3, 3, 3), "b1": (4,), "w2": (4, 2, 1, 1), "w3": (8, 16), "w4": (16, 16), "b4": (16,)},
        {"x": _noise(6, 3, 8, 8)},
    ),
    "recurrent": Network(
        RECURRENT, {"w": (2, 64, 16), "r": (2, 64, 16), "b": (2, 128), "dense": (16, 16)}, {"x": _noise(5, 3, 16)}
    ),
    "encoder": Network(
        ENCODER,
        {"word_table": (20, 32), "segment_table": (2, 32), "position_table": (8, 32)}
        | {f"{name}_w": (32, 32) for name in ("q", "k", "v", "o", "up", "down")}
        | {f"{name}_b": (32,) for name in ("q", "k", "v", "o", "up", "down")}
        | {f"{name}_{part}": (32,) for name in "hgy" for part in ("gamma", "beta")},
        {
            "ids": np.arange(18).reshape(3, 6) * 7 % 20,
            "segments": np.arange(18).reshape(3, 6) % 6 // 3,
            "mask": np.tri(3, 6, 3, np.int64),
        },
    ),
}
