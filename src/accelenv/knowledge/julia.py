"""Which releases of CUDA.jl go with which CUDA, card and Flux.

The versions are from CUDA.jl's README, NEWS.md, src/initialization.jl and src/compatibility.jl at each release's tag,
and from Flux's Project.toml and its guide to GPUs.
"""

# From this release of CUDA.jl on: the oldest CUDA whose driver it accepts, and the release before.
OLDEST_CUDA = (((5, 9), "12", "5.8"), ((4, 1), "11", "4.0"), ((3, 9), "10.2", "3.8"), ((0,), "10.1", ""))
# By the major number of a compute capability, the first CUDA.jl that compiles for it.
FIRST_FOR_CARD = {9: "4.1", 10: "5.9", 11: "5.9", 12: "5.7.2"}
# By the major number of CUDA.jl, the first Flux that allows it, and the series to move to from an older Flux.
FLUX_FOR = {4: ("0.13.12", "0.13"), 5: ("0.14.6", "0.16")}
