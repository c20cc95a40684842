import re
import shutil
import subprocess

import pytest
from command_line import DIGITS, execute


@pytest.fixture
def bare(installed, tmp_path):
    """The command line without its test programs."""
    (tmp_path / "bin").mkdir()
    shutil.copy(installed / "bin/upflow", tmp_path / "bin")
    (tmp_path / "lib").symlink_to(installed / "lib")
    return tmp_path


@pytest.fixture
def selftest(tmp_path):
    def run(prefix, *flags, status):
        report = tmp_path / "report.txt"
        done = execute(prefix / "bin/upflow", "selftest", "--report", report, *flags, status=status)
        return done, report.read_text()

    return run


def test_the_installation_stands_alone(installed):
    assert {path.name for path in installed.glob("include/upflow/*")} == {"upflow.h", "upflow.hpp", "backend.h"}
    for program in ("bin/upflow", "bin/upflow-conformance", "lib/upflow/selftest/upflow-operators"):
        assert f"libupflow.so.1 => {installed}/" in subprocess.check_output(["ldd", installed / program], text=True)
    execute(installed / "bin/upflow", "test", DIGITS, "--device", "cpu", "--no-fallback", "--cache-dir", "")


def test_the_emulator_passes(installed, selftest, monkeypatch):
    monkeypatch.setenv("ASCEND_GLOBAL_LOG_LEVEL", "3")
    done, report = selftest(installed, "--device", "ascend-emu", "--option", "path=prebuilt", status=0)
    assert report.startswith("Upflow selftest: passed\n")
    assert re.search(rf"Description: Ascend910B4 0, ACL \S+ in {re.escape(str(installed))}/", report)
    for line in ("Variable: ASCEND_GLOBAL_LOG_LEVEL=3", "Option: path=prebuilt", "pass Device.DescribesItself"):
        assert line in report.splitlines()
    assert re.search(r"^pass Operators.*y = Add\(", report, re.MULTILINE)
    assert re.search(r"Operators: \d+ passed, 0 failed, 0 skipped", done.stdout)


def test_a_lower_precision_is_held_to_its_own_tolerance(installed, selftest):
    done, _ = selftest(installed, "--device", "ascend-emu", "--option", "precision=fp16", status=0)
    assert re.search(r"Operators: \d+ passed, 0 failed, 0 skipped", done.stdout)


def test_ascend_without_cann_fails_with_the_cause(installed, selftest, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "no-cann"))
    done, report = selftest(installed, "--device", "ascend", status=1)
    assert "CANN" in done.stderr and "no-cann" in done.stderr
    assert report.startswith("Upflow selftest: FAILED\n")
    assert done.stderr.removeprefix("upflow: error: ") in report


def test_missing_programs_say_how_to_build_them(bare, selftest):
    done, _ = selftest(bare, "--device", "reference", status=1)
    assert "UPFLOW_BUILD_TESTS=ON" in done.stderr


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("echo 'got 2'; echo '[  FAILED  ] A.B (0 ms)'; exit 1", r"FAIL A.B\n +got 2\n$"),
        ("echo 'last words' >&2; kill -KILL $$", r"FAIL A.B\n +last words\n.*crashed: Killed"),
        ("exit 0", r"FAIL A.B\n.*ended early"),
        ("echo '[       OK ] A.B'; kill -KILL $$", r"pass A.B\nFAIL Outside any check\n.*crashed"),
        ("exec sleep 600", r"stopped after 1 s of silence"),
    ],
    ids=["wrong", "crash", "early exit", "crash at exit", "hang"],
)
def test_a_suite_that_goes_wrong_is_reported(bare, selftest, ending, expected):
    suite = bare / "bin/upflow-conformance"
    suite.write_text(f"#!/bin/sh\necho '[ RUN      ] A.B'\n{ending}\n")
    suite.chmod(0o755)
    timeout = 1 if "sleep" in ending else 600
    done, report = selftest(bare, "--device", "reference", "--timeout", timeout, status=1)
    assert " 1 failed" in done.stdout
    assert re.search(expected, report)
