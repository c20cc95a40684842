"""Each of ONNX's one-node cases gives the same bytes as a lone operator as it does as a model."""

import ctypes
from ctypes import Structure, byref, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p, cast, sizeof
from pathlib import Path

import onnx
import pytest
from command_line import BUILD
from onnx import AttributeProto

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"
NO_OPTIMIZE = 2


class Text(Structure):
    _fields_ = (("data", c_char_p), ("size", c_size_t))


class Attribute(Structure):
    _fields_ = (("name", c_char_p), ("kind", c_int32), ("items", c_void_p), ("count", c_size_t))


class OpSpec(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("domain", c_char_p),
        ("opset", c_int32),
        ("flags", c_uint32),
        ("attributes", c_void_p),
        ("attribute_count", c_size_t),
        ("output_count", c_size_t),
    )


class ModelOptions(Structure):
    _fields_ = (("struct_size", c_size_t), ("flags", c_uint32))


class Refused(Exception):
    pass


class Host:
    """Handles are left to the end of the test process."""

    def __init__(self):
        self.library = ctypes.CDLL(str(BUILD / "lib/libupflow.so"))
        self.device = self.create("uf_device_open", self.create("uf_runtime_create", None), b"reference", None, 0)
        self.queue = self.create("uf_queue_create", self.device, 0)

    def get(self, name, result, *arguments):
        function = getattr(self.library, name)
        function.restype = result
        return function(*(c_size_t(value) if isinstance(value, int) else value for value in arguments))

    def call(self, name, *arguments):
        if error := self.get(name, c_void_p, *arguments):
            raise Refused(self.get("uf_error_message", c_char_p, error).decode())

    def create(self, name, *arguments):
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle.value

    def parse(self, kind, data):
        return self.create("uf_tensor_parse_onnx", kind, data, len(data), None)

    def serialize(self, kind, tensor):
        text = self.create("uf_tensor_serialize_onnx", kind, b"", tensor)
        return ctypes.string_at(self.get("uf_bytes_data", c_void_p, text), self.get("uf_bytes_size", c_size_t, text))

    def items_of(self, attribute):
        value = onnx.helper.get_attribute_value(attribute)
        values = value if isinstance(value, list) else [value]
        if attribute.type == AttributeProto.TENSOR:
            return array(c_void_p, [self.parse(0, value.SerializeToString())])
        if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS):
            return array(Text, [Text(text, len(text)) for text in values])
        return array(c_float if attribute.type in (AttributeProto.FLOAT, AttributeProto.FLOATS) else c_int64, values)

    def run_model(self, model, inputs):
        data, options = model.SerializeToString(), ModelOptions(sizeof(ModelOptions), NO_OPTIMIZE)
        loaded = self.create("uf_model_load_memory", self.device, data, len(data), byref(options))
        outputs = (c_void_p * len(model.graph.output))()
        self.call("uf_model_run", loaded, array(c_void_p, inputs.values()), len(inputs), None, outputs, len(outputs))
        return dict(zip((port.name for port in model.graph.output), outputs))

    def run_op(self, model, inputs):
        [node] = model.graph.node
        opset = next(entry.version for entry in model.opset_import if entry.domain == node.domain)
        items = [self.items_of(attribute) for attribute in node.attribute]
        described = zip(node.attribute, items)
        attributes = array(
            Attribute, [Attribute(a.name.encode(), a.type, cast(i, c_void_p), len(i)) for a, i in described]
        )
        spec = OpSpec(sizeof(OpSpec), node.op_type.encode(), node.domain.encode(), opset, 0)
        spec.attributes, spec.attribute_count, spec.output_count = (
            cast(attributes, c_void_p),
            len(items),
            len(node.output),
        )
        op = self.create("uf_op_create", self.device, byref(spec))
        arguments, outputs = array(c_void_p, map(inputs.get, node.input)), (c_void_p * len(node.output))()
        self.call("uf_queue_run_op", self.queue, op, arguments, len(arguments), outputs, len(outputs), None)
        return dict(zip(node.output, outputs))


def array(element, values):
    values = list(values)
    return (element * len(values))(*values)


def kind_of(port):
    if port.type.HasField("optional_type"):
        return 3 if port.type.optional_type.elem_type.HasField("sequence_type") else 2
    return int(port.type.HasField("sequence_type"))


def is_one_plain_node(graph):
    """A graph cannot be passed as an attribute, and a constant or a random number needs no comparing."""
    node = graph.node[0]
    has_body = any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute)
    return len(graph.node) == 1 and not has_body and node.op_type not in ("Constant", "Bernoulli")


@pytest.mark.usefixtures("upflow")
def test_every_operator_alone_equals_its_one_node_model():
    host, faults, compared = Host(), [], 0
    for case in sorted(NODE_CASES.iterdir()):
        model = onnx.load(case / "model.onnx")
        if not is_one_plain_node(model.graph):
            continue
        files = (case / f"test_data_set_0/input_{index}.pb" for index in range(len(model.graph.input)))
        inputs = {
            port.name: host.parse(kind_of(port), file.read_bytes()) for port, file in zip(model.graph.input, files)
        }
        try:
            expected = host.run_model(model, inputs)
        except Refused:
            continue  # test_onnx_cases.py holds these to a list.
        compared += 1
        try:
            alone = host.run_op(model, inputs)
            for port in model.graph.output:
                if len({host.serialize(kind_of(port), outputs[port.name]) for outputs in (alone, expected)}) > 1:
                    faults.append(f"{case.name}: {port.name} differs")
        except Refused as error:
            faults.append(f"{case.name}: {error}")
    assert not faults
    assert compared > 1200
