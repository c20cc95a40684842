"""Which part of the project may include which: the layering of docs/architecture.md."""

import re

# The first pattern that a file's path matches gives the project headers that it may include.
LAYERS = [
    (r"plugin/include/", r"upflow/upflow\.h"),
    (r"plugin/(cli|examples|python|onnxruntime)/", r"upflow/upflow\.h(pp)?|plugin/\1/.*"),
    (r"plugin/", r"upflow/.*|(plugin|scheduler|graph)/.*"),
    (r"scheduler/", r"upflow/backend\.h|(scheduler|graph)/.*"),
    (r"graph/", r"graph/.*"),
    (r"backends/(include|example)/", r"upflow/backend\.h"),
    (r"backends/ascend/emulator/", r"backends/ascend/(emulator|cann)/.*|graph/(base|tensor)/.*"),
    (r"backends/(\w+)/", r"upflow/backend\.h|backends/(kit|\1)/(?!emulator/).*|graph/(?!onnx/|passes/).*"),
]

# Dependencies that only some folders see.
CONFINED = [
    (r"(onnx|google/protobuf)/", ("graph/onnx/", "plugin/onnxruntime/")),
    (r"llvm/", ("backends/cpu/compiler/",)),
]

PROJECT_HEADER = re.compile(r"(upflow|plugin|scheduler|graph|backends|tests)/|\.\./")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')


def objection(path: str, header: str) -> str | None:
    """Say why the file at `path` may not include `header`."""
    if path.startswith("tests/"):
        return None
    for pattern, folders in CONFINED:
        if re.match(pattern, header) and not path.startswith(folders):
            return f"only {' and '.join(folders)} may include {header}"
    if PROJECT_HEADER.match(header):
        for pattern, allowed in LAYERS:
            if layer := re.match(pattern, path):
                allowed = allowed.replace(r"\1", layer[1] if layer.lastindex else "")
                return None if re.fullmatch(allowed, header) else f"{layer[0]} may not include {header}"
    return None


def violations(path: str, text: str) -> list[str]:
    includes = ((number, INCLUDE.match(line)) for number, line in enumerate(text.splitlines(), 1))
    return [f"{path}:{number}: {why}" for number, found in includes if found and (why := objection(path, found[1]))]
