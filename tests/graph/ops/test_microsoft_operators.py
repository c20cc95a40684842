"""ONNX Runtime's own operators beyond attention, against what it computes."""

import numpy as np
import pytest
from attention_models import DEVICES, model_of, run
from one_node import Case, assert_same, f32, floats, i32, i64, integers, run_onnxruntime, strings

import upflow


def op(name, *inputs, **attributes):
    return Case(f"com.microsoft.{name}", *inputs, **attributes)


def delta_net(tokens, offsets=None, batch=2, decay=(4,), state=True, more=(), dtype=np.float32, **attributes):
    """Two heads of 8 for queries and keys, and four of 6 for values."""
    rule = attributes.get("update_rule", "gated_delta")
    heads = [(floats(*tokens, *shape) / 2).astype(dtype) for shape in ((2, 8), (2, 8), (4, 6))]
    gates = [
        -abs(floats(*tokens, *decay)) if "gated" in rule else None,
        abs(floats(*tokens, 4)) if "delta" in rule else None,
    ]
    inputs = [*heads, offsets, *gates, floats(batch, 4, 6, 8) if state else None, *more]
    return op("GatedDeltaNet", *inputs, **({"outputs": "11"} | attributes))


def experts(*more, **attributes):
    layers = integers(np.uint8, 4, 64, 16), floats(4, 64) / 20, None, integers(np.uint8, 4, 32, 16), floats(4, 32) / 20
    return op(
        "QMoE",
        floats(6, 32),
        floats(6, 4),
        *layers,
        *more,
        k=2,
        activation_type="swiglu",
        swiglu_fusion=1,
        **attributes,
    )


def hashes(name, *inputs, **attributes):
    ids, *rest = inputs
    multipliers, moduli = i64([2**62 + 1, -77, 31]), i64([11, 13, 17, 19])
    return op(name, ids, multipliers, moduli, *rest, max_ngram_size=3, n_head_per_ngram=2, pad_id=9, **attributes)


