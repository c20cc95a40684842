"""ONNX Runtime's class for compiling ahead of time."""

import enum
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from upflow import _model_source, _options, _providers
from upflow._errors import InvalidArgumentError, UnsupportedError
from upflow._loading import load_options, used_by
from upflow._model_source import ModelSource
from upflow._options import GraphOptimizationLevel, SavedModel
from upflow._runtime import StrPath

_PRECOMPILED = ".upflow"


class OrtCompileApiFlags(enum.IntFlag):
    NONE = 0
    ERROR_IF_NO_NODES_COMPILED = 1
    ERROR_IF_OUTPUT_FILE_EXISTS = 2


class ModelCompiler:
    """Builds a model's kernels, and writes a file that a session loads.

    A file named *.upflow holds the kernels. Any other must not hold machine code, so it is plain ONNX, and the kernels
    go to the cache. They are built with the passes of `sess_options`, as a session with those will ask for them.
    """

    def __init__(
        self,
        sess_options: Any,
        input_model_path_or_bytes: StrPath | bytes,
        embed_compiled_data_into_model: bool = False,
        external_initializers_file_path: StrPath | None = None,
        external_initializers_size_threshold: int = 1024,
        flags: int = OrtCompileApiFlags.NONE,
        graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_DISABLE_ALL,
        get_initializer_location_func: object = None,
    ) -> None:
        if not input_model_path_or_bytes:
            raise InvalidArgumentError("the model's path or bytes are empty")
        if get_initializer_location_func is not None:
            raise UnsupportedError("Upflow has no get_initializer_location_func: give external_initializers_file_path")
        self._settings = _options.settings_of(sess_options)
        self._source = ModelSource.of(input_model_path_or_bytes)._replace(data_folder=self._settings.external_data_dir)
        self._data_name = os.fspath(external_initializers_file_path or "")
        self._least_bytes = external_initializers_size_threshold
        self._flags = int(flags)

    def compile_to_file(self, output_model_path: StrPath | None = None) -> None:
        """Without a path, model.onnx gives model_ctx.onnx."""
        path = Path(output_model_path or self._default_path())
        if self._flags & OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS and path.exists():
            raise InvalidArgumentError(f"{path} exists already, which ERROR_IF_OUTPUT_FILE_EXISTS forbids")
        if self._flags & OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED and path.suffix != _PRECOMPILED:
            raise UnsupportedError(
                f"ERROR_IF_NO_NODES_COMPILED: only a file named *{_PRECOMPILED} holds compiled nodes"
            )
        with _model_source.with_files(self._source, self._settings.overrides.files) as source:
            self._compile(source, path)

    def compile_to_bytes(self) -> bytes:
        if self._data_name:
            raise UnsupportedError("external_initializers_file_path needs compile_to_file()")
        with tempfile.TemporaryDirectory(prefix="upflow-") as folder:
            self.compile_to_file(path := Path(folder, "model.onnx"))
            if len(os.listdir(folder)) > 1:
                raise UnsupportedError("a model of over 2 GB needs compile_to_file()")
            return path.read_bytes()

    def compile_to_stream(self, write_function: Callable[[bytes], object]) -> None:
        write_function(self.compile_to_bytes())

    def set_ep_context_binary_information(self, output_directory: StrPath, model_name: str) -> None:
        """No file is written for a provider."""

    def set_ep_context_data_write_func(self, write_func: object) -> NoReturn:
        raise UnsupportedError(f"Upflow has no EPContext data; a file named *{_PRECOMPILED} holds its kernels")

    def clear_ep_context_data_write_func(self) -> None:
        """There is none."""

    def _default_path(self) -> Path:
        if not self._source.is_path:
            raise InvalidArgumentError("a model that was given as bytes needs an output path")
        given = Path(os.fsdecode(self._source.content))
        return given.with_name(f"{given.stem}_ctx.onnx")

    def _compile(self, source: ModelSource, path: Path) -> None:
        from upflow import _saving  # Few programs need it, or the modules that it imports.

        settings = self._settings
        overrides = used_by(source, settings.overrides)
        device = _providers.open_device(None, overrides.providers, settings.threads)
        options = load_options(
            device,
            fallback=settings.fallback,
            optimize=settings.optimize,
            extra_outputs=(),
            custom_ops=(),
            external_data_dir=source.data_folder,
            overrides=overrides,
        )
        if path.suffix != _PRECOMPILED:
            device._handle.load(source.content, source.is_path, options)
            _saving.save(source, overrides, SavedModel(str(path), self._data_name, self._least_bytes, False, 0, {}), [])
        elif source.is_path:
            device._handle.compile(source.content, os.fsencode(path), "", options)
        else:
            with tempfile.TemporaryDirectory(prefix="upflow-") as folder:
                (model := Path(folder, "model.onnx")).write_bytes(source.content)
                device._handle.compile(os.fsencode(model), os.fsencode(path), "", options)
