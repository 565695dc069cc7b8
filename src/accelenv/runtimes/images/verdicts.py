"""The report that each image has earned, kept by the image's id for `push`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from accelenv.base.errors import BadInput, CheckFailed
from accelenv.base.home import Home
from accelenv.base.textfiles import REPORT_FORMAT, read_json, require_format, write_files
from accelenv.runtimes.images.engine import Image


def _path(home: Home, image: Image) -> Path:
    return home.root / "reports" / f"{image.id.removeprefix('sha256:')}.json"


def _stored(home: Home, image: Image) -> dict[str, Any] | None:
    try:
        document = dict(read_json(_path(home, image)))
    except (BadInput, ValueError, TypeError):
        return None
    require_format(document.get("format"), REPORT_FORMAT, _path(home, image))
    return document if document.get("image") == image.id else None


def record(home: Home, image: Image, document: dict[str, Any]) -> None:
    """Keep any failure. Keep a pass only of the whole suite, and never a static one in place of a run on a device."""
    earlier = _stored(home, image)
    weaker = earlier is not None and document["evidence"] == "static" and _tried_the_device(earlier)
    if document["failed"] or (document["ok"] and document["complete"] and not weaker):
        _path(home, image).parent.mkdir(parents=True, exist_ok=True)
        write_files({_path(home, image): json.dumps(document, indent=2) + "\n"})


def forget(home: Home, image: Image) -> None:
    _path(home, image).unlink(missing_ok=True)


def _tried_the_device(document: dict[str, Any]) -> bool:
    return any(check["uses_device"] and check["outcome"] != "skipped" for check in document["checks"])


def passing_report(home: Home, image: Image, target: str) -> dict[str, Any]:
    document = _stored(home, image)
    if not document or not document.get("ok"):
        state = "failed its last test" if document else "has no passing report of the whole suite"
        raise CheckFailed(
            f"Not pushed: the {target} image {image.id[7:19]} {state}.",
            f"Run `accelenv test {target} --image`, with `--static` if this machine lacks the GPU.",
        )
    return document
