"""Starts only the first rank of a distributed program. api/distributed/alike.py then answers for the others."""

from __future__ import annotations

import json
import os
from typing import Any

from accelenv_guest.hooks import after_import, around

_WORLD = "ACCELENV_SIMULATED_WORLD"  # the variables that torchrun would have given the first rank
_FIRST = "ACCELENV_SIMULATED_FIRST_RANK"


def _launch_one(launch: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
    """torchrun would wait for the other nodes."""
    nodes, local = config.max_nodes, config.nproc_per_node
    sizes = {"WORLD_SIZE": nodes * local, "ROLE_WORLD_SIZE": nodes * local}
    sizes |= {"LOCAL_WORLD_SIZE": local, "GROUP_WORLD_SIZE": nodes}
    os.environ[_WORLD] = json.dumps({name: str(size) for name, size in sizes.items()})
    config.min_nodes = config.max_nodes = config.nproc_per_node = 1
    config.rdzv_backend, config.rdzv_endpoint, config.local_addr = "c10d", "localhost:0", "localhost"
    config.rdzv_configs = {"timeout": config.rdzv_configs.get("timeout", 900)}
    try:
        return launch(config, *args, **kwargs)
    finally:
        del os.environ[_WORLD]


def install() -> None:
    if _WORLD in os.environ:
        os.environ.update(json.loads(os.environ.pop(_WORLD)))
    # Other launchers start a Python for each rank, which can end before it has imported anything.
    rank = os.environ.get("LOCAL_RANK", "0")
    if os.environ.setdefault(_FIRST, rank) != rank and rank.isdigit() and int(rank):
        os._exit(0)
    after_import("torch.distributed.launcher.api", lambda module: around(module, "launch_agent")(_launch_one))
