"""ONNX Runtime's operators that generate whole sequences, around small decoders, against what it generates."""

import numpy as np
import onnx
import onnx.parser
import pytest
from attention_models import run
from one_node import assert_same, f32, i32, run_onnxruntime
from onnx import helper, numpy_helper

import upflow

VOCABULARY, END, PAD = 24, 3, 1
_random = np.random.default_rng(7)
# The subgraphs read these from outside, as they do the weights that they share.
WEIGHTS = {
    "words": _random.normal(size=(VOCABULARY, 8)),
    "places": _random.normal(size=(32, 8)),
    "qkv": _random.normal(size=(8, 24)) / 2,
    "qkv_bias": _random.normal(size=24),
    "head": _random.normal(size=(8, VOCABULARY)) / 2,
    "head_bias": 2.0 * (np.arange(VOCABULARY) == END),
}
LOGITS = f"float[B, S, {VOCABULARY}] logits"
HEAD = "mixed = Add(attended, x) raw = MatMul(mixed, head) logits = Add(raw, head_bias)"


def gpt(fixed_cache=False):
    length, sharing = (", int32[1] past_sequence_length", ", , past_sequence_length") if fixed_cache else ("", "")
    return f"""gpt (int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask,
                    float[2, B, 2, P, 4] past_0 {length}) => ({LOGITS}, float[2, B, 2, T, 4] present_0) {{
        w = Gather(words, input_ids) p = Gather(places, position_ids) x = Add(w, p)
        attended, present_0 = com.microsoft.Attention<
            num_heads = 2, unidirectional = 1, past_present_share_buffer = {int(fixed_cache)}
        >(x, qkv, qkv_bias, attention_mask, past_0 {sharing})
        {HEAD} }}"""


def caches(prefix, kind, tokens):
    return ", ".join(f"float[B, 2, {tokens}, 4] {prefix}_{part}_{kind}_0" for part in ("key", "value"))


def decoder_layer(ids, past, cross, mask, length=""):
    return f"""x = Gather(words, {ids})
        own, present_key_self_0, present_value_self_0 = com.microsoft.MultiHeadAttention<num_heads = 2>(
            x, x, x {f", , , , past_key_self_0, past_value_self_0 {length}" * past})
        seen = com.microsoft.MultiHeadAttention<num_heads = 2>(own, {cross}_key_cross_0, {cross}_value_cross_0 {mask})
        attended = Add(own, seen) {HEAD}"""


def encoder(kind, makes_a_step=True):
    if kind == "t5":
        inputs, mask = "int32[B, E] encoder_input_ids, int32[B, E] encoder_attention_mask", ", , encoder_attention_mask"
        states = "Gather(words, encoder_input_ids)"
    else:
        inputs, mask, states = "float[B, E, 8] encoder_input_ids", "", "Tanh(encoder_input_ids)"
    outputs, step = caches("present", "cross", "E"), ""
    if makes_a_step:
        inputs += ", int32[B, S] decoder_input_ids"
        outputs = f"{LOGITS}, float[B, E, 8] encoder_hidden_states, {caches('present', 'self', 'S')}, {outputs}"
        step = decoder_layer("decoder_input_ids", False, "present", mask)
    return f"""encoder ({inputs}) => ({outputs}) <int64[4] by_head = {{0, 0, 2, 4}}> {{
        encoder_hidden_states = {states} split = Reshape(encoder_hidden_states, by_head)
        present_key_cross_0 = Transpose<perm = [0, 2, 1, 3]>(split) present_value_cross_0 = Neg(present_key_cross_0)
        {step} }}"""


def decoder(kind, fixed_cache=False):
    inputs, mask = ("int32[B, E] encoder_attention_mask,", ", , encoder_attention_mask") if kind == "t5" else ("", "")
    extra = ", int32[1] past_sequence_length, int32[1] beam_width, int32[?, ?, ?] cache_indirection" * fixed_cache
    length = ", past_sequence_length, cache_indirection" * fixed_cache
    pasts = f"{caches('past', 'self', 'P')}, {caches('past', 'cross', 'E')}"
    return f"""decoder (int32[B, 1] input_ids, {inputs} {pasts} {extra}) => ({LOGITS}, {caches("present", "self", "T")})
        {{ {decoder_layer("input_ids", True, "past", mask, length)} }}"""


