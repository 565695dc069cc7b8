"""The functions of flash-attn 2, under its own names and with its own arguments."""

from __future__ import annotations

from typing import Any

import torch

from accelenv_guest.simulator.card import CARD
from accelenv_guest.simulator.faults import cannot_simulate, refuse
from accelenv_guest.simulator.kernels.attention import Options, attend

_MOST_FEATURES = 256


def _refuse_what_it_lacks(query: Any, key: Any, value: Any) -> None:
    problem, fix = "", ""
    if CARD and CARD.capability < (8, 0):
        problem = "FlashAttention only supports Ampere GPUs or newer."
        fix = 'Use torch\'s `scaled_dot_product_attention`, as with `attn_implementation="sdpa"`.'
    elif query.dtype not in (torch.float16, torch.bfloat16):
        problem, fix = "FlashAttention only support fp16 and bf16 data type", "Cast the inputs, or the whole model."
    elif not query.dtype == key.dtype == value.dtype:
        problem, fix = "query, key and value must have the same dtype", "Cast them to one."
    elif not (query.is_cuda and key.is_cuda and value.is_cuda):
        problem, fix = "q, k and v must be on CUDA", "Move them with `.to(device)`."
    elif query.shape[-1] > _MOST_FEATURES:
        problem = f"FlashAttention forward only supports head dimension at most {_MOST_FEATURES}"
    elif query.shape[-2] % key.shape[-2]:
        problem = "Number of heads in key/value must divide number of heads in query"
    if problem:
        refuse("flash-attention", RuntimeError(problem), fix=fix, repairable=bool(fix))


def _attend(operands: tuple[Any, Any, Any], given: dict[str, Any], starts: tuple[Any, Any] = (None, None)) -> Any:
    if given["return_attn_probs"] or given.get("block_table") is not None:
        cannot_simulate("flash-attn with `return_attn_probs` or `block_table`")
    _refuse_what_it_lacks(*operands)
    left, right = given["window_size"]
    scale = operands[0].shape[-1] ** -0.5 if given["softmax_scale"] is None else given["softmax_scale"]
    options = Options(scale, left, 0 if given["causal"] else right, given["softcap"] or 0.0, given["dropout_p"])
    return attend(*operands, options, slopes=given["alibi_slopes"], starts=starts)


def flash_attn_func(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    return _attend((q, k, v), locals())


def flash_attn_varlen_func(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Any = None,
) -> Any:
    if not all(each.dtype == torch.int32 and each.is_cuda for each in (cu_seqlens_q, cu_seqlens_k)):
        error = RuntimeError("cu_seqlens_q and cu_seqlens_k must have dtype int32, and be on CUDA")
        refuse("flash-attention", error, fix="Make them with `dtype=torch.int32, device=q.device`.")
    return _attend((q[None], k[None], v[None]), locals(), (cu_seqlens_q, cu_seqlens_k)).squeeze(0)


def flash_attn_qkvpacked_func(qkv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(*qkv.unbind(2), *args, **kwargs)


def flash_attn_kvpacked_func(q: Any, kv: Any, *args: Any, **kwargs: Any) -> Any:
    key, value = kv.unbind(2)
    return flash_attn_func(q, key, value, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(qkv: Any, cu_seqlens: Any, max_seqlen: int, *args: Any, **kwargs: Any) -> Any:
    query, key, value = qkv.unbind(1)
    return flash_attn_varlen_func(query, key, value, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Any, kv: Any, *args: Any, **kwargs: Any) -> Any:
    key, value = kv.unbind(1)
    return flash_attn_varlen_func(q, key, value, *args, **kwargs)


def index_first_axis(rows: Any, indices: Any) -> Any:
    return rows[indices]


def unpad_input(hidden_states: Any, attention_mask: Any, unused_mask: Any = None) -> tuple[Any, ...]:
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    lengths, indices = kept.sum(-1, dtype=torch.int32), kept.flatten().nonzero().flatten()
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=torch.int32)])
    used = attention_mask.sum(-1, dtype=torch.int32)
    return hidden_states.flatten(0, 1)[indices], indices, starts, int(lengths.max()), used


def pad_input(hidden_states: Any, indices: Any, batch: int, seqlen: int) -> Any:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    padded[indices] = hidden_states
    return padded.unflatten(0, (batch, seqlen))


ATTENTION = {name: function for name, function in globals().items() if name.startswith("flash_attn_")}
PADDING = {function.__name__: function for function in (index_first_axis, unpad_input, pad_input)}
