"""Whatever happens to a model's files or to the cache, a run gives right results or an error."""

import glob
import os
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import CFUNCTYPE, c_void_p, cast
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from c_abi import Model, Refused, call, create, model_of, open_device, struct
from command_line import DIGITS, PLAINEST_TARGET
from lookup_model import LAST, write_lookup_model, write_table
from processes import PATIENCE_SECONDS, in_process, mount_privately

SMALL, HUGE = 2 << 20, 1 << 30


def load(path, cache, device="cpu", **options):
    return Model(open_device(device, cache_dir=os.fsencode(cache), **options), path)


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def let_files_settle():
    """The cache does not remember the digest of a file that has only just changed."""
    time.sleep(0.06)


def test_external_data_replaced_by_other_data_of_the_same_size_and_time(tmp_path):
    path, table = write_lookup_model(tmp_path, 1), tmp_path / "table.bin"
    let_files_settle()
    assert [load(path, tmp_path / "cache")(LAST) for _ in range(2)] == [1, 1]
    assert max(file.stat().st_size for file in files_in(tmp_path / "cache")) >= SMALL
    before = table.stat()
    write_table(tmp_path, 2, SMALL)
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(path, tmp_path / "cache")(LAST) == 2


def damage_files_after_the_load(folder, device, embedded):
    model = load(write_lookup_model(folder, 1, embedded=embedded), "", device)
    write_lookup_model(folder, 2, embedded=embedded)
    assert model(LAST) == 1
    for path in files_in(folder):
        os.truncate(path, 0)
    assert model(LAST) == 1


@pytest.mark.parametrize("device", ["cpu", "ascend-emu", "reference"])
@pytest.mark.parametrize("embedded", [True, False], ids=["embedded", "external"])
def test_files_that_are_overwritten_and_cut_short_do_not_reach_a_loaded_model(tmp_path, device, embedded):
    in_process(damage_files_after_the_load, tmp_path, device, embedded)


def damage_a_mapped_file(folder):
    path, table = write_lookup_model(folder, 1, HUGE), folder / "table.bin"
    first = load(path, "")
    table.unlink()
    write_table(folder, 2, HUGE)
    second = load(path, "")
    assert is_mapped(table)
    write_table(folder, 3, SMALL)
    assert (first(LAST), second(LAST)) == (1, 2)


def test_a_mapped_file_may_be_replaced_or_rewritten(tmp_path):
    in_process(damage_a_mapped_file, tmp_path)


def overwrite(file):
    with open(file, "r+b") as opened:
        opened.write(b"\xff" * file.stat().st_size)


TOOLS = {
    "truncate": lambda file: os.truncate(file, 0),
    "overwrite": overwrite,
    "touch": lambda file: subprocess.run(["touch", file], check=True),
    "set times": lambda file: os.utime(file, (0, 0)),
    "chmod": lambda file: file.chmod(0o400),
}


def apply_to_cache(folder, tool):
    for file in files_in(folder / "cache"):
        TOOLS[tool](file)


def load_cold_and_warm(folder):
    path = write_lookup_model(folder, 1, embedded=True)
    models = load(path, folder / "cache"), load(path, folder / "cache")
    assert is_mapped(folder / "cache")
    return models


def change_the_cache_during_runs(folder, tool):
    models = load_cold_and_warm(folder)
    with ThreadPoolExecutor(1) as pool:
        change = pool.submit(apply_to_cache, folder, tool)
        while not change.done():
            assert [model(LAST) for model in models] == [1, 1]
        change.result()
    assert [model(LAST) for model in models] == [1, 1]
    assert load(folder / "model.onnx", folder / "cache")(LAST) == 1


@pytest.mark.parametrize("tool", TOOLS)
def test_nothing_done_to_the_cache_reaches_a_loaded_model(tmp_path, tool):
    in_process(change_the_cache_during_runs, tmp_path, tool)


