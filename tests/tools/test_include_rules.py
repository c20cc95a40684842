import pytest
from include_rules import objection


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("plugin/api.cc", "scheduler/plan.h", True),
        ("plugin/cli/run.cc", "plugin/cli/files.h", True),
        ("plugin/cli/run.cc", "graph/base/status.h", False),
        ("scheduler/plan.cc", "upflow/backend.h", True),
        ("scheduler/plan.cc", "backends/cpu/family.h", False),
        ("scheduler/plan.cc", "onnx/onnx_pb.h", False),
        ("graph/ir/graph.cc", "scheduler/plan.h", False),
        ("graph/ir/graph.cc", "../../scheduler/plan.h", False),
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
