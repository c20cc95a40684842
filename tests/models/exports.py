"""Exports of published PyTorch weights: the vision models with the TorchScript exporter, the others with torch.export.

The photographs are scikit-learn's: flower.jpg by vultilion and china.jpg by danielbuechele (Flickr, CC BY 2.0).
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from catalog import Feeds, case, read_tensors, sentence_batches, tokenize
from PIL import Image
from sklearn.datasets import load_sample_image


class Call(torch.nn.Module):
    """Gives a model a signature of plain tensors."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(*inputs)


def export_traced(module: torch.nn.Module, feeds: Feeds, outputs: list[str], path: Path, **options: Any) -> None:
    example = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(
        module.eval(),
        example,
        path,
        input_names=list(feeds),
        output_names=outputs,
        opset_version=17,
        dynamo=False,
        **options,
    )


def export_captured(
    module: torch.nn.Module, feeds: Feeds, outputs: list[str], path: Path, axes: dict[str, list[int]]
) -> None:
    """The weights go to an external data file. The `axes` of each input vary, and must exceed 1 in `feeds`."""
    example = {name: torch.from_numpy(array) for name, array in feeds.items()}
    shapes = torch.export.ShapesCollection()
    for name, varying in axes.items():
        shapes[example[name]] = dict.fromkeys(varying, torch.export.Dim.DYNAMIC)
    program = torch.export.export(module.eval(), tuple(example.values()), dynamic_shapes=shapes if axes else None)
    torch.onnx.export(program, input_names=list(feeds), output_names=outputs, verbose=False).save(
        path, external_data=True
    )


def photograph(name: str) -> Any:
    return Image.fromarray(load_sample_image(name))


def pixels(repository: str, name: str, **options: Any) -> Feeds:
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    return {"image": processor(photograph(name), return_tensors="pt", **options)["pixel_values"].numpy()}


def resnet50(path: Path) -> list[Feeds]:
    model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = np.stack([prepare(photograph(name)).numpy() for name in ("china.jpg", "flower.jpg")])
    export_traced(model, {"image": images}, ["logits"], path, dynamic_axes={"image": {0: "batch"}})
    return [{"image": images[:1]}, {"image": images}]


def vit(path: Path) -> list[Feeds]:
    repository = "google/vit-base-patch16-224"
    model = transformers.ViTForImageClassification.from_pretrained(repository)
    feeds = pixels(repository, "flower.jpg")
    export_traced(Call(model, lambda image: model(image).logits), feeds, ["logits"], path)
    return [feeds]


def detr(path: Path) -> list[Feeds]:
    repository = "facebook/detr-resnet-50"
    model = transformers.DetrForObjectDetection.from_pretrained(repository)
    feeds = pixels(repository, "china.jpg", do_resize=False)
    export_traced(Call(model, lambda image: model(image)[:2]), feeds, ["logits", "boxes"], path)
    return [feeds]


def bert(path: Path) -> list[Feeds]:
    repository = "google-bert/bert-base-uncased"
    model = transformers.BertModel.from_pretrained(repository)
    batches = sentence_batches(repository)
    module = Call(model, lambda ids, mask, types: model(ids, attention_mask=mask, token_type_ids=types)[:2])
    export_captured(module, batches[0], ["hidden", "pooled"], path, {name: [0, 1] for name in batches[0]})
    return batches


def t5(path: Path) -> list[Feeds]:
    repository = "google-t5/t5-small"
    model = transformers.T5ForConditionalGeneration.from_pretrained(repository, attn_implementation="eager")

    def translation(english: str, german: str) -> Feeds:
        answer = tokenize(repository, [f"<pad>{german}"])["input_ids"]
        return {
            "source": tokenize(repository, [f"translate English to German: {english}"])["input_ids"],
            "answer": answer,
        }

    pairs = [translation("The house is wonderful.", "Das Haus ist wunderbar."), translation("Thank you.", "Danke.")]
    module = Call(model, lambda source, answer: model(source, decoder_input_ids=answer, use_cache=False).logits)
    export_captured(module, pairs[0], ["logits"], path, {"source": [1], "answer": [1]})
    return pairs


def whisper(path: Path) -> list[Feeds]:
    """It listens to the Piper voice."""
    repository = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repository)
    speech = read_tensors(case("piper") / "test_data_set_0", "output")[0].ravel()
    speech = np.interp(np.arange(0, speech.size, 22050 / 16000), np.arange(speech.size), speech)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    features = extractor(speech, sampling_rate=16000, return_tensors="np")["input_features"].astype(np.float32)
    tokens = tokenize(repository, [" The weather is very nice today."])["input_ids"]
    feeds = {"features": features, "tokens": tokens}
    module = Call(model, lambda heard, said: model(heard, decoder_input_ids=said, use_cache=False).logits)
    export_captured(module, feeds, ["logits"], path, {"tokens": [1]})
    return [feeds]


def distilgpt2(path: Path) -> list[Feeds]:
    """Takes new tokens and the cache, and gives the last token's logits and the grown cache."""
    repository = "distilbert/distilgpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(repository)
    config = model.config

    def step(tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(list(zip(past[0::2], past[1::2])))
        logits = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    def empty_cache(length: int) -> Feeds:
        shape = (1, config.n_head, length, config.n_embd // config.n_head)
        return {f"past_{index}": np.zeros(shape, np.float32) for index in range(2 * config.n_layer)}

    prompt = {"tokens": tokenize(repository, ["The old lighthouse keeper looked at the sea and"])["input_ids"]}
    past = empty_cache(3)
    outputs = ["logits", *(name.replace("past", "present") for name in past)]
    export_captured(Call(model, step), prompt | past, outputs, path, {"tokens": [1]} | {name: [2] for name in past})
    return [prompt | empty_cache(0)]
