"""A model as it was given."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from upflow import _hub
from upflow._errors import InvalidArgumentError, InvalidModelError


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

    def read(self) -> bytes:
        return Path(os.fsdecode(self.content)).read_bytes() if self.is_path else self.content

    def is_ort_format(self) -> bool:
        head = self.content
        if self.is_path:
            with open(self.content, "rb") as file:
                head = file.read(8)
        return head[2:8] == b"\0\0ORTM"  # ONNX's format has no zeros there.

    def data_file(self, location: str) -> Path:
        """As for the loader, a link may lead only to the model's own place, or within Hugging Face's cache."""
        model = Path(os.fsdecode(self.content)) if self.is_path else None
        if not (self.data_folder or model):
            raise InvalidModelError(f'no folder is known for "{location}"')
        folder = (model.parent if model and not self.data_folder else Path(self.data_folder)).resolve()
        trusted = [folder, *([model.resolve().parent] if model else [])]
        for repository in (above.parent for above in folder.parents if above.name == "snapshots"):
            trusted += [repository / "blobs", repository.parent / "blobs"]
        file = inside(folder, location).resolve()
        if not (file.is_file() and any(map(file.is_relative_to, trusted))):
            raise InvalidModelError(f'"{location}" is no file in the folder of the model')
        return file


def inside(folder: Path, name: str) -> Path:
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
            path = inside(Path(folder), name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        yield source._replace(data_folder=folder)
