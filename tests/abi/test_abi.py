import json

import pytest
from baselines import HEADERS, baseline_of, breaks, describe, major_of
from command_line import BUILD, execute


def exports(library) -> set[str]:
    return {line.split()[-1] for line in execute("nm", "--dynamic", "--defined-only", library).stdout.splitlines()}


def declared(name: str) -> set[str]:
    return {key.split()[1] for key in describe(HEADERS[name].read_text()) if key.startswith("function ")}


@pytest.mark.parametrize("name", HEADERS)
def test_the_header_keeps_its_abi(name):
    header = HEADERS[name].read_text()
    baseline = baseline_of(name, header)
    assert baseline.exists(), "a new major version needs `make abi-baselines`"
    report = "\n".join(breaks(json.loads(baseline.read_text()), describe(header)))
    assert not report, f"this breaks programs that were built against the header; append, or raise the major\n{report}"


def test_the_library_exports_its_header_and_nothing_else():
    library = BUILD / "lib/libupflow.so"
    assert exports(library) == declared("upflow")
    soname = f"libupflow.so.{major_of(HEADERS['upflow'].read_text())}"
    assert f"[{soname}]" in execute("readelf", "--dynamic", library).stdout


def test_each_backend_exports_its_header_and_nothing_else():
    found = {path.name: exports(path) for path in BUILD.glob("lib/upflow/libupflow_backend_*.so")}
    assert found and found == dict.fromkeys(found, declared("backend"))


def report_after(name: str, *edits: tuple[str, str]) -> str:
    """Against a baseline of today's header, so that these tests do not depend on how recent the committed one is."""
    header = HEADERS[name].read_text()
    before = describe(header)
    for old, new in edits:
        assert old in header
        header = header.replace(old, new, 1)
    return "\n".join(breaks(before, describe(header)))


def test_additions_pass():
    assert not report_after(
        "upflow",
        ("} uf_run_options;", "  double added;\n} uf_run_options;\nUF_API void uf_added(uf_run_options* options);"),
        ("UF_INTERNAL = 11", "UF_INTERNAL = 11, UF_ADDED = 99"),
        ("uf_error_free(uf_error* error)", "uf_error_free(uf_error* renamed)"),
    )
    assert not report_after(
        "backend",
        ("} ufb_backend;", "  void (*added)(struct ufb_added* added);\n} ufb_backend;"),
        ("} ufb_launch_args;", "  void* added;\n} ufb_launch_args;"),
    )


BREAKS = {
    "removed function": ("upflow", "UF_API void uf_run_cancel(uf_run* run);", "", "uf_run_cancel"),
    "parameter": ("upflow", "uf_dtype_size(int32_t", "uf_dtype_size(int64_t", "uf_dtype_size"),
    "constant": ("upflow", "UF_RUN_PROFILE = 2", "UF_RUN_PROFILE = 1", "UF_RUN_PROFILE"),
    "inserted field": ("upflow", "  double timeout_seconds;", "  void* added; double timeout_seconds;", "added"),
    "swapped fields": ("upflow", "size_t done, total;", "size_t total, done;", "uf_build_progress"),
    "field in the padding": ("upflow", "int32_t has_default;", "int32_t has_default, added;", "added"),
    "struct without a size": ("backend", "} ufb_tensor;", "  void* added;\n} ufb_tensor;", "ufb_tensor"),
    "slot": ("backend", "(*deallocate)(ufb_device* device, ", "(*deallocate)(", "deallocate"),
    "struct behind two slots": ("backend", "  int32_t auto_priority;", "  float auto_priority;", "auto_priority"),
    "callback's struct": ("backend", "  size_t binding_count;", "  uint32_t binding_count;", "binding_count"),
}


@pytest.mark.parametrize("case", BREAKS)
def test_a_break_is_caught_even_beside_an_addition(case):
    name, old, new, culprit = BREAKS[case]
    grown = {"upflow": "} uf_run_options;", "backend": "} ufb_backend;"}[name]
    assert culprit in report_after(name, (old, new), (grown, f"  void* appended;\n{grown}"))
