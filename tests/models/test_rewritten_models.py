"""Published models, as ONNX Runtime's optimisers and quantisers rewrite them."""

import catalog
import pytest
from onnxruntime_tools import assert_as_exact_as_onnx_runtime, open_session, rewrite

import upflow

TOOLS = {
    "minilm": [
        "transformer",
        "transformer_float16",
        "transformer+dynamic_per_channel",
        "dynamic+extended",
        "weights_4_bits",
        "weights_4_bits_qdq+extended",
        "weights_nf4",
    ],
    "resnet50": ["operators_per_channel", "qdq_per_channel", "qdq+extended", "qdq_16_bits"],
    "bert": ["transformer"],
    "distilgpt2": ["transformer_gpt2"],
    "t5": ["transformer_t5"],
    "vit": ["transformer_vit"],
}
PAIRS = [
    *((name, "extended") for name in catalog.MAKERS if name not in catalog.NARROW),
    *((name, tools) for name, chains in TOOLS.items() for tools in chains),
]


@pytest.mark.parametrize(("name", "tools"), PAIRS)
def test_what_the_tools_write_runs(tmp_path, name, tools):
    folder = catalog.case(name)
    original = folder / "model.onnx"
    feeds = catalog.read_feeds(folder / "test_data_set_0", open_session(original))
    rewritten = rewrite(original, tools, feeds, tmp_path)
    ours = upflow.InferenceSession(rewritten, device="cpu").run(None, feeds)
    assert_as_exact_as_onnx_runtime(ours, original, rewritten, feeds, float32_error=1e-4)
