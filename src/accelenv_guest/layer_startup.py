"""Copied into each layer, whose Python imports it at its start. It puts the base's packages behind the layer's own.

Projects share the base, so its files are read-only. root, `sed -i` and `patch` can still change one, and nothing tells
for which project. So no project runs a changed file.
"""

import os
import site
import sys
from _frozen_importlib_external import SourceFileLoader, cache_from_source  # importlib's own, and loaded already

_LAYER, *_INSIDE = __file__.rsplit("/", 4)[:4]
_BASE = os.readlink(_LAYER + "/site-environment")
_VIEW = _LAYER + "/site-view/site-packages"  # where the base has more packages than the layer's lock
_HASHES = _BASE + "/accelenv-hashes"  # of its Python files. A site's base has none: it is its administrator's
_ADVICE = (
    "{} was changed, but projects share it. `accelenv install --own-copy` gives this project a copy to edit, "
    "and `accelenv install --repair` restores the shared file."
)


def _is_as_installed(path: str) -> bool:
    from _hashlib import openssl_sha256  # hashlib.py would itself be imported through here

    with open(path, "rb") as source, open(_HASHES, "rb") as hashes:
        return openssl_sha256(source.read()).digest() in hashes.read()


def _stats_before_the_change(path: str) -> "dict[str, float]":
    """The time and size that the file's bytecode names. Given those, Python loads the bytecode."""
    try:
        with open(cache_from_source(path), "rb") as bytecode:
            header = bytecode.read(16)
    except OSError:
        raise ImportError(_ADVICE.format(path)) from None
    flags, time, size = (int.from_bytes(header[start : start + 4], "little") for start in (4, 8, 12))
    if flags or time > _SEALED_AT:
        raise ImportError(_ADVICE.format(path))
    print("accelenv: warning: The locked code runs, and not the edit. " + _ADVICE.format(path), file=sys.stderr)
    return {"mtime": time, "size": size}


def _path_stats(loader: SourceFileLoader, path: str) -> "dict[str, float]":
    stats = dict(_usual_path_stats(loader, path))
    if stats["mtime"] > _SEALED_AT and path.startswith((_BASE + "/", _VIEW)) and not _is_as_installed(path):
        return _stats_before_the_change(path)
    return stats


if os.path.exists(_HASHES):
    _SEALED_AT, _usual_path_stats = os.path.getmtime(_HASHES), SourceFileLoader.path_stats
    SourceFileLoader.path_stats = _path_stats  # type: ignore[method-assign, assignment]
site.addsitedir(_VIEW if os.path.isdir(_VIEW) else os.path.join(_BASE, *_INSIDE))  # which also runs its .pth files
# As startup/sitecustomize.py does, which is lost if a program replaces PYTHONPATH.
for _folder in filter(None, os.environ.get("ACCELENV_PROJECT_PATH", "").split(":")):
    if _folder not in sys.path:
        sys.path.insert(0 if _folder.endswith("/accelenv-metadata") else len(sys.path), _folder)
    if _folder.endswith("/accelenv-extensions") and os.path.isdir(_folder):
        __import__("_accelenv_extensions")
