"""What DTensor and FSDP need beyond collectives: the places where their code hands a device to C++."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from accelenv_guest.hooks import after_import, around, replace, returning
from accelenv_guest.simulator import mode, places
from accelenv_guest.simulator.calls import Arguments, Keywords, compute
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.tags import mark, place_of

# Where C++ enters DTensor's Python code: the first up to torch 2.9, and the others since.
_DISPATCHER_ENTRIES = """dispatch _propagate_op_sharding_dispatch_slow_path _dispatch_get_local_results_slow_path
    _dispatch_fast_path_python_tail"""


def _unsimulated(call: Any, *args: Any, **kwargs: Any) -> Any:
    if not mode.is_active():
        return call(*args, **kwargs)
    with mode.suspended():
        return call(*args, **kwargs)


def _unwatched(call: Any, *args: Any, **kwargs: Any) -> Any:
    with _disable_current_modes():
        return _unsimulated(call, *args, **kwargs)


def _make_wrapper(make: Any, *args: Any, **options: Any) -> Any:
    """A wrapper's place is that of the tensors inside it, so the wrapper itself stays on the CPU."""
    if options.get("device") is not None and torch.device(options["device"]).type == KIND:
        options["device"] = CPU
    with torch._C.DisableTorchFunction():
        return make(*args, **options)


@mode.handles("fsdp::all_gather_copy_in")
def _copy_in(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Up to torch 2.7, this operator allocates its result on a device that is among its arguments."""
    real = tuple(places.resolve(each)[1] if isinstance(each, torch.device) else each for each in args)
    return compute(func, real, kwargs)


@mode.handles("split_with_sizes_copy", "fsdp::split_with_sizes_copy")
def _copy_out(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """FSDP refills weights that autograd has saved. CUDA's kernel leaves their versions alone; the CPU's doesn't."""
    if kwargs.get("out") and place_of(kwargs["out"][0]) is not CPU:
        kwargs = {**kwargs, "out": [each if each.is_inference() else each.data for each in kwargs["out"]]}
    return compute(func, args, kwargs)


@mode.handles("_dtensor::shard_dim_alltoall")
def _move_shards(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Older versions make this exchange in a way that passes by a group written in Python, and reaches Gloo."""
    try:
        return compute(func, args, kwargs)
    except RuntimeError as error:
        if "does not support alltoall" not in str(error):
            raise
    tensor, gather_dim, shard_dim, name = args
    group = torch.distributed.distributed_c10d._resolve_process_group(name)
    sent = list(tensor.chunk(group.size(), shard_dim))
    received = [tensor.new_empty(sent[group.rank()].shape) for _ in sent]
    group.alltoall(received, sent)
    return mark(torch.cat(received, gather_dim), place_of(tensor))


@contextlib.contextmanager
def _draw_locally(tracker: Any, spec: Any, generator: Any = None) -> Iterator[None]:
    """Let each rank draw its shard from its own sequence, as on a mesh of CPUs."""
    if generator is None:
        yield
        return
    default = torch.default_generator.get_state()
    torch.default_generator.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(default)


def _replace_random_trackers(module: Any) -> None:
    """DTensor moves an offset within the GPU's random state, and the CPU's state has no such thing."""

    def start(tracker: Any, *args: Any, **kwargs: Any) -> None:
        tracker.distribute_region_enabled = True

    by_offset, by_rank = (getattr(module, f"{name}RNGTracker", None) for name in ("OffsetBased", "TensorParallel"))
    for tracker in filter(None, (by_offset, by_rank)):
        tracker.__init__, tracker._distribute_region = start, _draw_locally
    replace(by_offset, _manual_seed=lambda tracker, seed: torch.manual_seed(seed))
    replace(by_rank, _manual_seed=returning(None))
    around(module, "is_rng_supported_mesh")(lambda ask, mesh: mesh._device_type == KIND or ask(mesh))


def _hide_propagation(module: Any) -> None:
    """DTensor works out a result's shape on fake tensors, which would ask the real driver."""
    for name in ("_propagate_tensor_meta", "_propagate_tensor_meta_non_cached"):
        if name in vars(getattr(module, "ShardingPropagator", object)):
            around(module.ShardingPropagator, name)(_unwatched)


def _hide_dispatch(module: Any) -> None:
    """Run a DTensor's operators with the mode off in a backward pass too, as they are everywhere else.

    Autograd passes them the real device, which the mode would take for a request to move to the CPU.
    """
    for name in _DISPATCHER_ENTRIES.split():
        around(getattr(module, "OpDispatcher", None), name)(_unsimulated)


def _hide_pending_results(module: Any) -> None:
    """Do the same for the wrapper that a functional collective returns."""
    wrapper = module.AsyncCollectiveTensor
    wrapper.__torch_dispatch__ = classmethod(functools.partial(_unsimulated, wrapper.__torch_dispatch__.__func__))


def _show_real_type(module: Any) -> None:
    """Inside an operator the mode is off, and a mesh then says that it is on the CPU, as its tensors do."""

    def read(mesh: Any) -> Any:
        kind = vars(mesh)["_device_type"]
        return "cpu" if kind == KIND and not mode.is_active() else kind

    def write(mesh: Any, kind: str) -> None:
        vars(mesh)["_device_type"] = kind

    module.DeviceMesh.device_type = property(read, write)


def _simulate_inside_sharded_tensors(module: Any) -> None:
    """FSDP1's ShardedTensor answers each call by calls on its shards, which are where the devices are."""
    answer = module.ShardedTensor.__torch_function__.__func__

    def answer_with_mode(*args: Any, **kwargs: Any) -> Any:
        with mode.switched_on():
            return answer(*args, **kwargs)

    module.ShardedTensor.__torch_function__ = classmethod(answer_with_mode)


def install() -> None:
    after_import("torch.distributed._shard.sharded_tensor.api", _simulate_inside_sharded_tensors)
    around(torch.Tensor, "_make_wrapper_subclass")(_make_wrapper)
    torch.Tensor._make_wrapper_subclass = staticmethod(torch.Tensor._make_wrapper_subclass)
    after_import("torch.distributed.device_mesh", _show_real_type)
    for name in ("_tensor.random", "tensor._random"):  # the package was renamed in torch 2.5
        after_import(f"torch.distributed.{name}", _replace_random_trackers)
    for name in ("_tensor.sharding_prop", "_tensor._sharding_prop", "tensor._sharding_prop"):
        after_import(f"torch.distributed.{name}", _hide_propagation)
    after_import("torch.distributed._functional_collectives", _hide_pending_results)
    for package in ("_tensor", "tensor"):
        after_import(f"torch.distributed.{package}._dispatch", _hide_dispatch)
        logger = logging.getLogger(f"torch.distributed.{package}._collective_utils")
        logger.addFilter(lambda record: "CPU process group does not support" not in record.getMessage())
