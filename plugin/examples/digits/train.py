#!/usr/bin/env python3
"""Train the demo's digit classifier, and write it beside this script with one held-out sample.

The images and labels are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin
(1998, UCI Machine Learning Repository). Needs torch, scikit-learn and onnx; downloads nothing.
"""

from pathlib import Path

import onnx
import torch
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT = 300


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Sequential:
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(128, 32), nn.ReLU(), nn.Linear(32, 10)),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    for _ in range(25):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    return network.append(nn.Softmax(dim=1)).requires_grad_(False)


def to_onnx(network: nn.Sequential) -> onnx.ModelProto:
    """One node for each layer, so that the file does not vary with PyTorch's exporters."""
    operators: dict[type, tuple[str, dict[str, object]]] = {
        nn.Conv2d: ("Conv", {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        nn.ReLU: ("Relu", {}),
        nn.MaxPool2d: ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        nn.Flatten: ("Flatten", {}),
        nn.Linear: ("Gemm", {"transB": 1}),
        nn.Softmax: ("Softmax", {}),
    }
    nodes, weights, value = [], [], "image"
    for index, layer in enumerate(network):
        op, attributes = operators[type(layer)]
        name = f"{op.lower()}{index}"
        own = [numpy_helper.from_array(tensor.numpy(), f"{name}.{key}") for key, tensor in layer.named_parameters()]
        result = "probabilities" if layer is network[-1] else name
        nodes.append(helper.make_node(op, [value, *(tensor.name for tensor in own)], [result], name))
        nodes[-1].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        weights += own
        value = result
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, 8, 8])
    probabilities = helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, [1, 10])
    graph = helper.make_graph(nodes, "digits", [image], [probabilities], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
    labels = torch.tensor(digits.target)
    network = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    print(f"{(network(images).argmax(1) == labels).sum()} of {HELD_OUT} held-out images are right")

    folder = Path(__file__).parent
    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    sample = images[labels == 3][:1]
    onnx.save(to_onnx(network), folder / "model.onnx")
    onnx.save_tensor(numpy_helper.from_array(sample.numpy(), "image"), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(network(sample).numpy(), "probabilities"), data / "output_0.pb")


if __name__ == "__main__":
    main()
