"""The last check before a project's locks are written: no credential is in them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from accelenv.base import secrets
from accelenv.base.addresses import Address
from accelenv.base.errors import BadInput
from accelenv.repository import local_sources

REMEDY = "Take it out of the address. Use git's credential helper, an ssh key or a ~/.netrc file."


def refuse_in(address: str) -> None:
    if "://" in address and "${" in address:  # uv would expand it, and the lock would get the value
        raise BadInput(f"{secrets.hidden(address)} depends on a variable, which a lock can't record.", REMEDY)
    if secrets.is_in_address(address):
        raise BadInput(f"{secrets.hidden(address)} holds a login, which would go into the lock.", REMEDY)


def refuse_in_channels(names: Iterable[str]) -> None:
    if any(name.startswith("t/") and name.count("/") > 1 for name in names):
        raise BadInput(
            "A channel's name starts with a conda token, which would go into the lock.",
            "Name the channel alone, and give its address with the token in .condarc (`custom_channels`).",
        )


def refuse_in_image(context: Mapping[str, bytes]) -> None:
    """An image keeps its locks, and those of an earlier accelenv can have a login."""
    for name, content in context.items():
        is_lock = name.startswith(("envs/", "project/")) and f"/{local_sources.IN_IMAGE}/" not in name
        if is_lock and secrets.is_in_address(content.decode(errors="replace")):
            raise BadInput(
                f"The lock's {name.partition('/')[2]} holds a login, which would go into the image.",
                "Run `accelenv lock`, which takes it out or says where it comes from.",
            )


def as_locked(index: str) -> str:
    """An own target's index. Its whole address is read from pyproject.toml whenever it is needed."""
    return secrets.hidden(str(Address.of(index).for_strangers()._replace(query=""))) if "://" in index else index


def cleared(files: Mapping[str, bytes], own_indexes: Iterable[str]) -> dict[str, bytes]:
    """The files without what an earlier accelenv copied of those indexes. Any other credential is refused."""
    result = dict(files)
    for index in own_indexes:
        whole, locked = (f"--extra-index-url {each}\n".encode() for each in (index, as_locked(index)))
        result = {name: content.replace(whole, locked) for name, content in result.items()}
    for name, content in result.items():
        for line in content.decode(errors="replace").splitlines() if b"://" in content else ():
            if secrets.is_in_address(line):
                raise BadInput(f"The lock's {name} would hold a login: {secrets.shortened(line.strip(), 200)}", REMEDY)
    return result
