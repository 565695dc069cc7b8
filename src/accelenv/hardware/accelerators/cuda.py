"""NVIDIA GPUs, through CUDA."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from accelenv.base.errors import MachineCannot
from accelenv.base.folders import children
from accelenv.hardware.accelerator import Accelerator, ImageParts
from accelenv.hardware.accelerators._cuda_obstacles import cuda_obstacle, nvidia_cards
from accelenv.hardware.cuda_visibility import for_an_engine, visible_cuda_devices, visible_gpus
from accelenv.hardware.gpus import Gpus, PciGpu, wsl_libraries
from accelenv.hardware.obstacles import Obstacle
from accelenv.knowledge.torch_builds import nearest_for
from accelenv.model.targets import Target

if TYPE_CHECKING:
    from accelenv.hardware.container_host import ContainerHost, EngineFacts

# Left alone, TensorFlow and JAX each take most of the GPU's memory, even just to read text.
_SHARING_MEMORY = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# Opened by name at run time, so no ELF header lists them.
_CUDNN = ["cudnn"] + [
    f"cudnn_{part}"
    for part in ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")
]
_XLA = ["cudart", "cublas", "cublasLt", "cufft", "cusolver", "cusparse", "cupti", "nccl", "nvJitLink", "nvrtc"]
_OPENED_ON_CUDA = {
    "torch": [*_CUDNN, "nvrtc", "nvrtc-builtins", "cusolver"],
    "tensorflow": [*_CUDNN, *_XLA, "curand"],
    "jax": [*_CUDNN, *_XLA],
}


class Nvidia(Accelerator):
    kind = "cuda"
    rank = 10
    visibility_variable = "CUDA_VISIBLE_DEVICES"
    # Without a driver, CUDA 13's CUPTI crashes when JAX asks for its version.
    variables_when_unusable = {"JAX_PLATFORMS": "cpu"}
    image = ImageParts(
        programs=["/opt/env/cuda/bin"],
        variables={
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
            "XLA_FLAGS": "--xla_gpu_cuda_data_dir=/opt/env/cuda",
            **_SHARING_MEMORY,
        },
        layer_packages="nvidia-",
    )
    devcontainer_flags = ("--gpus=all",)
    apptainer_flags = ("--nv",)
    kubernetes_resource = "nvidia.com/gpu"

    def cards(self, gpus: Gpus) -> list[PciGpu]:
        return nvidia_cards(gpus)

    def obstacle(self, target: Target, gpus: Gpus) -> Obstacle | None:
        assert target.cuda is not None
        if not target.cuda.torch:
            return cuda_obstacle(target.name, target.cuda, gpus)
        found = cuda_obstacle(f"the project's torch {target.cuda.torch}", target.cuda, gpus)
        if not (found and found.is_wrong_build and gpus.nvidia and gpus.nvidia.gpus):
            return found
        nearest = nearest_for(visible_gpus(gpus)[0].capability, target.cuda.torch)
        remedy = f"torch {nearest} is the nearest release that drives it: run `accelenv lock --torch {nearest}`."
        return found._replace(remedy=remedy if nearest else "No release of torch that accelenv knows drives it.")

    def capabilities(self, gpus: Gpus) -> list[str]:
        return [gpu.capability for gpu in visible_gpus(gpus)] if visible_cuda_devices(gpus) and gpus.nvidia else []

    def count(self, gpus: Gpus) -> int:
        return len(visible_cuda_devices(gpus))

    def default_variables(self, kernel_cache: Path) -> dict[str, str]:
        caches = {"CUDA_CACHE_PATH": str(kernel_cache / "cuda"), "TRITON_CACHE_DIR": str(kernel_cache / "triton")}
        return _SHARING_MEMORY | caches

    def choosing_variables(
        self, number: int | None, target: Target, gpus: Gpus, environ: Mapping[str, str]
    ) -> dict[str, str]:
        chosen = {}
        if "jax" in target.on_device:
            # Naming cuda makes JAX fail when it can't start it, rather than carry on with the CPU.
            chosen["JAX_PLATFORMS"] = "cuda,cpu"
        if number is not None:
            chosen["CUDA_VISIBLE_DEVICES"] = self.granted(number, visible_cuda_devices(gpus))
            if "CUDA_VISIBLE_DEVICES" not in environ and "CUDA_DEVICE_ORDER" not in environ:
                chosen["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the numbering of nvidia-smi
        return chosen

    def toolkit(self, site: Path) -> Path | None:
        """The folder with bin/ptxas and nvvm/libdevice: nvidia/cuda_nvcc in CUDA 12, nvidia/cu13 in 13."""
        folders = children(site / "nvidia")
        if (of_cuda_12 := site / "nvidia/cuda_nvcc") in folders:
            return of_cuda_12
        return next((each for each in folders if each.name.startswith("cu") and each.name[2:].isdecimal()), None)

    def toolkit_variables(self, toolkit: Path, environ: Mapping[str, str]) -> dict[str, str]:
        flags = environ.get("XLA_FLAGS", "")
        if "xla_gpu_cuda_data_dir" in flags:
            return {}
        return {"XLA_FLAGS": f'--xla_gpu_cuda_data_dir="{toolkit}" {flags}'.strip()}

    def library_folders(self, prefix: Path, site: Path, system_libraries: Sequence[str]) -> list[Path]:
        # Windows' driver, which the linker may not know, or may find only after a Linux driver that can't work there.
        wsl = wsl_libraries()
        of_wheels = [each / "lib" for each in children(site / "nvidia") if (each / "lib").exists()]
        return of_wheels + ([wsl] if wsl and (wsl / "libcuda.so.1").exists() else [])

    def opened_libraries(self, framework: str) -> list[str]:
        return [f"lib{stem}.so.*" for stem in _OPENED_ON_CUDA[framework]]

    def container_flags(
        self, chosen: Mapping[str, str], gpus: Gpus, engine: EngineFacts, host: ContainerHost
    ) -> list[str]:
        visible = chosen.get(self.visibility_variable, gpus.cuda_visible_devices)
        wanted = for_an_engine(gpus._replace(cuda_visible_devices=visible)) if visible else ["all"]
        inside = []
        if gpus.wsl and visible:  # all GPUs are behind one device there, so CUDA itself must choose
            inside = [f"--env=CUDA_VISIBLE_DEVICES={','.join(wanted)}", "--env=CUDA_DEVICE_ORDER=PCI_BUS_ID"]
            wanted = ["all"]
        if not engine.is_podman:
            desktop = "Docker Desktop" in engine.info.get("OperatingSystem", "")
            if host.has_nvidia_hook or desktop or "nvidia" in (engine.info.get("Runtimes") or {}):
                return ["--gpus", "all" if wanted == ["all"] else f'"device={",".join(wanted)}"', *inside]
        if host.has_nvidia_cdi and (engine.is_podman or engine.info.get("CDISpecDirs")):
            return [f"--device=nvidia.com/gpu={gpu}" for gpu in wanted] + inside
        then = (
            "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
            if engine.is_podman
            else "`sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker`"
        )
        raise MachineCannot(
            f"{engine.name} can't pass the GPU to a container: the NVIDIA Container Toolkit isn't set up.",
            f"Install nvidia-container-toolkit and run {then}. `--native` needs neither root nor the toolkit.",
        )


ACCELERATOR = Nvidia()
