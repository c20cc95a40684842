"""ONNX Runtime's way of keeping inputs and outputs in place from run to run."""

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from upflow import _dtypes, _native, _providers
from upflow._arrays import Array
from upflow._errors import InvalidArgumentError
from upflow._ort_devices import CARD, HOST, device_for, kind_of
from upflow._ort_value import ElementType, OrtValue, OrtValueVector, dtype_of
from upflow._runtime import as_device
from upflow._sparse import SparseTensor
from upflow._tensor import Tensor, from_dlpack

if TYPE_CHECKING:
    from upflow._session import InferenceSession


def _copy_of(value: Tensor | SparseTensor | None) -> Any:
    if not isinstance(value, Tensor):
        return value
    return [_copy_of(item) for item in value.unpack()] if value.is_sequence else np.array(value.numpy())


class _OutputPlan(NamedTuple):
    """What stays the same from run to run while no output is bound anew."""

    buffers: list[_native.Tensor | None]  # By output of the model.
    results: list[Any]  # In the order of binding: the OrtValue of a buffer, else None.
    made: list[tuple[str, int, bool]]  # Of those that each run makes: the name, the output, whether on the host.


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
        self._made: dict[str, OrtValue] = {}  # By the last run, for outputs that have not been bound again since.

    def bind_cpu_input(self, name: str, arr_on_cpu: npt.ArrayLike) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        is_empty = isinstance(ortvalue, OrtValue) and not ortvalue.has_value()
        self._inputs[name] = None if is_empty else from_dlpack(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = self._at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self._bind_output(name, from_dlpack(ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = HOST,
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, each run makes a new tensor: on the host for "cpu", else where it was computed."""
        if buffer_ptr is None:
            self._bind_output(name, kind_of(device_type) == HOST)
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f'the buffer for "{name}" needs an element_type and a shape')
        else:
            self._bind_output(name, self._at_address(device_type, device_id, element_type, shape, buffer_ptr))

    def get_outputs(self) -> list[OrtValue]:
        """In the order of their first binding. One without a buffer is empty until a run has made it."""
        results = self._planned().results if self._outputs else []
        return [self._made.get(name) or result or OrtValue(None) for name, result in zip(self._outputs, results)]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_copy_of(value._value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        self._handles = [None] * len(self._handles)

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._made.clear()
        self._plan = None

    def synchronize_inputs(self) -> None:
        """A run waits for its inputs by itself."""

    def synchronize_outputs(self) -> None:
        """A run's outputs are complete when it returns."""

    def _at_address(
        self, device_type: str, device_id: int, element_type: ElementType, shape: Sequence[int], address: int
    ) -> Array | Tensor:
        dtype, extents = dtype_of(element_type), tuple(map(operator.index, shape))
        if dtype.hasobject or min(extents, default=0) < 0 or (not address and 0 not in extents):
            raise InvalidArgumentError(f"there can be no {dtype}{list(extents)} at the address {address:#x}")
        size = math.prod(extents) * dtype.itemsize
        if size == 0:
            return np.empty(extents, dtype)
        name = device_for(device_type, device_id)
        if name is None:
            return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(extents)
        device = self._session._device
        if not (kind_of(device_type) == CARD and _providers.is_card(device.name)):
            device = as_device(name, device.runtime)
        return Tensor(_native.on_card(address, _dtypes.from_numpy(dtype), extents, device._handle, device_id), device)

    def _bind_output(self, name: str, place: Tensor | Array | bool) -> None:
        self._made.pop(name, None)
        if self._outputs.get(name) is not place:
            self._outputs[name], self._plan = place, None

    def _planned(self) -> _OutputPlan:
        if self._plan is not None:
            return self._plan
        session = self._session
        indices = session._indices(self._outputs.keys())
        given = {name: place for name, place in self._outputs.items() if not isinstance(place, bool)}
        buffers = session._buffers(given)
        handles = [buffers[index] for index in indices]
        results = [None if handle is None else OrtValue(Tensor(handle, session._device)) for handle in handles]
        places = zip(indices, self._outputs.items())
        made = [(name, index, place) for index, (name, place) in places if isinstance(place, bool)]
        self._plan = _OutputPlan(buffers, results, made)
        return self._plan

    def _run(self, session: "InferenceSession", run_options: Any) -> None:
        if session is not self._session:
            raise InvalidArgumentError("the binding was made by another session")
        if not self._outputs:
            raise InvalidArgumentError("no output is bound; call bind_output()")
        self._made = {}
        plan = self._planned()
        session._wrap_inputs(self._inputs, self._handles)
        self._inputs = {name: value for name, value in self._inputs.items() if not isinstance(value, Tensor)}
        handles = session._run_on_device(self._handles, plan.buffers, session._limits(run_options))
        self._made = {name: session._as_ort_value(at, handles[at], is_on_host) for name, at, is_on_host in plan.made}
