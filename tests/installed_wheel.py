"""Checks that a wheel passes wherever it is installed. They need only what the wheel itself asks for."""

import json
from collections.abc import Sequence
from pathlib import Path

import catalog
import numpy as np
from command_line import DIGITS, execute

RUN = """
import json, pathlib, sys
import numpy as np, upflow

model, device, inputs, outputs = sys.argv[1:]
session = upflow.InferenceSession(model, device=device, fallback=False)
np.savez(outputs, *session.run(None, dict(np.load(inputs))))
print(json.dumps([line.split(maxsplit=5)[-1] for line in pathlib.Path("/proc/self/maps").read_text().splitlines()]))
"""


def check_models(python: Sequence[str | Path], package: Path, device: str, folder: Path) -> None:
    """The demo's model and MiniLM give ONNX Runtime's results, with no library from outside `package`."""
    for case in (DIGITS, catalog.case("minilm")):
        theirs = catalog.open_session(case / "model.onnx")
        feeds = catalog.read_feeds(case / "test_data_set_0", theirs)
        np.savez(folder / "inputs.npz", **feeds)
        arguments = [*python[1:], "-c", RUN, case / "model.onnx", device, folder / "inputs.npz", folder / "outputs.npz"]
        mapped = json.loads(execute(Path(python[0]), *arguments).stdout)
        for ours, expected in zip(np.load(folder / "outputs.npz").values(), theirs.run(None, feeds), strict=True):
            assert abs(ours - expected).max() < 1e-4 * abs(expected).max()
        libraries = {Path(name) for name in mapped if "libupflow" in name}
        assert len(libraries) >= 2
        assert [path for path in libraries if not path.is_relative_to(package)] == []
