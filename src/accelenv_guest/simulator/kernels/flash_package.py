"""Makes `flash_attn` importable. It needs CUDA to build, so a machine that simulates seldom has it.

It is supplied only to a program that insists on it. One that merely looks for it takes its other path, as it would
on any machine without it.
"""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any

from accelenv_guest.hooks import after_import, around, replace
from accelenv_guest.simulator import catching, faults, frames
from accelenv_guest.simulator.kernels.flash_attention import ATTENTION, PADDING
from accelenv_guest.simulator.machine import KIND

_PACKAGE, _KERNELS, _VERSION = "flash_attn", "flash_attn_2_cuda", "2.8.3"
_MODULES = {
    _PACKAGE: {**ATTENTION, "__version__": _VERSION},
    f"{_PACKAGE}.flash_attn_interface": ATTENTION,
    f"{_PACKAGE}.bert_padding": PADDING,
}


def _limit(module: str, name: str) -> Any:
    """Any other name can be imported, and stops the simulation when it is used. It may be a layer's base class."""
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (), {"__new__": lambda *args, **kwargs: faults.cannot_simulate(f"flash-attn's {module}.{name}")})


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(_MODULES.get(module.__name__, {}), __getattr__=functools.partial(_limit, module.__name__))


def _import_must_succeed() -> bool:
    """Whether the search is for an `import` statement that nobody guards, and not for `find_spec`."""
    callers = [each.f_code.co_name for each in frames.stack() if each.f_code.co_name != "_find_spec"]
    is_question = callers[:1] == ["find_spec"] or "importorskip" in callers
    return not (is_question or catching.catcher_of(ModuleNotFoundError()).expects_it)


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return {"METADATA": f"Name: {_PACKAGE}\nVersion: {_VERSION}\n", "top_level.txt": _PACKAGE}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return path


class _Supplier:
    """The last of Python's finders, so that an installed flash-attn comes first."""

    is_supplying = False

    def supply(self) -> None:
        self.is_supplying = True
        message = f"flash-attn isn't installed here, so a stand-in for {_VERSION} ran. Install it where the GPU is."
        faults.record(event="note", message=message)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == _PACKAGE and not self.is_supplying and _import_must_succeed():
            self.supply()
        if not self.is_supplying or name.partition(".")[0] != _PACKAGE:
            return None
        if name in _MODULES or _import_must_succeed():
            return ModuleSpec(name, _Loader(), is_package=True)  # type: ignore[arg-type]
        return None

    def find_distributions(self, context: Any = None) -> list[_Distribution]:
        wanted = (getattr(context, "name", None) or _PACKAGE).replace("-", "_")
        return [_Distribution()] if self.is_supplying and wanted == _PACKAGE else []


_SUPPLIER = _Supplier()


def _supply_to_transformers(module: Any) -> None:
    @around(module.PreTrainedModel, "_check_and_adjust_attn_implementation")
    def _(check: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        wanted = args[0] if args else kwargs.get("attn_implementation")
        if str(wanted).endswith("flash_attention_2"):
            if not importlib.util.find_spec(_PACKAGE):
                _SUPPLIER.supply()
            if _SUPPLIER.is_supplying:
                _make_transformers_look_again()
        return check(model, *args, **kwargs)


@functools.cache
def _make_transformers_look_again() -> None:
    remembered = vars(sys.modules["transformers.utils.import_utils"])
    for name, value in remembered.items():
        if ("flash" in name or "distribution" in name) and hasattr(value, "cache_clear"):
            value.cache_clear()
    remembered.get("PACKAGE_DISTRIBUTION_MAPPING", {})[_PACKAGE] = [_PACKAGE]


class _KernelsFinder:
    """An installed flash-attn keeps its Python. Its compiled module needs CUDA's libraries even to load."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_installed = name == _KERNELS and _PACKAGE in sys.modules
        return ModuleSpec(name, _Loader()) if is_installed else None  # type: ignore[arg-type]


def _change_installed(interface: Any) -> None:
    replace(interface, **ATTENTION)


def install() -> None:
    if KIND == "cuda":
        sys.meta_path[:] = [_KernelsFinder(), *sys.meta_path, _SUPPLIER]
        after_import(f"{_PACKAGE}.flash_attn_interface", _change_installed)
        after_import("transformers.modeling_utils", _supply_to_transformers)
