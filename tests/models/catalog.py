#!/usr/bin/env python3
"""Fetch or export published models, as cases in ONNX's test layout with real inputs and ONNX Runtime's outputs.

Usage: catalog.py [NAME ...]
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

MODELS_DIR = Path(os.environ.get("UPFLOW_MODELS_DIR") or Path(__file__).resolve().parents[2] / ".cache/models")
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SPOKEN_PHONEMES = [
    "ðə wˈɛðɚ ɪz vˈɛɹi nˈaɪs tədˈeɪ.",  # noqa: RUF001  "The weather is very nice today."
    "ɐ kˈæt slˈiːps ˌɔn ðə sˈoʊfə.",  # noqa: RUF001  "A cat sleeps on the sofa."
    "ˈɪntɹəst ɹˈeɪts ɹˈoʊz ɐɡˈɛn ɪn mˈɑːɹtʃ.",  # noqa: RUF001  "Interest rates rose again in March."
    "plˈiːz bɹˈɪŋ jʊɹ ˈoʊn bˈʊks, dʒˈuːn.",  # noqa: RUF001  "Please bring your own books, June."
]
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is napping on the couch.",
    "Interest rates rose again in March, which surprised most of the economists who had been asked the week before.",
]

# Narrow types round at other places in each runtime.
NARROW = ("minilm_float16", "minilm_int8")

Feeds = dict[str, Any]


def open_session(model: Path, optimize: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    # Without this, its 8-bit products saturate on AVX2.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def read_tensors(data_set: Path, role: str) -> list[Any]:
    count = len(list(data_set.glob(f"{role}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(data_set / f"{role}_{index}.pb")) for index in range(count)]


def read_feeds(data_set: Path, session: Any) -> Feeds:
    return {port.name: array for port, array in zip(session.get_inputs(), read_tensors(data_set, "input"))}


def tokenize(repository: str, batch: list[str]) -> Feeds:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(batch)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in rows], np.int64) for name, field in fields.items()}


def sentence_batches(repository: str) -> list[Feeds]:
    return [tokenize(repository, batch) for batch in (SENTENCES, SENTENCES[:1], ["Hello"], [" ".join(SENTENCES)] * 2)]


def minilm(file: str, model: Path) -> list[Feeds]:
    model.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    return sentence_batches("Xenova/all-MiniLM-L6-v2")


def piper(model: Path) -> list[Feeds]:
    model.symlink_to(hf_hub_download("rhasspy/piper-voices", PIPER_VOICE))
    numbers = json.loads(Path(hf_hub_download("rhasspy/piper-voices", PIPER_VOICE + ".json")).read_bytes())
    scales = np.array([0, 1, 0], np.float32)  # Noise, length, and noise in the durations.

    def feeds(phonemes: str) -> Feeds:
        ids = np.array([[numbers["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]], np.int64)
        return {"input": ids, "input_lengths": np.array([ids.size], np.int64), "scales": scales}

    return [feeds(phonemes) for phonemes in SPOKEN_PHONEMES]


def exported(name: str, model: Path) -> list[Feeds]:
    import exports  # Importing PyTorch takes seconds, which finished cases need not pay.

    return getattr(exports, name)(model)


# Each writes the model file, and returns the inputs of its data sets.
MAKERS: dict[str, Callable[[Path], list[Feeds]]] = {
    "minilm": partial(minilm, "model.onnx"),
    "minilm_float16": partial(minilm, "model_fp16.onnx"),
    "minilm_int8": partial(minilm, "model_quantized.onnx"),
    "piper": piper,
    **{name: partial(exported, name) for name in ("resnet50", "vit", "detr", "bert", "t5", "whisper", "distilgpt2")},
}


def case(name: str) -> Path:
    """The case's folder, which is made on first use."""
    folder = MODELS_DIR / name
    if (folder / "model.onnx").exists():
        return folder
    draft = MODELS_DIR / f".{name}" / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    data_sets = MAKERS[name](draft / "model.onnx")
    # On the int8 model's padded batch, ONNX Runtime's own fusions move its answer by 13% of the largest output.
    session = open_session(draft / "model.onnx", optimize=name not in NARROW)
    for number, feeds in enumerate(data_sets):
        inputs = {port.name: feeds[port.name] for port in session.get_inputs()}
        outputs = dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs)))
        data = draft / f"test_data_set_{number}"
        data.mkdir()
        for role, arrays in (("input", inputs), ("output", outputs)):
            for index, (port, array) in enumerate(arrays.items()):
                onnx.save_tensor(onnx.numpy_helper.from_array(array, port), data / f"{role}_{index}.pb")
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
    draft.parent.rmdir()
    return folder


if __name__ == "__main__":
    for wanted in sys.argv[1:] or MAKERS:
        print(case(wanted), flush=True)
