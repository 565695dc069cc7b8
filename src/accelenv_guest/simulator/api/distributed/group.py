"""The process group that stands in for NCCL or XCCL. Every collective reaches it, from Python and from C++."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from accelenv_guest.simulator import mode
from accelenv_guest.simulator.api.distributed import operands, refusals, staging, transfers
from accelenv_guest.simulator.api.distributed.collectives import Collective
from accelenv_guest.simulator.api.distributed.communicator import Communicator
from accelenv_guest.simulator.machine import CPU, KIND, Place
from accelenv_guest.simulator.tags import tensors_in

_Real = dist.ProcessGroup


class _Method(NamedTuple):
    collective: str  # the method of Collective
    names: str  # those of ProcessGroup, in all versions of torch
    checked: tuple[int, ...]  # which arguments must be dense and on the device. NCCL copies the others
    contiguous: tuple[int, ...] = ()


_METHODS = (
    _Method("all_reduce", "allreduce", (0,), (0,)),
    _Method("all_reduce", "allreduce_coalesced", (0,)),
    _Method("reduce", "reduce", (0,), (0,)),
    _Method("broadcast", "broadcast", (0,), (0,)),
    _Method("all_gather", "allgather", (1,), (1,)),
    _Method("all_gather_flat", "_allgather_base all_gather_single", (0, 1), (0, 1)),
    _Method("all_gather_flat", "allgather_into_tensor_coalesced all_gather_single_coalesced", (0, 1)),
    _Method("reduce_scatter", "reduce_scatter", (0,), (0,)),
    _Method("reduce_scatter_flat", "_reduce_scatter_base reduce_scatter_single", (0, 1)),
    _Method("reduce_scatter_flat", "reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced", (0, 1)),
    _Method("gather", "gather", (0, 1)),
    _Method("gather_flat", "gather_single gather_into_tensor", (1,)),
    _Method("scatter", "scatter", (0, 1)),
    _Method("all_to_all", "alltoall", (0, 1)),
    _Method("all_to_all_flat", "alltoall_base all_to_all_single", (0, 1)),
)


class DeviceGroup(dist.ProcessGroup):
    """torch builds it as it would a Gloo group. If it serves the CPU too, the device gets a second Gloo.

    That is because a checkpoint's thread may use one while training uses the other.
    """

    collective = Collective

    def __init__(self, store: Any, rank: int, size: int, *options: Any) -> None:
        super().__init__(rank, size)
        self._store, self._host = store, _Real(store, rank, size, *options)
        self._serves_cpu = True
        self._batch: transfers.Batch | None = None

    def _register_backend(self, *args: Any) -> None:
        super()._register_backend(*args)
        self._host._register_backend(*args)

    def connect(self, timeout: Any, bound: Place, serves_cpu: bool) -> None:
        self._serves_cpu = serves_cpu
        gloo = self._get_backend(CPU)
        if serves_cpu:
            gloo = dist.ProcessGroupGloo(dist.PrefixStore("simulated/", self._store), self.rank(), self.size(), timeout)
        self.communicator = Communicator(gloo, bound)
        self._mail = transfers.Mail(self.communicator)
        if bound is not None:  # NCCL then connects at once
            self._meet("init_process_group", bound)

    def _meet(self, kind: str, place: Place) -> None:
        with staging.unobserved():
            self.communicator.agree(kind, place, None, [0] * self.size(), [0] * self.size())

    def getBackendName(self) -> str:  # C++ calls it by this name
        return str(refusals.BACKEND)

    def get_group_store(self) -> Any:
        return self._store

    @property
    def _device_types(self) -> list[Any]:
        device = torch.device(KIND) if mode.is_active() else CPU  # as a tensor's, it is the real one with the mode off
        return [CPU, device] if self._serves_cpu else [device]

    def _get_backend(self, device: Any) -> Any:
        return self._host._get_backend(CPU)

    def _has_hooks(self) -> bool:
        return False

    def _get_sequence_number_for_group(self) -> int:
        return int(self.communicator.gloo._get_sequence_number_for_group())

    def barrier(self, opts: Any = None, **ignored: Any) -> Any:
        # Without `device_ids`, NCCL takes a device that the group has used, or guesses one from the rank.
        named = getattr(opts, "device_ids", None)
        if self._serves_cpu and not named:
            return self._host.barrier(*([opts] if opts else []))
        self._meet("barrier", operands.named_device(named[0]) if named else None)
        return transfers.finished([])

    def send(self, tensors: list[Any], dstRank: int, tag: int = 0) -> Any:
        return self._transfer("send", self._mail.send, tensors, dstRank, tag)

    def recv(self, tensors: list[Any], srcRank: int, tag: int = 0) -> Any:
        return self._transfer("recv", self._mail.receive, tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[Any], tag: int = 0) -> Any:
        self._require_host(tensors, "recvAnysource", "Name the sender with `src=`.")
        return self._host.recv_anysource(tensors, tag)

    def allgather_coalesced(self, outputs: Any, inputs: list[Any], *options: Any) -> Any:
        self._require_host(inputs, "allgather_coalesced", "Call `all_gather` for each tensor.")
        return self._host.allgather_coalesced(outputs, inputs, *options)

    def _start_coalescing(self, device: Any) -> None:
        self._batch = transfers.Batch()

    def _end_coalescing(self, device: Any) -> Any:
        batch, self._batch = self._batch, None
        return batch

    start_coalescing, end_coalescing = _start_coalescing, _end_coalescing

    def _require_host(self, tensors: list[Any], name: str, fix: str) -> None:
        if not (self._serves_cpu and operands.locate(tensors, from_program=True)[0] is CPU):
            refusals.missing_collective(name, fix)

    def _route(self, tensors: list[Any], depth: int = 3) -> tuple[bool, Place, Any]:
        """Say whether the CPU's Gloo serves these tensors. If not, also return their device and one that is on it."""
        from_program = operands.are_the_programs(sys._getframe(depth).f_globals.get("__name__", ""))
        place, tensor = operands.locate(tensors, from_program)
        if place is not CPU:
            return False, place, tensor
        if not self._serves_cpu:
            refusals.all_on_cpu(tensor)
        # All ranks must choose alike, and one rank's buffer from C++ may have a tag where another's has none.
        return self._serves_cpu and from_program, None, None

    def _transfer(self, name: str, start: Any, tensors: list[Any], peer: int, tag: int) -> Any:
        tensor = _unwrapped(tensors[0])
        on_host, place, _ = self._route([tensor])
        if on_host:
            return getattr(self._host, name)(tensors, peer, tag)
        self.communicator.require_bound(place, tensor)
        with staging.unobserved():
            work = start(tensor, place, peer)
        if self._batch:
            self._batch.works.append(work)
        return work

    def _collect(self, name: str, method: _Method, args: Any, kwargs: dict[str, Any]) -> Any:
        # The bindings also take a lone tensor for a list, and a reduction or a root for the options.
        values = [*args, *(kwargs[key] for key in sorted(kwargs, key=lambda key: "output" not in key))]
        count = 1 if method.collective in ("all_reduce", "reduce", "broadcast") else 2
        lists, rest = [list(map(_unwrapped, tensors_in(value))) for value in values[:count]], values[count:]
        tensors = [tensor for each in lists for tensor in each]
        if any(map(_has_own_dispatch, tensors)):
            return getattr(self._host, name)(*args, **kwargs)  # a DTensor, for one, gives its own answer
        on_host, place, tensor = self._route(tensors)
        if on_host:
            return getattr(self._host, name)(*args, **kwargs)
        with staging.unobserved():
            if place is not None or not self._serves_cpu:
                _check_arguments(method, lists, on_device=place is not None)
            splits = [list(each) for each in rest if isinstance(each, (list, tuple))]
            call = self.collective(self.communicator, place, tensor, _reduction_in(rest), _root_in(rest), splits)
            getattr(call, method.collective)(*lists)
        return transfers.finished(lists[0])


