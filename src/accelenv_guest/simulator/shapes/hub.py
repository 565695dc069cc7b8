"""Fetches only the header of a safetensors file from the Hugging Face Hub. The real cache never holds the stand-in."""

from __future__ import annotations

import inspect
import json
import os
import struct
from typing import Any

from accelenv_guest.hooks import after_import, around
from accelenv_guest.simulator.shapes import overlay

MARK = {"accelenv": "invented"}
WORTH_READING = 64 << 20  # the bytes of a file that costs little to fetch or to read whole


def write_without_values(path: Any, tensors: dict[str, dict[str, Any]], metadata: Any) -> None:
    """Write a safetensors file that has a hole, which takes no room, where its values would be."""
    header = json.dumps({"__metadata__": {**(metadata or {}), **MARK}, **tensors}).encode()
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + max((each["data_offsets"][1] for each in tensors.values()), default=0))


def _stand_in(asked: dict[str, Any]) -> str | None:
    import huggingface_hub as hub

    repo, name = asked["repo_id"], "/".join(filter(None, [asked.get("subfolder"), asked["filename"]]))
    options = {key: asked.get(key) for key in ("revision", "endpoint")}
    remote = hub.get_hf_file_metadata(hub.hf_hub_url(repo, name, **options), token=asked.get("token"))
    cache = os.path.expanduser(asked.get("cache_dir") or hub.constants.HF_HUB_CACHE)
    path = os.path.join(cache, "--".join(["models", *repo.split("/")]), "snapshots", remote.commit_hash, name)
    if remote.size < WORTH_READING or os.path.normpath(name) != name or name.startswith(("/", "..")):
        return None
    if not os.path.exists(path):
        api = hub.HfApi(endpoint=options["endpoint"], token=asked.get("token"))
        found = api.parse_safetensors_file_metadata(repo, name, revision=options["revision"])
        keys = ("dtype", "shape", "data_offsets")
        tensors = {title: {key: getattr(each, key) for key in keys} for title, each in found.tensors.items()}
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_without_values(overlay.only_for_this_run(overlay.resolved(path)), tensors, found.metadata)
    return path


def _download(download: Any, *args: Any, **kwargs: Any) -> Any:
    asked = dict(zip(inspect.signature(download).parameters, args, strict=False)) | kwargs
    is_weights = str(asked.get("filename")).endswith(".safetensors") and asked.get("repo_type") in (None, "model")
    if is_weights and not any(map(asked.get, ("local_dir", "local_files_only", "dry_run"))):
        try:
            path = _stand_in(asked)
        except Exception:  # offline, refused or missing: the library has an answer of its own for each
            path = None
        if path:
            return path
    return download(*args, **kwargs)


def install() -> None:
    after_import("huggingface_hub.file_download", lambda module: around(module, "hf_hub_download")(_download))
