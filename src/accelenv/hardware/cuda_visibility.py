"""CUDA_VISIBLE_DEVICES. An entry is a number, a GPU's UUID or the start of one, or the id of a MIG slice.

Slurm writes UUIDs where gres.conf has `Flags=env_uuid`, and always for MIG slices.
"""

from __future__ import annotations

from collections.abc import Sequence

from accelenv.hardware.gpus import Gpus, NvidiaGpu


def visible_cuda_devices(gpus: Gpus) -> list[str]:
    """The entries that CUDA accepts: it stops at the first invalid one, and takes none if a GPU is named twice."""
    if gpus.cuda_visible_devices is None:
        return [str(index) for index in range(len(_present(gpus)))]
    accepted, places = [], []
    for entry in map(str.strip, gpus.cuda_visible_devices.split(",")):
        if not is_slice(entry):
            if (place := _place(entry, gpus)) is None:
                break
            places.append(place)
        accepted.append(entry)
    return accepted if len(set(places)) == len(places) else []


def visible_gpus(gpus: Gpus) -> Sequence[NvidiaGpu]:
    """Those that CUDA_VISIBLE_DEVICES names, or all if it names none."""
    places = {_place(entry, gpus) for entry in visible_cuda_devices(gpus)}
    return [gpu for place, gpu in enumerate(_present(gpus)) if place in places] or _present(gpus)


def is_slice(entry: str) -> bool:
    return entry.startswith("MIG-")


def for_an_engine(gpus: Gpus) -> list[str]:
    """The visible devices, by names that mean the same to a container engine.

    An engine takes no shortened UUID. And a job's numbers count only its own GPUs, whereas Docker's count the node's.
    """
    names = []
    for entry in visible_cuda_devices(gpus):
        place = None if entry.isdecimal() and not gpus.job else _place(entry, gpus)
        names.append(entry if place is None else _present(gpus)[place].uuid or entry)
    return names


def _present(gpus: Gpus) -> Sequence[NvidiaGpu]:
    return gpus.nvidia.gpus if gpus.nvidia else ()


def _place(entry: str, gpus: Gpus) -> int | None:
    """The position, among the driver's GPUs, of the one that the entry names."""
    if entry.isdecimal():
        return int(entry) if int(entry) < len(_present(gpus)) else None
    if not entry.startswith("GPU-"):
        return None
    matching = [place for place, gpu in enumerate(_present(gpus)) if gpu.uuid.startswith(entry)]
    return matching[0] if len(matching) == 1 else None
