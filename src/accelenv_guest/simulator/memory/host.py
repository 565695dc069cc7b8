"""Stops a run with values before it exhausts this machine, where the kernel would kill it without a word."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

import torch

from accelenv_guest.hooks import around
from accelenv_guest.simulator.faults import cannot_simulate
from accelenv_guest.simulator.machine import SETTINGS
from accelenv_guest.simulator.memory.ledger import Ledger

_STRIDE = 128 << 20  # memory is looked at whenever it has grown by this much
_SLOW_MODEL_BYTES = 2 << 30
_WITH_TWO_MOMENTS = (torch.optim.Adam, torch.optim.AdamW)


class _Seen:
    parameters = parameters_checked = device_checked = 0


def stop(what: str) -> NoReturn:
    advice = "" if SETTINGS.shapes_only else " (--shapes-only runs without the values of large tensors)"
    cannot_simulate(f"{what} that needs more memory than this machine has{advice}")


def stop_if_full(error: Exception) -> None:
    if "DefaultCPUAllocator" in str(error):
        stop("a call")


def _fields(path: str) -> dict[str, int]:
    return {name: int(number) for name, number in re.findall(r"^(\w+):?\s+(\d+)", Path(path).read_text(), re.MULTILINE)}


def _available() -> float:
    """The bytes that this process can still use. Only Linux says."""
    found = [float("inf")]
    with contextlib.suppress(OSError, KeyError):
        memory = _fields("/proc/meminfo")
        found.append((memory["MemAvailable"] + memory["SwapFree"]) << 10)
    with contextlib.suppress(OSError, KeyError):
        group = Path("/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for folder in (group, *group.parents):  # a container or a job can have a limit of its own
            with contextlib.suppress(OSError, ValueError):
                held = _fields(f"{folder}/memory.stat")
                found.append(int((folder / "memory.max").read_text()) - held["anon"] - held["shmem"])
    return min(found)


def _size(tensor: Any) -> int:
    with torch._C.DisableTorchFunction():
        is_plain = type(tensor) is torch.nn.Parameter and not tensor.is_meta and not tensor.is_sparse
        return int(tensor.numel() * tensor.element_size()) if is_plain else 0


@functools.cache
def _suggest_the_flag() -> None:
    print(
        "accelenv: this is a large model, and its values are computed on the CPU. "
        "To learn only whether it fits, --shapes-only is much faster.",
        file=sys.stderr,
    )


def _new_parameter(create: Any, cls: Any, *args: Any, **kwargs: Any) -> Any:
    parameter = create(cls, *args, **kwargs)
    _Seen.parameters += (size := _size(parameter))
    if _Seen.parameters > _Seen.parameters_checked + _STRIDE:
        _Seen.parameters_checked = _Seen.parameters
        if _available() < size + 2 * _STRIDE:  # it is yet to be filled
            stop("a model")
        if _Seen.parameters > _SLOW_MODEL_BYTES:
            _suggest_the_flag()
    return parameter


def _add_group(add: Any, optimizer: Any, group: Any) -> None:
    add(optimizer, group)
    trained = sum(_size(each) for each in optimizer.param_groups[-1]["params"] if each.requires_grad)
    needed = trained * (3 if isinstance(optimizer, _WITH_TWO_MOMENTS) else 1)  # for gradients and state
    # A device that is too small is the better answer, and the run may reach it first.
    if needed > _STRIDE and (available := _available()) < needed and (SETTINGS.memory or needed) > available:
        stop("training")


def _note_records(note: Any, ledger: Ledger) -> None:
    note(ledger)
    if ledger.live > _Seen.device_checked + _STRIDE:
        _Seen.device_checked = ledger.live
        if _available() < 3 * _STRIDE < ledger.live:
            stop("a step")


def install() -> None:
    if not SETTINGS.shapes_only:
        around(torch.nn.Parameter, "__new__")(_new_parameter)
        torch.nn.Parameter.__new__ = staticmethod(torch.nn.Parameter.__new__)
        around(torch.optim.Optimizer, "add_param_group")(_add_group)
        around(Ledger, "note_records")(_note_records)
