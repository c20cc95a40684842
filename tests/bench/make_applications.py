#!/usr/bin/env python3
"""Write the application workloads: classical models, post-processing, warping and recurrent networks.

Usage: make_applications.py FOLDER [NAME ...]

Each workload is a folder in the ONNX test layout, with ONNX Runtime's results as the expected outputs. No result
hinges on a tie or on rounding. OpenVINO cannot load the classical models, so those are timed against
ONNX Runtime alone. Needs numpy, onnx, onnxruntime, scikit-learn and skl2onnx; downloads nothing.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import skl2onnx
from check_cases import difference
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.datasets import make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

OPSET = 20
Arrays = dict[str, np.ndarray]
Random = np.random.Generator


class Workload(NamedTuple):
    model: onnx.ModelProto
    inputs: Arrays


def normal(random: Random, *shape: int, scale: float = 1.0) -> np.ndarray:
    return (scale * random.standard_normal(shape)).astype(np.float32)


def layer(random: Random, name: str, *shape: int) -> Arrays:
    """`NAME_w` and `NAME_b` for a Conv, or for a Gemm with transB."""
    return {
        f"{name}_w": normal(random, *shape, scale=np.prod(shape[1:]) ** -0.5),
        f"{name}_b": normal(random, shape[0], scale=0.1),
    }


def recurrent(random: Random, name: str, gates: int, directions: int, width: int, hidden: int) -> Arrays:
    """`NAME_w`, `NAME_r` and `NAME_b` for a recurrent layer; an LSTM has four gates."""
    return {
        f"{name}_w": normal(random, directions, gates * hidden, width, scale=width**-0.5),
        f"{name}_r": normal(random, directions, gates * hidden, hidden, scale=hidden**-0.5),
        f"{name}_b": normal(random, directions, 2 * gates * hidden, scale=0.1),
    }


def parse(graph: str, weights: Arrays) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {OPSET}]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.checker.check_model(model, full_check=True)
    return model


def convert(estimator: Any, inputs: list[tuple[str, Any]], **options: Any) -> onnx.ModelProto:
    model = skl2onnx.convert_sklearn(
        estimator, "pipeline", inputs, target_opset={"": OPSET, "ai.onnx.ml": 3}, options=options
    )
    model.opset_import.sort(key=lambda opset: opset.domain)  # skl2onnx's order changes from run to run.
    return model


def run(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in model.graph.output), session.run(None, inputs)))


def clear_rows(classifier: onnx.ModelProto, inputs: Arrays, count: int) -> Workload:
    """Keep the first `count` rows whose best class leads by far more than rounding."""
    _, scores = run(classifier, inputs).values()
    second, best = np.sort(scores, axis=1)[:, -2:].T
    rows = np.flatnonzero(best - second > 0.005)[:count]
    assert len(rows) == count, "too few rows have a clear best class"
    return Workload(classifier, {name: value[rows] for name, value in inputs.items()})


def is_steady(workload: Workload, random: Random) -> bool:
    """Whether the results survive noise on the inputs of a few hundred times float32's rounding."""
    expected = run(*workload)
    for _ in range(10):
        noisy = {name: value + normal(random, *value.shape, scale=3e-5) for name, value in workload.inputs.items()}
        if any(difference(got, expected[name], scaled=True) for name, got in run(workload.model, noisy).items()):
            return False
    return True


def tabular(estimator: Any, classes: int, rows: int, random: Random) -> Workload:
    x, y = make_classification(5000, 30, n_informative=15, n_classes=classes, random_state=int(random.integers(1000)))
    x = x.astype(np.float32)
    model = convert(estimator.fit(x[:3500], y[:3500]), [("features", FloatTensorType([None, 30]))], zipmap=False)
    return clear_rows(model, {"features": x[3500:]}, rows)


def random_forest(rows: int, random: Random) -> Workload:
    return tabular(RandomForestClassifier(100, random_state=0), 3, rows, random)


def gradient_boosting(random: Random) -> Workload:
    estimator = GradientBoostingClassifier(n_estimators=200, max_depth=5, max_features="sqrt", random_state=0)
    return tabular(estimator, 2, 1000, random)


def tfidf_logistic(random: Random) -> Workload:
    """100 documents of 20 to 120 words, as 10,000 words and word pairs, into four topics."""
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(random.choice(letters, random.integers(3, 10))) for _ in range(5000)])
    shares = random.lognormal(size=(4, len(words))) / np.arange(1, len(words) + 1)
    shares /= shares.sum(axis=1, keepdims=True)
    topics = random.integers(4, size=1200)
    texts = [" ".join(random.choice(words, random.integers(20, 121), p=shares[topic])) for topic in topics]
    # Lowering the case would make ONNX Runtime ask for a locale that not every machine has.
    vectorizer = TfidfVectorizer(lowercase=False, ngram_range=(1, 2), max_features=10000)
    pipeline = make_pipeline(vectorizer, LogisticRegression()).fit(texts[:1000], topics[:1000])
    model = convert(pipeline, [("text", StringTensorType([None]))], zipmap=False)
    # skl2onnx splits with com.microsoft's Tokenizer. On these texts the standard operator gives the same words.
    [tokenizer] = (node for node in model.graph.node if node.op_type == "Tokenizer")
    tokenizer.CopyFrom(onnx.helper.make_node("StringSplit", tokenizer.input, [*tokenizer.output, "word_counts"]))
    del model.opset_import[:]
    model.opset_import.extend([onnx.helper.make_opsetid("", OPSET), onnx.helper.make_opsetid("ai.onnx.ml", 1)])
    onnx.checker.check_model(model, full_check=True)
    return clear_rows(model, {"text": np.array(texts[1000:], dtype=object)}, 100)


