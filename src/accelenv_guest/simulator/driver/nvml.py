"""NVML's C functions, as pynvml calls them: with pointers for their answers, and returning an error code."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

from accelenv_guest.hooks import around
from accelenv_guest.simulator import frames, uncaught
from accelenv_guest.simulator.driver import gpus
from accelenv_guest.simulator.driver.gpus import Gpu

_SUCCESS, _INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _INSUFFICIENT_SIZE = 0, 2, 3, 6, 7
_MEMORY_CLOCK = 2

# What each function answers, in the order of its pointers. A dictionary fills a structure.
_OF_SYSTEM: dict[str, Callable[[], list[Any]]] = {
    **dict.fromkeys(("Init", "InitWithFlags", "Shutdown"), list),
    "DeviceGetCount": lambda: [len(gpus.all_gpus())],
    "SystemGetDriverVersion": lambda: [gpus.DRIVER_VERSION],
    "SystemGetNVMLVersion": lambda: [f"{gpus.CUDA_VERSION[0]}.{gpus.DRIVER_VERSION}"],
    "SystemGetCudaDriverVersion": lambda: [gpus.CUDA_VERSION[0] * 1000 + gpus.CUDA_VERSION[1] * 10],
}
_OF_DEVICE: dict[str, Callable[[Gpu], list[Any]]] = {
    "Name": lambda gpu: [gpus.NAME],
    "UUID": lambda gpu: [gpu.uuid],
    **dict.fromkeys(("Index", "MinorNumber"), lambda gpu: [gpu.number]),
    "PciInfo": lambda gpu: [{"busId": gpu.bus_id.encode(), "bus": gpu.number}],
    "CudaComputeCapability": lambda gpu: [*gpus.CAPABILITY],
    "MemoryBusWidth": lambda gpu: [gpus.BUS_BITS],
    "MemoryInfo": lambda gpu: [{"total": gpus.MEMORY, "used": (used := gpu.used), "free": gpus.MEMORY - used}],
    "UtilizationRates": lambda gpu: [{"gpu": 0, "memory": 0}],
    "TemperatureV": lambda gpu: [{"temperature": 0}],
    # No kernel runs, so every sensor reads 0. For a mode, 0 means the default or "off".
    **dict.fromkeys(
        """Temperature PowerUsage FanSpeed TotalEnergyConsumption PerformanceState PowerState ComputeMode DisplayActive
        PersistenceMode GraphicsRunningProcesses MPSComputeRunningProcesses""".split(),  # noqa: SIM905
        lambda gpu: [0],
    ),
    "MigMode": lambda gpu: [0, 0],
}


def _write(answers: list[Any], arguments: tuple[Any, ...]) -> int:
    pointed = (getattr(each, "_obj", each if isinstance(each, ctypes.Array) else None) for each in arguments)
    for target, answer in zip([each for each in pointed if each is not None], answers, strict=False):
        if isinstance(answer, dict):
            for field, value in answer.items():
                setattr(target, field, value)
        else:
            target.value = answer.encode() if isinstance(answer, str) else answer
    return _SUCCESS


def _get_handle(wanted: Any, pointer: Any) -> int:
    name = getattr(wanted, "value", wanted)
    gpu = gpus.find(name.decode() if isinstance(name, bytes) else str(name))
    if gpu is None:
        return _INVALID_ARGUMENT if isinstance(name, int) else _NOT_FOUND
    # A handle is a pointer that nobody follows, and that must not be null.
    ctypes.c_void_p.from_buffer(pointer._obj).value = gpu.number + 1
    return _SUCCESS


def _list_processes(gpu: Gpu, count: Any, processes: Any) -> int:
    use = gpu.use_by_process()
    room, count._obj.value = count._obj.value, len(use)
    if room < len(use):
        return _INSUFFICIENT_SIZE
    for position, (pid, held) in enumerate(use.items()):
        processes[position].pid, processes[position].usedGpuMemory = pid, held
    return _SUCCESS


def _call(module: Any, function: str, *arguments: Any) -> int:
    name = re.sub(r"^nvml|_v\d+$", "", function)
    if name in _OF_SYSTEM:
        return _write(_OF_SYSTEM[name](), arguments)
    if name in ("DeviceGetHandleByIndex", "DeviceGetHandleByUUID", "DeviceGetHandleByPciBusId"):
        return _get_handle(*arguments)
    name = name.removeprefix("DeviceGet")
    if name in ("ClockInfo", "MaxClockInfo"):
        is_of_memory = getattr(arguments[1], "value", arguments[1]) == _MEMORY_CLOCK
        return _write([gpus.MEMORY_MEGAHERTZ if is_of_memory else gpus.MEGAHERTZ], arguments)
    if name not in (*_OF_DEVICE, "ComputeRunningProcesses"):
        # Monitors are ready for this error, because real cards lack some answers too.
        error = module.NVMLError(_NOT_SUPPORTED)
        raise error from RuntimeError(uncaught.record_limit(f"NVML's {function}"))
    if not (address := ctypes.cast(arguments[0], ctypes.c_void_p).value):
        return _INVALID_ARGUMENT
    if name == "ComputeRunningProcesses":
        return _list_processes(Gpu(address - 1), *arguments[1:])
    return _write(_OF_DEVICE[name](Gpu(address - 1)), arguments[1:])


def simulate(module: Any) -> None:
    def accelenv_asks() -> bool:
        """Its own commands, such as `doctor`, describe the real machine."""
        callers = (str(frame.f_globals.get("__name__")) for frame in frames.stack())
        return next((name for name in callers if name != module.__name__), "").startswith("accelenv.")

    @around(module, "_LoadNvmlLibrary")
    def _(load: Any) -> None:
        if accelenv_asks():
            load()

    @around(module, "_nvmlGetFunctionPointer")
    def _(find: Any, function: str) -> Any:
        return find(function) if accelenv_asks() else functools.partial(_call, module, function)
