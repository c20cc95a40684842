"""ONNX Runtime's model packages."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from command_line import BUILD
from python_models import model

import upflow

CPU, CANN = "CPUExecutionProvider", "CANNExecutionProvider"
ASSET = "ab" * 32


@pytest.fixture
def package(tmp_path):
    """Its component lies in a file of its own, and its weights in a shared asset."""
    root = tmp_path / "package"
    for folder in ("scaler/cpu", "scaler/cuda", f"shared_assets/sha256-{ASSET}"):
        (root / folder).mkdir(parents=True)
    proto = onnx.load_from_string(model("(float[2] x) => (float[2] y) { y = Mul(x, w) }"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
    onnx.save(proto, root / "scaler/cpu/model.onnx", save_as_external_data=True, location="w", size_threshold=0)
    (root / "scaler/cpu/w").rename(root / f"shared_assets/sha256-{ASSET}/w")
    entries = {"session.model_external_initializers_file_folder_path": f"sha256:{ASSET}"}
    (root / "scaler/cpu/ort.json").write_text(json.dumps({"model_file": "model.onnx", "session_options": entries}))
    variants = {"cuda": {"ep": "CUDAExecutionProvider"}, "cpu": {"ep": CPU, "executor_info": {"ort": "ort.json"}}}
    (root / "scaler/component.json").write_text(json.dumps({"variants": variants}))
    (root / "manifest.json").write_text(json.dumps({"schema_version": "1.0", "components": {"scaler": "scaler"}}))
    return root


def selected(root, engine=upflow, options=None):
    choice = engine.ModelPackageOptions(options or engine.SessionOptions())
    return engine.ModelPackageContext(str(root)).select_component("scaler", choice)


@pytest.mark.parametrize("engine", [upflow, onnxruntime], ids=lambda engine: engine.__name__)
def test_a_package_is_listed_and_its_variant_runs(package, engine):
    context = engine.ModelPackageContext(str(package))
    assert (context.get_schema_version(), context.get_component_names()) == (1, ["scaler"])
    assert (context.get_component_count(), context.get_variant_count("scaler")) == (1, 2)
    assert (context.get_variant_names("scaler"), context.get_variant_ep_name("scaler", "cpu")) == (["cuda", "cpu"], CPU)
    assert context.resolve_string_ref(f"sha256:{ASSET}/w") == str(package / f"shared_assets/sha256-{ASSET}/w")
    component = selected(package, engine)
    assert component.get_selected_variant_name() == "cpu"
    assert component.get_selected_variant_folder_path() == str(package / "scaler/cpu")
    for options in (None, engine.SessionOptions()):
        assert component.create_session(options).run(None, {"x": np.float32([1, 2])})[0].tolist() == [2, 6]


def test_a_card_runs_the_cpus_variant(package, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(BUILD / "lib/upflow/ascend-emu/910B4"))
    options = upflow.SessionOptions()
    options.add_provider(CANN, {})
    session = selected(package, options=options).create_session()
    assert (session.get_providers()[0], session.run(None, {"x": [1, 2]})[0].tolist()) == (CANN, [2, 6])


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("manifest.json", "{", "not JSON"),
        pytest.param("manifest.json", "[" * 100_000, "not JSON", id="deep"),
        ("scaler/component.json", '{"variants": {"a\\u0000": {}}}', "no path"),
        ("scaler/component.json", '{"variants": {"cpu": {"executor_info": {"ort": "."}}}}', "needs the file"),
        ("manifest.json", '{"schema_version": "2.0"}', "version 2.0"),
        ("manifest.json", '{"schema_version": "1.0", "components": []}', '"components" is missing, or is not a dict'),
        ("manifest.json", '{"schema_version": "1.0", "components": {"scaler": "../other"}}', "outside"),
        ("scaler/component.json", '{"variants": {"cuda": {"ep": "CUDAExecutionProvider"}}}', "no variant"),
        ("scaler/cpu/ort.json", '{"model_file": "link.onnx"}', "outside"),
        ("scaler/cpu/ort.json", '{"model_file": "absent.onnx"}', 'no "absent.onnx"'),
    ],
)
def test_a_bad_package_is_refused(package, file, contents, message):
    (package / "scaler/cpu/link.onnx").symlink_to(package.parent / "elsewhere.onnx")
    (package / file).write_text(contents)
    with pytest.raises(upflow.Error, match=message):
        selected(package).create_session()


def test_a_components_file_cannot_lead_out_of_the_package(package):
    link = package / "scaler/component.json"
    link.symlink_to(link.rename(package.parent / "component.json"))
    with pytest.raises(upflow.InvalidModelError, match="outside"):
        selected(package)


@pytest.mark.parametrize("name", ["code.upflow", "link.onnx"])
def test_a_package_cannot_bring_machine_code(package, name):
    folder = package / "scaler/cpu"
    (folder / "model.onnx").write_bytes(model("(float[2] x) => (y) { y = Neg(x) }"))
    upflow.compile(folder / "model.onnx", folder / "code.upflow", device="cpu")
    (folder / "link.onnx").symlink_to("code.upflow")
    (folder / "ort.json").write_text(json.dumps({"model_file": name}))
    with pytest.raises(upflow.InvalidModelError, match="machine code"):
        selected(package).create_session()
