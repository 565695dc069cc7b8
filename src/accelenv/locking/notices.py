"""What the user must be told about a fitted lock."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from accelenv.base import messages
from accelenv.knowledge import torch_builds
from accelenv.knowledge.cuda import Cuda
from accelenv.locking import frameworks
from accelenv.locking.attempt import Fit
from accelenv.model.lock import Lock


def warnings(fit: Fit, lock: Lock) -> Iterator[str]:
    target, versions = lock.target, lock.headline_versions
    if cuda := target.cuda:
        for name in set(target.backends) - set(target.on_device):
            if name in fit.task.base.target.on_device and f"{name}-cpu" not in fit.direct:
                yield (
                    f"In {target.name}, {name} {versions.get(name, '')} RUNS ONLY ON THE CPU: "
                    f"no CUDA libraries for it fit beside the other packages.\n{fit.why_not_on_gpu}".strip()
                )
        if cuda.torch and _is_narrower_than_usual(cuda, fit):
            yield _about_gpus(cuda)
    if fit.resolver.forced_builds & set(lock.distributions):
        names = ", ".join(sorted(fit.resolver.forced_builds & set(lock.distributions)))
        yield f"No Python has wheels for all the pins, so on {lock.platform.name} these are compiled: {names}."
    if not fit.plan.whole_set and frameworks.wants_whole_set(fit.task):
        yield f"The frameworks of {target.name} don't fit beside the project's packages, so only those it needs are in."


def notes(fit: Fit, lock: Lock) -> Iterator[str]:
    if built := [wheel.name for wheel in lock.wheels if wheel.build not in ("", "none")]:
        yield f"built from source when they are installed: {messages.some_of(built, 12)}"
    target = lock.target
    if target.cuda and target.cuda.torch and not _is_narrower_than_usual(target.cuda, fit):
        yield _about_gpus(target.cuda)
    yield from (gap.problem for gap in lock.gaps)
    early = [wheel.pin for wheel in lock.wheels if wheel.is_from_index and Version(wheel.version).is_prerelease]
    if early:
        yield f"pre-releases, where nothing else meets the requirements: {messages.some_of(early)}"


def _is_narrower_than_usual(cuda: Cuda, fit: Fit) -> bool:
    usual = fit.task.base.target.cuda
    return bool(usual and set(torch_builds.families_left_out(cuda)) - set(torch_builds.families_left_out(usual)))


def _about_gpus(cuda: Cuda) -> str:
    left_out = messages.either(torch_builds.families_left_out(cuda) or ["GPUs that came after it"])
    return (
        f"torch {cuda.torch} is built for CUDA {cuda.major}, needs driver {cuda.oldest_driver}, "
        f"and can't drive {left_out}. `accelenv lock --torch VERSION` takes another."
    )
