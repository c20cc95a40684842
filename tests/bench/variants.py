"""A workload with smaller weights: 16-bit floats, and what ONNX Runtime's two quantisers make of it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import workloads
from onnx import TensorProto, helper, numpy_helper


def narrow(tensor: TensorProto, to: int) -> TensorProto:
    if tensor.data_type == TensorProto.FLOAT:
        narrowed = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(to))
        tensor.CopyFrom(numpy_helper.from_array(narrowed, tensor.name))
    return tensor


def in_floats(to: int, model: onnx.ModelProto, folder: Path) -> None:
    """Every float32 becomes `to`: weights, inputs and results."""
    graph = model.graph
    for tensor in (*graph.initializer, *(each.t for node in graph.node for each in node.attribute)):
        narrow(tensor, to)
    del graph.value_info[:]
    for port in (*graph.input, *graph.output):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = to
    for path in folder.glob("test_data_set_0/input_*.pb"):
        onnx.save_tensor(narrow(onnx.load_tensor(path), to), path)
    onnx.save(model, folder / "model.onnx")


def with_plain_products(model: onnx.ModelProto) -> onnx.ModelProto:
    """The quantisers take only a MatMul by an initializer, so this spells out Gemms and folds transposed weights."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        is_plain = all(value == (1 if name in ("alpha", "beta") else 0) for name, value in settings.items())
        if node.op_type == "Transpose" and node.input[0] in weights:
            transposed = numpy_helper.to_array(weights[node.input[0]]).transpose(settings.get("perm"))
            graph.initializer.append(numpy_helper.from_array(transposed, node.output[0]))
        elif node.op_type == "Gemm" and is_plain and len(node.input) == 3:
            product = f"{node.output[0]}_product"
            nodes.append(helper.make_node("MatMul", node.input[:2], [product], node.name))
            nodes.append(helper.make_node("Add", [product, node.input[2]], node.output, f"{node.name}_bias"))
        else:
            nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)
    return model


def in_bytes(model: onnx.ModelProto, folder: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # Signed weights would saturate ONNX Runtime's sums on processors without VNNI, unless they have only 7 bits.
    quantize_dynamic(
        with_plain_products(model), folder / "model.onnx", ["MatMul"], reduce_range=True, weight_type=QuantType.QInt8
    )


def in_nibbles(accuracy_level: int, model: onnx.ModelProto, folder: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer, logger

    logger.setLevel("WARNING")
    quantizer = MatMulNBitsQuantizer(
        with_plain_products(model), bits=4, block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "model.onnx")


@dataclass(frozen=True)
class Variant:
    name: str
    write: Callable[[onnx.ModelProto, Path], None]
    # Of each output, as a root mean square relative to that of the right answer: ONNX Runtime's for the same file or,
    # if that cannot run it, PyTorch's in float32. It is a few times the step to which activations are rounded.
    largest_error: float
    runs_on_onnxruntime: bool = True

    def of(self, workload: str) -> Path:
        """The folder, with the outputs that the float32 model gives."""
        source, folder = workloads.workload(workload), workloads.WORKLOADS_DIR / "variants" / f"{workload}_{self.name}"
        if not (folder / "model.onnx").exists():
            shutil.copytree(source / "test_data_set_0", folder / "test_data_set_0", dirs_exist_ok=True)
            self.write(onnx.load(source / "model.onnx"), folder)
        return folder


VARIANTS = (
    Variant("float16", partial(in_floats, TensorProto.FLOAT16), 4e-3),
    Variant("bfloat16", partial(in_floats, TensorProto.BFLOAT16), 3e-2, runs_on_onnxruntime=False),
    Variant("int8", in_bytes, 3e-2),
    Variant("int4", partial(in_nibbles, 0), 1e-4),
    # This permits rounding the activations to 8 bits.
    Variant("int4_accuracy_level_4", partial(in_nibbles, 4), 3e-2),
)
