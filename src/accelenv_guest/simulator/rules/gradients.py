"""Gives gradients their place.

Autograd creates them in C++, where the simulator can't see it. So each gradient gets the place of its tensor when it
first reaches Python: through `.grad`, a hook or a custom function.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils.weak import TensorWeakRef

from accelenv_guest.hooks import around
from accelenv_guest.simulator.calls import Arguments, Keywords, place_being_computed
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, Place, process, thread
from accelenv_guest.simulator.memory import trace
from accelenv_guest.simulator.memory.counting import counted_backward
from accelenv_guest.simulator.memory.ledger import GRADIENTS, PARAMETERS, UNCOUNTED
from accelenv_guest.simulator.mode import call_with_mode, handles, is_active, run_inside, switched_on
from accelenv_guest.simulator.rules.operators import BackwardWatcher
from accelenv_guest.simulator.rules.support import verdicts
from accelenv_guest.simulator.tags import common_place, give_role, mark, place_of, tag_of, tensors_in

_BACKWARD_METHOD = torch.Tensor.backward
_ACCUMULATE = torch._C._functions.AccumulateGrad
_CREATE_BESIDE = "Make it beside the tensor, as `torch.ones_like(output)` or `device=output.device` do."


@handles("grad.get", "_grad.get")
def _grad(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    gradient = func(*args)
    return None if gradient is None else mark(gradient, place_of(args[0]))


@handles("grad.set", "_grad.set")
def _set_grad(func: Any, args: Arguments, kwargs: Keywords) -> None:
    tensor, gradient = args
    if isinstance(gradient, torch.Tensor) and (found := place_of(gradient)) is not (place := place_of(tensor)):
        problem = (
            f"attempting to assign a gradient with device type '{found.type}' to a tensor with device type "
            f"'{place.type}'. Please ensure that the gradient and the tensor are on the same device"
        )
        refuse("device-mismatch", RuntimeError(problem), gradient if found is CPU else tensor)
        gradient = mark(gradient.clone(), place)
    func(tensor, gradient)
    if isinstance(gradient, torch.Tensor):
        give_role(gradient, GRADIENTS)


@handles("data.set")
def _set_data(func: Any, args: Arguments, kwargs: Keywords) -> None:
    if args[0].is_leaf:
        mark(args[0].grad, place_of(args[0]))  # the gradient keeps its old place when the data moves
    func(*args)
    if isinstance(args[0], torch.nn.Parameter):
        give_role(args[0], PARAMETERS)


@handles("register_hook", python=True)
def _register_hook(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    hook = args[1] if len(args) > 1 else kwargs["hook"]
    # A leaf can move later, so its place is read when the hook runs. Other tensors can't, and a reference to one would
    # tie it to its own graph.
    place_now = place_of(args[0])
    owner = TensorWeakRef(args[0]) if args[0].is_leaf else None

    @functools.wraps(hook)
    def placed(gradient: Any) -> Any:
        leaf = owner and owner()
        place = place_now if leaf is None else place_of(leaf)
        result = hook(mark(gradient, place))
        if isinstance(result, torch.Tensor) and place_of(result) is not place:
            name = getattr(hook, "__name__", "hook")
            refuse("device-mismatch", RuntimeError(f"hook '{name}' has changed the type of value"), result)
        return result

    return func(args[0], placed)


@handles("backward", "grad", python=True)
def _differentiate(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Hooks and custom functions need the mode, whatever the tensor's class and however deep the passes nest."""
    is_plain = type(args[0]) is torch.Tensor and func is _BACKWARD_METHOD
    if not (is_plain and kwargs.get("gradient") is None and kwargs.get("inputs") is None) or is_active():
        return run_inside(func, args, kwargs)
    # In a plain `loss.backward()` there is nothing to check before the engine starts.
    thread.mode_awaits_backward = True
    try:
        return func(*args, **kwargs)
    finally:
        thread.mode_awaits_backward = False


def _run_engine(run: Any, roots: Any, given: Any, *args: Any, **kwargs: Any) -> Any:
    if thread.mode_awaits_backward:
        thread.mode_awaits_backward = False
        found = [place_of(roots[0])]
        run = functools.partial(call_with_mode, run)
    else:
        found = _places(tuple(roots))
        for index, (place, gradient) in enumerate(zip(found, given, strict=False)):
            if place is not None:
                _require_gradient_at(place, gradient, f"invalid gradient at index {index}")
    outer = device = thread.backward_place
    for place in reversed(found):
        if place is not CPU and place is not None:
            device = place
    thread.backward_place = device
    if device is not None and trace.state.is_on:
        run = functools.partial(counted_backward, run, found)
    try:
        if process.careful and verdicts.backward_is_new and process.initialised:
            refusals = verdicts.refusals
            with BackwardWatcher():
                result = run(roots, given, *args, **kwargs)
            verdicts.backward_is_new = verdicts.refusals != refusals
        else:
            result = run(roots, given, *args, **kwargs)
    finally:
        thread.backward_place = outer
    if result is None:  # the gradients were accumulated, and not returned
        if process.initialised:
            _count_gradients(roots)
        return None
    inputs = args[2] if len(args) > 2 else kwargs.get("inputs", ())
    for gradient, place in zip(result, _places(tuple(inputs or ())), strict=False):
        mark(gradient, place or device or CPU)
    return result