def detector_postprocess(random: Random) -> Workload:
    """The end of a one-stage detector at 640 by 640: 8,400 boxes of 80 classes become 100 detections."""
    sides = {"p3": 80, "p4": 40, "p5": 20}
    weights = {key: value for name in sides for key, value in layer(random, name, 84, 32, 1, 1).items()}
    for name in sides:
        weights[f"{name}_w"][:4] *= 0.25  # Boxes of like sizes, so that neighbours suppress each other.
        weights[f"{name}_b"] += np.repeat(np.array([1.8, -4.0], np.float32), [4, 80])
    cells = np.concatenate([np.mgrid[:side, :side][::-1].reshape(2, -1) for side in sides.values()], axis=1)
    weights["centres"] = (cells + 0.5).astype(np.float32)
    weights["strides"] = np.concatenate([np.full(side * side, 640 / side, np.float32) for side in sides.values()])
    model = parse(
        """
        detector (float[1,32,80,80] p3, float[1,32,40,40] p4, float[1,32,20,20] p5)
            => (float[found,4] boxes, float[found] scores, int64[found] classes)
        <int64[2] flat = {84, -1}, int64[3] parts = {2, 2, 80}, int64[1] zero = {0}, int64[2] two_axes = {0, 1},
         int64 box_column = {2}, int64[1] most_candidates = {1000}, int64[1] most_found = {100},
         float least_score = {0.25}, float[1] overlap = {0.45}>
        {
            head3 = Conv(p3, p3_w, p3_b)
            head4 = Conv(p4, p4_w, p4_b)
            head5 = Conv(p5, p5_w, p5_b)
            flat3 = Reshape(head3, flat)
            flat4 = Reshape(head4, flat)
            flat5 = Reshape(head5, flat)
            heads = Concat<axis = 1>(flat3, flat4, flat5)
            log_before, log_after, logits = Split<axis = 0>(heads, parts)
            before = Exp(log_before)
            after = Exp(log_after)
            top_left = Sub(centres, before)
            bottom_right = Add(centres, after)
            corners = Concat<axis = 0>(top_left, bottom_right)
            pixels = Mul(corners, strides)
            all_boxes = Transpose(pixels)
            class_scores = Sigmoid(logits)
            all_scores = ReduceMax<keepdims = 0>(class_scores, zero)
            all_classes = ArgMax<axis = 0, keepdims = 0>(class_scores)

            is_likely = Greater(all_scores, least_score)
            likely_row = NonZero(is_likely)
            likely = Squeeze(likely_row, zero)
            likely_scores = Gather(all_scores, likely)
            likely_count = Shape(likely)
            count = Min(likely_count, most_candidates)
            top_scores, order = TopK(likely_scores, count)
            top = Gather(likely, order)
            top_boxes = Gather(all_boxes, top)

            batch_boxes = Unsqueeze(top_boxes, zero)
            batch_scores = Unsqueeze(top_scores, two_axes)
            selected = NonMaxSuppression(batch_boxes, batch_scores, most_found, overlap)
            kept = Gather<axis = 1>(selected, box_column)
            found = Gather(top, kept)
            boxes = Gather(all_boxes, found)
            scores = Gather(all_scores, found)
            classes = Gather(all_classes, found)
        }""",
        weights,
    )
    draws = (
        Workload(model, {name: normal(random, 1, 32, side, side) for name, side in sides.items()}) for _ in range(50)
    )
    return next(workload for workload in draws if is_steady(workload, random))


def flow_warp(random: Random) -> Workload:
    """Upsample a coarse optical flow, and warp a frame and its features by it."""
    height, width = 256, 448
    grid = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), axis=-1)
    model = parse(
        """
        warp (float[1,3,256,448] frame, float[1,16,256,448] features, float[1,2,32,56] flow)
            => (float[1,3,256,448] warped_frame, float[1,16,256,448] warped_features)
        <float[4] scales = {1, 1, 8, 8}>
        {
            dense = Resize<mode = "linear">(flow, "", scales)
            pairs = Transpose<perm = [0, 2, 3, 1]>(dense)
            shift = Mul(pairs, pixel)
            moved = Add(grid, shift)
            warped_frame = GridSample<align_corners = 1, padding_mode = "border">(frame, moved)
            warped_features = GridSample<align_corners = 1>(features, moved)
        }""",
        {"grid": grid.astype(np.float32), "pixel": np.array([2 / (width - 1), 2 / (height - 1)], np.float32)},
    )
    return Workload(
        model,
        {
            "frame": normal(random, 1, 3, height, width),
            "features": normal(random, 1, 16, height, width),
            "flow": normal(random, 1, 2, 32, 56, scale=4),
        },
    )


