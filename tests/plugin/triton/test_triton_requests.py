"""Requests: joined into batches, divided again, failing alone, and counted."""

import http.client
import os
import time

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from python_models import CHAIN, COUNT, LOOKUP, model
from triton_server import HOST, PATIENCE_SECONDS, batches_of, inputs_for, parameters, tensor
from tritonclient.utils import InferenceServerException, shared_memory


def lists(answer):
    return {name: array.tolist() for name, array in answer.result().items()}


def one_step(count):
    return {"count": np.int64([count]), "x": np.float32([0])}


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_requests_of_several_sizes_are_one_run(server, device):
    name = server.load(LOOKUP, batches_of(6) + parameters({"device": device}))
    requests = [np.random.default_rng(rows).integers(4, size=(rows, 5)) for rows in (1, 3, 2)]
    for ids, answer in [(ids, server.send(name, {"ids": ids})) for ids in requests]:
        np.testing.assert_array_equal(answer.result()["values"], ids + 10)
    assert server.batches(name) == {6: 1}
    statistics = server.statistics(name)
    assert (statistics.inference_count, statistics.inference_stats.success.count) == (6, 3)
    phases = (getattr(statistics.inference_stats, f"compute_{phase}").ns for phase in ("input", "infer", "output"))
    assert all(0 < ns < statistics.inference_stats.success.ns for ns in phases)
    metrics = http.client.HTTPConnection(HOST, server.metrics_port)
    metrics.request("GET", "/metrics")
    assert f'nv_inference_exec_count{{model="{name}",version="1"}} 1\n' in metrics.getresponse().read().decode()


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_a_bad_request_fails_alone(server, device):
    name = server.load(LOOKUP, batches_of(3) + parameters({"device": device}))
    first, bad, last = (server.send(name, {"ids": np.int64([[0, index]])}) for index in (1, 99, 3))
    assert (lists(first), lists(last)) == ({"values": [[10, 11]]}, {"values": [[10, 13]]})
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*99"):
        bad.result()
    counts = server.statistics(name).inference_stats
    assert (counts.success.count, counts.fail.count) == (2, 1)


NUMBERS = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16"]
DTYPES = {name: np.dtype(name) for name in NUMBERS} | {"float": np.float32, "double": np.float64}


def test_each_element_type_passes(server):
    types = DTYPES | {"bfloat16": ml_dtypes.bfloat16}
    inputs, outputs = (", ".join(f"{each}[n, 2] {role}_{each}" for each in types) for role in "xy")
    nodes = " ".join(f"y_{each} = Identity(x_{each})" for each in types)
    name = server.load(model(f"({inputs}) => ({outputs}) {{ {nodes} }}"), batches_of(2))
    requests = [{each: np.array([[0, value]], dtype) for each, dtype in types.items()} for value in (1, 100)]
    answers = [server.send(name, {f"x_{each}": array for each, array in request.items()}) for request in requests]
    for request, answer in zip(requests, answers):
        assert lists(answer) == {f"y_{each}": array.tolist() for each, array in request.items()}
        assert all(answer.result()[f"y_{each}"].dtype == dtype for each, dtype in DTYPES.items())


def test_strings_are_batched(server):
    name = server.load(model("(string[n, k] a) => (string[n, k] b) { b = StringConcat(a, a) }"), batches_of(3))
    requests = [[[b"", b"nul\0inside"]], [["żółw".encode(), b"x" * 70_000], [b"c", b""]]]
    answers = [server.send(name, {"a": np.array(rows, object)}) for rows in requests]
    for rows, answer in zip(requests, answers):
        assert lists(answer) == {"b": [[2 * text for text in row] for row in rows]}
    assert server.batches(name) == {3: 1}


def test_a_request_gets_only_the_outputs_that_it_names(server):
    name = server.load(CHAIN, batches_of(3))
    wishes = [(0, ["out"]), (1, ["negative"]), (0, [])]
    answers = [server.send(name, {"x": np.float32([[x]])}, outputs) for x, outputs in wishes]
    assert [*map(lists, answers)] == [{"out": [[1]]}, {"negative": [[-1]]}, {"out": [[1]], "negative": [[0]]}]


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_outputs_that_are_views_or_empty_are_divided(server, device):
    source = model("""(float[n, 2, 3] x) => (float[n, 3, 2] turned, float[n, 2, 3] same, float[n, 2, k] none)
        <int64[1] two = {2}> {
        turned = Transpose<perm = [0, 2, 1]>(x)  same = Identity(x)  none = Slice(x, two, two, two) }""")
    outputs = (tensor("output", name, "FP32", "-1, -1") for name in ("turned", "same", "none"))
    name = server.load(source, batches_of(2) + "".join(outputs) + parameters({"device": device}))
    requests = np.arange(12, dtype=np.float32).reshape(2, 1, 2, 3)
    for x, answer in [(x, server.send(name, {"x": x})) for x in requests]:
        assert lists(answer) == {"turned": x.swapaxes(1, 2).tolist(), "same": x.tolist(), "none": [[[], []]]}


