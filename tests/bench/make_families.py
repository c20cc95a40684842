#!/usr/bin/env python3
"""Write twelve float workloads, each of a family that `make_workloads.py` lacks, with batches and odd sizes.

Usage: make_families.py FOLDER [NAME ...]

Each workload is a folder in the ONNX test layout, with seeded random weights and PyTorch's results as the expected
outputs. The deeper transformers keep their widths and lose layers, which are all alike.
Needs timm and what `make_workloads.py` needs; downloads nothing.
"""

from collections.abc import Callable

import timm
import torch
import transformers
from make_workloads import ImageEncoder, Workload, main, perturb, text, vision


def images(module: torch.nn.Module, batch: int, height: int, width: int) -> Workload:
    return Workload(vision(module, min(height, width)).module, {"image": torch.randn(batch, 3, height, width)})


def classifier(name: str, batch: int, height: int, width: int) -> Workload:
    return images(timm.create_model(name), batch, height, width)


def segformer() -> Workload:
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))
    return images(ImageEncoder(model), 1, 288, 352)


def deberta() -> Workload:
    config = transformers.DebertaV2Config(
        vocab_size=8000,
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        position_biased_input=False,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
    )
    return text(transformers.DebertaV2Model(config), 93, batch=2)


def t5_encoder() -> Workload:
    # PyTorch cannot export T5's fused attention.
    config = transformers.T5Config(vocab_size=8000, attn_implementation="eager")
    return text(transformers.T5EncoderModel(config), 57, batch=3)


def clip_text() -> Workload:
    config = transformers.CLIPTextConfig(vocab_size=8000, num_hidden_layers=4, bos_token_id=0, eos_token_id=1)
    return text(transformers.CLIPTextModel(config), 77, batch=4)


def whisper_encoder() -> Workload:
    """The tiny model, on nine seconds of sound."""
    model = transformers.WhisperModel(transformers.WhisperConfig(max_source_positions=450, decoder_layers=1))
    return Workload(ImageEncoder(perturb(model.get_encoder())), {"features": torch.randn(1, 80, 900)})


def wav2vec2() -> Workload:
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=3))
    return Workload(ImageEncoder(perturb(model)), {"sound": torch.randn(1, 22050)})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "convnext": lambda: classifier("convnext_tiny", 1, 200, 232),
    "swin": lambda: classifier("swin_tiny_patch4_window7_224", 1, 224, 224),
    "regnet": lambda: classifier("regnety_008", 3, 190, 190),
    "densenet": lambda: classifier("densenet121", 1, 224, 224),
    "inception": lambda: classifier("inception_v3", 1, 299, 299),
    "mobilevit": lambda: classifier("mobilevit_xs", 2, 256, 256),
    "segformer": segformer,
    "deberta": deberta,
    "t5_encoder": t5_encoder,
    "clip_text": clip_text,
    "whisper_encoder": whisper_encoder,
    "wav2vec2": wav2vec2,
}

if __name__ == "__main__":
    main(WORKLOADS)
