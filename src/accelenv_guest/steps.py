"""Seeing a training's optimizer steps, so that --max-steps can end it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from accelenv_guest.hooks import after_import, around

LIMIT = "ACCELENV_MAX_STEPS"
# Where CallbackList is in Keras 3, and in the releases of Keras 2.
_KERAS_CALLBACKS = (
    "keras.src.callbacks",
    "keras.callbacks",
    "tf_keras.src.callbacks",
    "tensorflow.python.keras.callbacks",
)
_MOST_SECONDS_TO_BE_ENDED = 30

Count = Callable[[], None]


def after_torch_steps(count: Count) -> None:
    """Those of torch's optimizers, and of Keras's on torch."""

    def after_step(*_: Any) -> None:
        caller, steps = sys._getframe(1), 0
        while caller.f_back:  # one optimizer can wrap another, and only the outermost counts
            if caller.f_code is sys._getframe(1).f_code:
                steps += 1
            caller = caller.f_back
        if steps == 1:
            count()

    def step(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        after_step()
        return result

    def in_torch(module: Any) -> None:
        if hasattr(module, "register_optimizer_step_post_hook"):
            module.register_optimizer_step_post_hook(after_step)
            return

        @around(module.Optimizer, "__init__")  # before torch 2.0
        def _(original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
            original(optimizer, *args, **kwargs)
            around(type(optimizer), "step")(step)

    def in_keras(module: Any) -> None:
        if _is_keras_on_torch():
            around(getattr(module, "BaseOptimizer", None), "apply")(step)

    after_import("torch.optim.optimizer", in_torch)
    after_import("keras.src.optimizers.base_optimizer", in_keras)


def _is_keras_on_torch() -> bool:
    config: Any = sys.modules.get("keras.src.backend.config")
    return config is not None and config.backend() == "torch"


def _after_compiled_steps(count: Count) -> None:
    """TensorFlow and JAX run an optimizer's Python only once, to compile it."""
    changed = set()

    def end_batch(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if not _is_keras_on_torch():
            count()

    def in_keras(module: Any) -> None:
        callbacks = getattr(module, "CallbackList", None)
        if callbacks not in changed:
            changed.add(callbacks)
            around(callbacks, "on_train_batch_end")(end_batch)

    def apply_updates(original: Any, *args: Any, **kwargs: Any) -> Any:
        result, jax = original(*args, **kwargs), sys.modules["jax"]
        if hasattr(getattr(jax, "debug", None), "callback"):
            # With a weight as its argument, it is called only once the step has been computed.
            jax.debug.callback(lambda _: count(), jax.tree_util.tree_leaves(result)[:1])
        return result

    for name in _KERAS_CALLBACKS:
        after_import(name, in_keras)
    after_import("optax._src.update", lambda module: around(module, "apply_updates")(apply_updates))


def stop_at_limit() -> None:
    """Make the file that tells `fix` to end the whole command."""
    settings, steps = json.loads(os.environ[LIMIT]), itertools.count(1)

    def count() -> None:
        if next(steps) < settings["steps"]:
            return
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        # Ending at once would let a shell go on to its next command. `fix` removes the file when it has ended that.
        with contextlib.suppress(OSError), open(settings["path"], "w"):
            until = time.monotonic() + _MOST_SECONDS_TO_BE_ENDED
            while os.path.exists(settings["path"]) and time.monotonic() < until:
                time.sleep(0.05)
        os._exit(0)  # no `finally` or exit handler may save a barely trained model over a good checkpoint

    after_torch_steps(count)
    _after_compiled_steps(count)
