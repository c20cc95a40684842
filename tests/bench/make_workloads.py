#!/usr/bin/env python3
"""Write the benchmark workloads: real architectures with seeded random weights.

Usage: make_workloads.py FOLDER [NAME ...]

Each workload is a folder in the ONNX test layout, with PyTorch's results as the expected outputs.
Needs torch, torchvision, transformers, onnx and onnxscript; downloads nothing.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import torch
import torchvision
import transformers


@dataclass
class Workload:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    dynamic_axes: dict[str, list[int]] = field(default_factory=dict)


class TextEncoder(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class ImageEncoder(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.model(image)[0]


class DecodeStep(torch.nn.Module):
    """One GPT-2 token. `past` alternates keys and values; the grown caches follow the logits."""

    def __init__(self, model: transformers.GPT2Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        position = torch.full((1, 1), past[0].shape[2], dtype=torch.int64)
        x = self.model.wte(token) + self.model.wpe(position)
        present: list[torch.Tensor] = []
        for block, keys, values in zip(self.model.h, past[0::2], past[1::2]):
            query, key, value = block.attn.c_attn(block.ln_1(x)).view(1, 36, 1, 64).split(12, dim=1)
            present += [torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)]
            mixed = torch.softmax(query @ present[-2].transpose(2, 3) / 8, dim=-1) @ present[-1]
            x = x + block.attn.c_proj(mixed.reshape(1, 1, 768))
            x = x + block.mlp(block.ln_2(x))
        return self.model.ln_f(x) @ self.model.wte.weight.T, *present


def perturb(module: torch.nn.Module) -> torch.nn.Module:
    """Make constant-filled parameters distinct, so that no optimiser can drop or merge them."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(0.02 * torch.randn_like(parameter))
    return module


def vision(module: torch.nn.Module, size: int = 224) -> Workload:
    """Calibrate batch norms first; otherwise activations vanish or explode."""
    for layer in perturb(module).modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
        # Folding batch norms, onnxscript 0.5 confuses two bias-free convolutions that share an input.
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is None:
            layer.bias = torch.nn.Parameter(0.02 * torch.randn(layer.out_channels))
    with torch.no_grad():
        module.train()(torch.randn(4, 3, size, size))
    return Workload(module, {"image": torch.randn(1, 3, size, size)})


def text(model: torch.nn.Module, length: int, batch: int = 1) -> Workload:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -3:] = 0
    inputs = {"input_ids": torch.randint(5, 1000, (batch, length)), "attention_mask": mask}
    return Workload(TextEncoder(perturb(model)), inputs, {name: [0, 1] for name in inputs})


def bert(length: int, **config: int) -> Workload:
    return text(transformers.BertModel(transformers.BertConfig(**config)), length)


def vit_small() -> Workload:
    config = transformers.ViTConfig(hidden_size=384, num_attention_heads=6, intermediate_size=1536)
    return vision(ImageEncoder(transformers.ViTModel(config)))


def gpt2_decode() -> Workload:
    model = transformers.GPT2Model(transformers.GPT2Config(n_layer=6))
    past = {f"past_{index}": torch.randn(1, 12, 128, 64) for index in range(12)}
    return Workload(DecodeStep(perturb(model)), {"token": torch.tensor([[42]]), **past}, {name: [2] for name in past})


MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet50": lambda: vision(torchvision.models.resnet50()),
    "mobilenet_v2": lambda: vision(torchvision.models.mobilenet_v2()),
    "efficientnet_b0": lambda: vision(torchvision.models.efficientnet_b0()),
    "vit_small": vit_small,
    "minilm_16": lambda: bert(16, **MINILM),
    "minilm_128": lambda: bert(128, **MINILM),
    "bert_128": lambda: bert(128),
    "gpt2_decode": gpt2_decode,
}


def write(workload: Workload, folder: Path) -> None:
    module = workload.module.eval()
    with torch.no_grad():
        results = module(*workload.inputs.values())
    outputs = {
        f"output_{index}": value for index, value in enumerate(results if isinstance(results, tuple) else [results])
    }

    example, shapes = [], torch.export.ShapesCollection()
    for name, value in workload.inputs.items():
        axes = workload.dynamic_axes.get(name, [])
        # The exporter fixes any axis whose example extent is 1.
        example.append(torch.cat([value, value]) if 0 in axes and len(value) == 1 else value)
        shapes[example[-1]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        torch.export.export(module, tuple(example), dynamic_shapes=shapes),
        input_names=list(workload.inputs),
        output_names=list(outputs),
        opset_version=20,
        verbose=False,
    )

    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    program.save(folder / "model.onnx", external_data=False)
    for prefix, tensors in (("input", workload.inputs), ("output", outputs)):
        for index, (name, value) in enumerate(tensors.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(value.numpy(), name), data / f"{prefix}_{index}.pb")


def main(workloads: dict[str, Callable[[], Workload]]) -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name in sys.argv[2:] or workloads:
        torch.manual_seed(0)
        write(workloads[name](), Path(sys.argv[1]) / name)
        print(name, flush=True)


if __name__ == "__main__":
    main(WORKLOADS)