def _check_arguments(method: _Method, lists: list[list[Any]], on_device: bool) -> None:
    checked = [tensor for index in method.checked for tensor in lists[index]]
    refusals.require_dense_on_device([tensor for tensor in checked if on_device or tensor.is_sparse])
    for index in method.contiguous:
        for tensor in lists[index]:
            refusals.require_contiguous(tensor)


def _unwrapped(tensor: Any) -> Any:
    return tensor.trigger_wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor


def _has_own_dispatch(tensor: Any) -> bool:
    return bool(type(tensor).__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl)


def _reduction_in(options: list[Any]) -> Any:
    found = (getattr(each, "reduceOp", each) for each in options)
    kinds = (dist.ReduceOp, dist.ReduceOp.RedOpType)
    return next((each for each in found if type(each) in kinds), dist.ReduceOp.SUM)


def _root_in(options: list[Any]) -> int:
    found = (getattr(each, "rootRank", each) for each in options)
    return next((each for each in found if isinstance(each, int)), 0)


def _add_method(name: str, method: _Method) -> None:
    def collect(self: DeviceGroup, *args: Any, **kwargs: Any) -> Any:
        return self._collect(name, method, args, kwargs)

    if hasattr(_Real, name):
        setattr(DeviceGroup, name, collect)


for _method in _METHODS:
    for _name in _method.names.split():
        _add_method(_name, _method)