def search(op, inputs, graphs, outputs=1, **attributes):
    """`inputs` is by position. Gives the model and its feed."""
    feed = {f"x{index}": value for index, value in inputs.items()}
    attributes |= {name: onnx.parser.parse_graph(text) for name, text in graphs.items()}
    names = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(
        op,
        [f"x{index}" * (index in inputs) for index in range(max(inputs) + 1)],
        names,
        domain="com.microsoft",
        **({"eos_token_id": END, "pad_token_id": PAD} | attributes),
    )
    graph = helper.make_graph(
        [node],
        "search",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in feed.items()
        ],
        [helper.make_tensor_value_info(name, 1 if name != "y0" else 6, None) for name in names],
        [numpy_helper.from_array(f32(value), name) for name, value in WEIGHTS.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


PROMPTS = i32([[PAD, PAD, 7, 9], [4, 5, 6, 11], [PAD, 20, 2, 8]])
FEATURES = f32(_random.normal(size=(2, 5, 8)))
ALLOWED = i32(np.arange(VOCABULARY) % 5 != 0)
ALLOWED_FIRST = i32(_random.random((3, VOCABULARY)) < 0.5)
GPT = {"decoder": gpt()}
T5 = {"encoder": encoder("t5"), "decoder": decoder("t5")}
WHISPER = {"encoder": encoder("whisper"), "decoder": decoder("whisper")}
WHISPER_TOKENS = {
    "decoder_start_token_id": 4,
    "translate_token_id": 5,
    "transcribe_token_id": 6,
    "start_of_lm_token_id": 7,
    "no_timestamps_token_id": 8,
    "beginning_timestamp_token_id": 12,
}


def beams(first, graphs, more=(), op="BeamSearch", **attributes):
    inputs = {0: first, 1: i32([12]), 2: i32([0]), 3: i32([3]), 4: i32([2]), 5: f32([1.3]), 6: f32([1.5])} | dict(more)
    return search(op, inputs, graphs, **({"outputs": 2, "early_stopping": 1} | attributes))


def whisper(more=(), graphs=WHISPER, **attributes):
    return beams(FEATURES, graphs, more, "WhisperBeamSearch", **WHISPER_TOKENS, **attributes)


GREEDY = {0: PROMPTS, 1: i32([12]), 2: i32([6]), 3: f32([1.5])}
CASES = {
    "greedy": search("GreedySearch", GREEDY, GPT),
    "greedy with masks": search("GreedySearch", GREEDY | {4: ALLOWED, 5: ALLOWED_FIRST}, GPT, no_repeat_ngram_size=2),
    "sampling of the likeliest": search("Sampling", GREEDY, GPT, top_p=1e-4, min_tokens_to_keep=1, temperature=0.7),
    "beams": beams(PROMPTS, GPT),
    "one beam": beams(PROMPTS, GPT, {3: i32([1]), 4: i32([1])}),
    "beams to the last hope": beams(PROMPTS[:1], GPT, {1: i32([20])}, early_stopping=0),
    "beams with rules": beams(PROMPTS, GPT, {2: i32([8]), 7: ALLOWED, 8: ALLOWED_FIRST}, no_repeat_ngram_size=3),
    "a first decoder and a mask": beams(PROMPTS, GPT | {"init_decoder": gpt()}, {9: i32(PROMPTS > 4)}),
    "scores of each step": beams(PROMPTS, GPT, {1: i32([7]), 2: i32([7])}, outputs=3),
    "t5": beams(PROMPTS, T5, model_type=1, decoder_start_token_id=0),
    "t5 whose encoder makes no step": beams(
        PROMPTS, T5 | {"encoder": encoder("t5", makes_a_step=False)}, model_type=1, decoder_start_token_id=0
    ),
    "whisper": whisper(),
    "whisper with a prompt": whisper({10: i32([[4, 9, 6], [4, 10, 5]]), 11: i32([0]), 14: f32([0.8])}),
    "whisper with timestamps": whisper({2: i32([9]), 10: i32([[4, 9, 6], [4, 10, 5]]), 11: i32([1])}),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_generates_what_onnx_runtime_does(name, device):
    assert_same(run(*CASES[name], device), run_onnxruntime(*CASES[name]))


@pytest.mark.parametrize("name", ["greedy", "whisper"])
def test_a_search_runs_on_a_device_with_its_own_memory(name):
    assert_same(run(*CASES[name], "ascend-emu", fallback=True), run_onnxruntime(*CASES[name]))


def test_padding_follows_once_every_item_has_ended():
    """ONNX Runtime leaves that part unwritten."""
    [found] = run(*search("GreedySearch", GREEDY | {1: i32([30]), 3: f32([9])}, GPT), "cpu")
    [expected] = run_onnxruntime(*search("GreedySearch", GREEDY | {3: f32([9])}, GPT))
    assert_same([found], [np.pad(expected, [(0, 0), (0, 18)], constant_values=PAD)])


def test_caches_of_a_fixed_size_give_what_growing_ones_give():
    assert_same(run(*beams(PROMPTS, {"decoder": gpt(True)}), "cpu"), run_onnxruntime(*CASES["beams"]))
    fixed = whisper(graphs=WHISPER | {"decoder": decoder("whisper", True)})
    assert_same(run(*fixed, "cpu"), run_onnxruntime(*CASES["whisper"]))


def test_sampling_draws_from_the_likeliest_tokens_by_their_probabilities():
    count, prompt = 4000, PROMPTS[1:2]
    one_step = {1: i32([5]), 3: i32([1]), 4: i32([1]), 6: f32([1])}
    probabilities = np.exp(run_onnxruntime(*beams(prompt, GPT, one_step, outputs=3))[2].ravel())
    order = np.argsort(-probabilities)
    probabilities[order[np.cumsum(probabilities[order]) - probabilities[order] >= 0.9]] = 0
    probabilities /= probabilities.sum()
    inputs = {0: prompt.repeat(count, 0), 1: i32([5])}
    [drawn] = run(*search("Sampling", inputs, GPT, top_p=0.9, eos_token_id=VOCABULARY), "cpu")
    error = np.bincount(drawn[:, -1], minlength=VOCABULARY) / count - probabilities
    assert 1 < np.count_nonzero(probabilities) < VOCABULARY
    assert (abs(error) <= 5 * np.sqrt(probabilities * (1 - probabilities) / count)).all()


def test_only_an_equal_seed_samples_the_same_tokens():
    model, feed = search("Sampling", GREEDY | {8: i32([0])}, GPT, top_p=0.95)
    session = upflow.InferenceSession(model, fallback=False)
    first, other, again = (session.run(None, feed | {"x8": i32([seed])})[0] for seed in (5, 6, 5))
    assert (first == again).all() and (first != other).any()
    assert_same(run(model, feed | {"x8": i32([5])}, "ascend-emu", fallback=True), [first])


def test_the_probability_of_silence_is_that_of_its_token_after_the_prompt():
    model, feed = whisper({6: f32([1])}, no_speech_token_id=9, outputs=5)
    del model.graph.output[3]
    found = run(model, feed, "cpu")[3]
    first_scores = run_onnxruntime(*whisper({6: f32([1])}, outputs=3))[2][0]
    assert_same([found], [np.exp(first_scores[:, 0, 9])])


def test_extra_decoding_ids_follow_the_prompt_at_no_cost():
    prompt, forced = i32([[4, 9], [4, 10]]), i32([[6, 20], [5, 11]])
    as_prompt = run_onnxruntime(*whisper({10: np.hstack([prompt, forced])}))
    assert_same(run(*whisper({10: prompt, 13: forced}), "cpu"), as_prompt)
    unforced = run_onnxruntime(*whisper({10: prompt}))
    mixed = run(*whisper({10: prompt, 13: i32([[6, 20], [-1, -1]])}), "cpu")
    assert_same(mixed, [np.stack([first[0], second[1]]) for first, second in zip(as_prompt, unforced)])


def aligning(more):
    """ONNX Runtime gives cross_qk only on a GPU."""
    text = decoder("whisper").replace("present_value_self_0)", "present_value_self_0, float[B, 2, 1, E] qk)")
    text = text.replace(
        "attended =",
        """by_head = Constant<value_ints = [0, 2, 1, 4]>() query = Reshape(own, by_head)
        keys = Transpose<perm = [0, 1, 3, 2]>(past_key_cross_0) qk = MatMul(query, keys) attended =""",
    )
    return whisper(more, WHISPER | {"decoder": text}, decoder_output_cross_qk=1, outputs=4)


def cross_scores(tokens, features):
    """[heads, frames], of the last token."""
    x = WEIGHTS["words"][tokens].reshape(-1, 2, 4)
    weights = np.exp(np.einsum("hd,thd->ht", x[-1], x) / 2)
    own = np.einsum("ht,thd->hd", weights / weights.sum(1, keepdims=True), x)
    return np.einsum("hd,fhd->hf", own, np.tanh(features).reshape(-1, 2, 4))


@pytest.mark.parametrize("device", ["cpu", "reference", "ascend-emu"])
@pytest.mark.parametrize(("more", "heads"), [({}, [0, 1]), ({12: i32([[0, 1]]), 2: i32([12])}, [1])])
def test_cross_qk_has_the_scores_of_the_steps_that_led_to_each_sequence(device, more, heads):
    more = {2: i32([5])} | more
    sequences, *_, found = run(*aligning(more), device, fallback=device == "ascend-emu")
    assert_same([sequences], run_onnxruntime(*whisper({2: more[2]}))[:1])
    expected = np.zeros((2, 2, len(heads), found.shape[3], 5), np.float32)
    for item, rank in np.ndindex(2, 2):
        tokens = np.trim_zeros(sequences[item, rank] - PAD, "b") + PAD
        # The encoder has made the first step, and no step reads the twelfth token.
        for step, length in enumerate(range(2, min(len(tokens), 11) + 1)):
            expected[item, rank, :, step] = cross_scores(tokens[:length], FEATURES[item])[heads]
    assert expected.any()
    assert_same([found], [expected])


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (beams(PROMPTS, {}), "it needs a decoder"),
        (beams(PROMPTS, T5, model_type=1), "it needs decoder_start_token_id"),
        (beams(PROMPTS, {"decoder": gpt().replace("position_ids", "other")}), "not those that the operator gives it"),
        (whisper(outputs=4), "y3"),
        (aligning({12: i32([[0, 2]])}), "is 2"),
    ],
    ids=range(5),
)
def test_a_search_that_cannot_run_is_refused(case, cause):
    with pytest.raises(upflow.Error, match=cause):
        run(*case, "reference")
