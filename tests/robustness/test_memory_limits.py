"""What would pass the memory limit, or the machine's memory, is refused, and the same model then works."""

from ctypes import c_void_p
from pathlib import Path

import numpy as np
import pytest
from c_abi import CONSTANTS, Model, Refused, array, create, open_device, to_tensor
from lookup_model import write_lookup_model
from numpy.testing import assert_array_equal
from processes import in_process, mount_privately

MIB = 1 << 20
DEVICES = ["cpu", "ascend-emu", "reference"]
# The largest of n ones, which all exist at once.
ONES = """(int64[1] n) => (y) <float one = {1}> { a = Expand(one, n)  y = ReduceMax<keepdims = 0>(a) }"""
RESIZE = '(float[2] x, int64[1] n) => (y) { y = Resize(x, "", "", n) }'
NO_OPTIMIZE = CONSTANTS["MODEL_NO_OPTIMIZE"]


def check_refusal(words, function, *arguments):
    with pytest.raises(Refused, match=words) as refusal:
        function(*arguments)
    assert refusal.value.code == CONSTANTS["OUT_OF_MEMORY"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("limit", "count", "words"), [(MIB, MIB, "memory limit"), (0, 2**45, "bytes"), (0, 2**62, "any memory")]
)
def test_a_tensor_that_is_too_large(device, limit, count, words):
    model = Model(open_device(device, memory_limit=limit), ONES, NO_OPTIMIZE)
    for _ in range(2):
        check_refusal(words, model, [count])
        assert model([1000]) == 1


@pytest.mark.parametrize("device", DEVICES)
def test_an_output_is_refused_before_a_table_is_made_for_it(device):
    model = Model(open_device(device, memory_limit=MIB), RESIZE)
    check_refusal("memory limit", model, np.ones(2, np.float32), [2**40])
    assert_array_equal(model(np.ones(2, np.float32), [3]), [1, 1, 1])


@pytest.mark.parametrize("device", DEVICES)
def test_a_tensor_that_the_host_creates(device):
    opened = open_device(device, memory_limit=MIB)
    dims = np.array([2**40])
    check_refusal("memory limit", create, "uf_tensor_create", opened, CONSTANTS["UINT8"], 0, dims.ctypes.data, 1)


def test_the_reference_kernels_scratch_counts():
    """Its tensors take 1 MiB here, and its vectors of int64 many times that."""
    model = Model(open_device("reference", memory_limit=4 * MIB), "(int8[N, 1] a, int8[N] b) => (y) { y = Add(a, b) }")
    for _ in range(20):
        check_refusal("scratch.*memory limit", model, np.ones((1024, 1), np.int8), np.ones(1024, np.int8))
        assert_array_equal(model(np.ones((256, 1), np.int8), np.ones(256, np.int8)), np.full((256, 256), 2))


def test_canns_workspaces_count():
    """Some limit admits every tensor, but not the workspace as well."""
    x, refusals = np.ones((64, 64), np.float32), []
    for limit in range(30 << 10, 80 << 10, 256):
        model = Model(open_device("ascend-emu", memory_limit=limit), "(float[N, N] x) => (y) { y = MatMul(x, x) }")
        try:
            assert_array_equal(model(x), 64 * x)
            break
        except Refused as refusal:
            refusals.append(str(refusal))
            assert_array_equal(model(x[:2, :2]), 2 * x[:2, :2])
    assert "scratch" in refusals[-1] and "memory limit" in refusals[-1]


def test_the_characters_of_strings_count():
    model = Model(open_device("cpu", memory_limit=4 * MIB), "(string[1] s, int64[1] n) => (y) { y = Expand(s, n) }")
    text = np.array(["x" * 10_000], object)
    check_refusal("memory limit", model, text, [10_000])
    assert_array_equal(model(text, [3]), text.repeat(3))


@pytest.mark.parametrize("stacked", ["i", "x"], ids=["turn", "outer value"])
def test_the_results_of_an_endless_loop_count_though_no_kernel_makes_them(stacked):
    model = Model(
        open_device("cpu", memory_limit=64 << 10),
        f"""(int64 n, int64 x) => (y) {{
            y = Loop(n, "") <body = b (int64 i, bool go) => (go, r) {{ r = Identity({stacked}) }}>
        }}""",
    )
    check_refusal("memory limit", model, 2**62, 7)
    assert_array_equal(model(100, 7), range(100) if stacked == "i" else [7] * 100)