IMAGES = floats(2, 3, 5, 7)
BOXES = f32([[0, 0, 1, 1], [0.1, 0.8, 0.7, 0.2], [-0.2, 0.3, 0.6, 1.3]]), i32([1, 0, 1])
OFFSETS = i32([0, 1, 5, 7])
IDS = i64([[4, 2, 7, 2, 5, 6], [2, 8, 1, 3, 3, 2]])
SOURCE = i64([1, 5, 3, 4, 5, 3, 7, 8])
CASES = {
    "pad": op("Pad", floats(2, 3), i64([[0, 1, 2, 0]]), f32([5])),
    "pad by reflection": op("Pad", floats(2, 3), i64([0, 1, 1, 2]), mode="reflect"),
    "range": op("Range", i32(2), i32(7)),
    "range with a step": op("Range", f32([2]), f32([-1]), f32([-0.5])),
    "triangle": op("Trilu", floats(2, 3, 4), i64(1), upper=0),
    "gather": op("GatherND", floats(3, 4, 2), i32([[2, 1], [0, 3]])),
    "new axis": op("ExpandDims", floats(3, 4), i32(-1)),
    "echo": op("SampleOp", floats(3)),
    "copy": Case("MemcpyToHost", floats(3)),
    "unique": op("Unique", f32([2, 1, 1, 3, 4, 3]), outputs="111"),
    "unfold": op("UnfoldTensor", floats(2, 8, 3), dim=1, size=3, step=2),
    "product of 16 bits": op("MatMulInteger16", integers(np.int16, 3, 5), integers(np.int16, 5, 2)),
    "grid": op("GridSample", IMAGES, floats(2, 3, 4, 2), padding_mode="border", align_corners=1),
    "dynamic pads": op(
        "ConvTransposeWithDynamicPads", IMAGES, floats(3, 2, 3, 3), i64([1, 0, 1, 2]), floats(2), strides=[2, 2]
    ),
    "crops": op("CropAndResize", IMAGES, *BOXES, i32([4, 3]), extrapolation_value=9.0),
    "nearest crops of one row": op("CropAndResize", IMAGES, *BOXES, i32([1, 5]), mode="nearest"),
    "words": op(
        "WordConvEmbedding",
        i32([[1, 2, 3, 4], [2, 5, 1, 0], [5, 0, 0, 0]]),
        floats(3, 1, 2, 4),
        floats(3),
        floats(6, 4),
    ),
    **{f"repeated {n}-grams": op("NGramRepeatBlock", IDS, floats(2, 9), ngram_size=n) for n in (1, 2, 3)},
    "bifurcation": op("BifurcationDetector", SOURCE, i64([9, 1]), i64(1), i64([5, 3, 4, 6, 0, 0, 0, 0]), outputs="11"),
    "one match": op("BifurcationDetector", SOURCE, i64([4, 5, 3]), i64(0), outputs="11"),
    "two matches": op("BifurcationDetector", SOURCE, i64([5, 3]), i64(0), outputs="11"),
    "hashes": hashes("NGramHashMapping", IDS, outputs="11"),
    "hashes with ends and segments": hashes(
        "NGramHashMapping",
        *(IDS, i64([[1, 2], [3, 4]]), i64([0, 11, 24, 41]), i64(2), i32([[0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 2, 2]])),
        outputs="11",
        reset_on_eos=1,
    ),
    "ragged hashes": hashes(
        "VarlenNGramHashMapping",
        *(IDS.ravel()[:7], OFFSETS, IDS[0].reshape(3, 2), None, None, i32([0, 0, 0, 1, 1, 2, 2])),
        *(i32([[0, 0], [5, 0], [2, 2]]), i32([2, 1, 2])),
        outputs="1111",
        state_update_capacity=2,
    ),
    "dilated causal convolution": op(
        "CausalConvWithState", floats(2, 4, 3), floats(4, 1, 3), floats(4), floats(2, 4, 4), outputs="11", dilation=2
    ),
    "causal convolution with channels last": op(
        "CausalConvWithState",
        *(floats(2, 5, 2, 3), floats(6, 1, 3), None, floats(2, 2, 2, 3)),
        outputs="11",
        channels_last=1,
        activation="silu",
    ),
    "ragged causal convolution": op(
        "VarlenCausalConvWithState",
        *(floats(7, 4), floats(4, 1, 3), OFFSETS, floats(4), floats(3, 4, 4), i32([2, 9, 0])),
        outputs="111",
        dilation=2,
        state_update_capacity=3,
    ),
    "more heads of values": op(
        "LinearAttention",
        *(
            floats(2, 3, 8),
            floats(2, 3, 8),
            floats(2, 3, 12),
            floats(2, 4, 4, 3),
            -abs(floats(2, 3, 4)),
            floats(2, 3, 4),
        ),
        outputs="11",
        q_num_heads=2,
        kv_num_heads=4,
    ),
    **{f"delta net, {rule}": delta_net((2, 3), update_rule=rule) for rule in ("linear", "gated", "delta")},
    "delta net without a state": delta_net((2, 3), state=False, scale=0.7),
    "delta net in float16": delta_net((2, 3), dtype=np.float16),
    "delta net of Qwen": delta_net(
        (6,), more=(floats(4), floats(4)), gate_activation="qwen", beta_activation="sigmoid", qk_l2_norm=1
    ),
    "delta net of Kimi": delta_net((2, 3), decay=(4, 8), more=(floats(4), floats(32)), gate_activation="kda"),
    "ragged delta net": delta_net((7,), OFFSETS, batch=3),
    "transitions of a delta net": delta_net(
        (2, 3), more=(None, None, i32([2, 2])), outputs="111", state_update_capacity=2
    ),
    "packed delta net": op(
        "GatedDeltaNet",
        *(floats(2, 3, 56) / 2, None, None, None, -abs(floats(2, 3, 4)), floats(2, 3, 4), floats(2, 4, 6, 8)),
        outputs="11",
    ),
    "sparse mixer": experts(use_sparse_mixer=1),
    "router weights": experts(*[None] * 7, abs(floats(6, 4))),
    "normalised router weights": experts(*[None] * 7, abs(floats(6, 4)), normalize_routing_weights=1),
    "groups of experts": op("MoEGroupRouter", floats(2, 3, 12), floats(12), top_k=3, n_group=4, topk_group=2),
    "scores of experts": op("MoEGroupRouter", floats(3, 256), floats(5), floats(5, 256) / 8, outputs="011", top_k=2),
    "scaled SiLU": op("ScaledSiLU", floats(2, 5), alpha=1.5),
    "SiLU with a given scale": op("ScaledSiLU", floats(2, 5), f32(0.3)),
    "norm of streams": op("BranchwiseRMSNorm", floats(2, 3, 4), floats(4)),
    "norm of flat streams": op("BranchwiseRMSNorm", floats(2, 12), floats(12), num_branches=3, epsilon=0.1),
    "mix of streams": op("HyperConnectionPreMix", floats(2, 3, 4), floats(2, 3), reduction_scale=0.5),
    "mix of flat streams": op("HyperConnectionPreMix", floats(2, 12), floats(2, 12), num_branches=3),
    "injection": op("HyperConnectionPostMix", floats(2, 3, 4), floats(2, 4), floats(2, 3, 4), floats(2, 3, 3)),
    "flat injection": op("HyperConnectionPostMix", floats(2, 12), floats(2, 4), floats(2, 3), num_branches=3),
    "engram": op("EngramGate", *floats(2, 2, 3, 2, 4), floats(2, 3, 4), *floats(3, 2, 4), outputs="11"),
}
# Only the reference backend has these.
ON_HOST = {
    "inverse": op("Inverse", floats(2, 4, 4) + 2 * np.eye(4, dtype=np.float32)[::-1]),
    "hash of strings": op("MurmurHash3", strings(["", "a", "four", "seven 7", "größer"]), seed=3),
    "hash of numbers": op("MurmurHash3", integers(np.int64, 2, 3), positive=0),
    "time warping": op("DynamicTimeWarping", floats(1, 5, 9)),
    "time warping with ties": op("DynamicTimeWarping", np.ones((4, 3), np.float32)),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_matches_onnx_runtime(name, device):
    case = CASES[name]
    expected = run_onnxruntime(case.model(), case.inputs)
    fallback = device == "ascend-emu"
    assert_same(run(case.model(), case.inputs, device, optimize=False, fallback=fallback), expected)
    if device == "cpu":
        assert_same(run(case.model(symbolic=True), case.inputs, device), expected)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", ON_HOST)
def test_a_kernel_of_the_host_matches_onnx_runtime(name, device):
    case = ON_HOST[name]
    assert_same(run(case.model(), case.inputs, device), run_onnxruntime(case.model(), case.inputs))


@pytest.mark.parametrize("offsets", [[0, 1, 5, 9], [0, 1, 5, 6], [0, 5, 1, 7], [-1, 1, 5, 7]])
def test_offsets_must_divide_the_tokens(offsets):
    case = delta_net((7,), i32(offsets), batch=3)
    with pytest.raises(upflow.Error, match="y0"):
        run(case.model(), case.inputs, "cpu")


# ONNX Runtime runs its fusions for diffusion models only on GPUs, so it is given what they stand for.
FIRST, LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
NORM = f"t = {FIRST}(s) n = GroupNormalization<num_groups = 2>(t, gain, bias)"
FUSIONS = {
    "y = com.microsoft.GroupNorm<groups = 2, activation = 1>(x, gain, bias)": (
        f"s = Identity(x) {NORM} g = Sigmoid(n) a = Mul(n, g) y = {LAST}(a)"
    ),
    f"t = {FIRST}(x) y = com.microsoft.GroupNorm<groups = 2, activation = 0, channels_last = 0>(t, gain, bias)": (
        f"s = Identity(x) {NORM} y = Identity(n)"
    ),
    "a, s = com.microsoft.SkipGroupNorm<groups = 2, activation = 0>(x, gain, bias, rows, gain) y = Sub(a, s)": (
        f"r = Unsqueeze(rows, middle) s = Sum(x, r, gain) {NORM} a = {LAST}(n) y = Sub(a, s)"
    ),
    "y = com.microsoft.NhwcConv<pads = [1, 0, 1, 0], strides = [2, 1]>(x, w, bias)": (
        f"t = {FIRST}(x) u = {FIRST}(w) c = Conv<pads = [1, 0, 1, 0], strides = [2, 1]>(t, u, bias) y = {LAST}(c)"
    ),
    "y = com.microsoft.BiasAdd(x, bias, x)": "y = Sum(x, bias, x)",
    "y = com.microsoft.BiasSplitGelu(x, bias)": (
        "s = Add(x, bias) l, r = Split<axis = 3, num_outputs = 2>(s) g = Gelu(r) y = Mul(l, g)"
    ),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fused", FUSIONS)
def test_a_fusion_for_diffusion_means_what_it_replaces(fused, device):
    feed = {"x": floats(2, 5, 3, 8)}
    constants = {"gain": floats(8), "bias": floats(8), "rows": floats(2, 8), "w": floats(8, 3, 2, 8), "middle": [1, 2]}
    expected = run_onnxruntime(model_of(FUSIONS[fused], feed, opset=21, **constants), feed)
    assert_same(run(model_of(fused, feed, opset=21, **constants), feed, device), expected)
