"""upflow.Attention and its kin on each device, against the reference's kernel and NumPy."""

import itertools

import numpy as np
import pytest
from attention_models import DEVICES, kernels_of, model_of, run
from command_line import PLAINEST_TARGET
from one_node import assert_same, f32, floats, i32, i64

import upflow

INPUTS = ["q", "k", "v", "bias", "mask", "starts", "lengths", "sinks"]
KEYS = 45


def operands(queries, dtype=np.float32, size=16, value_size=16):
    """Two items and four heads, which share two heads of keys."""
    random = np.random.default_rng(queries)
    shapes = {
        "q": (2, 4, queries, size),
        "k": (2, 2, KEYS, size),
        "v": (2, 2, KEYS, value_size),
        "bias": (4, queries, KEYS),
        "sinks": (4,),
    }
    feed = {name: random.uniform(-1, 1, shape).astype(dtype) for name, shape in shapes.items()}
    mask = random.random((2, 1, queries, KEYS)) < 0.7
    mask[1, 0, 0] = False
    return feed | {"mask": mask, "starts": i32([KEYS - queries, -1]), "lengths": i64([KEYS, 19])}


def attention(attributes, optional, feed, outputs="y"):
    names = [name if name in ("q", "k", "v", *optional.split()) else '""' for name in INPUTS]
    body = f"{outputs} = upflow.Attention{f'<{attributes}>' if attributes else ''}({', '.join(names)})"
    return model_of(body, {name: feed[name] for name in INPUTS if name in names}, outputs)


FEATURES = {
    "groups": ("", ""),
    "causal": ("right_window = 0", "starts lengths"),
    "window": ("left_window = 5, right_window = 2", "starts bias"),
    "mask": ("", "mask bias"),
    "selection": ("mask_fill = -3.0, scale = 0.7", "mask bias"),
    "everything": ("soft_cap = 0.6, left_window = 30, right_window = 0", "bias mask starts lengths sinks"),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("queries", [1, 3, 37])
@pytest.mark.parametrize("feature", FEATURES)
def test_each_device_agrees_with_the_reference(feature, queries, dtype):
    feed = operands(queries, dtype)
    model = attention(*FEATURES[feature], feed)
    expected = run(model, feed, "reference")
    for device in ("cpu", "ascend-emu"):
        assert_same(run(model, feed, device), expected)


@pytest.mark.parametrize("queries", [2, 21])
@pytest.mark.parametrize(("size", "value_size"), [(5, 3), (72, 83)])
@pytest.mark.parametrize("target", ["auto", PLAINEST_TARGET])
def test_heads_need_not_be_whole_vectors(target, size, value_size, queries):
    feed = operands(queries, size=size, value_size=value_size)
    model = attention(*FEATURES["everything"], feed)
    assert_same(run(model, feed, upflow.Device("cpu", {"target": target})), run(model, feed, "reference"))


@pytest.mark.parametrize("stage", ["product", "soft_cap", "masking", "softmax"])
def test_the_decomposition_agrees_with_the_reference_kernel(stage):
    feed = operands(6)
    feed["mask"] = floats(4, 6, KEYS) < 0.5
    for feature in ("selection", "everything"):
        attributes, optional = FEATURES[feature]
        model = attention(f'{attributes}, scores_after = "{stage}"', optional, feed, "y, scores")
        assert "Softmax" in kernels_of(upflow.InferenceSession(model, device="cpu"))
        for device in ("cpu", "ascend-emu"):
            assert_same(run(model, feed, device), run(model, feed, "reference"))


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("device", "dtype"),
    [*itertools.product(DEVICES, [np.float16, np.float32]), ("ascend-emu:310P3", np.float16), ("cpu", np.float64)],
)
@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("hider", ["mask", "lengths", "window"])
def test_what_no_query_sees_may_hold_anything(hider, queries, dtype, device, optimize):
    feed = operands(queries, dtype)
    feed["mask"] = np.arange(KEYS).reshape(1, 1, 1, -1) % 3 > 0
    lengths = feed["lengths"].reshape(2, 1)
    call, is_seen = {
        "mask": ("(q, k, v, mask)", feed["mask"].reshape(1, -1)),
        "lengths": ("(q, k, v, , , , lengths)", np.arange(KEYS) < lengths),
        "window": (
            "<is_causal = 1, left_window_size = 2>(q, k, v, , , , lengths)",
            (np.arange(KEYS) < lengths) & (np.arange(KEYS) >= lengths - queries - 2),
        ),
    }[hider]
    model = model_of(f"y = Attention{call}", feed, opset=25)
    expected = run(model, feed, "reference")
    for name, garbage in (("k", np.nan), ("v", np.inf)):
        feed[name] = np.where(is_seen[:, None, :, None], feed[name], dtype(garbage))
    assert_same(run(model, feed, device, optimize=optimize, fallback=dtype == np.float64), expected)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_later_token_that_is_nan_leaves_earlier_ones_alone(device):
    feed = {name: floats(1, 2, 40, 8) for name in "qkv"}
    model = model_of("y = Attention<is_causal = 1>(q, k, v)", feed)
    expected = run(model, feed, "reference")[0]
    feed["k"][:, :, 11] = feed["v"][:, :, 11] = expected[:, :, 11:] = np.nan
    assert_same(run(model, feed, device), [expected])


