"""Each of ONNX's one-node cases gives the same bytes as a lone operator as it does as a model."""

from ctypes import c_float, c_int64, c_void_p, cast
from pathlib import Path

import onnx
import pytest
from c_abi import CONSTANTS, STRUCTS, Refused, array, call, create, from_bytes, open_device, struct, to_bytes
from onnx import AttributeProto

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"
Attribute, Text = STRUCTS["uf_attribute"], STRUCTS["uf_string"]


def items_of(attribute):
    value = onnx.helper.get_attribute_value(attribute)
    values = value if isinstance(value, list) else [value]
    if attribute.type == AttributeProto.TENSOR:
        return array(c_void_p, [from_bytes(0, value.SerializeToString())])
    if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS):
        return array(Text, [Text(text, len(text)) for text in values])
    return array(c_float if attribute.type in (AttributeProto.FLOAT, AttributeProto.FLOATS) else c_int64, values)


class Host:
    """Handles are left to the end of the test process."""

    def __init__(self):
        self.device = open_device("reference")
        self.queue = create("uf_queue_create", self.device, 0)

    def run_model(self, model, inputs):
        data, options = model.SerializeToString(), struct("uf_model_options", flags=CONSTANTS["MODEL_NO_OPTIMIZE"])
        loaded = create("uf_model_load_memory", self.device, data, len(data), options)
        outputs = (c_void_p * len(model.graph.output))()
        call("uf_model_run", loaded, array(c_void_p, inputs.values()), len(inputs), None, outputs, len(outputs))
        return dict(zip((port.name for port in model.graph.output), outputs))

    def run_op(self, model, inputs):
        [node] = model.graph.node
        items = [items_of(attribute) for attribute in node.attribute]
        described = zip(node.attribute, items)
        attributes = array(
            Attribute, [Attribute(a.name.encode(), a.type, cast(i, c_void_p), len(i)) for a, i in described]
        )
        spec = struct(
            "uf_op_spec",
            name=node.op_type.encode(),
            domain=node.domain.encode(),
            opset=next(entry.version for entry in model.opset_import if entry.domain == node.domain),
            attributes=cast(attributes, c_void_p),
            attribute_count=len(items),
            output_count=len(node.output),
        )
        op = create("uf_op_create", self.device, spec)
        arguments, outputs = array(c_void_p, map(inputs.get, node.input)), (c_void_p * len(node.output))()
        call("uf_queue_run_op", self.queue, op, arguments, len(arguments), outputs, len(outputs), None)
        return dict(zip(node.output, outputs))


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
            port.name: from_bytes(kind_of(port), file.read_bytes()) for port, file in zip(model.graph.input, files)
        }
        try:
            expected = host.run_model(model, inputs)
        except Refused:
            continue  # test_onnx_cases.py holds these to a list.
        compared += 1
        try:
            alone = host.run_op(model, inputs)
            for port in model.graph.output:
                if len({to_bytes(kind_of(port), outputs[port.name]) for outputs in (alone, expected)}) > 1:
                    faults.append(f"{case.name}: {port.name} differs")
        except Refused as error:
            faults.append(f"{case.name}: {error}")
    assert not faults
    assert compared > 1200
