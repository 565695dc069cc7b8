"""The `nvidia-smi` of a simulation. The host puts a command on PATH that runs this module."""

from __future__ import annotations

import argparse
import sys
import time
from typing import NoReturn

from accelenv_guest.simulator import uncaught
from accelenv_guest.simulator.driver import gpus

_LIMIT_STATUS, _INVALID_ARGUMENT, _NOT_FOUND = 3, 2, 6
_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_bus_id": "pci.bus_id",
    "clocks.gr": "clocks.current.graphics",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
    "clocks.max.gr": "clocks.max.graphics",
    "clocks.max.mem": "clocks.max.memory",
}
_CUDA = ".".join(map(str, gpus.CUDA_VERSION))

Fields = dict[str, tuple[object, str]]  # each with its unit


def _limit(what: str) -> NoReturn:
    # A program that fails because of this names the command in its error.
    sys.stderr.write(uncaught.record_limit(f"nvidia-smi's {what}", known_by="nvidia-smi") + "\n")
    raise SystemExit(_LIMIT_STATUS)


def _fields_of(gpu: gpus.Gpu) -> Fields:
    used, total = gpu.used >> 20, gpus.MEMORY >> 20
    plain = {
        "timestamp": time.strftime("%Y/%m/%d %H:%M:%S.000"),
        "index": gpu.number,
        "count": len(gpus.all_gpus()),
        "name": gpus.NAME,
        "uuid": gpu.uuid,
        "pci.bus_id": gpu.bus_id,
        "driver_version": gpus.DRIVER_VERSION,
        "compute_cap": ".".join(map(str, gpus.CAPABILITY)),
        "compute_mode": "Default",
        "pstate": "P0",
        "temperature.gpu": 0,
        **dict.fromkeys(("display_active", "display_mode", "persistence_mode"), "Disabled"),
        **dict.fromkeys(("serial", "gpu_serial", "mig.mode.current"), "[N/A]"),
    }
    with_units = {
        "MiB": {"memory.total": total, "memory.used": used, "memory.free": total - used, "memory.reserved": 0},
        "%": dict.fromkeys(("utilization.gpu", "utilization.memory", "fan.speed"), 0),
        "W": {"power.draw": "0.00"},
        "MHz": {
            f"clocks.{when}.{part}": gpus.MEMORY_MEGAHERTZ if part == "memory" else gpus.MEGAHERTZ
            for when in ("current", "max")
            for part in ("graphics", "sm", "memory")
        },
        "": plain,
    }
    fields: Fields = {name: (value, unit) for unit, each in with_units.items() for name, value in each.items()}  # type: ignore[attr-defined]
    return fields


def _fields_of_process(gpu: gpus.Gpu, pid: int, held: int) -> Fields:
    return {
        "pid": (pid, ""),
        **dict.fromkeys(("name", "process_name"), ("python", "")),
        **dict.fromkeys(("used_memory", "used_gpu_memory"), (held >> 20, "MiB")),
        "gpu_uuid": (gpu.uuid, ""),
        "gpu_name": (gpus.NAME, ""),
        "gpu_bus_id": (gpu.bus_id, ""),
    }


def _csv(query: str, example: Fields, rows: list[Fields], formats: list[str]) -> list[str]:
    names = [each if each in example else _ALIASES.get(each, each) for each in map(str.strip, query.split(","))]
    if unknown := [each for each in names if each not in example]:
        _limit(f"field {unknown[0]!r}")
    header = ", ".join(f"{name} [{example[name][1]}]".removesuffix(" []") for name in names)
    shown = 1 if "nounits" in formats else 2
    lines = [", ".join(" ".join(map(str, row[name][:shown])).rstrip() for name in names) for row in rows]
    return lines if "noheader" in formats else [header, *lines]


def _table(chosen: list[gpus.Gpu]) -> list[str]:
    rule = f"+{'-' * 89}+"
    versions = f"NVIDIA-SMI {gpus.DRIVER_VERSION:<20}Driver Version: {gpus.DRIVER_VERSION:<16}CUDA Version: {_CUDA}"
    lines = [time.ctime(), rule, f"| {versions:<88}|", rule]
    lines.append(f"| {'GPU  Name (simulated by accelenv)':<55}| {'Memory-Usage':>20} | GPU-Util|")
    for gpu in chosen:
        usage = f"{gpu.used >> 20}MiB / {gpus.MEMORY >> 20}MiB"
        lines.append(f"| {gpu.number:>3}  {gpus.NAME:<50}| {usage:>20} | {'0%':>7} |")
    return [*lines, rule]


def _answer(options: argparse.Namespace, chosen: list[gpus.Gpu]) -> list[str]:
    formats = options.format.replace(" ", "").split(",")
    if (options.query_gpu or options.query_compute_apps) and (
        "csv" not in formats or set(formats) - {"csv", "noheader", "nounits"}
    ):
        print("A query needs --format=csv, to which noheader and nounits can be added.")
        raise SystemExit(_INVALID_ARGUMENT)
    if options.query_gpu:
        return _csv(options.query_gpu, _fields_of(chosen[0]), [_fields_of(each) for each in chosen], formats)
    if options.query_compute_apps:
        rows = [_fields_of_process(gpu, *use) for gpu in chosen for use in gpu.use_by_process().items()]
        return _csv(options.query_compute_apps, _fields_of_process(chosen[0], 0, 0), rows, formats)
    if options.list_gpus:
        return [f"GPU {gpu.number}: {gpus.NAME} (UUID: {gpu.uuid})" for gpu in chosen]
    if options.version:
        return [f"DRIVER version      : {gpus.DRIVER_VERSION}", f"CUDA Version        : {_CUDA}"]
    return _table(chosen)


def main() -> None:
    parser = argparse.ArgumentParser(prog="nvidia-smi", allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("-i", "--id")
    parser.add_argument("--query-gpu")
    parser.add_argument("--query-compute-apps")
    parser.add_argument("--format", default="")
    options, unknown = parser.parse_known_args()
    if unknown:
        _limit(f"`{' '.join(unknown)}`")
    named = [gpus.find(each) for each in options.id.split(",")] if options.id else [*gpus.all_gpus()]
    chosen = [each for each in named if each is not None]
    if len(chosen) < len(named):
        print("No devices were found")
        raise SystemExit(_NOT_FOUND)
    for line in _answer(options, chosen):
        print(line)


if __name__ == "__main__":
    main()
