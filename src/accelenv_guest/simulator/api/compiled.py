"""Compiled code. torch.compile runs eagerly, TorchScript runs as one operator, and a GPU's own code can't run."""

from __future__ import annotations

import functools
import importlib
import os
import types
from typing import Any

import torch

from accelenv_guest.hooks import after_import, around, replace
from accelenv_guest.simulator import mode
from accelenv_guest.simulator.calls import compute
from accelenv_guest.simulator.faults import cannot_simulate, record
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.memory import counting
from accelenv_guest.simulator.memory.ledger import UNCOUNTED
from accelenv_guest.simulator.places import resolve
from accelenv_guest.simulator.tags import MIXED, common_place, tensors_in


def _limit(what: str) -> Any:
    """Return a function that stops the program, saying that `what` can't be simulated."""
    return lambda *args, **kwargs: cannot_simulate(what)


def _call_script(call: Any, script: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a TorchScript function as if it were one operator, whose operands are its arguments and its weights."""
    if not mode.is_active():
        return call(script, *args, **kwargs)
    with mode.suspended():
        owner = getattr(script, "owner", None)
        weights = [] if owner is None else _weights_of(owner)
        results = []

        def run(*operands: Any) -> list[Any]:
            results.append(call(script, *args, **kwargs))
            return list(tensors_in(results))

        compute(run, (*tensors_in((args, kwargs)), *weights), {})
        return results[0]


def _weights_of(module: Any) -> list[Any]:
    own = [tensor for _, tensor in (*torch._C.ParameterDict(module).items(), *torch._C.BufferDict(module).items())]
    return own + [tensor for _, child in torch._C.ModuleDict(module).items() for tensor in _weights_of(child)]


def _export(export: Any, model: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    """Export a model with the simulator off, because tracing uses fake tensors that would ask the real driver."""
    if not (mode.is_active() and isinstance(model, torch.nn.Module)):
        return export(model, args, *rest, **options)
    place = common_place((args, *model.parameters()))
    # The inputs and weights are on different devices. An ordinary call shows whether that is a fault.
    if place is MIXED and not options.get("kwargs"):
        with torch.no_grad():
            inputs = args if isinstance(args, tuple) else (args,)
            model(*inputs)
    try:
        with mode.suspended():
            exported = export(model, args, *rest, **options)
    except Exception as error:
        if KIND in str(error).lower():
            cannot_simulate(f"the export of a model that names {KIND} in its forward pass")
        raise
    if place not in (None, CPU, MIXED) and hasattr(exported, "graph_module"):
        for node in exported.graph.nodes:
            if node.kwargs.get("device") == CPU:
                node.update_kwarg("device", place)
        exported.graph_module.recompile()
    return exported


def _run_compiled(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The compiler fuses operators and recomputes their results, so a GPU may never hold what is made in here.

    memory/saved.py counts the part that it must keep.
    """
    _note_uncounted_code()
    with UNCOUNTED, counting.fused(counting.COMPILED):
        return counting.counted(None, run, args, kwargs)


@functools.cache
def _note_uncounted_code() -> None:
    record(event="compiled")


def _limit_extensions(module: Any) -> None:
    @around(module, "_jit_compile")
    def _(build: Any, name: str, sources: Any, *args: Any, **options: Any) -> Any:
        if options.get("with_cuda") or any(str(each).endswith((".cu", ".sycl")) for each in [*sources, sources]):
            cannot_simulate(f"the extension {name!r}, which has GPU kernels of its own")
        return build(name, sources, *args, **options)


def _limit_triton(module: Any) -> None:
    @around(module.KernelInterface, "__getitem__")
    def _(launcher: Any, kernel: Any, grid: Any) -> Any:
        if type(kernel).__name__ == "InterpretedFunction":
            return launcher(kernel, grid)
        return _limit(f"the Triton kernel {getattr(kernel, '__name__', '')}".rstrip())


def install() -> None:
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # else transformers downloads GPU kernels for its layers

    @around(torch, "compile")
    def _(compile_: Any, *args: Any, **options: Any) -> Any:
        if hasattr(torch.compiler, "set_stance"):  # new in torch 2.6
            torch.compiler.set_stance("force_eager")
        else:
            importlib.import_module("torch._dynamo").config.disable = True
        compiled = compile_(*args, **options)
        if isinstance(compiled, torch.nn.Module):
            around(compiled, "forward")(_run_compiled)
        elif isinstance(compiled, types.FunctionType) and (args or options.get("model")):
            return functools.wraps(compiled)(lambda *args, **kwargs: _run_compiled(compiled, *args, **kwargs))
        return compiled

    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        around(kind, "__call__")(_call_script)

    @around(torch.jit, "load")
    def _(load: Any, file: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
        place, real = (CPU, None) if map_location is None else resolve(map_location)
        module = load(file, real, *args, **options)
        return module if place is CPU else module.to(place)

    device = getattr(torch, KIND)
    for name in ("CUDAGraph", "XPUGraph"):
        replace(getattr(device, name, None), __new__=_limit("graph capture"))
    replace(device, graph_pool_handle=_limit("graph capture"), make_graphed_callables=_limit("graph capture"))
    replace(device, **dict.fromkeys(("_compile_kernel", "compile_shader"), _limit("a custom GPU kernel")))
    replace(torch.cuda.jiterator._JittedFunction, __call__=_limit("a custom GPU kernel"))
    after_import("torch.utils.cpp_extension", _limit_extensions)
    after_import("torch.export", lambda module: around(module, "export")(_export))
    after_import("torch.onnx", lambda module: around(module, "export")(_export))
    after_import("triton.runtime.jit", _limit_triton)
