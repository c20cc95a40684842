"""Which part of the project may include which: the layering of docs/architecture.md."""

import re

# The first pattern that a file's path matches gives the project headers that it may include.
LAYERS = [
    (r"plugin/include/", r"upflow/upflow\.h"),
    (r"plugin/(cli|examples|python|onnxruntime|triton)/", r"upflow/upflow\.h(pp)?|plugin/\1/.*"),
    (r"plugin/", r"upflow/.*|(plugin|scheduler|graph)/.*"),
    (r"scheduler/", r"upflow/backend\.h|(scheduler|graph)/.*"),
    (r"graph/", r"graph/.*"),
    (r"backends/(include|example)/", r"upflow/backend\.h"),
    (r"backends/ascend/emulator/", r"backends/ascend/(emulator|cann)/.*|graph/(base|tensor)/.*"),
    (r"backends/(\w+)/", r"upflow/backend\.h|backends/(kit|\1)/(?!emulator/).*|graph/(?!onnx/|passes/).*"),
]

# Inside each of these folders, a part may include only those before it. A part is a subfolder, or a source file with
# its header. `*` stands for the folder's other files, and parts that a comma joins may include each other.
ORDERS = {
    "graph/": "base < tensor < shape < ir < ops < passes < onnx",
    "scheduler/": "os < memory < queue < device < build < plan < store < structural < run < eager < model",
    "backends/cpu/": "compiler < family, planner < generic < tuned < quantized < native < *",
    "backends/cpu/compiler/": "* < generic < tuned < quantized < native < families < stock_maker < main",
    "backends/ascend/": "cann < runtime < target < program < primitives < operators < * < emulator",
    "backends/ascend/emulator/": "* < math < runtime < aclnn < aclop",
}

# Dependencies that only some folders see.
CONFINED = [
    (r"(onnx|google/protobuf)/", ("graph/onnx/", "plugin/onnxruntime/")),
    (r"llvm/", ("backends/cpu/compiler/",)),
]

PROJECT_HEADER = re.compile(r"(upflow|plugin|scheduler|graph|backends|tests)/|\.\./")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')


def rank(order: str, path: str) -> int | None:
    """The place in `order` of a file, given relative to the order's folder."""
    ranks = {part: place for place, parts in enumerate(order.split(" < ")) for part in parts.split(", ")}
    part, slash, _ = path.partition("/")
    return ranks.get(part) if slash else ranks.get(part.partition(".")[0], ranks.get("*"))


def out_of_order(path: str, header: str) -> str | None:
    for folder, order in ORDERS.items():
        if path.startswith(folder) and header.startswith(folder):
            own, other = (rank(order, each.removeprefix(folder)) for each in (path, header))
            if own is None or other is None:
                return f"{path if own is None else header} has no place in the order of {folder}: {order}"
            if own < other:
                return f"{header} comes later in the order of {folder}: {order}"
    return None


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
                if not re.fullmatch(allowed, header):
                    return f"{layer[0]} may not include {header}"
                return out_of_order(path, header)
    return None


def violations(path: str, text: str) -> list[str]:
    includes = ((number, INCLUDE.match(line)) for number, line in enumerate(text.splitlines(), 1))
    return [f"{path}:{number}: {why}" for number, found in includes if found and (why := objection(path, found[1]))]