def test_http_may_deliver_an_input_in_pieces(server):
    source = model(
        "(string[n, k] a, double[n, m] x) => (string[n, k] b, double[n, m] y) { b = Identity(a) y = Neg(x) }"
    )
    name = server.load(source)
    a = np.array([[str(number).encode() for number in range(30_000)]], object)
    x = np.random.default_rng(0).standard_normal((1, 500_000))
    with tritonclient.http.InferenceServerClient(f"{HOST}:{server.http_port}") as client:
        result = client.infer(name, inputs_for(tritonclient.http, {"a": a, "x": x}))
    assert result.as_numpy("b").tolist() == a.tolist()
    np.testing.assert_array_equal(result.as_numpy("y"), -x)


def test_shared_memory_serves_and_too_little_of_it_fails_alone(server):
    name = server.load(LOOKUP, batches_of(2))
    key = f"/upflow_test_{os.getpid()}"
    region = shared_memory.create_shared_memory_region("region", key, 64)
    try:
        shared_memory.set_shared_memory_region(region, [np.int64([3, 1])], offset=1)  # Not aligned.
        server.client.register_system_shared_memory("region", key, 64)

        def infer_into(size):
            neighbour = server.send(name, {"ids": np.int64([[0, 2]])})
            ids = tritonclient.grpc.InferInput("ids", [1, 2], "INT64").set_shared_memory("region", 16, offset=1)
            values = tritonclient.grpc.InferRequestedOutput("values")
            values.set_shared_memory("region", size, offset=32)
            try:
                server.client.infer(name, [ids], outputs=[values])
            finally:
                assert lists(neighbour) == {"values": [[10, 12]]}

        with pytest.raises(InferenceServerException, match="values"):
            infer_into(4)
        infer_into(8)
        assert shared_memory.get_contents_as_numpy(region, np.float32, [2], offset=32).tolist() == [13, 11]
    finally:
        # The region stays registered: the server refuses to let go of it until a moment after the response.
        shared_memory.destroy_shared_memory_region(region)


def test_reshape_applies_to_both_ends(server):
    source = model("(float[n, 2, k] x) => (float[n, k, 2] y) { y = Transpose<perm = [0, 2, 1]>(x) }")
    config = batches_of(2) + tensor("input", "x", "FP32", "2, 1, -1", "reshape { shape: [2, -1] }")
    name = server.load(source, config + tensor("output", "y", "FP32", "6", "reshape { shape: [3, 2] }"))
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 1, 3)
    assert lists(server.send(name, {"x": x})) == {"y": [[0, 3, 1, 4, 2, 5], [6, 9, 7, 10, 8, 11]]}
    with pytest.raises(InferenceServerException, match=r'"y" \[2, 1, 2\], but its reshape is \[-1, 3, 2\]'):
        server.infer(name, {"x": x[..., :1]})


def test_an_output_without_a_row_for_each_request_is_never_divided(server):
    source = model("(float[n, 1] x) => (float[m, 1] y) { y = Concat<axis = 0>(x, x) }")
    name = server.load(source, batches_of(2))
    for answer in [server.send(name, {"x": np.float32([[x]])}) for x in (1, 2)]:
        with pytest.raises(InferenceServerException, match=r'"y" \[2, 1\] for a batch of 1'):
            answer.result()


def test_scalars_are_tensors_of_one_element(server):
    assert lists(server.send(server.load(COUNT), one_step(5))) == {"y": [5]}


def test_requests_share_a_run_only_if_their_scalars_agree(server):
    source = model("(float[n, 1] x, float scale) => (float[n, 1] y) { y = Mul(x, scale) }")
    name = server.load(
        source, batches_of(6) + tensor("input", "x", "FP32", "1") + tensor("input", "scale", "FP32", "1")
    )
    scales = [[[2]], [[3]], [[2], [2]], [[2], [3]]]
    *good, bad = (server.send(name, {"x": np.float32(scale) + 1, "scale": np.float32(scale)}) for scale in scales)
    assert [lists(answer)["y"] for answer in good] == [[[6]], [[12]], [[6], [6]]]
    with pytest.raises(InferenceServerException, match='"scale" differs between rows 0 and 1'):
        bad.result()
    assert server.batches(name) == {1: 1, 3: 1}


