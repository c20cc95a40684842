import numpy as np
import onnx
from command_line import DIGITS
from onnx import TensorProto, helper


def test_more_threads_than_cores_print_nothing(upflow):
    assert upflow("test", DIGITS, "--device", "cpu", "--threads", 500).stderr == ""


def test_a_weight_over_2_gb_is_mapped_and_read_to_its_end(upflow, tmp_path):
    rows, width = 600_000, 1024
    with open(tmp_path / "table.bin", "wb") as table:  # A sparse file.
        table.seek((rows - 1) * width * 4)
        table.write(np.arange(width, dtype=np.float32).tobytes())
    weight = TensorProto(
        name="table", data_type=TensorProto.FLOAT, dims=[rows, width], data_location=TensorProto.EXTERNAL
    )
    weight.external_data.add(key="location", value="table.bin")
    row, y = helper.make_tensor_value_info("row", TensorProto.INT64, [1]), onnx.ValueInfoProto(name="y")
    graph = helper.make_graph([helper.make_node("Gather", ["table", "row"], ["y"])], "g", [row], [y], [weight])
    (tmp_path / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    np.save(tmp_path / "row.npy", np.array([rows - 1]))

    run = (tmp_path / "model.onnx", "--device", "cpu", "--cache-dir", "", "--input", f"row={tmp_path}/row.npy")
    upflow("run", *run, "--output", f"y={tmp_path}/y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), [np.arange(width)])
    assert upflow.json("bench", *run, "--seconds", 0)["peak_rss_mb"] < 200
