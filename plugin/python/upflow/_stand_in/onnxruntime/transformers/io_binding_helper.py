from typing import Any

from upflow import InferenceSession, InvalidArgumentError, NodeArg, _dtypes


def _type_among(ports: list[NodeArg], name: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise InvalidArgumentError(f'the model has no such port as "{name}"')


class TypeHelper:
    """Converts between ONNX Runtime's names of types, such as "tensor(float)", and NumPy's and PyTorch's types."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        for number in _dtypes.NUMBERS:
            if ort_type == f"tensor({_dtypes.onnx_name(number)})":
                return number
        raise InvalidArgumentError(f"{ort_type} is not the type of a tensor")

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return _dtypes.to_numpy(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch  # Whoever asks has it.

        return getattr(torch, _dtypes.to_numpy(TypeHelper.ort_type_to_onnx_type(ort_type)).name)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        ports = ort_session.get_inputs() + ort_session.get_outputs()
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}
