"""ONNX's backend interface, for `onnx.backend.test.BackendTest(upflow.backend)`. It needs the onnx package.

The device is "CPU" or any of Upflow's names. Other keyword arguments go to the InferenceSession.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from upflow import Device, Error, InferenceSession, InvalidArgumentError

# The runner passes a case's settings on to prepare().
_OF_THE_RUNNER = ("rtol", "atol")


def _device_name(device: str) -> str:
    return "cpu" if device.partition(":")[0] == "CPU" else device


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise InvalidArgumentError(f"there are {len(names)} inputs, but {len(values)} were given")
    return dict(zip(names, values))


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [port.name for port in session.get_inputs() + session.get_overridable_initializers()]
        self._outputs = base.namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a mapping by name, or the only input."""
        return self._outputs(*self.session.run(None, _by_name(self._input_names, inputs), **kwargs))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> BackendRep:
        options = {key: value for key, value in kwargs.items() if key not in _OF_THE_RUNNER}
        return BackendRep(InferenceSession(model, device=_device_name(device), **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Takes `opset_version`, by default that of the operator's newest form in the onnx package."""
        feed = {name: np.asarray(value) for name, value in _by_name(list(filter(None, node.input)), inputs).items()}
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feed.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        # Not the package's newest opset, which may be newer than ours.
        is_known = onnx.defs.has(node.op_type, node.domain)
        newest = onnx.defs.get_schema(node.op_type, node.domain).since_version if is_known else 1
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", ports, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            Device(_device_name(device))
        except Error:
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