def test_an_optional_input_has_the_models_default(server):
    source = model("(float[2] x, float[2] bias) => (float[2] y) <float[2] bias = {10, 20}> { y = Add(x, bias) }")
    name = server.load(
        source, tensor("input", "x", "FP32", "2") + tensor("input", "bias", "FP32", "2", "optional: true")
    )
    x = np.float32([1, 2])
    assert lists(server.send(name, {"x": x})) == {"y": [11, 22]}
    assert lists(server.send(name, {"x": x, "bias": x})) == {"y": [2, 4]}


@pytest.mark.parametrize(
    ("kind", "data_type", "declared", "expected"),
    [
        ("ELEMENT_COUNT", "INT32", "int32[a]", [[6, 2], [2, 6]]),
        ("ACCUMULATED_ELEMENT_COUNT", "FP32", "float[a]", [[6, 8], [2, 8]]),
        ("ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", "INT32", "int32[a]", [[0, 6, 8], [0, 2, 8]]),
        ("MAX_ELEMENT_COUNT_AS_SHAPE", "INT32", "int32[a]", [[0] * 6]),
        ("ITEM_SHAPE", "INT32", "int32[a, b]", [[3, 1, 3, 1, 1, 2], [1, 2, 3, 1, 3, 1]]),
        ("ITEM_SHAPE_FLATTEN", "FP32", "float[a]", [[3, 1, 3, 1, 1, 2], [1, 2, 3, 1, 3, 1]]),
    ],
)
def test_ragged_requests_are_joined_flat_and_described(server, kind, data_type, declared, expected):
    """`expected` is for either order of the requests. Each row of `seen` is a copy of the batch input."""
    source = model(f"""(float[n] x, float[rows, 1] zero, {declared} about) => (float[n] y, float[rows, k] seen)
        <int64[2] row = {{1, -1}}> {{
        y = Neg(x)  real = Cast<to = 1>(about)  flat = Reshape(real, row)  seen = Add(flat, zero) }}""")
    name = server.load(
        source,
        f"""{batches_of(3)} {tensor("input", "x", "FP32", "-1, -1", "allow_ragged_batch: true")}
        {tensor("input", "zero", "FP32", "1")} {tensor("output", "y", "FP32", "-1, -1")}
        {tensor("output", "seen", "FP32", "-1")}
        batch_input {{ kind: BATCH_{kind} target_name: "about" data_type: TYPE_{data_type} source_input: "x" }}
        batch_output {{ kind: BATCH_SCATTER_WITH_INPUT_SHAPE target_name: "y" source_input: "x" }}""",
    )
    requests = [np.arange(6, dtype=np.float32).reshape(2, 3, 1), np.float32([[[7, 8]]])]
    for x, answer in [(x, server.send(name, {"x": x, "zero": 0 * x[:, 0, :1]})) for x in requests]:
        assert lists(answer)["y"] == (-x).tolist()
        assert lists(answer)["seen"][0] in expected


@pytest.mark.parametrize("strategy", ["direct {}", "oldest { max_candidate_sequences: 3 }"], ids=["direct", "oldest"])
def test_sequences_keep_their_own_state(server, strategy):
    """The sum restarts with each sequence, and the history grows, so that sequences differ in its shape."""
    source = model("""(int32[n, 1] x, bool[n, 1] start, float[n, 1] end, int32[n, 1] ready, string[n, 1] id,
         int32[n, 1] sum, string[n, k] history)
        => (int32[n, 1] new_sum, string[n, m] new_history, float[n, 1] is_end, int32[n, 1] is_ready) {
        more = Add(sum, x)  new_sum = Where(start, x, more)  new_history = Concat<axis = 1>(history, id)
        is_end = Identity(end)  is_ready = Identity(ready) }""")
    name = server.load(
        source,
        f"""max_batch_size: 3 {tensor("output", "new_sum", "INT32", "1")}
        {tensor("output", "new_history", "STRING", "-1")}
        {tensor("output", "is_end", "FP32", "1")} {tensor("output", "is_ready", "INT32", "1")}
        sequence_batching {{
          {strategy} max_sequence_idle_microseconds: {PATIENCE_SECONDS * 10**6}
          control_input {{ name: "start" control {{ kind: CONTROL_SEQUENCE_START bool_false_true: [false, true] }} }}
          control_input {{ name: "end" control {{ kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 1] }} }}
          control_input {{ name: "ready" control {{ kind: CONTROL_SEQUENCE_READY int32_false_true: [0, 1] }} }}
          control_input {{ name: "id" control {{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_STRING }} }}
          state {{ input_name: "sum" output_name: "new_sum" data_type: TYPE_INT32 dims: [1] }}
          state {{ input_name: "history" output_name: "new_history" data_type: TYPE_STRING dims: [-1]
                   initial_state {{ name: "blank" data_type: TYPE_STRING dims: [1] zero_data: true }} }}
        }}""",
    )
    values = {"a": [1, 2, 3], "bb": [10, 20, 30, 40], "c": [100, 200]}
    first_round = {"a": 0, "bb": 0, "c": 1}
    for round_number in range(4):
        answers = {}
        for key, own in values.items():
            if 0 <= (step := round_number - first_round[key]) < len(own):
                flags = {"sequence_id": key, "sequence_start": step == 0, "sequence_end": step == len(own) - 1}
                answers[key, step] = server.send(name, {"x": np.int32([[own[step]]])}, **flags)
        for (key, step), answer in answers.items():
            assert lists(answer) == {
                "new_sum": [[sum(values[key][: step + 1])]],
                "new_history": [[b"", *[key.encode()] * (step + 1)]],
                "is_end": [[step == len(values[key]) - 1]],
                "is_ready": [[1]],
            }


