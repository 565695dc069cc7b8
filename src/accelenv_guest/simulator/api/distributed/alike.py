"""Under --shapes-only, the first rank runs alone. The others are taken to hold and send just what it does."""

from __future__ import annotations

import datetime
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from accelenv_guest.hooks import after_import, around
from accelenv_guest.simulator import journal
from accelenv_guest.simulator.api.distributed import refusals, staging, transfers
from accelenv_guest.simulator.api.distributed.collectives import Collective
from accelenv_guest.simulator.api.distributed.group import DeviceGroup
from accelenv_guest.simulator.faults import cannot_simulate
from accelenv_guest.simulator.machine import Place
from accelenv_guest.simulator.shapes import values
from accelenv_guest.simulator.tags import storage_of

_Gloo = dist.ProcessGroupGloo


class _LoneGloo(_Gloo):  # type: ignore[misc, valid-type]
    """torch wants a backend in every group. This one waits for nobody."""

    def __init__(self, store: Any, rank: int, size: int, timeout: Any = None, **options: Any) -> None:
        super().__init__(dist.HashStore(), 0, 1, timeout or datetime.timedelta(minutes=30))


class _Echo(Collective):
    """A collective in which every rank gives what this one does."""

    def all_reduce(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            self._combine(tensor, tensor)

    reduce = all_reduce

    def reduce_scatter(self, outputs: list[Any], parts: list[Any]) -> None:
        self._combine(outputs[0], parts[self.communicator.rank])

    def broadcast(self, tensors: list[Any]) -> None:
        if not self._is_root and any(each.dtype is torch.uint8 for each in tensors):
            _refuse_unlike("an object that another rank sends")

    def all_gather(self, outputs: list[Any], inputs: list[Any]) -> None:
        for output in outputs:
            _echo(output, inputs[0])

    gather = all_gather

    def all_gather_flat(self, outputs: list[Any], inputs: list[Any]) -> None:
        for whole, part in zip(outputs, inputs, strict=False):
            refusals.require_parts(whole, part, self.communicator.size, "output", "input")
            _echo(whole, part, times=self.communicator.size)

    gather_flat = all_gather_flat

    def scatter(self, outputs: list[Any], inputs: list[Any]) -> None:
        if not self._is_root:
            _refuse_unlike("what another rank scatters")
        _echo(outputs[0], inputs[self.communicator.rank])

    def all_to_all(self, outputs: list[Any], inputs: list[Any]) -> None:
        self.all_gather(outputs, [inputs[self.communicator.rank]])

    def all_to_all_flat(self, outputs: list[Any], inputs: list[Any]) -> None:
        output_rows, input_rows = self.splits or ([], [])
        self.all_to_all(self._rows(outputs[0], output_rows), self._rows(inputs[0], input_rows))

    def _combine(self, output: Any, own: Any) -> None:
        name = next(name for name, op in dist.ReduceOp.RedOpType.__members__.items() if self.reduction == op)
        if self.place is not None:
            refusals.require_reduction(name, own.dtype)
        if name == "SUM" and own.dtype is not torch.bool and own.element_size() > 1 and not values.is_hollow(own):
            _echo(output, own, factor=self.communicator.size)
        else:
            _echo(output, own)


def _echo(output: Any, own: Any, times: int = 1, factor: int = 1) -> None:
    """Sizes and counts are likely to be the same on every rank. Other numbers aren't, so they count as invented."""
    storage = storage_of(output)
    is_known = not (values.is_hollow(own) or storage._hollow) and output.numel() == own.numel() * times
    if is_known:
        staging.write(output, own.reshape(-1).repeat(times) * factor if factor > 1 else own.reshape(-1).repeat(times))
    elif not storage._hollow and storage.nbytes() <= values.SMALL_BYTES:
        staging.write(output, torch.ones_like(output, memory_format=torch.contiguous_format))
    if not is_known or values.is_invented(own) or own.is_floating_point():
        values.mark_invented(storage, hollow=not is_known and storage.nbytes() > values.SMALL_BYTES)


def _refuse_unlike(what: str) -> None:
    cannot_simulate(f"{what} under --shapes-only, which runs only the first rank and takes the others to be like it")


class LoneGroup(DeviceGroup):
    collective = _Echo

    def __init__(self, store: Any, rank: int, size: int, *options: Any) -> None:
        super().__init__(store, rank, size, *options)
        self._seat = rank, size

    def _register_backend(self, device: Any, kind: Any, gloo: Any) -> None:
        """Newer versions take a group's rank and size from its backend."""
        self._host._register_backend(device, kind, gloo)
        fake = torch._C._distributed_c10d.FakeProcessGroup
        dist.ProcessGroup._register_backend(self, device, kind, getattr(fake, "_create_internal", fake)(*self._seat))

    def _set_sequence_number_for_group(self) -> None:
        pass

    def connect(self, timeout: Any, bound: Place, serves_cpu: bool) -> None:
        if (self.rank(), self.size()) != self._seat:
            cannot_simulate("several ranks under --shapes-only with this version of torch")
        self._serves_cpu = serves_cpu
        gloo = self._get_backend(None)
        self.communicator = SimpleNamespace(rank=self.rank(), size=self.size(), bound=bound, gloo=gloo)  # type: ignore[assignment]

    def barrier(self, opts: Any = None, **ignored: Any) -> Any:
        return transfers.finished([])

    def _route(self, tensors: list[Any], depth: int = 3) -> tuple[bool, Place, Any]:
        return False, *super()._route(tensors, depth + 1)[1:]

    def _transfer(self, name: str, *details: Any) -> Any:
        _refuse_unlike(f"{name} between two ranks, as in a pipeline,")

    def send(self, *args: Any, **kwargs: Any) -> Any:
        self._transfer("send")

    def recv(self, *args: Any, **kwargs: Any) -> Any:
        self._transfer("recv")

    recv_anysource = recv


def _meet_nobody(meet: Any, url: str, rank: int = -1, world_size: int = -1, **options: Any) -> Iterator[Any]:
    query = dict(parse_qsl(urlparse(url).query))
    given = {"rank": rank, "world_size": world_size}
    found = [query.get(name, os.environ.get(name.upper())) if value == -1 else value for name, value in given.items()]
    if None in found:
        return meet(url, rank, world_size, **options)  # type: ignore[no-any-return]  # it says what is missing
    rank, world_size = (int(each or 0) for each in found)
    if rank and not journal.is_main_process():  # it was started by `spawn`, which gives no sign of the rank before
        sys.stdout.flush()
        os._exit(0)
    journal.record(event="alone", ranks=world_size)
    return iter([(dist.HashStore(), rank, world_size)])


def _skip_saving(module: Any) -> None:
    """A distributed checkpoint is planned by all ranks together, from shards that differ."""

    @around(module, "_save_state_dict")
    def _(save: Any, *args: Any, **kwargs: Any) -> Any:
        writer = kwargs.get("storage_writer") or args[1]
        journal.record(event="withheld", path=os.path.abspath(getattr(writer, "path", "a distributed checkpoint")))
        return module.Metadata({})


def install() -> None:
    around(c10d, "rendezvous")(_meet_nobody)
    c10d.ProcessGroupGloo = _LoneGloo
    around(c10d, "monitored_barrier")(lambda wait, *args, **kwargs: None)
    dist.monitored_barrier = c10d.monitored_barrier
    after_import("torch.distributed.checkpoint.state_dict_saver", _skip_saving)
