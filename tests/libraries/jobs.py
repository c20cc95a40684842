"""The ordinary job of each of some public libraries, written as their users would. Nothing here knows of Upflow.

usage: jobs.py JOB FOLDER ANSWER

FOLDER has what the jobs share, such as a recording. ANSWER gets the pickled results, and what ran them.
"""

import io
import json
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont

Results = dict[str, Any]
SENTENCES = ["The quick brown fox jumps over the lazy dog.", "Invoice 20481 is due on 17 March.", "Thank you!"]
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# The other models come in the libraries' wheels.
HUB_FILES = {MINILM: ["*.json", "vocab.txt", "onnx/model.onnx"], VOICES: [VOICE, f"{VOICE}.json"]}
SAMPLE_RATE = 16000


def hub_folder(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=HUB_FILES[repository]))


def _picture(lines: list[str], width: int, file_format: str = "PNG") -> bytes:
    image = Image.new("RGB", (width, 64 * len(lines)), "white")
    for index, line in enumerate(lines):
        ImageDraw.Draw(image).text((16, 64 * index + 12), line, "black", ImageFont.load_default(32))
    file = io.BytesIO()
    image.save(file, file_format)
    return file.getvalue()


def rapidocr(folder: Path) -> Results:
    from rapidocr import RapidOCR

    page = RapidOCR()(_picture(SENTENCES, 720))
    return {"answer": list(page.txts), "scores": np.array(page.scores)}


def ddddocr(folder: Path) -> Results:
    from ddddocr import DdddOcr

    reader = DdddOcr(show_ad=False)
    return {"answer": [reader.classification(_picture([code], 130)) for code in ("7h3k", "48235")]}


def magika(folder: Path) -> Results:
    from magika import Magika

    files = [
        "".join(f"def scale_{n}(values):\n    return [{n} * value for value in values]\n\n" for n in range(9)).encode(),
        json.dumps([{"id": n, "text": text} for n, text in enumerate(SENTENCES * 5)], indent=2).encode(),
        _picture(SENTENCES, 720, "JPEG"),
    ]
    found = list(map(Magika().identify_bytes, files))
    return {"answer": [str(one.output.label) for one in found], "scores": np.array([one.score for one in found])}


def fastembed(folder: Path) -> Results:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    model = TextEmbedding(MINILM, cache_dir=".", specific_model_path=str(hub_folder(MINILM)))
    return {"embeddings": np.stack(list(model.embed(SENTENCES)))}


def sentence_transformers(folder: Path) -> Results:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(hub_folder(MINILM)), backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    embeddings = model.encode([*SENTENCES, "When must I pay the bill?"])
    nearest = model.similarity(embeddings[-1:], embeddings[:-1]).argmax()
    return {"answer": SENTENCES[nearest], "embeddings": embeddings}


def optimum(folder: Path) -> Results:
    """Exports a small decoder, generates with buffers that are bound by address, and quantises it."""
    import torch
    from optimum.onnxruntime import AutoQuantizationConfig, ORTModelForCausalLM, ORTQuantizer
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=256, n_embd=64, n_layer=2, n_head=4, initializer_range=0.2, eos_token_id=None)
    GPT2LMHeadModel(config).save_pretrained("decoder")
    model = ORTModelForCausalLM.from_pretrained("decoder", export=True, use_io_binding=True)
    prompt = torch.tensor([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])
    feed = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}
    results = {"tokens": model.generate(**feed, max_new_tokens=8).numpy(), "logits": model(**feed).logits.numpy()}
    # With signed weights, ONNX Runtime's sums saturate on a processor without VNNI.
    ORTQuantizer.from_pretrained(model).quantize(AutoQuantizationConfig.avx2(is_static=False), "int8")
    small = ORTModelForCausalLM.from_pretrained("int8", use_io_binding=False)
    return results | {"quantised tokens": small.generate(**feed, max_new_tokens=2).numpy()}


def piper(folder: Path) -> Results:
    from piper import PiperVoice, SynthesisConfig
    from scipy.signal import resample_poly

    voice = PiperVoice.load(hub_folder(VOICES) / VOICE)
    silence = np.zeros(voice.config.sample_rate, np.float32)
    chunks = voice.synthesize("Hey Jarvis. Thank you!", SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
    sound = np.concatenate([silence, *(part for chunk in chunks for part in (chunk.audio_float_array, silence))])
    return {"sound": resample_poly(sound, SAMPLE_RATE, voice.config.sample_rate).astype(np.float32)}


def silero_vad(folder: Path) -> Results:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(np.load(folder / "speech.npy"))
    spans = get_speech_timestamps(sound, model)
    return {"answer": len(spans), "spans": spans, "scores": model.audio_forward(sound, SAMPLE_RATE).numpy()}


def faster_whisper(folder: Path) -> Results:
    """Its voice detector is the part that uses ONNX Runtime."""
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    sound = np.load(folder / "speech.npy")
    spans = get_speech_timestamps(sound, min_silence_duration_ms=300, speech_pad_ms=30)
    return {"answer": len(spans), "spans": spans, "scores": get_vad_model()(sound[: len(sound) // 512 * 512])}


def openwakeword(folder: Path) -> Results:
    import openwakeword

    np.random.seed(0)  # It starts with noise in its buffers.
    paths = [openwakeword.models[word]["model_path"] for word in ("alexa", "hey_jarvis")]
    model, sound = openwakeword.Model(paths), (np.load(folder / "speech.npy") * 30000).astype(np.int16)
    frames = [model.predict(frame) for frame in sound[: 3 * SAMPLE_RATE // 1280 * 1280].reshape(-1, 1280)]
    scores = np.array([list(frame.values()) for frame in frames])
    return {"answer": [word for word, best in zip(frames[0], scores.max(0)) if best > 0.5], "scores": scores}


JOBS: dict[str, Callable[[Path], Results]] = {
    job.__name__: job
    for job in (
        *(rapidocr, ddddocr, magika, fastembed, sentence_transformers, optimum),
        *(piper, silero_vad, faster_whisper, openwakeword),
    )
}


def _refuse_network(event: str, arguments: object) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise PermissionError("the job tried to use the network")


def main(job: str, folder: str, answer: str) -> None:
    sys.addaudithook(_refuse_network)
    are_on_card, load = set(), onnxruntime.InferenceSession.__init__

    def load_and_note(session: Any, *arguments: Any, **keywords: Any) -> None:
        load(session, *arguments, **keywords)
        are_on_card.add("CANNExecutionProvider" in session.get_providers())

    onnxruntime.InferenceSession.__init__ = load_and_note
    results = JOBS[job](Path(folder))
    has_onnxruntime = "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()
    Path(answer).write_bytes(pickle.dumps((results, are_on_card, has_onnxruntime)))


if __name__ == "__main__":
    main(*sys.argv[1:])