@pytest.mark.parametrize("device", ["cpu", "ascend-emu"])
def test_what_earlier_shapes_left_behind_fails_no_run_that_fits(device):
    text = "(float[N, 1] a, float[N] b) => (y) { s = Add(a, b)  y = ReduceMax<keepdims = 0>(s) }"
    model = Model(open_device(device, memory_limit=3 * MIB // 2), text, NO_OPTIMIZE)
    for size in (500, 500, 500, 501, 501, 502):
        assert model(np.ones((size, 1), np.float32), np.ones(size, np.float32)) == 2


def shrink_machine(kind, room):
    """Shows this process a machine or a container that can spare `room` bytes, beyond the 64 MiB of headroom."""
    room += 64 * MIB
    files = {
        "/proc/meminfo": f"MemTotal: 99999999 kB\nMemAvailable: {room >> 10 if kind == 'machine' else 1 << 26} kB\n"
    }
    if kind == "cgroup v2":
        files |= {
            "/proc/self/cgroup": "0::/pod/box\n",
            "/sys/fs/cgroup/pod/box/memory.max": "max\n",
            "/sys/fs/cgroup/pod/memory.max": f"{room + 100 * MIB}\n",
            "/sys/fs/cgroup/pod/memory.current": f"{130 * MIB}\n",
            "/sys/fs/cgroup/pod/memory.stat": f"anon 1\ninactive_file {20 * MIB}\nactive_file {10 * MIB}\n",
        }
    if kind == "cgroup v1":
        files |= {
            "/proc/self/cgroup": "5:cpu:/other\n4:memory:/docker/box\n",
            "/sys/fs/cgroup/memory/memory.limit_in_bytes": f"{room + 100 * MIB}\n",
            "/sys/fs/cgroup/memory/memory.usage_in_bytes": f"{130 * MIB}\n",
            "/sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {20 * MIB}\ntotal_active_file {10 * MIB}\n",
        }
    mount_privately("/sys/fs/cgroup", "size=1m")
    mount_privately("/proc", "size=1m")
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run_on_a_small_machine(kind):
    model = Model(open_device("cpu"), ONES, NO_OPTIMIZE)
    shrink_machine(kind, 40 * MIB)
    check_refusal("machine has too little" if kind == "machine" else "container has too little", model, [12 * MIB])
    assert model([8 * MIB]) == 1


@pytest.mark.parametrize("kind", ["machine", "cgroup v1", "cgroup v2"])
def test_a_tensor_that_linux_would_grant_but_not_provide(kind):
    in_process(run_on_a_small_machine, kind)


def make_a_table():
    model = Model(open_device("ascend-emu"), '(uint8[2] x, int64[2] p) => (y) { y = Pad<mode = "edge">(x, p) }')
    shrink_machine("machine", 30 * MIB)
    check_refusal("host is out of memory", model, np.uint8([1, 2]), [0, 8 * MIB])  # An int64 for each byte.
    assert_array_equal(model(np.uint8([1, 2]), [0, 1]), [1, 2, 2])


def test_a_backends_tables_must_fit_the_machine():
    in_process(make_a_table)


def allocate_in_every_way(weights):
    cpu = open_device("cpu")
    halves = Model(cpu, "(uint8[N] x) => (a, b) { a, b = Split<num_outputs = 2>(x) }")
    table = Model(open_device("reference"), "(int8[N, 1] a, int8[N] b) => (y) { y = Add(a, b) }")
    start_halves = ("uf_model_start", halves.handle, array(c_void_p, [to_tensor(np.ones(40 * MIB, np.uint8))]), 1, None)
    shrink_machine("machine", 30 * MIB)
    # Each half fits, and the system has not seen the first when the second is asked for.
    check_refusal("Split.*too little memory", create, "uf_run_output", create(*start_halves), 0)
    check_refusal("scratch.*too little memory", table, np.ones((2048, 1), np.int8), np.ones(2048, np.int8))
    check_refusal("too little memory", Model, cpu, weights)
    dims = np.array([40 * MIB])
    check_refusal("too little memory", create, "uf_tensor_create", None, CONSTANTS["UINT8"], 0, dims.ctypes.data, 1)


def test_outputs_together_and_scratch_and_weights_and_host_tensors_must_fit_the_machine(tmp_path):
    in_process(allocate_in_every_way, write_lookup_model(tmp_path, 1, size=40 * MIB))
