"""xformers' `memory_efficient_attention`. Its other kernels are limits.

Each of its kernels refuses other sizes and alignments. Those rules aren't modelled, so only memory can be asked about.
"""

from __future__ import annotations

from typing import Any

import torch

from accelenv_guest.hooks import after_import, around
from accelenv_guest.simulator.card import CARD
from accelenv_guest.simulator.faults import cannot_simulate, refuse
from accelenv_guest.simulator.kernels.attention import Options, attend
from accelenv_guest.simulator.machine import KIND
from accelenv_guest.simulator.shapes.values import SHAPES_ONLY, is_invented


def _refuse_what_it_lacks(query: Any) -> None:
    lacks_bfloat16 = CARD is not None and CARD.capability < (8, 0)
    problem = ""
    if not query.is_cuda:
        problem = "device=cpu (supported: {'cuda'})"
    elif query.dtype == torch.bfloat16 and lacks_bfloat16:
        problem = "bf16 is only supported on A100+ GPUs"
    elif query.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        problem = f"dtype={query.dtype}"
    if problem:
        error = NotImplementedError(f"No operator found for `memory_efficient_attention_forward`: {problem}")
        refuse("xformers-attention", error, fix="Give it tensors on the device, in float16 or float32.")


def _with_one_axis_of_heads(tensor: Any) -> Any:
    """xformers also takes tensors without heads, and with groups of heads."""
    if tensor.ndim != 5:
        return tensor[:, :, None] if tensor.ndim == 3 else tensor
    return tensor[:, :, :, 0] if tensor.stride(3) == 0 and tensor.shape[3] > 1 else tensor.flatten(2, 3)


def _attention(original: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    inputs.validate_inputs()
    _refuse_what_it_lacks(inputs.query)
    if not SHAPES_ONLY:
        cannot_simulate("a GPU kernel of xformers (memory_efficient_attention), except with --shapes-only")
    query = inputs.query.flatten(2, 3) if inputs.query.ndim == 5 else _with_one_axis_of_heads(inputs.query)
    key, value = _with_one_axis_of_heads(inputs.key), _with_one_axis_of_heads(inputs.value)
    if key.shape[2] != value.shape[2]:
        key, value = inputs.key.flatten(2, 3), inputs.value.flatten(2, 3)
    shape, bias = (len(query), query.shape[2], query.shape[1], key.shape[1]), inputs.attn_bias
    if hasattr(bias, "materialize"):  # it describes a mask, which a GPU never holds
        bias = None if is_invented(query) else bias.materialize(shape, torch.float32, "cpu")
    if bias is not None:
        bias = (bias[:, None] if bias.ndim == 3 else bias.flatten(1, 2) if bias.ndim == 5 else bias).expand(shape)
    scale = query.shape[-1] ** -0.5 if inputs.scale is None else inputs.scale
    output = attend(query, key, value, Options(scale, dropout=inputs.p), bias=bias)
    output = output.reshape(*inputs.query.shape[:-1], value.shape[-1])
    return output.to(getattr(inputs, "output_dtype", None) or output.dtype)


def _change(module: Any) -> None:
    for name in ("_memory_efficient_attention", "_memory_efficient_attention_forward"):
        around(module, name)(_attention)


def install() -> None:
    if KIND == "cuda":
        after_import("xformers.ops.fmha", _change)
