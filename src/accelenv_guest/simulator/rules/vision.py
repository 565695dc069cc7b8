"""torchvision's own operators, as an H100 ran them with torchvision 0.26.

They have their own rule for autocast, and their CUDA kernels lack bfloat16.
"""

from __future__ import annotations

from typing import Any

import torch

from accelenv_guest.simulator.calls import Arguments, Keywords, compute
from accelenv_guest.simulator.faults import refuse
from accelenv_guest.simulator.machine import CPU, KIND
from accelenv_guest.simulator.mode import handles
from accelenv_guest.simulator.rules.autocast import cast
from accelenv_guest.simulator.rules.declarations import TORCH_VERSION
from accelenv_guest.simulator.rules.support import missing_dtype
from accelenv_guest.simulator.tags import mark, place_of

# Each operator, with its kernel's name in the error.
_KERNELS = {
    "torchvision::nms": "nms_kernel",
    "torchvision::roi_align": "roi_align_forward_kernel",
    "torchvision::roi_pool": "roi_pool_forward_kernel",
    "torchvision::ps_roi_align": "ps_roi_align_forward_kernel",
    "torchvision::ps_roi_pool": "ps_roi_pool_forward_kernel",
    "torchvision::deform_conv2d": "deformable_im2col",
}
_LACKS_BFLOAT16 = KIND == "cuda" and TORCH_VERSION <= (2, 11)  # later releases are unchecked, and so allowed


@handles(*_KERNELS)
def _operator(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if not args or (place := place_of(args[0])) is CPU:
        return compute(func, args, kwargs)
    name, first = getattr(func, "overloadpacket", func)._qualified_op_name, args[0]
    if KIND == "cuda" and torch.is_autocast_enabled(KIND):
        # It computes in float32. The results, but for nms's indices, then get the input's dtype.
        results = compute(func, cast(args, torch.float32), kwargs)
        if name == "torchvision::nms":
            return results
        if isinstance(results, tuple):
            return mark(tuple(each.to(first.dtype) for each in results), place)
        return mark(results.to(first.dtype), place)
    if _LACKS_BFLOAT16 and first.dtype is torch.bfloat16 and first.numel():
        fix = "Cast its operands with `.float()`, or call it under `torch.autocast`."
        refuse("missing-dtype", missing_dtype(_KERNELS[name], first), first, fix)
    return compute(func, args, kwargs)
