"""A model whose one weight can be of any size at no cost."""

from pathlib import Path

import numpy as np
import onnx
from c_abi import model_of

LAST = [-1]  # The input that looks up the marked element.


def write_table(folder: Path, mark: int, size: int) -> None:
    """In place, as `cp` would. The file is sparse: zeros, and then `mark`."""
    with open(folder / "table.bin", "wb") as table:
        table.seek(size - 4)
        table.write(np.int32(mark).tobytes())


def write_lookup_model(folder: Path, mark: int, size: int = 2 << 20, embedded: bool = False) -> Path:
    """y = table[i], with `size` bytes of int32 in table.bin or in the model itself."""
    write_table(folder, mark, size)
    model = model_of("(int64[N] i) => (y) { y = Gather(table, i) }")
    table = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.INT32, dims=[size // 4])
    if embedded:
        table.raw_data = (folder / "table.bin").read_bytes()
    else:
        table.data_location = onnx.TensorProto.EXTERNAL
        table.external_data.add(key="location", value="table.bin")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"