def _count_gradients(roots: Any) -> None:
    """Book the gradients of a finished pass, which take memory whether or not the program ever reads them."""
    with torch._C.DisableTorchFunction():
        leaves = _leaves_behind(roots)
        for number, leaf in enumerate(leaves):
            if (gradient := leaf.grad) is not None and (place := common_place((leaf,))) is not CPU:
                try:
                    mark(gradient, place)
                except RuntimeError:  # out of memory: on a real device, the remaining gradients were never made
                    for other in leaves[number:]:
                        if other.grad is not None and tag_of(other.grad) is None:
                            other.grad = None
                    raise
                give_role(gradient, GRADIENTS)


def _leaves_behind(roots: Any) -> list[Any]:
    nodes = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    seen, leaves = {None}, []
    for node in nodes:  # the list grows as the graph is walked
        if node not in seen:
            seen.add(node)
            if type(node) is _ACCUMULATE:
                leaves.append(node.variable)
            else:
                for following, _ in node.next_functions:
                    nodes.append(following)
    return leaves


def _push_saving_hooks(push: Any, pack: Any, unpack: Any) -> None:
    """Wrap the hooks through which checkpointing and offloading see the tensors that an operator saves.

    They are called while the operator runs. The mode is then off, and new tensors have no tag yet. Some of those exist
    only in the CPU's form of the operator, so none is counted as memory here.
    """

    @functools.wraps(pack)
    def pack_in_place(tensor: Any) -> Any:
        with UNCOUNTED:
            mark(tensor, place_being_computed() or thread.backward_place or CPU)
            with switched_on():
                return pack(tensor)

    @functools.wraps(unpack)
    def unpack_uncounted(packed: Any) -> Any:
        with UNCOUNTED:
            return unpack(packed)

    recomputes = getattr(unpack, "__module__", None) == "torch.utils.checkpoint"  # by running the program's own code
    push(pack_in_place, unpack if recomputes else unpack_uncounted)
    thread.saving_hooks += 1


def _pop_saving_hooks(pop: Any) -> None:
    pop()
    thread.saving_hooks -= 1


def _require_gradient_at(place: Place, gradient: Any, problem: str) -> None:
    if not isinstance(gradient, torch.Tensor) or (tag := tag_of(gradient)) is None:
        return
    with torch._C.DisableTorchFunction():
        if tag.place is not place and gradient.ndim:  # the engine moves a scalar
            error = RuntimeError(f"{problem} - expected device {place} but got {tag.place}")
            refuse("device-mismatch", error, gradient, _CREATE_BESIDE)


def _places(values: Any) -> list[Place]:
    with torch._C.DisableTorchFunction():
        return [place_of(each) if isinstance(each, torch.Tensor) else None for each in _as_tuple(values)]


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


def install() -> None:
    around(torch.autograd, "_engine_run_backward")(_run_engine)
    around(torch._C._autograd, "_push_saved_tensors_default_hooks")(_push_saving_hooks)
    around(torch._C._autograd, "_pop_saved_tensors_default_hooks")(_pop_saving_hooks)
    original = vars(torch.autograd.Function)["apply"]

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original.__get__(None, cls)(*args, **kwargs)
        if not is_active():  # we are inside a registered operator
            mark((args, result), place_being_computed() or CPU)
        with torch._C.DisableTorchFunction():
            for output in tensors_in(_as_tuple(result)):
                if isinstance(output.grad_fn, cls._backward_cls):
                    output.grad_fn._simulated_places = _places(args), _places(result)
                    break
        return result

    torch.autograd.Function.apply = classmethod(apply)

    @around(torch.autograd.function.BackwardCFunction, "apply")
    def _(backward: Any, context: Any, *gradients: Any) -> Any:
        inputs, outputs = getattr(context, "_simulated_places", ((), ()))
        for gradient, place in zip(gradients, outputs, strict=False):
            if place is not None:
                mark(gradient, place)
        result = backward(context, *gradients)
        wanted = zip(_as_tuple(result), inputs, context.needs_input_grad, strict=False)
        for index, (gradient, place, is_needed) in enumerate(wanted):
            if is_needed and place is not None:
                problem = f"Function {type(context).__name__} returned an invalid gradient at index {index}"
                _require_gradient_at(place, gradient, problem)
        return result

    # A module's backward hook often keeps its gradients for later, without touching them.
    @around(torch.nn.modules.module._WrappedHook, "__call__")
    def _(call: Any, hook: Any, *args: Any, **kwargs: Any) -> Any:
        if thread.backward_place is not None:
            mark(args, thread.backward_place)
        return call(hook, *args, **kwargs)
