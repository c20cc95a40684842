"""How ONNX Runtime describes hardware and memory, for the two kinds that Upflow has: the host and Ascend cards."""

import enum
from dataclasses import dataclass, field
from typing import Any

from upflow import _environment, _providers

HOST, CARD = "cpu", "cann"


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtDeviceVendorId(enum.IntEnum):
    """PCI's numbers."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


def kind_of(device_type: str) -> str:
    """PyTorch calls a card "npu"."""
    return CARD if device_type.lower() == "npu" else device_type.lower()


def device_for(device_type: str, device_id: int) -> str | None:
    """None for the host. Besides ONNX Runtime's names, any of Upflow's devices will do."""
    card = "auto" if _environment.device() not in ("", "ascend") else f"ascend:{device_id}"
    return {HOST: None, CARD: card}.get(kind_of(device_type), device_type)


@dataclass(frozen=True)
class OrtDevice:
    _kind: str
    _index: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(kind_of(ort_device_name), device_id)

    def device_id(self) -> int:
        return self._index

    def device_type(self) -> int:
        return OrtMemoryInfoDeviceType.CPU if self._kind == HOST else OrtMemoryInfoDeviceType.NPU

    def device_vendor_id(self) -> int:
        return OrtDeviceVendorId.NONE if self._kind == HOST else OrtDeviceVendorId.HUAWEI

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT

    @property
    def device_vendor_id(self) -> int:
        return OrtDevice.make(self.name, self.device_id).device_vendor_id()


class OrtArenaCfg:
    """It tunes ONNX Runtime's allocator, so its settings are only kept."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = max_power_of_two_extend_bytes = -1

    def __init__(self, *settings: Any) -> None:
        order = ("max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk")
        vars(self).update(settings[0] if len(settings) == 1 else zip(order, settings))


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor: str = ""
    vendor_id: int = OrtDeviceVendorId.NONE
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "Upflow"
    ep_metadata: dict[str, str] = field(default_factory=dict, hash=False)
    ep_options: dict[str, str] = field(default_factory=dict, hash=False)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo:
        is_on_card = self.ep_name == _providers.ASCEND and memory_type == OrtDeviceMemoryType.DEFAULT
        return OrtMemoryInfo("Cann" if is_on_card else "Cpu", device_id=self.device.device_id)


def ep_device(provider: str, index: int = 0) -> OrtEpDevice:
    if provider == _providers.CPU:
        return OrtEpDevice(provider, OrtHardwareDevice(OrtHardwareDeviceType.CPU))
    return OrtEpDevice(
        provider, OrtHardwareDevice(OrtHardwareDeviceType.NPU, "Huawei", OrtDeviceVendorId.HUAWEI, index)
    )


def get_ep_devices() -> list[OrtEpDevice]:
    return [ep_device(provider) for provider in _providers.get_available_providers()]


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    op_type: str
    domain: str = ""


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: tuple[OrtEpAssignedNode, ...]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        """One for each kernel, whose `op_type` lists what was fused into it."""
        return list(self._nodes)
