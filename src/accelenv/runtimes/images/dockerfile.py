"""A target's Dockerfile, generated from images/Dockerfile.j2 and its accelerator's `ImageParts`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from accelenv.base import resources, templates
from accelenv.base.errors import BadInput
from accelenv.environments import kernels
from accelenv.hardware import accelerators
from accelenv.hardware.accelerator import ImageParts
from accelenv.model.lock import Lock
from accelenv.model.targets import Target
from accelenv.runtimes import keras_backend


def path_in_clone(name: str) -> Path:
    """Where the generated file is kept, for a plain `docker build`."""
    return resources.DATA / "images" / name / "Dockerfile"


def has_image(target: Target) -> bool:
    return path_in_clone(target.based_on or target.name).exists()


def require_image(target: Target) -> ImageParts:
    accelerator = accelerators.of(target)
    if accelerator.image is None or not has_image(target):
        why = f": {accelerator.why_no_image}" if accelerator.why_no_image else ""
        raise BadInput(f"{target.name} has no image{why}.", "Use `--native`, or the cpu target.")
    return accelerator.image


def variables(parts: ImageParts, target: Target, versions: Mapping[str, str]) -> dict[str, str]:
    keras = {"KERAS_BACKEND": keras_backend.default_for(target)} if target.backends else {}
    return {
        "PATH": ":".join([f"{resources.IMAGE_PREFIX}/bin", *parts.programs, "$PATH"]),
        "CONDA_PREFIX": str(resources.IMAGE_PREFIX),
        "PYTHONNOUSERSITE": "1",
        **keras,
        **keras_backend.for_old_keras(versions),
        "HOME": "/home/user",
        "USER": "user",
        "LANG": "C.UTF-8",
        **parts.variables,
    }


def text(
    target: Target,
    parts: ImageParts,
    *,
    with_project: bool = False,
    own_locks: Sequence[Lock] = (),
    apt: Sequence[str] = (),
    without_kernels: Sequence[str] = (),
) -> str:
    """`with_project` adds a project's layer on top, and `apt` its system packages.

    `own_locks` are a project's, for an image that is built straight from them. If that compiles a package, the compiler
    sees `apt`. `without_kernels` names the extensions that the user takes even without their kernels.
    """
    wheels = [wheel for lock in own_locks for wheel in lock.wheels]
    # A project's own summary is the user's text, and a line break in it would end the comment.
    target = target._replace(summary=" ".join(target.summary.split()))
    template = templates.in_folder(resources.DATA / "images").get_template("Dockerfile.j2")
    return template.render(
        target=target,
        name=target.name,
        parts=parts,
        variables=variables(parts, target, own_locks[0].headline_versions if own_locks else {}),
        with_project=with_project,
        with_own_lock=bool(own_locks),
        with_git=any(wheel.git for wheel in wheels),
        with_local_sources=any(wheel.path and wheel.build != "none" for wheel in wheels),
        apt=apt,
        consent=f"{kernels.VARIABLE}={','.join(without_kernels)} " if without_kernels else "",
        compiles=any(wheel.build not in ("", "none", "python") for wheel in wheels),
    )
