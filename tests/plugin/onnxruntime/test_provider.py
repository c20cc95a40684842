"""The execution provider, inside an unmodified ONNX Runtime."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from command_line import DIGITS, ROOT
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from onnxruntime_provider import LIBRARY, NAME, session

# The tests also run against older releases, as docs/from-onnxruntime.md lists them.
RELEASE = tuple(map(int, re.findall(r"\d+", ort.__version__)))
TAKES_CONTROL_FLOW = RELEASE >= (1, 27)
RANDOM = np.random.default_rng(0)


def model(text: str, **constants) -> bytes:
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> {text}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return parsed.SerializeToString()


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def check(ours, source, *all_feeds):
    theirs = ort.InferenceSession(source, providers=["CPUExecutionProvider"])
    for feeds in all_feeds:
        for actual, expected in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture
def split(tmp_path):
    """Checks a model that the two runtimes may share. Gives the number of fused nodes, and ONNX Runtime's operators."""

    def run(source, *all_feeds, **options) -> tuple[int, set[str]]:
        settings = ort.SessionOptions()
        settings.enable_profiling, settings.profile_file_prefix = True, str(tmp_path / "profile")
        ours = session(source, settings, alone=False, **options)
        check(ours, source, *all_feeds)
        events = [event for event in json.loads(Path(ours.end_profiling()).read_text()) if "provider" in event["args"]]
        fused = {event["name"] for event in events if event["args"]["provider"] == NAME}
        return len(fused), {event["args"]["op_name"] for event in events if event["args"]["provider"] != NAME}

    return run


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_a_whole_model_runs_on_the_device(device):
    source = str(DIGITS / "model.onnx")
    check(session(source, device=device, claim="device"), source, {"image": floats(1, 1, 8, 8)})


def test_convolutions_in_onnx_runtimes_blocks_stay_with_it(split, tmp_path):
    source = model("g (float[1, 32, 4, 4] x) => (y) { a = Conv(x, w) y = Neg(a) }", w=floats(32, 32, 3, 3) / 32)
    settings = ort.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = str(tmp_path / "blocked.onnx"), 3
    ort.InferenceSession(source, settings)
    blocked = {
        node.op_type for node in onnx.load(tmp_path / "blocked.onnx").graph.node if node.domain.endswith("nchwc")
    }
    assert split(settings.optimized_model_filepath, {"x": floats(1, 32, 4, 4)}) == (1, blocked)


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_shapes_vary_from_run_to_run(device):
    source = model(
        """g (float[n, 8] x, float[] any) => (float[n, 4] y, int64[2, m] where, float[] same) {
            p = MatMul(x, w) y = Relu(p) where = NonZero(y) same = Neg(any) }""",
        w=floats(8, 4),
    )
    shapes = [((3, 8), (2, 3)), ((1, 8), ()), ((0, 8), (0,)), ((3, 8), (1, 2, 3))]
    check(session(source, device=device), source, *({"x": floats(*x), "any": floats(*other)} for x, other in shapes))


