"""Published models through ONNX Runtime's execution provider."""

import catalog
import numpy as np
import pytest
from onnxruntime_provider import session


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("minilm", {"device": "cpu", "claim": "device"}),
        ("minilm", {"device": "ascend-emu", "claim": "device"}),
        ("piper", {"device": "cpu"}),
        ("piper", {"device": "cpu", "alone": False}),
    ],
    ids=str,
)
def test_the_provider_matches_onnx_runtime(name, options):
    folder = catalog.case(name)
    ours = session(str(folder / "model.onnx"), **options)
    for data in sorted(folder.glob("test_data_set_*")):
        feeds = catalog.read_feeds(data, ours)
        for actual, expected in zip(ours.run(None, feeds), catalog.read_tensors(data, "output"), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