def bilstm_tagger(random: Random) -> Workload:
    """Two bidirectional layers give 17 tags to each of a sentence's 64 words."""
    weights = {
        "table": normal(random, 10000, 128),
        "tag_w": normal(random, 512, 17, scale=0.2),
        "tag_b": normal(random, 17, scale=0.1),
        **recurrent(random, "first", 4, 2, 128, 256),
        **recurrent(random, "second", 4, 2, 512, 256),
    }
    model = parse(
        """
        tagger (int64[batch,length] words) => (float[batch,length,17] tags)
        <int64[3] joined = {0, 0, 512}>
        {
            embedded = Gather(table, words)
            steps = Transpose<perm = [1, 0, 2]>(embedded)
            first = LSTM<hidden_size = 256, direction = "bidirectional">(steps, first_w, first_r, first_b)
            first_pairs = Transpose<perm = [0, 2, 1, 3]>(first)
            between = Reshape(first_pairs, joined)
            second = LSTM<hidden_size = 256, direction = "bidirectional">(between, second_w, second_r, second_b)
            second_pairs = Transpose<perm = [2, 0, 1, 3]>(second)
            encoded = Reshape(second_pairs, joined)
            product = MatMul(encoded, tag_w)
            logits = Add(product, tag_b)
            tags = Softmax(logits)
        }""",
        weights,
    )
    return Workload(model, {"words": random.integers(10000, size=(1, 64))})


def streaming_lstm(random: Random) -> Workload:
    """32 ms of sound and the state go in; the sample rate picks the filters. The cost of a call dominates."""
    weights = {
        **layer(random, "wide", 64, 1, 128),
        **layer(random, "narrow", 64, 1, 64),
        **layer(random, "mix", 64, 64, 3),
        **recurrent(random, "cell", 4, 1, 64, 64),
        **layer(random, "head", 1, 64),
    }
    model = parse(
        """
        stream (float[batch,samples] sound, int64 rate, float[1,batch,64] h, float[1,batch,64] c)
            => (float[batch,1] probability, float[1,batch,64] next_h, float[1,batch,64] next_c)
        <int64 wide_rate = {16000}, int64[1] zero = {0}, int64[1] one = {1}>
        {
            channel = Unsqueeze(sound, one)
            is_wide = Equal(rate, wide_rate)
            bands = If(is_wide) <
                then_branch = wide_band () => (float[batch,64,frames] wide) {
                    wide_filtered = Conv<strides = [64]>(channel, wide_w, wide_b)
                    wide = Abs(wide_filtered)
                },
                else_branch = narrow_band () => (float[batch,64,frames] narrow) {
                    narrow_filtered = Conv<strides = [32]>(channel, narrow_w, narrow_b)
                    narrow = Abs(narrow_filtered)
                }>
            mixed = Conv<strides = [2]>(bands, mix_w, mix_b)
            active = Relu(mixed)
            steps = Transpose<perm = [2, 0, 1]>(active)
            "", next_h, next_c = LSTM<hidden_size = 64>(steps, cell_w, cell_r, cell_b, "", h, c)
            last = Squeeze(next_h, zero)
            logit = Gemm<transB = 1>(last, head_w, head_b)
            probability = Sigmoid(logit)
        }""",
        weights,
    )
    return Workload(
        model,
        {
            "sound": normal(random, 1, 512),
            "rate": np.array(16000, np.int64),
            "h": normal(random, 1, 1, 64, scale=0.3),
            "c": normal(random, 1, 1, 64),
        },
    )


WORKLOADS: dict[str, Callable[[Random], Workload]] = {
    "random_forest_1": partial(random_forest, 1),
    "random_forest_1000": partial(random_forest, 1000),
    "gradient_boosting_1000": gradient_boosting,
    "tfidf_logistic": tfidf_logistic,
    "detector_postprocess": detector_postprocess,
    "flow_warp": flow_warp,
    "bilstm_tagger": bilstm_tagger,
    "streaming_lstm": streaming_lstm,
}


def write(workload: Workload, folder: Path) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(workload.model, folder / "model.onnx")
    for prefix, tensors in (("input", workload.inputs), ("output", run(*workload))):
        for index, (name, value) in enumerate(tensors.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(value, name), data / f"{prefix}_{index}.pb")


def main(workloads: dict[str, Callable[[Random], Workload]], usage: str | None) -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(workloads):
        sys.exit(f"{usage}\nNames: {' '.join(workloads)}")
    for name in sys.argv[2:] or workloads:
        write(workloads[name](np.random.default_rng(0)), Path(sys.argv[1]) / name)
        print(name, flush=True)


if __name__ == "__main__":
    main(WORKLOADS, __doc__)
