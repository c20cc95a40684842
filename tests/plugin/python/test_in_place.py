"""One buffer as both an input and an output, directly and through ONNX Runtime's io_binding."""

import mmap

import numpy as np
import onnx
import onnxruntime
import pytest
from decode import Decoder, small_decoder
from python_models import ADD, model

import upflow

DEVICES = ["cpu", "reference", "ascend-emu"]
PROMPT = [3, 1, 4, 1, 5, 9, 2]
PORTS = "float[1, 4] cache, float[1, 1] new, int64[1] at"
SCATTER = "next = TensorScatter<axis = 1>(cache, new, at)"


def kernels_of(session):
    return sum(len(graph["kernels"]) for graph in session.describe()["kernel_graphs"])


@pytest.mark.parametrize("device", DEVICES)
def test_a_cache_in_place_generates_what_a_growing_one_does(device):
    decoder = small_decoder(2, 16)
    theirs = onnxruntime.InferenceSession(decoder.SerializeToString())
    feed = {port.name: np.zeros((1, 2, 0, 16), np.float32) for port in theirs.get_inputs()}
    session = upflow.InferenceSession(decoder, device=device, fallback=False)
    tokens = list(Decoder(session, 16).generate(PROMPT, 5))
    assert list(Decoder(session, 16, capacity=20, device=device).generate(PROMPT, 5)) == tokens
    text = np.array([PROMPT + tokens[:-1]])
    logits = theirs.run(["logits"], feed | {"input_ids": text, "attention_mask": np.ones_like(text)})[0]
    assert logits[0, len(PROMPT) - 1 :].argmax(-1).tolist() == tokens


def test_a_decoders_layer_is_nine_kernels():
    three, one = (kernels_of(upflow.InferenceSession(small_decoder(layers, 16), device="cpu")) for layers in (3, 1))
    assert three - one == 2 * 9


