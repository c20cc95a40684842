"""Whatever happens to a model's files or to the cache, a run gives right results or an error."""

import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from c_abi import Model, Refused, open_device
from command_line import DIGITS
from lookup_model import LAST, write_lookup_model, write_table
from processes import PATIENCE_SECONDS, in_process, mount_privately

SMALL, HUGE = 2 << 20, 1 << 30


def load(path, cache, device="cpu", **options):
    return Model(open_device(device, cache_dir=os.fsencode(cache), **options), path)


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def age_by_a_second(folder):
    """The cache distrusts a file whose change time is the current second."""
    while time.time() < max(int(path.stat().st_ctime) for path in files_in(folder)) + 1.1:
        time.sleep(0.02)


def test_external_data_replaced_by_other_data_of_the_same_size_and_time(tmp_path):
    path, table = write_lookup_model(tmp_path, 1), tmp_path / "table.bin"
    age_by_a_second(tmp_path)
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
    os.utime(table, (0, 0))  # The next write may fall in the same tick of the clock.
    second = load(path, "")
    assert (first(LAST), second(LAST)) == (1, 2)
    for damage in (lambda: write_table(folder, 3, HUGE), lambda: os.truncate(table, 0)):
        damage()
        with pytest.raises(Refused, match=r"table\.bin.*changed after the load"):
            second(LAST)
    assert first(LAST) == 1


def test_a_mapped_file_may_be_replaced_and_fails_runs_once_it_is_changed_in_place(tmp_path):
    in_process(damage_a_mapped_file, tmp_path)


def cut_the_cache_short(folder):
    path = write_lookup_model(folder, 1, embedded=True)
    cold, warm = load(path, folder / "cache"), load(path, folder / "cache")
    for file in files_in(folder / "cache"):
        os.truncate(file, 0)
    for model in (cold, warm):
        try:
            assert model(LAST) == 1
        except Refused as refusal:
            assert "changed after the load" in str(refusal)
    assert load(path, folder / "cache")(LAST) == 1


def test_a_cache_that_is_cut_short_under_loaded_models(tmp_path):
    in_process(cut_the_cache_short, tmp_path)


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
    host = subprocess.Popen([upflow.path, *arguments], stdout=subprocess.DEVNULL)

    def compilers_at_work():
        assert host.poll() is None
        lists = Path(f"/proc/{host.pid}/task").glob("*/children")
        return files_in(tmp_path) and [child for path in lists for child in read_if_there(path).split()]

    compilers = wait_for(compilers_at_work)
    host.kill()
    host.wait()
    wait_for(lambda: not any(read_if_there(f"/proc/{compiler}/cmdline") for compiler in compilers))
    upflow(*arguments)
