"""Keeps invented values from leaving the machine: experiment trackers are turned off, and uploads are refused."""

from __future__ import annotations

import functools
import os
from typing import Any

from accelenv_guest.hooks import after_import, around
from accelenv_guest.simulator.shapes import scratch

_STORE = os.path.join(scratch.FOLDER, "tracked")
_MLFLOW = f"sqlite:///{_STORE}.db"
_SWITCHES = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "OFFLINE",
    "COMET_AUTO_LOG_DISABLE": "1",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_TRACKING_URI": _MLFLOW,
    "MLFLOW_REGISTRY_URI": _MLFLOW,
    "TRACKIO_DIR": _STORE,
}
# A program's arguments overrule the variables: the module, the function or method in it, and the arguments it must get.
_OVERRULED: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("wandb", "init", {"mode": "disabled"}),
    ("swanlab", "init", {"mode": "disabled"}),
    ("neptune", "Run.__init__", {"mode": "debug"}),
    ("neptune_scale", "Run.__init__", {"mode": "disabled"}),
    ("comet_ml", "Experiment.__init__", {"disabled": True}),
    ("comet_ml", "start", {"online": False}),
    ("trackio", "init", {"space_id": None}),
    ("aim", "Run.__init__", {"repo": _STORE}),
)
_UPLOADS = "create_repo create_commit preupload_lfs_files upload_file upload_folder upload_large_folder"
_LOCAL_FILE_SYSTEMS = {"file", "local", "memory"}


def _overrule(name: str, forced: dict[str, Any], module: Any) -> None:
    owner, function = name.rpartition(".")[::2]

    @around(getattr(module, owner, None) if owner else module, function)
    def _(start: Any, *args: Any, **kwargs: Any) -> Any:
        return start(*args, **kwargs | forced)


def _keep_mlflow_here(module: Any) -> None:
    """Every client asks this module for its server."""
    around(module, "get_tracking_uri")(lambda ask: _MLFLOW)
    around(module, "_resolve_tracking_uri")(lambda resolve, *args, **kwargs: _MLFLOW)
    around(module, "set_tracking_uri")(lambda choose, uri: choose(_MLFLOW))


def _refuse(destination: str, *args: Any, **kwargs: Any) -> None:
    from accelenv_guest.simulator.faults import cannot_simulate

    cannot_simulate(f"an upload to {destination} under --shapes-only, whose values are invented")


def _close_the_hub(module: Any) -> None:
    for owner in (module, module.HfApi):
        for name in _UPLOADS.split():
            around(owner, name)(functools.partial(_refuse, "the Hugging Face Hub"))


def _close_remote_file_systems(module: Any) -> None:
    @around(module.AbstractFileSystem, "open")
    def _(open_file: Any, system: Any, path: Any, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        protocols = [system.protocol] if isinstance(system.protocol, str) else system.protocol
        if "r" not in mode and _LOCAL_FILE_SYSTEMS.isdisjoint(protocols):
            _refuse(f"{protocols[0]}://")
        return open_file(system, path, mode, *args, **kwargs)


def install() -> None:
    os.environ.update(_SWITCHES)
    for module, name, forced in _OVERRULED:
        after_import(module, functools.partial(_overrule, name, forced))
    after_import("mlflow.tracking._tracking_service.utils", _keep_mlflow_here)
    after_import("huggingface_hub.hf_api", _close_the_hub)
    after_import("fsspec.spec", _close_remote_file_systems)
