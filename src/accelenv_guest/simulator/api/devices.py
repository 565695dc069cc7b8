"""Finding and choosing devices: torch.cuda, torch.xpu, torch.mps and torch.accelerator."""

from __future__ import annotations

import functools
import uuid
from types import SimpleNamespace
from typing import Any

import torch

from accelenv_guest.hooks import around, replace, returning
from accelenv_guest.simulator import frames, machine, mode, places, uncaught
from accelenv_guest.simulator.card import CARD, NamedCard
from accelenv_guest.simulator.driver import gpus
from accelenv_guest.simulator.faults import cannot_simulate
from accelenv_guest.simulator.machine import CPU, HAS_FP64, KIND, TOTAL_MEMORY, process, thread

_NOTHING = returning(None)
# A multiprocessor's threads and KiB of shared memory, from each compute capability on (CCCL's arch_traits.h).
_MULTIPROCESSORS = {
    (5, 0): (2048, 64),
    (5, 2): (2048, 96),
    (6, 0): (2048, 64),
    (6, 1): (2048, 96),
    (7, 5): (1024, 64),
    (8, 0): (2048, 164),
    (8, 6): (1536, 100),
    (9, 0): (2048, 228),
    (12, 0): (1536, 100),
}


def _is_available() -> bool:
    process.driver_opened = True  # on a real GPU, even this question makes the device unusable after a fork
    return machine.device_count() > 0


def _current_device() -> int:
    return places.index_of()


def _set_device(device: Any) -> None:
    if not (isinstance(device, int) and device < 0):
        thread.device_index = places.index_of(device)


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous, thread.device_index = thread.device_index, places.index_of(index)
    return previous


def _synchronize(device: Any = None) -> None:
    places.index_of(device)


def _properties(device: Any = None) -> Any:
    index = places.index_of(device)
    number = gpus.number_of(index)
    shared = {"name": f"Simulated {KIND.upper()} device", "total_memory": TOTAL_MEMORY, "uuid": uuid.UUID(int=number)}
    if KIND == "cuda":
        properties = SimpleNamespace(
            **shared,
            major=8,
            minor=0,
            multi_processor_count=108,
            warp_size=32,
            L2_cache_size=40 << 20,
            max_threads_per_multi_processor=2048,
            regs_per_multiprocessor=65536,
            gcnArchName="simulated",
            shared_memory_per_block=48 << 10,
            shared_memory_per_block_optin=163 << 10,
            shared_memory_per_multiprocessor=164 << 10,
            max_threads_per_block=1024,
            is_integrated=0,
            is_multi_gpu_board=0,
            clock_rate=gpus.MEGAHERTZ * 1000,
            memory_clock_rate=gpus.MEMORY_MEGAHERTZ * 1000,
            memory_bus_width=gpus.BUS_BITS,
            pci_bus_id=number,
            pci_device_id=0,
            pci_domain_id=0,
        )
        if CARD is not None:
            vars(properties).update(_properties_of(CARD))
        return properties
    return SimpleNamespace(
        **shared,
        has_fp64=HAS_FP64,
        has_fp16=True,
        has_atomic64=True,
        has_bfloat16_conversions=True,
        platform_name="simulated",
        vendor="simulated",
        type="gpu",
        driver_version="0",
        version="0",
        max_compute_units=512,
        gpu_eu_count=512,
        gpu_subslice_count=32,
        max_work_group_size=1024,
        max_num_sub_groups=64,
        sub_group_sizes=[16, 32],
        device_id=0,
        architecture=0,
        has_subgroup_matrix_multiply_accumulate=True,
        has_subgroup_matrix_multiply_accumulate_tensor_float32=False,
        has_subgroup_2d_block_io=False,
    )


def _properties_of(card: NamedCard) -> dict[str, Any]:
    threads, shared_memory = _MULTIPROCESSORS[max(each for each in _MULTIPROCESSORS if each <= card.capability)]
    if card.capability >= (8, 0):
        for_one_block = shared_memory - 1  # CUDA keeps 1 KiB for itself
    elif card.capability >= (7, 0):
        for_one_block = shared_memory
    else:
        for_one_block = 48
    return {
        "name": card.name,
        "gcnArchName": card.name,
        "major": card.capability[0],
        "minor": card.capability[1],
        "multi_processor_count": card.multiprocessors,
        "L2_cache_size": card.l2_cache,
        "max_threads_per_multi_processor": threads,
        "shared_memory_per_block_optin": for_one_block << 10,
        "shared_memory_per_multiprocessor": shared_memory << 10,
    }


