"""Put on PYTHONPATH by `accelenv run --device cpu` on a Mac, where no variable hides the GPU from torch."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any


def _hide_mps(torch: Any) -> None:
    torch.backends.mps.is_available = torch.mps.is_available = torch.accelerator.is_available = lambda: False
    torch.mps.device_count = torch.accelerator.device_count = lambda: 0
    torch.accelerator.current_accelerator = lambda check_available=False: None


class _AfterImportOfTorch:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        # Stay installed: libraries look torch up without importing it.
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_hide(module: Any) -> None:
                execute(module)
                _hide_mps(module)

            spec.loader.exec_module = execute_then_hide  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _AfterImportOfTorch())