def change_the_cache_in_a_child(folder):
    _, warm = load_cold_and_warm(folder)

    def touch_and_run():
        apply_to_cache(folder, "set times")
        assert warm(LAST) == 1

    def run_and_truncate():
        assert warm(LAST) == 1
        apply_to_cache(folder, "truncate")
        assert warm(LAST) == 1

    def outlive_a_child_without_having_run():
        in_process(run_and_truncate, start_method="fork")
        with pytest.raises(Refused, match="changed after the load"):
            warm(LAST)

    in_process(touch_and_run, start_method="fork")
    in_process(outlive_a_child_without_having_run, start_method="fork")
    assert warm(LAST) == 1


def test_a_forked_child_guards_its_mappings_from_its_first_run(tmp_path):
    in_process(change_the_cache_in_a_child, tmp_path)


def load_from_a_cache_that_is_open_for_writing(folder):
    path = write_lookup_model(folder, 1, embedded=True)
    load(path, folder / "cache")
    with open(max(files_in(folder / "cache"), key=lambda file: file.stat().st_size), "r+b") as weights:
        warm = load(path, folder / "cache")
        weights.truncate(0)
    assert warm(LAST) == 1


def test_weights_that_cannot_be_mapped_safely_are_read(tmp_path):
    in_process(load_from_a_cache_that_is_open_for_writing, tmp_path)


def switch_link(site):
    (site / "next").symlink_to("2")
    (site / "next").replace(site / "current")


DEPLOYMENTS = {
    "link": switch_link,
    "rename": lambda site: [file.replace(site / "1" / file.name) for file in files_in(site / "2")],
    "rewrite": lambda site: [shutil.copyfile(file, site / "1" / file.name) for file in files_in(site / "2")],
}


def deploy_during_the_build(site, deployment, function, *arguments):
    """Each call reads version 1, and finds version 2 at the same path by the time it has built its kernel."""
    on_progress = CFUNCTYPE(None, c_void_p, c_void_p)(lambda *_: DEPLOYMENTS[deployment](site))
    options = struct("uf_model_options", on_progress=cast(on_progress, c_void_p))
    device = open_device("cpu", cache_dir=bytes(site / "cache"))
    return function(device, bytes(site / "current/model.onnx"), options, *arguments)


def stage_versions(site, embedded):
    for version in (1, 2):
        (site / str(version)).mkdir()
        write_lookup_model(site / str(version), version, embedded=embedded)
    (site / "current").symlink_to("1")
    let_files_settle()


