"""ONNX Runtime's way of keeping inputs and outputs in place from run to run."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from upflow import _arrays, _dtypes, _native
from upflow._arrays import Array
from upflow._errors import InvalidArgumentError, UnsupportedError
from upflow._tensor import Tensor, from_dlpack, tensor, zeros

if TYPE_CHECKING:
    from upflow._session import InferenceSession

_HOST = "cpu"
_ASCEND = "cann"


def _device_for(device_type: str, device_id: int) -> str | None:
    """None for the host. Besides ONNX Runtime's "cpu" and "cann", any of Upflow's devices will do."""
    return {_HOST: None, _ASCEND: f"ascend:{device_id}"}.get(device_type.lower(), device_type)


def _dtype_of(element_type: npt.DTypeLike | int) -> np.dtype[Any]:
    return _dtypes.to_numpy(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _at_address(device_type: str, element_type: npt.DTypeLike | int, shape: Sequence[int], address: int) -> Array:
    if device_type.lower() != _HOST:
        raise UnsupportedError(f'only host memory can be bound by its address; for "{device_type}", bind an OrtValue')
    dtype = _dtype_of(element_type)
    if dtype.hasobject or min(shape, default=0) < 0 or (not address and 0 not in shape):
        raise InvalidArgumentError(f"there can be no {dtype}{list(shape)} at the address {address:#x}")
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


class OrtValue:
    """A Tensor, with the methods of ONNX Runtime's class."""

    def __init__(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError("use OrtValue.ortvalue_from_numpy() to make an OrtValue")
        self.tensor = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = _HOST, device_id: int = 0) -> "OrtValue":
        """Shares the memory of a dense array on the host, and copies any other."""
        device = _device_for(device_type, device_id)
        if device is not None or not _arrays.is_wrapped_in_place(numpy_obj):
            return cls(tensor(numpy_obj, device))
        return cls(Tensor(_arrays.wrap(numpy_obj), None, is_writable=numpy_obj.flags.writeable))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: npt.DTypeLike | int, device_type: str = _HOST, device_id: int = 0
    ) -> "OrtValue":
        return cls(zeros(shape, _dtype_of(element_type), _device_for(device_type, device_id)))

    def numpy(self) -> Array:
        return self.tensor.numpy()

    def update_inplace(self, data: "npt.ArrayLike | OrtValue") -> None:
        self.tensor.copy_from(data.numpy() if isinstance(data, OrtValue) else data)

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def element_type(self) -> int:
        return _dtypes.from_numpy(self.tensor.dtype)

    def data_type(self) -> str:
        return f"tensor({_dtypes.onnx_name(self.element_type())})"

    def device_name(self) -> str:
        return _HOST if self.tensor.device == "host" else _ASCEND

    def data_ptr(self) -> int:
        if self.device_name() != _HOST:
            raise UnsupportedError(f"a tensor on {self.tensor.device} has no address here; bind the OrtValue itself")
        return self.numpy().ctypes.data

    def is_tensor(self) -> bool:
        return not self.tensor.is_sequence

    def has_value(self) -> bool:
        return True

    def __upflow_tensor__(self) -> Tensor:
        return self.tensor

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self.tensor.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()


class _OutputPlan(NamedTuple):
    """What stays the same from run to run while no output is bound anew."""

    buffers: list[_native.Tensor | None]  # By output of the model.
    results: list[Any]  # In the order of binding: the OrtValue of a buffer, else None.
    made: list[tuple[int, str]]  # The places and names of those that each run makes.


class IOBinding:
    """The inputs and outputs of a session's run_with_iobinding(). A buffer may be bound as one of each.

    A decoder binds dozens of caches once, so a run looks only at what may have changed since the last.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._handles: list[_native.Tensor | None] = [None] * len(session._inputs)
        # The inputs that the next run must wrap. An array stays here, since its handle may be that of a copy.
        self._inputs: dict[str, Any] = {}
        # In the order of their first binding: a buffer, or whether a new tensor should be on the host.
        self._outputs: dict[str, Tensor | Array | bool] = {}
        self._plan: _OutputPlan | None = None
        self._results: list[OrtValue] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: npt.ArrayLike) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = from_dlpack(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: npt.DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._bind_output(name, from_dlpack(ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = _HOST,
        device_id: int = 0,
        element_type: npt.DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, each run makes a new tensor: on the host for "cpu", else where it was computed."""
        if buffer_ptr is None:
            self._bind_output(name, device_type.lower() == _HOST)
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f'the buffer for "{name}" needs an element_type and a shape')
        else:
            self._bind_output(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            raise InvalidArgumentError("there are no outputs until run_with_iobinding() has succeeded")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        self._handles = [None] * len(self._handles)

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._plan = self._results = None

    def synchronize_inputs(self) -> None:
        """A run waits for its inputs by itself."""

    def synchronize_outputs(self) -> None:
        """A run's outputs are complete when it returns."""

    def _bind_output(self, name: str, place: Tensor | Array | bool) -> None:
        if self._outputs.get(name) is not place:
            self._outputs[name], self._plan = place, None

    def _plan_outputs(self) -> _OutputPlan:
        session = self._session
        indices = session._indices(self._outputs.keys())
        given = {name: place for name, place in self._outputs.items() if not isinstance(place, bool)}
        buffers = session._buffers(given)
        handles = [buffers[index] for index in indices]
        results = [None if handle is None else OrtValue(Tensor(handle, session.device)) for handle in handles]
        made = [(at, name) for at, name in enumerate(self._outputs) if name not in given]
        return _OutputPlan(buffers, results, made)

    def _run(self, session: "InferenceSession", run_options: Any) -> None:
        if session is not self._session:
            raise InvalidArgumentError("the binding was made by another session")
        if not self._outputs:
            raise InvalidArgumentError("no output is bound; call bind_output()")
        self._results = None
        plan = self._plan = self._plan or self._plan_outputs()
        session._wrap_inputs(self._inputs, self._handles)
        self._inputs = {name: value for name, value in self._inputs.items() if not isinstance(value, Tensor)}
        handles = session._run_on_device(self._handles, plan.buffers, session._limits(run_options))
        results = plan.results.copy()
        for at, name in plan.made:
            value = session._as_tensors(handles[session._output_indices[name]])
            if not isinstance(value, Tensor):
                raise UnsupportedError(f'the output "{name}" is no tensor, so only run() can give it')
            results[at] = OrtValue(value.to(None) if self._outputs[name] and value.device != "host" else value)
        self._results = results
