"""Published models through ONNX Runtime's execution provider."""

import catalog
import pytest
from onnxruntime_provider import session
from test_models import compare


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
    compare(name, [ours.run(None, catalog.read_feeds(data, ours)) for data in sorted(folder.glob("test_data_set_*"))])