@pytest.mark.parametrize("deployment", DEPLOYMENTS)
@pytest.mark.parametrize("embedded", [True, False], ids=["embedded", "external"])
def test_a_deployment_during_a_load_poisons_no_cache(tmp_path, deployment, embedded):
    stage_versions(tmp_path, embedded)
    call("uf_model_release", deploy_during_the_build(tmp_path, deployment, partial(create, "uf_model_load")))
    assert [load(tmp_path / "current/model.onnx", tmp_path / "cache")(LAST) for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("deployment", DEPLOYMENTS)
def test_a_precompiled_model_holds_the_bytes_that_were_compiled(tmp_path, deployment):
    stage_versions(tmp_path, embedded=False)
    try:
        deploy_during_the_build(tmp_path, deployment, partial(call, "uf_model_compile"), bytes(tmp_path / "m.upflow"))
    except Refused as refusal:
        assert "try again" in str(refusal)
    else:
        assert load(tmp_path / "m.upflow", "")(LAST) == 1


def test_a_file_that_changes_through_a_mapping_without_moving_its_times(tmp_path):
    path = write_lookup_model(tmp_path, 1)
    table = np.memmap(tmp_path / "table.bin", np.int32)
    for mark in (2, 3):
        table[-1] = mark
        let_files_settle()
        assert load(path, tmp_path / "cache")(LAST) == mark


def load_while_it_is_rewritten(folder, suffix):
    path = write_lookup_model(folder, 1, embedded=True)
    device = open_device("reference", cache_dir=b"")
    if suffix == ".upflow":
        call("uf_model_compile", device, bytes(path), None, bytes(path := path.with_suffix(suffix)))
    contents = path.read_bytes()
    with ThreadPoolExecutor(1) as pool:
        copying = pool.submit(lambda: [path.write_bytes(contents) for _ in range(50)])
        while not copying.done():
            with suppress(Refused):
                assert Model(device, path)(LAST) == 1
    assert Model(device, path)(LAST) == 1


@pytest.mark.parametrize("suffix", [".onnx", ".upflow"])
def test_a_file_that_is_rewritten_during_loads_gives_results_or_errors(tmp_path, suffix):
    in_process(load_while_it_is_rewritten, tmp_path, suffix)


def load_with_a_file_for_each_weight(folder):
    count = 200
    model = model_of(f"(float[2] x) => (y) {{ y = Sum(x, {', '.join(f'w{index}' for index in range(2 * count))}) }}")
    for index in range(2 * count):
        (folder / str(index % count)).write_bytes(np.float32([1, index % count]).tobytes())
        weight = model.graph.initializer.add(name=f"w{index}", data_type=1, dims=[2], data_location="EXTERNAL")
        weight.external_data.add(key="location", value=str(index % count))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    resource.setrlimit(resource.RLIMIT_NOFILE, (count // 2, count // 2))
    for _ in range(2):
        result = load(folder / "model.onnx", folder / "cache", "reference")(np.zeros(2, np.float32))
        assert result.tolist() == [2 * count, count * (count - 1)]


def test_more_files_of_data_than_may_be_open(tmp_path):
    in_process(load_with_a_file_for_each_weight, tmp_path)


def use_a_hampered_cache(folder, fault):
    path, cache = write_lookup_model(folder, 1, embedded=True), folder / "cache"
    cache.mkdir()
    if fault == "file size limit":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (SMALL // 2, SMALL // 2))
    else:
        mount_privately(
            cache, {"full": "size=4k", "nearly full": "size=1m", "empty and read-only": "ro"}.get(fault, "rw")
        )
    if fault == "filled and read-only":
        load(path, cache)
        subprocess.run(["mount", "-o", "remount,ro", cache], check=True)
    assert [load(path, cache)(LAST) for _ in range(2)] == [1, 1]
    assert [file for file in files_in(cache) if "partial" in file.name] == []


@pytest.mark.parametrize(
    "fault", ["full", "nearly full", "empty and read-only", "filled and read-only", "file size limit"]
)
def test_a_cache_that_cannot_be_written(tmp_path, fault):
    in_process(use_a_hampered_cache, tmp_path, fault)


def load_over_and_over(folder, mark, cache):
    path = write_lookup_model(folder, mark, embedded=True)
    for _ in range(10):
        assert load(path, cache, cache_limit=3 * SMALL // 2)(LAST) == mark


def test_processes_that_race_to_write_and_to_evict_the_same_plans(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    racers = [(tmp_path_factory.mktemp("model"), mark, cache) for mark in (1, 1, 2, 2)]
    with ThreadPoolExecutor(len(racers)) as pool:
        list(pool.map(lambda racer: in_process(load_over_and_over, *racer), racers))


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return result


def read_if_there(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def test_kill_9_during_a_build_leaves_no_compiler_and_a_cache_that_works(upflow, tmp_path):
    arguments = ["test", DIGITS, "--device", "cpu", "--no-fallback", "--cache-dir", tmp_path]
    arguments += ["--option", f"target={PLAINEST_TARGET}"]  # The others have all of these kernels in stock.

    def kill_while_building():
        """Gives its compilers, or none if the build ended before this process had its turn to look."""
        upflow("cache", "--clear", "--cache-dir", tmp_path)
        with subprocess.Popen([upflow.path, *arguments], stdout=subprocess.DEVNULL) as host:
            compilers = []
            while not compilers and host.poll() is None:
                lists = glob.glob(f"/proc/{host.pid}/task/*/children") if files_in(tmp_path) else []
                compilers = [child for path in lists for child in read_if_there(path).split()]
            host.kill()
        return compilers

    compilers = wait_for(kill_while_building)
    wait_for(lambda: not any(read_if_there(f"/proc/{compiler}/cmdline") for compiler in compilers))
    upflow(*arguments)