SCORES = "kt = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, kt)"
SPELLINGS = {
    "where": "m = Where(keep, s, low)  p = Softmax(m)",
    "masked_fill": "drop = Not(keep)  w = Where(drop, low, s)  m = Add(w, bias)  p = Softmax(m)",
    "soft_cap": "d = Div(s, cap)  t = Tanh(d)  c = Mul(t, cap)  m = Where(keep, c, low)  p = Softmax(m)",
    "safe_softmax": "m = Add(s, bias)  w = Softmax(m)  bad = IsNaN(w)  p = Where(bad, zero, w)",
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("queries", [2, 7])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_fusion_keeps_what_the_plain_graph_keeps(spelling, queries, dtype, device):
    feed = {name: floats(1, 2, count, 16).astype(dtype) / 2 for name, count in (("q", queries), ("k", 9), ("v", 9))}
    feed |= {"keep": np.tri(queries, 9, 2, bool), "bias": floats(queries, 9).astype(dtype)}
    feed["keep"][-1] = False
    feed["k"][0, 0, 3, 0] = feed["v"][0, 1, 8, 5] = np.nan
    constants = {"low": dtype(-np.inf if spelling == "where" else -30), "cap": dtype(2), "zero": dtype(0)}
    model = model_of(f"{SCORES}  {SPELLINGS[spelling]}  y = MatMul(p, v)", feed, **constants)
    session = upflow.InferenceSession(model, device=device, fallback=False)
    assert "Attention" in kernels_of(session)
    found, expected = session.run(None, feed)[0], run(model, feed, "reference", optimize=False)[0]
    np.testing.assert_allclose(found, expected, atol=1e-2 if dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_one_key_may_broadcast_over_several_values(device):
    feed = {"q": floats(1, 2, 6, 4), "k": floats(1, 2, 1, 4), "v": floats(1, 2, 5, 4), "bias": floats(6, 5)}
    model = model_of(f"{SCORES}  m = Add(s, bias)  p = Softmax(m)  y = MatMul(p, v)", feed)
    model.graph.input[1].type.tensor_type.shape.dim[2].dim_param = "keys"
    assert_same(run(model, feed, device), run(model, feed, "reference", optimize=False))


@pytest.mark.parametrize("device", [*DEVICES, "ascend-emu:910B4-cann8.1"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("full", [0, 1])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotation_turns_pairs_and_leaves_the_rest(interleaved, full, dtype, device):
    pairs = 21
    shapes = {"x": (2, 3, 5, 47), "cos": (5, pairs << full), "sin": (2, 1, 5, pairs << full)}
    feed = {name: floats(*shape).astype(dtype) for name, shape in shapes.items()}
    x, cos, sin = (value.astype(np.float64) for value in feed.values())
    a, b = (np.s_[..., 0 : 2 * pairs : 2], np.s_[..., 1 : 2 * pairs : 2])
    if not interleaved:
        a, b = np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs]
    first, second = (a, b) if full else (..., ...)
    expected = x.copy()
    expected[a] = x[a] * cos[first] - x[b] * sin[first]
    expected[b] = x[b] * cos[second] + x[a] * sin[second]
    model = model_of(f"y = upflow.Rotary<interleaved = {interleaved}, full_tables = {full}>(x, cos, sin)", feed)
    assert_same(run(model, feed, device), [expected.astype(dtype)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("activation", ["t = Sigmoid(g)  a = Mul(g, t)", 'a = Gelu<approximate = "tanh">(g)'])
def test_an_exported_decoder_layer_reaches_the_device_as_whole_operators(activation, device):
    shapes = {"x": (1, 4, 6, 8), "cos": (1, 1, 6, 8), "sin": (1, 1, 6, 8), "g": (1, 6, 32)}
    feed = {name: floats(*shape) for name, shape in (shapes | {"kv": (1, 2, 9, 8)}).items()}
    constants = {"zero": [0], "two": [2], "half": [4], "end": [2**63 - 1], "last": [-1]}
    constants |= {"copies": [1, 2, 2, 9, 8], "heads": [1, 4, 9, 8], "tokens": [1, 6, 32]}
    body = f"""x1 = Slice(x, zero, half, last)  x2 = Slice(x, half, end, last)  n = Neg(x2)
        turned = Concat<axis = -1>(n, x1)  xc = Mul(x, cos)  xs = Mul(turned, sin)  q = Add(xc, xs)
        one = Unsqueeze(kv, two)  both = Expand(one, copies)  k = Reshape(both, heads)
        {SCORES}  p = Softmax(s)  o = MatMul(p, k)  ot = Transpose<perm = [0, 2, 1, 3]>(o)  up = Reshape(ot, tokens)
        {activation}  y = Mul(a, up)"""
    model = model_of(body, feed, **{name: i64(value) for name, value in constants.items()})
    assert kernels_of(upflow.InferenceSession(model, device="cpu")) == ["Rotary", "Attention", "GatedActivation"]
    assert_same(run(model, feed, device), run(model, feed, "reference", optimize=False))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 7])])
def test_tensor_scatter_writes_each_item_from_its_own_index(mode, starts, device):
    feed = {"cache": floats(2, 3, 5, 4), "new": floats(2, 3, 2, 4), "starts": i64(starts)}
    expected = feed["cache"].copy()
    for item, start in enumerate(starts):
        expected[item][:, np.arange(start, start + 2) % 5] = feed["new"][item]
    assert_same(
        run(model_of(f'y = TensorScatter<mode = "{mode}">(cache, new, starts)', feed), feed, device), [expected]
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_length_beyond_the_keys_is_refused(device):
    feed = operands(2) | {"lengths": i64([3, KEYS + 1])}
    with pytest.raises(upflow.Error, match=str(KEYS + 1)):
        run(attention("", "lengths", feed), feed, device)


@pytest.mark.parametrize("device", [*DEVICES, "ascend-emu:310P3"])
def test_a_query_that_sees_nothing_gives_zeros(device):
    feed = {name: floats(1, 1, 2, 16).astype(np.float16) for name in "qkv"}
    feed["bias"] = f32([[0, -np.inf], [-np.inf, -np.inf]]).astype(np.float16)
    found = run(model_of("y = Attention(q, k, v, bias)", feed), feed, device)[0]
    np.testing.assert_array_equal(found[0, 0], [feed["v"][0, 0, 0], np.zeros(16)])
