"""A decoder keeps its caches on the card, and replays one capture as they fill."""

import numpy as np
import pytest
from check_cases import relative_error
from emulated import Card, model

import upflow

HEADS, KEY_HEADS, WIDTH, WORDS = 2, 1, 32, 16
ROOTS = ["910B4", "910B4-cann8.1", "950", "310P3", "310P3-cann8.1"]
LAYER = """
    a{n}, "", "", r{n} = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(x{n}, s{n}, gain)
    q{n} = MatMul(a{n}, wq{n})  k{n} = MatMul(a{n}, wk{n})  v{n} = MatMul(a{n}, wv{n})
    h{n}, new_keys{n}, new_values{n} = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1, do_rotary = 1 {more}>
        (q{n}, k{n}, v{n}, keys{n}, values{n}, last, total, cos, sin)
    o{n} = MatMul(h{n}, wo{n})
    b{n}, "", "", s{m} = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(o{n}, r{n}, gain)
    g{n} = MatMul(b{n}, wg{n})  u{n} = MatMul(b{n}, wu{n})
    t{n} = Sigmoid(g{n})  e{n} = Mul(g{n}, t{n})  f{n} = Mul(e{n}, u{n})
    x{m} = MatMul(f{n}, wd{n})"""


def llama(layers=2, head=128, dtype="float16", more=""):
    """As ONNX Runtime GenAI exports one: the lengths come from a mask that grows with each token."""
    random, angles = np.random.default_rng(0), np.outer(np.arange(300), 1e4 ** -np.linspace(0, 1, head // 2))
    shapes = {"q": (WIDTH, HEADS * head), "k": (WIDTH, head), "v": (WIDTH, head), "o": (HEADS * head, WIDTH)}
    shapes |= dict.fromkeys("gud", (WIDTH, WIDTH))
    weights = {f"w{k}{n}": random.standard_normal(s) / s[0] ** 0.5 for n in range(layers) for k, s in shapes.items()}
    weights |= {"words": random.standard_normal((WORDS, WIDTH)), "gain": np.ones(WIDTH)}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    caches = [f"{kind}{n}" for n in range(layers) for kind in ("keys", "values")]
    pasts = ", ".join(f"{dtype.removesuffix('32')}[B, {KEY_HEADS}, P, {head}] {name}" for name in caches)
    graph = f"""(int64[B, S] tokens, int64[B, T] mask, {pasts}) => (x{layers}, {", ".join(f"new_{c}" for c in caches)})
        <int64[1] axis = {{1}}, int64 one = {{1}}> {{
        count = ReduceSum<keepdims = 0>(mask, axis)  before = Sub(count, one)  last = Cast<to = 6>(before)
        shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to = 6>(length)
        x0 = Gather(words, tokens)  s0 = Abs(x0)
        {"".join(LAYER.format(n=n, m=n + 1, more=more) for n in range(layers))} }}"""
    return model(graph, **{name: value.astype(dtype) for name, value in weights.items()})


class Sequence:
    """Its caches start as NaN, which no valid position may show."""

    def __init__(self, session, device, capacity=160, batch=1):
        self.session, self.batch, self.seen, self.caches = session, batch, 0, {}
        for port in session.get_inputs()[2:]:
            dtype = np.float16 if "16" in port.type else np.float32
            garbage = np.full((batch, KEY_HEADS, capacity, port.shape[3]), np.nan, dtype)
            self.caches[port.name] = upflow.tensor(garbage, device=device)

    def feed(self, count=1):
        tokens = np.random.default_rng(self.seen).integers(0, WORDS, (self.batch, count))
        self.seen += count
        mask = np.ones((self.batch, self.seen), np.int64)
        mask[1:, -2:] = 0  # The other items are shorter.
        out = {f"new_{name}": cache for name, cache in self.caches.items()}
        return self.session.run_on_device(None, {"tokens": tokens, "mask": mask, **self.caches}, out=out)[0].numpy()


def pair(card, proto, **shape):
    oracle = upflow.Device("reference")
    sessions = card.load(proto), upflow.InferenceSession(proto, device=oracle, optimize=False)
    return Sequence(sessions[0], card.device, **shape), Sequence(sessions[1], oracle, **shape)


def agree(ours, theirs, counts, tolerance=1e-2):
    for count in counts:
        assert relative_error(ours.feed(count), theirs.feed(count)) < tolerance, f"at {ours.seen} tokens"


@pytest.mark.parametrize("root", ROOTS)
def test_a_layer_is_few_calls(root):
    card, launches = Card(root, capture="off"), []
    for layers in (1, 2):
        sequence = Sequence(card.load(llama(layers)), card.device)
        sequence.feed(3)
        card.reset()
        sequence.feed()
        launches.append(card.counts()["launches"])
    assert launches[1] - launches[0] == (13 if root in ("910B4", "950") else 15)


@pytest.mark.parametrize("root", ROOTS)
def test_a_token_is_one_replay_and_a_call_for_each_layer(root):
    card = Card(root)
    ours, theirs = pair(card, llama())
    agree(ours, theirs, [20, 1, 1, 1])
    card.reset()
    agree(ours, theirs, [1])
    counts = card.counts()
    lengths_from_mask = 7
    assert (counts["replays"], counts["launches"], counts["waits"]) == (1, 2 + lengths_from_mask, 3)
    assert counts["to_host"] + counts["to_device"] < 512
    assert counts["allocations"] == 0
    for name, cache in ours.caches.items():
        np.testing.assert_allclose(cache.numpy(), theirs.caches[name].numpy(), atol=2e-2)


@pytest.mark.parametrize(
    ("root", "options", "form"),
    [
        ("910B4", {}, {"dtype": "float32"}),
        ("910B4", {"precision": "fp16"}, {"dtype": "float32"}),
        ("910B4", {}, {"more": ", local_window_size = 127"}),
        ("910B4", {}, {"more": ", softcap = 2.0, rotary_interleaved = 1"}),
        ("910B4", {"path": "compiled"}, {}),
        ("310P3", {"precision": "fp16"}, {"dtype": "float32"}),
        ("310B4", {}, {}),
    ],
    ids=str,
)
def test_a_batch_goes_on_where_its_lengths_need_other_calls(root, options, form):
    card = Card(root, **options)
    ours, theirs = pair(card, llama(1, head=16, **form), batch=2)
    agree(ours, theirs, [123, *[1] * 8, 3])
    ours.seen = theirs.seen = 5  # As when a text is taken back.
    agree(ours, theirs, [1, 1, 1])
    assert card.counts()["replays"] > 0 or root == "310B4" or "path" in options


@pytest.mark.parametrize(
    "function",
    [
        "aclnnFusedInferAttentionScoreV2GetWorkspaceSize",
        "aclnnFusedInferAttentionScoreV2",
        "aclnnPromptFlashAttentionV3GetWorkspaceSize",
        "aclnnRotaryPositionEmbeddingGetWorkspaceSize",
        "aclnnInplaceScatterUpdateGetWorkspaceSize",
        "aclnnSwiGluGetWorkspaceSize",
        "aclmdlRICaptureTaskGrpBegin",
        "aclmdlRICaptureTaskUpdateBegin",
    ],
)
def test_a_refused_call_has_others_behind_it(function):
    card = Card("910B4")
    card.refuse(function, 207000 if "Task" in function else 161002)
    ours, theirs = pair(card, llama(1))
    agree(ours, theirs, [20, *[1] * 5])
    before = card.counts()
    agree(ours, theirs, [1])
    assert card.counts()["replays"] > before["replays"]
    assert card.counts()["compiles"] == 0
    card.reset()


def test_attention_that_is_refused_between_the_parts_of_a_replay_takes_another_route():
    card = Card("910B4")
    card.refuse("aclmdlRICaptureTaskGrpBegin", 207000)
    ours, theirs = pair(card, llama(1))
    agree(ours, theirs, [20, *[1] * 5])
    card.refuse("aclnnFusedInferAttentionScoreV2GetWorkspaceSize")
    agree(ours, theirs, [1, 1, 1])
    card.reset()


def test_a_substitute_for_attention_follows_the_length():
    card, proto = Card("910B4-no-compiler"), llama(1, head=16, dtype="float32")
    theirs = pair(card, proto)[1]
    ours = Sequence(upflow.InferenceSession(proto, device=card.device), card.device)
    card.refuse("aclnnMatmul")
    agree(ours, theirs, [20, *[1] * 5], tolerance=1e-4)
    card.reset()


def test_a_length_beyond_the_tables_fails_a_replayed_run():
    card = Card("910B4")
    sequence = Sequence(card.load(llama(1, head=16)), card.device, capacity=310)
    sequence.seen = 296
    for _ in range(4):
        sequence.feed()
    with pytest.raises(upflow.OutOfRangeError, match="position 300, but the rotary tables have 300 rows"):
        sequence.feed()


@pytest.mark.parametrize("root", ["910B4", "950"])
@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("heads", [1, 2])
def test_a_long_stretch_of_infinite_bias_spoils_no_row(root, queries, heads):
    proto = model(f"""(float16[1, 2, {queries}, 16] q, float16[1, 2, 200, 16] k, float16[1, {heads}, 1, 200] bias)
        => (y) {{
        keys = Transpose<perm = [0, 1, 3, 2]>(k)  scores = MatMul(q, keys)  biased = Add(scores, bias)
        weights = Softmax(biased)  y = MatMul(weights, k) }}""")
    shapes = {"q": (1, 2, queries, 16), "k": (1, 2, 200, 16), "bias": (1, heads, 1, 200)}
    feed = {name: np.random.default_rng(0).random(shape).astype(np.float16) for name, shape in shapes.items()}
    feed["bias"][0, 0, 0, :150] = -np.inf
    card = Card(root)
    [y] = card.load(proto).run(None, feed)
    assert card.calls_of("aclnnSoftmax") == 0
    assert relative_error(y, upflow.InferenceSession(proto, device="reference").run(None, feed)[0]) < 5e-3