def resident_pages(array):
    """Anonymous pages that were neither read nor written are absent from the page table."""
    with open("/proc/self/pagemap", "rb") as table:
        table.seek(array.ctypes.data // mmap.PAGESIZE * 8)
        return int((np.frombuffer(table.read(array.nbytes // mmap.PAGESIZE * 8), np.uint64) >> 63).sum())


def untouched(shape):
    pages = mmap.mmap(-1, 4 * int(np.prod(shape)), mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, np.float32).reshape(shape)


def test_steps_touch_only_the_valid_part_of_a_cache():
    session = upflow.InferenceSession(small_decoder(1, 16), device="cpu")
    caches = {kind: untouched((1, 2, 8192, 16)) for kind in ("key", "value")}
    for seen, tokens in [(0, PROMPT), (7, [6]), (8, [5]), (8, [5]), (8, [5])]:
        feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, seen + len(tokens)), np.int64)}
        feed |= {f"past_key_values.0.{kind}": cache for kind, cache in caches.items()}
        session.run_on_device(None, feed, out={f"present.0.{kind}": cache for kind, cache in caches.items()})
    for cache in caches.values():
        assert resident_pages(cache) == 2
        assert cache[:, :, :9].all() and not cache[:, :, 9:].any()


def test_tensor_scatter_touches_only_the_new_rows():
    text = "(float[1, T, 8] cache, float[1, 1, 8] new, int64[1] at) => (next) { next = TensorScatter(cache, new, at) }"
    session, cache = upflow.InferenceSession(model(text, opset=24), device="cpu"), untouched((1, 8192, 8))
    for at in range(4000, 4003):
        session.run_on_device(
            None, {"cache": cache, "new": np.ones((1, 1, 8), np.float32), "at": [at]}, out={"next": cache}
        )
    assert resident_pages(cache) == 1
    assert cache.sum() == cache[0, 4000:4003].sum() == 24


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("outputs", "body", "other"),
    [
        ("next, other", f"{SCATTER}  other = Sub(next, cache)", [0, 7, 0, 0]),
        ("next, other", f"{SCATTER}  other = Identity(cache)", [1, 2, 3, 4]),
        ("next, other", f"{SCATTER}  other = Neg(next)", [-1, -9, -3, -4]),
    ],
    ids=["read later", "passed on", "updated"],
)
def test_whatever_else_reads_a_buffer_sees_what_it_held(outputs, body, other, device):
    session = upflow.InferenceSession(model(f"({PORTS}) => ({outputs}) {{ {body} }}", opset=24), device=device)
    for _ in range(3):
        cache = upflow.tensor([[1, 2, 3, 4]], device, np.float32)
        found = session.run_on_device(["other"], {"cache": cache, "new": [[9]], "at": [1]}, out={"next": cache})
        assert (cache.numpy().tolist(), found[0].numpy().tolist()) == ([[1, 9, 3, 4]], [other])


@pytest.mark.parametrize("device", DEVICES)
def test_two_buffers_may_trade_places(device):
    session = upflow.InferenceSession(
        model("(float[2] a, float[2] b) => (c, d) { c = Identity(b) d = Identity(a) }"), device=device
    )
    a, b = np.float32([1, 2]), np.float32([3, 4])
    session.run_on_device(None, {"a": a, "b": b}, out={"c": a, "d": b})
    assert (a.tolist(), b.tolist()) == ([3, 4], [1, 2])


@pytest.mark.parametrize("body", ["(cache, new, at)", "(cache, cache, at)"], ids=["two inputs", "one input twice"])
def test_a_cache_that_is_also_its_own_update_is_not_written_in_place(body):
    ports = "float[1, 4] cache, float[1, 4] new, int64[1] at"
    text = f'({ports}) => (next) {{ next = TensorScatter<axis = 1, mode = "circular">{body} }}'
    cache = np.float32([[1, 2, 3, 4]])
    feed = {"cache": cache, "new": cache if "new" in body else cache.copy(), "at": [1]}
    upflow.InferenceSession(model(text, opset=24), device="cpu").run_on_device(None, feed, out={"next": cache})
    assert cache.tolist() == [[4, 1, 2, 3]]


def test_a_full_cache_is_an_error_and_stays_as_it_was():
    decoder = Decoder(upflow.InferenceSession(small_decoder(1, 16), device="cpu"), 16, len(PROMPT))
    decoder.step(PROMPT, 0)
    before = [cache.numpy().copy() for cache in decoder.caches.values()]
    with pytest.raises(
        upflow.InvalidArgumentError, match=r"\[1, 2, 8, 16\], but the buffer for it is .*\[1, 2, 7, 16\]"
    ):
        decoder.step([1], len(PROMPT))
    np.testing.assert_array_equal([cache.numpy() for cache in decoder.caches.values()], before)


@pytest.mark.parametrize("engine", [upflow, onnxruntime], ids=lambda engine: engine.__name__)
def test_a_binding_behaves_as_onnx_runtimes(engine):
    session = engine.InferenceSession(ADD, providers=["CPUExecutionProvider"])
    x, y, z = (np.full((2, 3), value, np.float32) for value in (1, 2, 0))
    value = engine.OrtValue.ortvalue_from_numpy(x)
    facts = value.shape(), value.data_type(), value.element_type(), value.device_name(), value.data_ptr()
    assert facts == ([2, 3], "tensor(float)", 1, "cpu", x.ctypes.data)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_input("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    session.run_with_iobinding(binding)
    assert (z == 3).all()
    value.update_inplace(5 * y)
    binding.clear_binding_outputs()
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert (z == 3).all() and (binding.copy_outputs_to_cpu()[0] == 12).all()
    assert (session.run(None, {"x": value, "y": binding.get_outputs()[0]})[0] == 22).all()


def test_a_bound_output_stays_on_the_device_only_if_asked():
    session = upflow.InferenceSession(ADD, device="ascend-emu")
    value = upflow.OrtValue.ortvalue_from_numpy(np.ones((1, 3), np.float32), "ascend-emu")
    binding = session.io_binding()
    for name in "xy":
        binding.bind_ortvalue_input(name, value)
    for place in ("cann", "cpu"):
        binding.bind_output("z", place)
        session.run_with_iobinding(binding)
        assert (binding.get_outputs()[0].device_name(), binding.copy_outputs_to_cpu()[0].tolist()) == (place, [[2] * 3])
    assert session.run(None, {"x": value, "y": value})[0].tolist() == [[2] * 3]


@pytest.mark.parametrize("engine", [upflow, onnxruntime], ids=lambda engine: engine.__name__)
def test_the_outputs_of_a_binding_follow_what_is_bound(engine):
    session = engine.InferenceSession(model("(float[1] x) => (float[1] a, float[1] b) { a = Neg(x)  b = Abs(x) }"))
    binding = session.io_binding()

    def outputs():
        return [value.numpy().item() if value.has_value() else None for value in binding.get_outputs()]

    assert outputs() == []
    binding.bind_cpu_input("x", np.float32([1]))
    binding.bind_output("b")
    binding.bind_output("a")
    assert outputs() == [None, None]
    session.run_with_iobinding(binding)
    assert outputs() == [1, -1]
    for number in (7, 8):
        binding.bind_ortvalue_output("a", engine.OrtValue.ortvalue_from_numpy(np.float32([number])))
        assert outputs() == [1, number]
        session.run_with_iobinding(binding)
        assert outputs() == [1, -1]
    binding.bind_output("b")
    assert outputs() == [None, -1]


def test_a_mistaken_binding_says_what_is_wrong():
    session = upflow.InferenceSession(ADD, device="cpu")
    binding = session.io_binding()
    with pytest.raises(upflow.InvalidArgumentError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(upflow.InvalidArgumentError, match="address 0x0"):
        binding.bind_input("x", "cpu", 0, np.float32, [1, 3], 0)
    with pytest.raises(upflow.InvalidArgumentError, match="not in host memory"):
        binding.bind_input("x", "reference", 0, np.float32, [1, 3], 64)


@pytest.mark.parametrize(("device", "place"), [("cpu", "cpu"), ("ascend-emu", "cpu"), ("ascend-emu", "cann")])
def test_one_address_may_be_an_input_and_an_output(monkeypatch, device, place):
    monkeypatch.setenv("UPFLOW_DEVICE", device)
    session = upflow.InferenceSession(model(f"({PORTS}) => (next) {{ {SCATTER} }}", opset=24))
    cache = upflow.OrtValue.ortvalue_from_numpy(np.float32([[1, 2, 3, 4]]), place)
    binding = session.io_binding()
    binding.bind_input("cache", place, 0, np.float32, [1, 4], cache.data_ptr())
    binding.bind_output("next", place, 0, onnx.TensorProto.FLOAT, [1, 4], cache.data_ptr())
    assert binding.get_outputs()[0].data_ptr() == cache.data_ptr()
    for at in (1, 3):
        binding.bind_cpu_input("new", np.float32([[9]]))
        binding.bind_cpu_input("at", np.int64([at]))
        session.run_with_iobinding(binding)
    assert (cache.device_name(), cache.numpy().tolist()) == (place, [[1, 9, 3, 9]])


@pytest.mark.parametrize("device", DEVICES)
def test_a_sequence_can_be_bound(device):
    text = "(float[2] x) => (seq(float[1]) y) { y = SplitToSequence(x) }"
    session = upflow.InferenceSession(model(text), device=device)
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1, 2]))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].data_type() == "seq(tensor(float))"
    assert binding.copy_outputs_to_cpu() == [[[1], [2]]]
