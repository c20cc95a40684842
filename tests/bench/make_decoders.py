#!/usr/bin/env python3
"""Write the language-model workloads: one model in the forms that each engine's users run.

Usage: make_decoders.py FOLDER [NAME ...]

Each workload holds the 4-bit ONNX model that ONNX Runtime GenAI's builder writes, the same weights as a GGUF file for
llama.cpp, and PyTorch's float32 logits for a fixed text. Needs torch, transformers, onnx-ir, onnxruntime-genai,
gguf and llama-cpp-python.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch
import transformers

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "A runtime loads a graph, chooses a kernel for each node, and runs the kernels in an order that respects the data. "
    "When two branches of the graph do not depend on each other, it may run them at the same time. When a shape "
    "changes, it works out the new sizes first, then prepares each kernel, and only then launches it on the device."
)


def write_gguf(model: transformers.PreTrainedModel, target: Path) -> None:
    """For timing only: it has no tokenizer, and its rotary pairs are not permuted."""
    config = model.config
    architecture = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}[
        config.model_type
    ]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    head_size = model.model.layers[0].self_attn.head_dim
    with tempfile.TemporaryDirectory() as scratch:
        writer = gguf.GGUFWriter(f"{scratch}/float.gguf", config.model_type)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_vocab_size(config.vocab_size)
        writer.add_tokenizer_model("none")
        for name, value in model.named_parameters():
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), value.detach().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype, settings.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, True
        if llama_cpp.llama_model_quantize(f"{scratch}/float.gguf".encode(), bytes(target), settings):
            raise RuntimeError("llama.cpp could not quantise the model")


def write(model: transformers.PreTrainedModel, folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
        builder += ["-i", scratch, "-o", str(folder), "-c", f"{scratch}/cache"]
        builder += ["--extra_options", "prune_lm_head=true", "hf_token=false"]
        subprocess.run(builder, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"})
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        np.savez(folder / "expected.npz", tokens=tokens[0].numpy(), logits=model(tokens).logits[0].numpy())
    write_gguf(model, folder / "model.gguf")


WORKLOADS: dict[str, Callable[[], transformers.PreTrainedModel]] = {
    "smollm2_135m": lambda: transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32),
    # Four layers of the usual billion-parameter shape, with seeded weights.
    "llama_wide": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(
            hidden_size=2048,
            intermediate_size=8192,
            num_hidden_layers=4,
            num_attention_heads=32,
            num_key_value_heads=8,
            vocab_size=49152,
            max_position_embeddings=4096,
        )
    ),
}


def main(workloads: dict[str, Callable[[], transformers.PreTrainedModel]]) -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for name in sys.argv[2:] or workloads:
        torch.manual_seed(0)
        write(workloads[name]().eval(), Path(sys.argv[1]) / name)
        print(name, flush=True)


if __name__ == "__main__":
    main(WORKLOADS)
