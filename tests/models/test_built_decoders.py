"""Language models, as the model builder of ONNX Runtime GenAI writes them for the CPU by default."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from command_line import execute
from onnxruntime_tools import open_session

import upflow

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 96,
    "max_position_embeddings": 128,
    "eos_token_id": 2,
}
LAYERS = ["conv", "full_attention"]
EXPERTS = {"num_dense_layers": 1, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
# Besides the published one, seeded models of other architectures.
CONFIGURATIONS = {
    "qwen3": transformers.Qwen3Config(**SMALL, head_dim=16),
    "lfm2": transformers.Lfm2Config(**SMALL, layer_types=LAYERS),
    "lfm2_moe": transformers.Lfm2MoeConfig(**SMALL, **EXPERTS, layer_types=LAYERS),
}


def build(name: str, folder: Path) -> Path:
    torch.manual_seed(0)
    models = transformers.AutoModelForCausalLM
    model = models.from_config(CONFIGURATIONS[name]) if name in CONFIGURATIONS else models.from_pretrained(SMOLLM)
    model.save_pretrained(folder / "source")
    transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder / "source")
    flags = ["-i", folder / "source", "-o", folder, "-c", folder / "cache", "-p", "int4", "-e", "cpu"]
    execute(Path(sys.executable), "-m", "onnxruntime_genai.models.builder", *flags, "--extra_options", "hf_token=false")
    return folder / "model.onnx"


def with_float_sums(path: Path) -> Path:
    """The builder lets engines round the activations, which each does in its own way."""
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    onnx.save(model, path.with_name("exact.onnx"))
    return path.with_name("exact.onnx")


def assert_generates_as_onnx_runtime(path: Path) -> None:
    exact = with_float_sums(path)
    ours, theirs = upflow.InferenceSession(exact, device="cpu"), open_session(exact)
    we_round, they_round = upflow.InferenceSession(path, device="cpu"), open_session(path)
    errors = np.zeros(2)
    head_size = json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"]["head_size"]
    extents = {"batch_size": 1, "past_sequence_length": 0, "kv_cache_dim": head_size}
    states = {
        port.name: np.zeros([extents.get(extent, extent) for extent in port.shape], np.float32)
        for port in theirs.get_inputs()
        if port.name.startswith("past")
    }
    tokens, length = np.array([[5, 80, 33, 9]]), 0
    for _ in range(3):
        length += tokens.size
        feeds = {"input_ids": tokens, "attention_mask": np.ones((1, length), np.int64)} | states
        logits, *presents = expected = theirs.run(None, feeds)
        for found, wanted in zip(ours.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(), strict=True)
        errors += [np.linalg.norm(session.run(None, feeds)[0] - logits) for session in (we_round, they_round)]
        tokens, states = logits[:, -1:].argmax(-1), dict(zip(states, presents, strict=True))
    assert errors[0] <= 1.3 * errors[1]


@pytest.mark.parametrize("name", ["smollm2", *CONFIGURATIONS])
def test_a_prompt_and_two_steps_match_onnx_runtime(tmp_path, name):
    assert_generates_as_onnx_runtime(build(name, tmp_path))