def test_every_kind_of_attribute_and_constant_arrives():
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 4]>
        g (float[2, 4] x, string[n] words, int64[1] size) => (float[] a, int64[] b, float[] c, string[] d, float[] e)
        <float top = {0.5}, string[1] mark = {"!"}> {
            t = Transpose<perm = [1, 0]>(x)
            l = LeakyRelu<alpha = 0.3>(t)
            k = Clip(l, , top)
            s = Softmax<axis = -2>(k)
            a = Einsum<equation = "ij->j">(s)
            b = ConstantOfShape<value = int64[1] {-7}>(size)
            c = ai.onnx.ml.LabelEncoder<keys_strings = ["", "\u4e0a"], values_floats = [1.5, -2.0]>(words)
            d = StringConcat(words, mark)
            e = Mul(k, k) }""").SerializeToString()
    words = np.array(["\u4e0a", "", "other"], object)
    check(session(source), source, {"x": floats(2, 4), "words": words, "size": np.array([3])})


def test_weights_narrower_than_a_byte_arrive():
    text = "g (float[3, 3] x) => (float[3, 3] y) { w = DequantizeLinear(q, scale) y = Mul(x, w) }"
    source = model(text, q=np.array([*range(-8, 8, 2), 7], ml_dtypes.int4).reshape(3, 3), scale=floats())
    check(session(source), source, {"x": floats(3, 3)})


@pytest.mark.parametrize(
    ("attributes", "tables"), [("", ""), (", local_window_size = 3", ""), (", do_rotary = 1", ", c, s")]
)
def test_attention_is_taken_with_the_attributes_that_onnx_runtime_adds(attributes, tables):
    text = f"""g (float[1, 1, 64] q, float[1, 1, 32] k, float[1, 1, 32] v, float[1, 2, n, 16] pk, float[1, 2, n, 16] pv,
                  int32[1] last, int32 total) => (float[] y, float[] nk, float[] nv) {{
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{attributes}>(
            q, k, v, pk, pv, last, total{tables}) }}"""
    source = model(text, **({"c": floats(16, 8), "s": floats(16, 8)} if tables else {}))
    feeds = {"q": floats(1, 1, 64), "k": floats(1, 1, 32), "v": floats(1, 1, 32)}
    feeds |= {
        "pk": floats(1, 2, 5, 16),
        "pv": floats(1, 2, 5, 16),
        "last": np.int32([5]),
        "total": np.array(6, np.int32),
    }
    check(session(source), source, feeds)


def test_the_cases_of_known_traps_pass():
    cases = sorted((ROOT / "tests/cases").glob("*/model.onnx"))
    assert cases
    for path in cases:
        # ONNX Runtime's own rewrites come before the provider, and fall into some of these traps.
        settings = ort.SessionOptions()
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        ours = session(str(path), settings, alone=TAKES_CONTROL_FLOW)
        for data in path.parent.glob("test_data_set_*"):
            inputs, outputs = (
                {
                    tensor.name: onnx.numpy_helper.to_array(tensor)
                    for tensor in map(onnx.load_tensor, data.glob(pattern))
                }
                for pattern in ("input_*.pb", "output_*.pb")
            )
            for name, actual in zip(outputs, ours.run(list(outputs), inputs)):
                if actual.dtype.kind == "f":
                    np.testing.assert_allclose(actual, outputs[name], rtol=1e-3, atol=1e-4, err_msg=f"{data} {name}")
                else:
                    np.testing.assert_array_equal(actual, outputs[name], err_msg=f"{data} {name}")


def test_external_weights_are_mapped_from_their_file(tmp_path):
    parsed = onnx.load_from_string(
        model(
            "g (int64[n] i) => (float[n, 256] y) { r = Gather(table, i) y = MatMul(r, w) }",
            w=floats(256, 256) / 16,
            table=floats(1024, 256),
        )
    )
    path = tmp_path / "a model.onnx"
    onnx.save(parsed, path, save_as_external_data=True, location="weights.bin")
    os.truncate(tmp_path / "weights.bin", 1 << 30)  # A smaller file would be read.
    ours = session(str(path), cache_dir="")
    check(ours, str(path), {"i": np.array([0, 1023, 5])})
    assert str(tmp_path / "weights.bin") in Path("/proc/self/maps").read_text()


def test_a_session_outlives_its_model_file(tmp_path):
    source = model("g (float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", w=floats(512, 512) / 32)
    (tmp_path / "model.onnx").write_bytes(source)
    ours = session(str(tmp_path / "model.onnx"))
    (tmp_path / "model.onnx").write_bytes(b"")
    check(ours, source, {"x": floats(2, 512)})


# Upflow does not have MaxpoolWithMask. `skip` goes around it, so that the nodes before and after it cannot be one part.
AROUND = """g (float[1, 2, 2] x) => (float[1, 2, 2] y, float[1, 2, 2] z) <int32[1, 1, 2] mask = {1, 1}> {
    skip = Exp(x) pooled = com.microsoft.MaxpoolWithMask<kernel_shape = [2]>(skip, mask)
    y = Add(skip, pooled) z = Abs(x) }"""


def test_an_unknown_operator_is_left_to_onnx_runtime(split, capfd):
    assert split(model(AROUND), {"x": floats(1, 2, 2)}) == (2, {"MaxpoolWithMask"})
    assert "MaxpoolWithMask is left to ONNX Runtime in 1 node(s)" in capfd.readouterr().err


def test_without_its_fallback_onnx_runtime_refuses_that_model(capfd):
    with pytest.raises(Fail, match="fallback"):
        session(model(AROUND))
    assert "com.microsoft.MaxpoolWithMask" in capfd.readouterr().err


def test_a_sequence_stays_on_one_side(split):
    source = model("""g (float[2, 2, 2] x) => (float[2, 2, 2] y, float[1, 2, 2] z) <int32[1, 1, 2] mask = {1, 1}> {
        e = Exp(x) shared = SequenceConstruct(e, x) pooled = com.microsoft.MaxpoolWithMask<kernel_shape = [1]>(e, mask)
        longer = SequenceInsert(shared, pooled) last = SequenceAt(longer, minus) y = Neg(last)
        inner = SplitToSequence(x) z = SequenceAt(inner, minus) }""", minus=np.array(-1))  # fmt: skip
    _, theirs = split(source, {"x": floats(2, 2, 2)})
    assert theirs == {"MaxpoolWithMask", "SequenceConstruct", "SequenceInsert", "SequenceAt"}


def test_claim_says_which_fallbacks_are_taken(split):
    """The emulated card leaves an integer MatMul to cpu, and only the reference backend tokenizes by any pattern."""
    source = model("""g (float[2] x, int32[2, 2] q, string[1] s)
        => (float[2] r, int32[2, 2] c, string[1, ?] t) {
        r = Relu(x) c = MatMul(q, q)
        t = com.microsoft.Tokenizer<mark = 0, mincharnum = 1, pad_value = "", tokenexp = "a+b"> (s) }""")
    feeds = {"x": floats(2), "q": np.full((2, 2), 3, np.int32), "s": np.array(["ab"], object)}
    assert split(source, feeds, device="ascend-emu", claim="all") == (1, set())
    assert split(source, feeds, device="ascend-emu") == (1, {"Tokenizer"})
    assert split(source, feeds, device="ascend-emu", claim="device") == (1, {"Tokenizer", "MatMul"})


CONTROL_FLOW = model(
    """g (float[n] x, int64 count, bool choice) => (float[m] y) {
        outer = Abs(x)
        y = Loop(count, , x) <body = b (int64 i, bool go, float[] state) => (bool go_on, float[] next) {
            go_on = Identity(go)
            part = If(choice) <then_branch = t () => (float[] a) { a = Mul(outer, k) },
                               else_branch = e () => (float[] a) <float own = {3.0}> { a = Sub(x, own) }>
            next = Concat<axis = 0>(state, part) }> }""",
    k=floats(),
)
TRIPS = [{"x": floats(n), "count": np.array(count), "choice": np.array(n > 2)} for n, count in ((3, 2), (2, 3), (4, 0))]


@pytest.mark.parametrize("claim", ["fast", "all"])
def test_control_flow_is_taken_whole_or_by_its_bodies(split, claim):
    fused, theirs = split(CONTROL_FLOW, *TRIPS, claim=claim)
    if claim == "all" and TAKES_CONTROL_FLOW:
        assert (fused, theirs) == (1, set())
    elif RELEASE >= (1, 24, 4):
        assert theirs == {"If", "Loop"}
    else:
        assert fused == 1 and "Abs" not in theirs


def test_the_body_of_an_operator_that_onnx_runtime_inlines_runs(split):
    source = model("""g (seq(float[2]) items) => (float[n] y) {
        mapped = SequenceMap(items) <body = b (float[2] item) => (float[2] result) { result = Neg(item) }>
        y = ConcatFromSequence<axis = 0>(mapped) }""")
    _, theirs = split(source, {"items": [floats(2), floats(2)]})
    assert ("Neg" not in theirs) == (RELEASE >= (1, 24, 4))


def test_a_models_functions_are_taken_without_a_warning(capfd):
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[n] x) => (float[n] y) { a = Abs(x) y = local.Twice(a) }
        <domain: "local", opset_import: ["": 21]> Twice (v) => (w) { w = Add(v, v) }""").SerializeToString()
    check(session(source), source, {"x": floats(3)})
    assert "left to ONNX Runtime" not in capfd.readouterr().err


