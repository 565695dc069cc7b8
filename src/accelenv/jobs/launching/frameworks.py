"""Which framework a program trains with. Importing one says little: JAX programs load data with the other two."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from accelenv.model.targets import Target
from accelenv.repository.imports import Usage

_DISTRIBUTES = {
    "torch": "torch.distributed torch.nn.parallel",
    "jax": "jax.distributed jax.pmap jax.sharding jax.shard_map jax.make_mesh",
    "tensorflow": "tensorflow.distribute",
}
_TRAINS = {
    "torch": "torch.nn torch.optim lightning pytorch_lightning accelerate deepspeed transformers.Trainer trl",
    "jax": "jax.grad jax.value_and_grad jax.jit flax optax equinox haiku",
    "tensorflow": "tensorflow.GradientTape tensorflow.keras tensorflow.estimator tf_keras",
}
_COMPUTES = {"torch": "torch torchvision timm transformers", "jax": "jax", "tensorflow": "tensorflow"}
_ONLY_DATA = (
    "torch.utils torchvision.datasets torchvision.transforms tensorflow.data tensorflow.io tensorflow.image "
    "tensorflow.config tensorflow.summary tensorflow.keras.datasets keras.datasets keras.utils"
)
_KERAS = "keras keras_hub keras_nlp keras_cv"


class FrameworkUse(NamedTuple):
    frameworks: list[str]  # several if the program speaks as much for each, and none if nothing is known
    reason: str
    uses_keras: bool = False


def find(levels: Sequence[Usage], target: Target, keras_backend: str, flag: str | None) -> FrameworkUse:
    """`levels` start with the script's own. `keras_backend` is what Keras would run on, and `flag` is --backend."""
    names = [{name for name in level.names if not _is_under(name, _ONLY_DATA)} for level in levels]
    everything = set().union(*names)
    used = {name for name in everything if "." in name}  # more than a bare import
    uses_keras = any(_is_under(name, f"{_KERAS} tensorflow.keras") for name in used)
    if len(target.backends) == 1:
        return FrameworkUse(list(target.backends), f"{target.name} has only {target.backends[0]}", uses_keras)
    by_keras = FrameworkUse([keras_backend], f"the program uses Keras on {keras_backend}", True)
    for level in names:
        if found := _match(level, _DISTRIBUTES, target, flag) or _match(level, _TRAINS, target, flag):
            return found._replace(uses_keras=uses_keras)
        if any(_is_under(name, _KERAS) for name in level & used):
            return by_keras
    if found := _match(used, _COMPUTES, target, flag):
        return found
    if flag:
        return FrameworkUse([flag], f"--backend is {flag}")
    if everything & set(_KERAS.split()):
        return by_keras
    return _match(everything, _COMPUTES, target, flag) or FrameworkUse([], "the program's framework can't be seen")


def _match(names: Collection[str], signs: dict[str, str], target: Target, flag: str | None) -> FrameworkUse | None:
    seen = {}
    for framework in target.backends:
        if matching := [name for name in names if _is_under(name, signs.get(framework, ""))]:
            seen[framework] = min(matching)
    seen = {flag: seen[flag]} if flag and flag in seen else seen
    return FrameworkUse(list(seen), f"the program uses {' and '.join(seen.values())}") if seen else None


def _is_under(name: str, packages: str) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages.split())