def test_a_run_ends_at_the_timeout_and_the_model_goes_on(server):
    name = server.load(COUNT, parameters({"timeout": 2}))
    with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
        server.infer(name, one_step(2**62))
    assert lists(server.send(name, one_step(2))) == {"y": [2]}


def test_a_cancelled_request_frees_its_instance(server):
    name = server.load(COUNT)
    endless = server.client.async_infer(
        name, inputs_for(tritonclient.grpc, one_step(2**62)), lambda result, error: None
    )
    time.sleep(0.5)  # Earlier, Triton would drop it itself.
    endless.cancel()
    assert lists(server.send(name, one_step(2))) == {"y": [2]}


def test_a_run_beyond_the_memory_limit_fails_alone(server):
    source = model("(int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }")
    name = server.load(source, parameters({"memory_limit": 2**20}))
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE.*limit"):
        server.infer(name, {"size": np.int64([2**20])})
    assert lists(server.send(name, {"size": np.int64([2])})) == {"y": [0, 0]}


def test_an_input_may_be_empty(server):
    name = server.load(LOOKUP)
    assert server.infer(name, {"ids": np.zeros((2, 0), np.int64)})["values"].shape == (2, 0)


def test_models_on_two_devices_form_an_ensemble(server):
    def step(name, source, target):
        maps = 'input_map {{ key: "{}" value: "{}" }} output_map {{ key: "{}" value: "{}" }}'.format(*source, *target)
        return f'step {{ model_name: "{name}" model_version: 1 {maps} }}'

    lookup = server.load(LOOKUP, parameters({"device": "ascend-emu"}))
    spell = server.load(model("(float[n, k] x) => (string[n, k] y) { i = Cast<to = 7>(x) y = Cast<to = 8>(i) }"))
    name = server.write(b"", None, "1/empty")
    (server.repository / name / "config.pbtxt").write_text(
        f"""platform: "ensemble" max_batch_size: 4 {tensor("input", "ids", "INT64", "-1")}
        {tensor("output", "words", "STRING", "-1")} ensemble_scheduling {{
          {step(lookup, ("ids", "ids"), ("values", "found"))} {step(spell, ("x", "found"), ("y", "words"))} }}"""
    )
    server.client.load_model(name)
    assert lists(server.send(name, {"ids": np.int64([[3, 0]])})) == {"words": [[b"13", b"10"]]}


@pytest.mark.parametrize(("element", "items"), [("float", np.float32([[1, 2], [3, 4]])), ("string", [[b"a", b"bc"]])])
def test_an_onnx_sequence_is_its_items_stacked(server, element, items):
    items = np.asarray(items, object if element == "string" else None)
    name = server.load(model(f"(seq({element}[2]) x) => (seq({element}[2]) y) {{ y = SequenceErase(x) }}"))
    for x in (np.concatenate([items] * 3), items[:1]):
        np.testing.assert_array_equal(server.infer(name, {"x": x})["y"].reshape(-1, 2), x[:-1])


def test_the_items_of_a_batched_sequence_are_its_rows(server):
    source = model("""(seq(float[2]) x) => (seq(float[2]) y) {
        y = SequenceMap(x) <body = b (float[2] item) => (float[2] negative) { negative = Neg(item) }> }""")
    name = server.load(source, batches_of(3))
    requests = [np.float32([[1, 2]]), np.float32([[3, 4], [5, 6]])]
    for x, answer in [(x, server.send(name, {"x": x})) for x in requests]:
        np.testing.assert_array_equal(answer.result()["y"], -x)
    assert server.batches(name) == {3: 1}


def test_items_of_several_shapes_fail_their_request(server):
    name = server.load(model("(float[n] x, float[m] z) => (seq(float[k]) y) { y = SequenceConstruct(x, z) }"))
    one = np.float32([1])
    assert server.infer(name, {"x": one, "z": -one})["y"].tolist() == [[1], [-1]]
    with pytest.raises(InferenceServerException, match=r'"y" has the items \[1\] and \[2\]'):
        server.infer(name, {"x": one, "z": np.float32([1, 2])})