LOOKUP = model("g (int64[n] i) => (float[n] y) { y = Gather(table, i) }", table=floats(4))


def test_a_failed_run_names_its_cause_and_the_session_goes_on():
    ours = session(LOOKUP)
    with pytest.raises(InvalidArgument, match=r"Gather.* 9\b"):
        ours.run(None, {"i": np.array([9])})
    check(ours, LOOKUP, {"i": np.array([3, -4])})


def test_a_load_that_fails_is_an_error_and_no_silent_fallback():
    source = model("g (float[1, 512] x) => (float[1, 512] y) { y = MatMul(x, w) }", w=floats(512, 512))
    with pytest.raises(Fail, match="limit"):
        session(source, alone=False, memory_limit="4096")


def test_a_run_times_out():
    source = model("""g (float x) => (float y) { y = Neg(x) }""")
    with pytest.raises(Fail, match="time"):
        session(source, timeout="1e-9").run(None, {"x": floats()})


@pytest.mark.parametrize(
    ("option", "value"),
    [("device", "abacus"), ("threads", "two"), ("threads", "-1"), ("claim", "most"), ("hue", "red")],
)
def test_a_wrong_option_is_named(option, value):
    with pytest.raises(Exception, match=value if option != "hue" else option):
        session(LOOKUP, **{option: value})


def test_runs_overlap():
    ours = session(LOOKUP)
    table = ours.run(None, {"i": np.arange(4)})[0]
    indices = [RANDOM.integers(-4, 4, size) for size in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for index, (actual,) in zip(indices, pool.map(lambda index: ours.run(None, {"i": index}), indices)):
            np.testing.assert_array_equal(actual, table[index])


def test_the_library_can_be_unloaded_and_the_process_can_end_with_a_live_session():
    script = f"""if True:
        import numpy, onnxruntime as ort
        for last in (False, True):
            ort.register_execution_provider_library("upflow", "{LIBRARY}")
            options = ort.SessionOptions()
            options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == "{NAME}"], {{}})
            session = ort.InferenceSession("{DIGITS}/model.onnx", options)
            session.run(None, {{"image": numpy.zeros((1, 1, 8, 8), "f")}})
            assert session.get_providers()[0] == "{NAME}"
            if not last:
                del session, options
                ort.unregister_execution_provider_library("upflow")"""
    subprocess.run([sys.executable, "-c", script], check=True)
