"""A model as it was given, and the few options of ONNX Runtime that take an edit of it. Those need `onnx`."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from upflow import _arrays, _hub
from upflow._errors import InvalidArgumentError, UnsupportedError
from upflow._tensor import handle_of

if TYPE_CHECKING:
    import onnx

_RANDOM_OPS = "RandomNormal|RandomNormalLike|RandomUniform|RandomUniformLike|Bernoulli|Multinomial|Dropout"
# A model without these encoded fields has no such thing, which spares most programs the onnx package and a parse.
_RANDOM_OP_TYPE = re.compile(rf'"[\x07-\x11](?:{_RANDOM_OPS})'.encode())
_LOCATION_KEY = b"\n\x08location"
_EXACT_FLOATS = 1 << 24  # A node's seed is a float32.


class ModelSource(NamedTuple):
    content: bytes  # The model, or its path.
    is_path: bool
    data_folder: str = ""  # Of its external data, unless that is the default.

    @classmethod
    def of(cls, model: Any) -> "ModelSource":
        if hasattr(model, "SerializeToString"):
            model = model.SerializeToString()
        if isinstance(model, str | os.PathLike):
            return cls(os.fsencode(_hub.local_path(model)), True)
        if not isinstance(model, bytes | bytearray | memoryview):
            raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(model).__name__}")
        return cls(bytes(model), False)

    def absolute(self) -> "ModelSource":
        """The same model, whatever the working folder becomes."""
        content = os.path.abspath(self.content) if self.is_path else self.content
        return ModelSource(content, self.is_path, self.data_folder and os.path.abspath(self.data_folder))

    def in_memory(self) -> "ModelSource":
        if not self.is_path:
            return self
        path = Path(os.fsdecode(self.content))
        return ModelSource(path.read_bytes(), False, self.data_folder or str(path.parent))


def _onnx_for(option: str) -> ModuleType:
    try:
        import onnx
    except ImportError:
        raise UnsupportedError(f"with this model, {option} needs the onnx package: pip install onnx") from None
    return onnx


def _parsed(source: ModelSource, option: str) -> "onnx.ModelProto":
    parse = _onnx_for(option).load_from_string
    try:
        return parse(source.content)
    except Exception as error:
        raise UnsupportedError(f"{option} needs a model in ONNX's format: {error}") from None


def _bodies(body: Any) -> Iterator[Any]:
    """A graph or a function, and all graphs within it."""
    yield body
    for node in body.node:
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _bodies(graph)


def seeded(source: ModelSource, seed: int) -> ModelSource:
    """With a seed of its own for each random node that has none."""
    given = source.in_memory() if not source.is_path or os.path.isfile(source.content) else source
    if given.is_path or not _RANDOM_OP_TYPE.search(given.content):
        return source
    model, helper = _parsed(given, "set_seed()"), _onnx_for("set_seed()").helper
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    bodies = (body for outer in (model.graph, *model.functions) for body in _bodies(outer))
    nodes = (node for body in bodies for node in body.node if re.fullmatch(_RANDOM_OPS, node.op_type))
    for count, node in enumerate(nodes):
        is_dropout = node.op_type == "Dropout"
        takes_seed = node.domain in ("", "ai.onnx") and (opset >= 12 or not is_dropout)
        if takes_seed and all(attribute.name != "seed" for attribute in node.attribute):
            own = hash((seed, count)) % _EXACT_FLOATS
            node.attribute.append(helper.make_attribute("seed", own if is_dropout else float(own)))
    return given._replace(content=model.SerializeToString())


def save(source: ModelSource, initializers: Mapping[str, Any], path: str, data_name: str, least_bytes: int) -> None:
    """For optimized_model_filepath. Upflow's rewrites are not ONNX, so the file has the nodes that were given."""
    source, option = source.in_memory(), "optimized_model_filepath"
    has_external_data = _LOCATION_KEY in source.content
    if not (initializers or data_name or has_external_data):
        Path(path).write_bytes(source.content)
        return
    model, package = _parsed(source, option), _onnx_for(option)
    for weight in (weight for graph in _bodies(model.graph) for weight in graph.initializer):
        if weight.name in initializers:
            array = _arrays.unwrap(handle_of(initializers[weight.name]))
            weight.CopyFrom(package.numpy_helper.from_array(array, weight.name))
    package.load_external_data_for_model(model, source.data_folder)
    if data_name or _weight_bytes(model.graph.initializer) >= package.checker.MAXIMUM_PROTOBUF:
        data_name = data_name or f"{Path(path).name}.data"
        # onnx appends to a file that exists.
        _inside(Path(path).parent, data_name).unlink(missing_ok=True)
        package.external_data_helper.convert_model_to_external_data(model, size_threshold=least_bytes)
        for entry in (entry for graph in _bodies(model.graph) for w in graph.initializer for entry in w.external_data):
            if entry.key == "location":
                entry.value = data_name
    package.save_model(model, path, format="protobuf")


def _weight_bytes(weights: Iterable["onnx.TensorProto"]) -> int:
    return sum(len(weight.raw_data) for weight in weights)


def _inside(folder: Path, name: str) -> Path:
    if os.path.isabs(name) or ".." in Path(name).parts:
        raise InvalidArgumentError(f'the file "{name}" would lie outside the folder of its model')
    return folder / name


@contextlib.contextmanager
def with_files(source: ModelSource, files: Mapping[str, bytes]) -> Iterator[ModelSource]:
    """The model with external data that was given in memory. A load needs the files only until it returns."""
    if not files:
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="upflow-") as folder:
        for name, content in files.items():
            path = _inside(Path(folder), name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        yield source._replace(data_folder=folder)
