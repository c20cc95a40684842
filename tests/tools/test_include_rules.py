import pytest
from include_rules import objection


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("plugin/api.cc", "scheduler/plan/plan.h", True),
        ("plugin/cli/run.cc", "plugin/cli/files.h", True),
        ("plugin/cli/run.cc", "graph/base/status.h", False),
        ("scheduler/plan/plan.cc", "upflow/backend.h", True),
        ("scheduler/plan/plan.cc", "backends/cpu/family.h", False),
        ("scheduler/plan/plan.cc", "onnx/onnx_pb.h", False),
        ("graph/ir/graph.cc", "scheduler/plan/plan.h", False),
        ("graph/ir/graph.cc", "../../scheduler/plan/plan.h", False),
        ("backends/cpu/device.cc", "graph/ops/op.h", True),
        ("backends/cpu/device.cc", "graph/onnx/loader.h", False),
        ("backends/cpu/device.cc", "backends/reference/call.h", False),
        ("backends/cpu/device.cc", "llvm/IR/Module.h", False),
        ("backends/ascend/device.cc", "backends/ascend/emulator/control.h", False),
        ("backends/example/example.c", "backends/kit/backend.h", False),
    ],
)
def test_includes_point_one_way(path, header, allowed):
    assert (objection(path, header) is None) == allowed


@pytest.mark.parametrize(
    ("folder", "lower", "higher"),
    [
        ("scheduler", "os/log.h", "queue/task.h"),
        ("scheduler", "device/runtime.h", "build/parallel_build.h"),
        ("scheduler", "plan/plan.h", "run/executable.h"),
        ("scheduler", "eager/op.h", "model.h"),
        ("graph", "ir/graph.h", "ops/image/window.h"),
        ("backends/cpu", "family.h", "generic/families.h"),
        ("backends/cpu", "tuned/product.h", "worker.h"),
        ("backends/cpu/compiler", "builder.h", "tuned/matrix.h"),
        ("backends/cpu/compiler", "tuned/matrix.h", "families.h"),
        ("backends/ascend", "primitives/types.h", "operators/operator.h"),
        ("backends/ascend/emulator", "chip.h", "runtime/machine.h"),
    ],
)
def test_a_part_includes_only_those_before_it(folder, lower, higher):
    lower, higher = f"{folder}/{lower}", f"{folder}/{higher}"
    assert objection(higher, lower) is None
    assert f"{higher} comes later in the order of {folder}/" in objection(lower, higher)


def test_parts_of_one_rank_include_each_other():
    assert objection("backends/cpu/family.h", "backends/cpu/planner.h") is None
    assert objection("backends/cpu/planner.cc", "backends/cpu/family.h") is None


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("scheduler/new/part.cc", "scheduler/os/log.h"),
        ("scheduler/run/frame.cc", "scheduler/new.h"),
        ("backends/cpu/device.cc", "backends/cpu/new/part.h"),
    ],
)
def test_a_new_part_must_be_given_a_place(path, header):
    assert "has no place in the order" in objection(path, header)
