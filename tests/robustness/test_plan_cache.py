"""The second load of any model comes from the plan cache, and behaves as the first."""

import json
from ctypes import CFUNCTYPE, c_char_p, c_int32, c_void_p, cast

import numpy as np
import onnx
import pytest
from c_abi import CONSTANTS, Model, Refused, call, create, model_of, struct
from command_line import DIGITS, ROOT
from numpy.testing import assert_array_equal

DEVICES = ["cpu", "ascend-emu", "reference"]
SMALL, LARGE = 32, 600  # Weights within the entry, and in a file of their own.
WARM = "the plan comes from the cache"


class Loader:
    """Each load has a runtime of its own."""

    def __init__(self, folder):
        self.folder, self.lines = folder, []
        self.log = CFUNCTYPE(None, c_void_p, c_int32, c_char_p)(lambda _, __, line: self.lines.append(line.decode()))

    def write(self, text, **weights):
        model = model_of(text)
        graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute if a.HasField("g"))]
        for graph in graphs:
            used = {name for node in graph.node for name in node.input}
            graph.initializer.extend(onnx.numpy_helper.from_array(weights[name], name) for name in used & {*weights})
        onnx.save(model, self.folder / "model.onnx")

    def load(self, device, is_warm, **options):
        self.lines.clear()
        logging = {"log": cast(self.log, c_void_p), "log_level": CONSTANTS["LOG_INFO"]}
        runtime_options = struct("uf_runtime_options", cache_dir=bytes(self.folder / "cache"), **logging, **options)
        self.device = create("uf_device_open", create("uf_runtime_create", runtime_options), device.encode(), None, 0)
        model = Model(self.device, self.folder / "model.onnx")
        assert (WARM in self.lines) == is_warm, self.lines
        return model

    def live_bytes(self):
        call("uf_device_memory", self.device, stats := struct("uf_memory_stats"))
        return stats.contents.live_bytes


@pytest.fixture
def loader(tmp_path):
    return Loader(tmp_path)


def shifted(width, steps):
    return np.roll(np.eye(width, dtype=np.float32), steps, axis=1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [SMALL, LARGE])
def test_bodies_keep_their_own_weights(loader, device, width):
    text = f"""(float[1, {width}] x, int64 n, bool flag) => (y) {{
        a = MatMul(x, w1)
        b = Loop(n, "", a) <body = turn (i, go, v) => (go, next) {{ next = MatMul(v, w2) }}>
        y = If(flag) <then_branch = t () => (p) {{ p = MatMul(b, w3) }},
                      else_branch = e () => (q) {{ q = MatMul(b, w4) }}>
    }}"""
    loader.write(text, **{f"w{steps}": shifted(width, steps) for steps in range(1, 5)})
    x = np.arange(width, dtype=np.float32)[None]
    for is_warm in (False, True):
        model = loader.load(device, is_warm)
        assert_array_equal(model(x, 3, True), np.roll(x, 1 + 3 * 2 + 3))
        assert_array_equal(model(x, 0, False), np.roll(x, 1 + 4))


@pytest.mark.parametrize("device", DEVICES)
def test_strings(loader, device):
    words = np.array([f"word {number}" for number in range(200)], object)
    text = (
        '(int64[N] i) => (y) { w = Gather(words, i)  end = Constant<value = string {"!"}>()  y = StringConcat(w, end) }'
    )
    loader.write(text, words=words)
    for is_warm in (False, True):
        assert loader.load(device, is_warm)([199, 0]).tolist() == ["word 199!", "word 0!"]


def test_inputs_that_break_a_shared_name_get_their_plan_too(loader):
    loader.write("(float[N] a, float[N] b) => (y) { y = Add(a, b) }")
    for is_warm in (False, True):
        assert_array_equal(loader.load("cpu", is_warm)(np.float32([1, 2]), np.float32([5])), [6, 7])


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_weights_count_against_a_memory_limit_as_they_did(loader, device):
    loader.write(f"(float[1, {LARGE}] x) => (y) {{ y = MatMul(x, w) }}", w=shifted(LARGE, 1))
    x, counted = np.arange(LARGE, dtype=np.float32)[None], []
    for is_warm in (False, True):
        model = loader.load(device, is_warm, memory_limit=8 << 20)
        counted.append(loader.live_bytes())
        assert_array_equal(model(x), np.roll(x, 1))
    assert all(4 * LARGE * LARGE <= size < 8 * LARGE * LARGE for size in counted)
    with pytest.raises(Refused, match="memory limit"):
        loader.load(device, False, memory_limit=1 << 20)


def test_each_placement_has_its_own_plan(upflow, tmp_path):
    def inspect(*placement):
        arguments = ("--device", "cpu", "--cache-dir", tmp_path, "-v", *placement)
        done = upflow("inspect", DIGITS / "model.onnx", "--json", *arguments)
        return WARM in done.stderr, json.loads(done.stdout)["kernel_graphs"]

    placements = [(), ("--place", "=ascend-emu"), ("--place", "=reference")]
    cold, warm = ([inspect(*placement) for placement in placements] for _ in range(2))
    assert cold == [(False, graphs) for _, graphs in warm]
    assert all(is_warm for is_warm, _ in warm)
    assert len({str(graphs) for _, graphs in warm}) == len(placements)


@pytest.mark.parametrize("device", DEVICES)
def test_every_case_is_judged_the_same_from_the_cache(upflow, tmp_path, device):
    arguments = ("test", ROOT / "tests/cases", "--device", device, "--cache-dir", tmp_path, "-v")
    cold, warm = (upflow(*arguments, status=None) for _ in range(2))
    assert warm.stdout == cold.stdout
    assert WARM in warm.stderr and "is of no use" not in warm.stderr and "is not cached" not in cold.stderr
