"""Making process groups. Where the program asks for NCCL or XCCL, torch builds a DeviceGroup on Gloo."""

from __future__ import annotations

import inspect
import threading
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from accelenv_guest.hooks import around, replace, returning
from accelenv_guest.simulator import mode, places
from accelenv_guest.simulator.api.distributed import alike, operands, transfers
from accelenv_guest.simulator.api.distributed.group import DeviceGroup
from accelenv_guest.simulator.api.distributed.refusals import BACKEND
from accelenv_guest.simulator.machine import CPU, KIND, SETTINGS, Place

_GROUPS_INHERIT_THE_DEVICE = "device_id" in inspect.signature(c10d.new_group).parameters


class _MissingNccl:
    """Stands in for the class that a CPU build lacks. Programs take their options for a group from it."""

    class Options(SimpleNamespace):
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            super().__init__(is_high_priority_stream=is_high_priority_stream, config=SimpleNamespace(), _timeout=None)


def _backends_of(asked: str) -> dict[str, str]:
    """Map each type of device to the backend that would serve it."""
    if ":" in asked:
        return dict(pair.partition(":")[::2] for pair in asked.split(","))
    if asked == "undefined" and BACKEND:
        # Older versions add Gloo for the CPU, and newer ones serve the accelerator alone.
        with_cpu = "cpu" in c10d.BackendConfig(dist.Backend(asked)).get_device_backend_map()
        return {"cpu": "gloo", KIND: BACKEND} if with_cpu else {KIND: BACKEND}
    return {KIND: asked}


def _bound_place(device_id: Any) -> Place:
    if device_id is not None:
        if device_id.type not in ("cpu", KIND):
            places.resolve(device_id)  # it refuses a device that this machine lacks
        if device_id.type == KIND and device_id.index is None:
            raise ValueError("init_process_group device_id parameter must be a device with an index")
        return operands.named_device(device_id.index) if device_id.type == KIND else None
    world = dist.group.WORLD
    return world.communicator.bound if _GROUPS_INHERIT_THE_DEVICE and isinstance(world, DeviceGroup) else None


def _make_group(make: Any, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(make).bind(*args, **kwargs).arguments
    asked = given["backend"]
    backends = _backends_of(str(asked).lower())
    # The real group is bound to no device, or torch would ask the driver to connect and split it.
    bound = _bound_place(given.pop("device_id", None))
    if SETTINGS.shapes_only and backends.get(KIND, "gloo") in ("gloo", "undefined"):
        backends = {"cpu": "gloo", KIND: "gloo"}
    elif BACKEND is None or not backends.get(KIND, "").startswith(BACKEND):
        with mode.suspended():
            return make(**given)
    for name in ("pg_options", "backend_options"):
        given.pop(name, None)
    c10d.ProcessGroup = alike.LoneGroup if SETTINGS.shapes_only else DeviceGroup
    try:
        with mode.suspended():
            group, store = make(**{**given, "backend": dist.Backend("gloo")})
    finally:
        c10d.ProcessGroup = dist.ProcessGroup
    if isinstance(group, DeviceGroup) and not hasattr(group, "communicator"):
        c10d._world.pg_map[group] = (asked, store)
        c10d._world.pg_backend_config[group] = ",".join(map(":".join, backends.items()))
        group.connect(given["timeout"], bound, serves_cpu="cpu" in backends)
    return group, store


def _split_group(
    split: Any, parent_pg: Any = None, split_ranks: Any = None, timeout: Any = None, *args: Any, **options: Any
) -> Any:
    parent = parent_pg or dist.group.WORLD
    if not (isinstance(parent, DeviceGroup) and split_ranks and parent.communicator.bound):
        return split(parent_pg, split_ranks, timeout, *args, **options)
    members, backend = dist.get_process_group_ranks(parent), dist.get_backend(parent)
    alone = len(members) < dist.get_world_size()  # the ranks outside the parent make no call
    groups = [
        dist.new_group([members[rank] for rank in ranks], timeout, backend, use_local_synchronization=alone)
        for ranks in split_ranks
    ]
    return next((group for group in groups if isinstance(group, DeviceGroup)), None)


def install() -> None:
    replace(dist, c10d, is_nccl_available=returning(KIND == "cuda"), is_xccl_available=returning(KIND == "xpu"))
    c10d.default_pg_nccl_timeout = c10d.default_pg_timeout  # Gloo's is longer, and so is a step on the CPU
    if KIND == "cuda" and not hasattr(c10d, "ProcessGroupNCCL"):
        dist.ProcessGroupNCCL = c10d.ProcessGroupNCCL = _MissingNccl
        c10d.ProcessGroupCudaP2P = _MissingNccl  # torch 2.4 looks for it wherever there is NCCL
    if SETTINGS.shapes_only:
        alike.install()
    around(c10d, "_new_process_group_helper")(_make_group)
    threading._register_atexit(transfers.finish_sending)  # type: ignore[attr-defined]  # atexit skips a forked rank
    for owner in (dist, c10d):
        around(owner, "split_group")(_split_group)

        @around(owner, "destroy_process_group")
        def _(destroy: Any, group: Any = None) -> None:
            if group is None:
                transfers.finish_sending()
            destroy(group)

    # Older versions remember the device for objects, but with the mode off only the CPU will do.
    if hasattr(c10d._world, "pg_default_device"):
        around(c10d, "_get_pg_default_device")(lambda choose, group=None: choose(group) if mode.is_active() else CPU)

    # A barrier on Gloo makes a tensor on the device that its options name.
    @around(dist.ProcessGroup, "barrier")
    def _(wait: Any, group: Any, *args: Any, **kwargs: Any) -> Any:
        for options in (*args, *kwargs.values()):
            if isinstance(options, torch._C._distributed_c10d.BarrierOptions):
                options.device = CPU
        return wait(group, *args, **kwargs)
