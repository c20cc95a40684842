"""Reads ONNX Runtime's model packages: folders whose manifest lists components, each with variants for providers."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from upflow import _providers
from upflow._errors import InvalidArgumentError, InvalidModelError, NotFoundError, UnsupportedError
from upflow._options import DATA_FOLDER, SessionOptions
from upflow._runtime import StrPath
from upflow._session import InferenceSession

_ASSET = re.compile(r"sha256:([0-9a-f]{64})(?:/(.*))?")


class _Variant(NamedTuple):
    name: str
    provider: str | None
    is_compiled: bool  # By ONNX Runtime's provider, for itself.
    folder: Path
    settings: dict[str, Any]


def _member(holder: dict[str, Any], key: str, *kinds: type, default: Any = None) -> Any:
    value = holder.get(key, default)
    if not isinstance(value, kinds):
        raise InvalidModelError(f'the package\'s "{key}" is missing, or is not a {kinds[0].__name__}')
    return value


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise NotFoundError(f"a model package needs the file {path}")
    try:
        contents = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(f"{path} is not JSON: {error}") from None
    return _member({path.name: contents}, path.name, dict)


class ModelPackageOptions:
    """The providers that `sess_options` has now choose among the variants."""

    def __init__(self, sess_options: SessionOptions) -> None:
        if not isinstance(sess_options, SessionOptions):
            raise TypeError("sess_options must be an upflow.SessionOptions")
        self._providers = list(sess_options._overrides.providers) or [(_providers.CPU, {})]


class ModelPackageContext:
    def __init__(self, package_root: StrPath) -> None:
        self._root = Path(package_root).resolve()
        manifest = _read(self._root / "manifest.json")
        version = str(_member(manifest, "schema_version", str, int))
        if version.partition(".")[0] != "1":
            raise UnsupportedError(f"the package has the schema version {version}, but only 1 is known")
        self._is_confined = manifest.get("layout") != "installed"
        self._assets = _member(manifest, "shared_assets", dict, default={})
        components = _member(manifest, "components", dict)
        self._components = {name: self._variants_in(_member(components, name, dict, str)) for name in components}

    def _path(self, folder: Path, reference: str, is_confined: bool = False) -> Path:
        try:
            path = (folder / reference).resolve()
        except (ValueError, RuntimeError) as error:  # The latter for a loop of links.
            raise InvalidModelError(f"the package's {reference!r} is no path: {error}") from None
        is_plain = not os.path.isabs(reference) and ".." not in Path(reference).parts
        if (is_confined and not is_plain) or (self._is_confined and not (is_plain and path.is_relative_to(self._root))):
            raise InvalidModelError(f'"{reference}" lies outside the package')
        return path

    def _variants_in(self, component: dict[str, Any] | str) -> dict[str, _Variant]:
        folder = self._root
        if isinstance(component, str):
            path = self._path(folder, component)
            folder, path = (path, self._path(path, "component.json")) if path.is_dir() else (path.parent, path)
            component = _read(path)
        variants = _member(component, "variants", dict)
        return {name: self._variant(name, _member(variants, name, dict), folder) for name in variants}

    def _variant(self, name: str, body: dict[str, Any], above: Path) -> _Variant:
        folder = self._path(above, _member(body, "variant_directory", str, default=name))
        settings = _member(_member(body, "executor_info", dict, default={}), "ort", dict, str, default={})
        if isinstance(settings, str):
            settings = _read(self._path(folder, settings))
        provider = _member(body, "ep", str, type(None))
        return _Variant(name, provider, bool(body.get("compatibility_string")), folder, settings)

    def _variants_of(self, component_name: str) -> dict[str, _Variant]:
        if component_name not in self._components:
            raise InvalidArgumentError(f'the package has no "{component_name}", only {", ".join(self._components)}')
        return self._components[component_name]

    def get_schema_version(self) -> int:
        return 1

    def get_component_names(self) -> list[str]:
        return list(self._components)

    def get_component_count(self) -> int:
        return len(self._components)

    def get_variant_names(self, component_name: str) -> list[str]:
        return list(self._variants_of(component_name))

    def get_variant_count(self, component_name: str) -> int:
        return len(self._variants_of(component_name))

    def get_variant_ep_name(self, component_name: str, variant_name: str) -> str | None:
        if (variant := self._variants_of(component_name).get(variant_name)) is None:
            raise InvalidArgumentError(f'"{component_name}" has no variant "{variant_name}"')
        return variant.provider

    def resolve_string_ref(self, string_ref: str, base_dir: StrPath | None = None, must_exist: bool = False) -> str:
        """A path from `base_dir`, or from a shared asset if it starts with that one's `sha256:DIGEST`."""
        if asset := _ASSET.fullmatch(string_ref):
            place = _member(self._assets, f"sha256:{asset[1]}", str, default=f"shared_assets/sha256-{asset[1]}")
            path = self._path(self._path(self._root, place), asset[2] or "", is_confined=True)
        else:
            path = self._path(Path(base_dir or self._root), string_ref)
        if must_exist and not path.exists():
            raise NotFoundError(f'the package has no "{string_ref}"')
        return str(path)

    def select_component(self, component_name: str, options: ModelPackageOptions) -> "ModelPackageComponentContext":
        """The first variant for the first provider, or else the CPU's, which any of Upflow's devices can run."""
        variants = self._variants_of(component_name).values()
        first = options._providers[0][0]
        own = [one for one in variants if one.provider == first == _providers.ASCEND and not one.is_compiled]
        usable = own or [one for one in variants if one.provider == _providers.CPU]
        if not usable:
            raise NotFoundError(f'"{component_name}" has no variant that Upflow can run as {first}')
        return ModelPackageComponentContext(self, usable[0], options._providers)


class ModelPackageComponentContext:
    def __init__(self, package: ModelPackageContext, variant: _Variant, providers: _providers.Listed) -> None:
        self._package = package
        self._variant = variant
        self._providers = providers

    def get_selected_variant_name(self) -> str:
        return self._variant.name

    def get_selected_variant_folder_path(self) -> str:
        return str(self._variant.folder)

    def _resolved(self, reference: str) -> str:
        return self._package.resolve_string_ref(reference, self._variant.folder, must_exist=True)

    def create_session(self, sess_options: SessionOptions | None = None) -> InferenceSession:
        """`sess_options` takes the place of the variant's options, but for the folder of its weights."""
        settings = self._variant.settings
        entries = dict(_member(settings, "session_options", dict, default={}))
        data_folder = self._resolved(_member(entries, DATA_FOLDER, str)) if DATA_FOLDER in entries else None
        providers = self._providers
        if sess_options is None:
            sess_options = SessionOptions()
            for key in entries.keys() - {DATA_FOLDER}:
                sess_options.add_session_config_entry(key, _member(entries, key, str))
            own = _member(settings, "provider_options", dict, default={})
            providers = [(name, own | given if name == self._variant.provider else given) for name, given in providers]
        elif sess_options.has_providers():
            providers = []
        if DATA_FOLDER in sess_options._entries:
            data_folder = None
        model = self._resolved(_member(settings, "model_file", str))
        if model.endswith(".upflow"):
            raise InvalidModelError(
                f"{model}: a precompiled model is machine code; if you trust it, load it by its path"
            )
        return InferenceSession(model, sess_options, providers, external_data_dir=data_folder)