def install() -> None:
    for other in {"cuda", "xpu", "mps"} - {KIND}:  # hide any real accelerator of another kind
        replace(getattr(torch, other), is_available=returning(False), device_count=returning(0))
        replace(getattr(torch, other), _lazy_init=functools.partial(places.refuse_absent, other, repairable=False))
    replace(torch.backends.mps, is_available=returning(KIND == "mps"), is_built=returning(KIND == "mps"))
    replace(torch.backends.cuda, is_built=returning(KIND == "cuda"))
    replace(
        getattr(torch, KIND),
        *(getattr(getattr(torch, KIND), name, None) for name in ("random", "memory")),
        machine.ACCELERATOR_MODULE,
        is_available=_is_available,
        device_count=machine.device_count,
        init=places.initialise,
        _lazy_init=places.initialise,
        is_initialized=lambda: process.initialised and not process.in_bad_fork,
        _is_in_bad_fork=lambda: process.in_bad_fork,
        current_device=_current_device,
        current_device_index=_current_device,
        current_device_idx=_current_device,
        set_device=_set_device,
        set_device_index=_set_device,
        set_device_idx=_set_device,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_exchange_device,
        synchronize=_synchronize,
        get_device_properties=_properties,
        current_accelerator=lambda check_available=False: (
            None if check_available and not _is_available() else torch.device(KIND)
        ),
    )
    if CARD is None:  # with a card, torch's own function works it out from the properties
        replace(getattr(torch, KIND), is_bf16_supported=returning(True))
    replace(
        torch._C,
        # When the mode is off, the answer is passed on to C++, which knows only real devices.
        _get_accelerator=lambda *check: torch.device(KIND) if mode.is_active() else CPU,
        _accelerator_exchangeDevice=_exchange_device,
        _accelerator_maybeExchangeDevice=_exchange_device,
    )
    {"cuda": _install_cuda, "xpu": _install_xpu, "mps": _install_mps}[KIND]()

    # The profiler records the CPU alone: there are no kernels to time.
    @around(torch.autograd.profiler.profile, "__init__")
    def _(start: Any, *args: Any, **options: Any) -> None:
        options.pop("use_cuda", None)
        start(*args, **{**options, "use_cpu": True, "use_device": None})


def _install_cuda() -> None:
    torch.version.cuda = torch.version.cuda or "12.8"
    replace(torch.backends.cudnn, is_available=returning(True), version=returning(91000))
    replace(
        torch.cuda,
        get_arch_list=lambda: ["sm_80"],
        can_device_access_peer=returning(True),
        is_current_stream_capturing=returning(False),
        current_blas_handle=lambda: cannot_simulate("a call into cuBLAS"),
        get_sync_debug_mode=returning(0),
        set_sync_debug_mode=_NOTHING,
        _sleep=_NOTHING,
        _device_count_nvml=machine.device_count,
        cudart=returning(SimpleNamespace(cudaProfilerStart=returning(0), cudaProfilerStop=returning(0))),
        **dict.fromkeys(("utilization", "memory_usage", "temperature", "power_draw"), returning(0)),
        clock_rate=returning(gpus.MEGAHERTZ),
    )
    replace(
        torch.cuda.nvtx, **dict.fromkeys(("range_push", "range_pop", "range_start", "range_end", "mark"), returning(0))
    )
    replace(torch.cuda.profiler, start=_NOTHING, stop=_NOTHING)
    replace(torch.cuda.nccl, is_available=returning(False), version=returning((2, 27, 0)))
    torch._C._cuda_clearCublasWorkspaces = _NOTHING
    # Libraries take this function at import, and call it to launch a kernel of their own.
    torch._C._cuda_getCurrentRawStream = lambda index: cannot_simulate(
        uncaught.own_kernel(frames.library_of(frames.stack()))
    )


def _install_xpu() -> None:
    replace(torch.xpu, get_device_capability=lambda device=None: dict(vars(_properties(device))))
    replace(torch.xpu, is_current_stream_capturing=returning(False))


def _install_mps() -> None:
    newer = ("is_macos_or_newer", "is_macos13_or_newer")
    replace(torch.backends.mps, **dict.fromkeys(newer, returning(True)), get_name=returning("Simulated MPS device"))
    replace(torch.mps.profiler, start=_NOTHING, stop=_NOTHING)
