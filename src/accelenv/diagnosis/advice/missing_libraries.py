"""Advice for a shared library that the loader can't find."""

from __future__ import annotations

import re

from accelenv.diagnosis.advice.clues import Clues
from accelenv.diagnosis.advice.installing import command, install, pip, replacing
from accelenv.diagnosis.answer import Advice
from accelenv.knowledge.libraries import LibraryPackages, packages_with
from accelenv.knowledge.names import package_name
from accelenv.model.remedy import remedy

_NOT_FOUND = r"(lib[\w+.-]{1,60}\.so(?:\.[0-9]{1,4}){0,3}): cannot open shared object"
# Packages that look for a library themselves, and say so in their own words.
_OWN_WORDS = {
    "sndfile library not found": "libsndfile.so.1",
    "PortAudio library not found": "libportaudio.so.2",
    "Unable to find zbar shared library": "libzbar.so.0",
    "failed to find libmagic": "libmagic.so.1",
}
_FFMPEG = LibraryPackages(apt="ffmpeg", conda="ffmpeg")
_OPENCV_NEEDS = ("libGL.so.1", "libglib-2.0.so.0")
_SIDE_FOLDER = "cuda-libraries"


def _library(clues: Clues) -> str | None:
    own_words = next((library for words, library in _OWN_WORDS.items() if words in clues.evidence), None)
    found = clues.find(_NOT_FOUND)
    return own_words or (found[1] if found else None)


def system_library(clues: Clues) -> Advice | None:
    library = _library(clues)
    if re.match("lib(av|sw)", library or "") or (library is None and "libtorchcodec" in clues.evidence):
        return _install(clues, "Most likely FFmpeg's libraries are missing.", [_FFMPEG])
    if library is None:
        return None
    if not (packages := packages_with(library) or packages_with(f"{library}.1")):
        return Advice(f"The package that holds {library} isn't known here. `apt-file search {library}` finds it.")
    if packages.wheel:
        return gpu_library(clues)
    if not clues.find(r"[/\\]cv2[/\\]|import cv2"):
        return _install(clues, f"Install the package that holds {library}.", [packages])
    for name in () if clues.project else ("opencv-contrib-python", "opencv-python"):
        if version := clues.version(name):
            why = f"Only OpenCV's windows need {library}. Its headless build has all the rest, and needs no root."
            return Advice(why, replacing(clues, [name, f"{name}-headless"], f"{name}-headless=={version}"))
    holders = [packages, *filter(None, map(packages_with, _OPENCV_NEEDS))]
    return _install(clues, f"OpenCV needs {library}. This installs it, with the others that it loads.", holders)


def _install(clues: Clues, why: str, holders: list[LibraryPackages]) -> Advice:
    apt = list(dict.fromkeys(each.apt for each in holders if each.apt))
    conda = list(dict.fromkeys(each.conda for each in holders if each.conda))
    if clues.is_windows:
        return Advice(f"{why} On conda-forge, that is {', '.join(conda)}." if conda else why)
    if holders[0].conda and (clues.project or clues.conda or clues.tool() == "pixi"):
        adding = {"accelenv": ["accelenv", "add", "--conda"], "pixi": ["pixi", "add"]}
        words = adding.get(clues.tool(), [clues.conda or "conda", "install", "-c", "conda-forge"])
        return Advice(
            why, command(clues, [*words, *conda]), [remedy("conda", why.partition(". ")[0].rstrip("."), *conda)]
        )
    if clues.project:
        why += f" `accelenv add --apt {' '.join(apt)}` puts it in the project's images."
    apt_get = ["apt-get"] if clues.find(r"[\s\"]/root/|\broot@") else ["sudo", "apt-get"]
    steps = [*apt_get, "update"], [*apt_get, "install", "-y", *apt]
    return Advice(f"{why} The command is for Debian and Ubuntu.", command(clues, *steps))


def for_another_cuda(clues: Clues) -> Advice | None:
    found = re.search(r"libcu(?:dart|blas|blasLt)\.so\.(9|1[0-9])\b", clues.evidence)
    if not found:
        return None
    caller = clues.caller()
    who = clues.distribution_of(caller.package) if caller and caller.package else "the package that loads it"
    return Advice(
        f"The library is of CUDA {found[1]}, which is absent. Reinstall {who} from its build for the same CUDA as your"
        f" torch, which `python -c 'import torch; print(torch.version.cuda)'` prints. Or install a torch or a CUDA"
        f" toolkit for CUDA {found[1]}, and put its libraries on LD_LIBRARY_PATH."
    )


def gpu_library(clues: Clues) -> Advice | None:
    library = _library(clues)
    packages = packages_with(library, 13 if clues.find(r"\+cu13[0-9]|\.so\.13\b") else 12) if library else None
    if not library or not packages or not packages.wheel:
        return None
    why, caller = f"{library} is in the wheel {packages.wheel}.", clues.caller()
    is_cudnn_8 = library.startswith("libcudnn") and library.endswith(".8")
    if is_cudnn_8 and (clues.uses("ctranslate2") or clues.uses("faster_whisper") or clues.uses("whisperx")):
        return install(clues, "ctranslate2 uses cuDNN 9 from 4.5 on, as current torch does.", "ctranslate2>=4.5")
    if caller and caller.package == "torch" and not clues.find(r"load_library"):
        return None  # torch's own libraries are pinned by torch, so the environment is damaged
    targets = clues.project.table.get("targets") if clues.project else None
    for_gpus = [name for name in targets if str(name).startswith("cuda")] if isinstance(targets, list) else []
    if for_gpus and not is_cudnn_8:
        return Advice(
            why, command(clues, ["accelenv", "add", *(f"--target={each}" for each in for_gpus), packages.wheel])
        )
    # Beside the environment and not in it, where it would replace the version that torch needs.
    fetching = [*pip(clues), "install", "--no-deps", "--upgrade", "--target", _SIDE_FOLDER, packages.wheel]
    folder = f"$PWD/{_SIDE_FOLDER}/nvidia/{_folder_in(packages.wheel)}/lib"
    exporting = f'export LD_LIBRARY_PATH="{folder}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
    why += " This puts it in a folder of its own, for this shell. A build of the add-on for torch's CUDA is better."
    return Advice(why, f"{command(clues, fetching)} && {exporting}")


def _folder_in(wheel: str) -> str:
    named = re.fullmatch(r"nvidia-(.*)-cu1[0-9]", package_name(wheel))
    return named[1].replace("-", "_") if named else "cu13"
