"""Sliding-window attention over documents packed end to end: a portable version, and a fused one for CUDA.

Queries, keys and values are (tokens, heads, head size). A token sees its own document within `reach`
places on each side and, if `sees_first`, that document's first token, all in one softmax.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate

import torch
from torch.nn.attention import varlen
from torch.nn.functional import scaled_dot_product_attention

BLOCK = 64  # queries in one call; a smaller block wastes fewer keys outside the window

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Packing:
    lengths: list[int]
    device: torch.device

    @cached_property
    def bounds(self) -> torch.Tensor:
        return torch.tensor([0, *accumulate(self.lengths)], dtype=torch.int32, device=self.device)

    @cached_property
    def document(self) -> torch.Tensor:
        """Of each token."""
        return torch.repeat_interleave(torch.tensor(self.lengths)).to(self.device)

    @cached_property
    def first(self) -> torch.Tensor:
        """The first token of each token's document."""
        return self.bounds.long()[self.document]


Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, Packing, int, bool], torch.Tensor]


@cache
def _band(reach: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """The additive mask of a block of queries, over the keys from `reach` before it to `reach` after."""
    with torch.inference_mode(False):
        distance = torch.arange(BLOCK + 2 * reach) - reach - torch.arange(BLOCK)[:, None]
        return torch.where(distance.abs() <= reach, 0, -torch.inf).to(device, dtype)


def _document(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, reach: int, sees_first: bool) -> list[torch.Tensor]:
    """One document as (1, heads, tokens, head size), in blocks of queries."""
    length = q.shape[2]
    if length <= reach + 1:
        return [scaled_dot_product_attention(q, k, v)]
    blocks = []
    for start in range(0, length, BLOCK):
        end = min(start + BLOCK, length)
        low, high = max(start - reach, 0), min(end + reach, length)
        keys, values = k[:, :, low:high], v[:, :, low:high]
        mask = _band(reach, q.dtype, q.device)[: end - start, low - start + reach : high - start + reach]
        if sees_first:
            mask = torch.nn.functional.pad(mask[:, int(low == 0) :], (1, 0))
            if low:
                keys = torch.cat([k[:, :, :1], keys], 2)
                values = torch.cat([v[:, :, :1], values], 2)
        blocks.append(scaled_dot_product_attention(q[:, :, start:end], keys, values, mask))
    return blocks


def portable(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, packing: Packing, reach: int, sees_first: bool
) -> torch.Tensor:
    documents = zip(*(part.transpose(0, 1)[None].split(packing.lengths, 2) for part in (q, k, v)))
    return torch.cat(
        [block[0].transpose(0, 1) for q, k, v in documents for block in _document(q, k, v, reach, sees_first)]
    )


def fused(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, packing: Packing, reach: int, sees_first: bool
) -> torch.Tensor:
    """FlashAttention over the window. The first token is merged in through the window's log-sum-exp."""
    if sees_first and q.requires_grad:  # the kernel has no gradient for its log-sum-exp
        return portable(q, k, v, packing, reach, sees_first)
    longest, bounds = max(packing.lengths), packing.bounds
    window, log_total = varlen.varlen_attn(
        q, k, v, bounds, bounds, longest, longest, window_size=(reach, reach), return_aux=varlen.AuxRequest(lse=True)
    )
    if not sees_first or longest <= reach + 1:
        return window
    score = (q.float() * k[packing.first].float()).sum(-1) / q.shape[-1] ** 0.5
    outside = torch.arange(len(q), device=q.device) - packing.first > reach
    share = torch.sigmoid(score - log_total.T) * outside[:, None]
    return torch.lerp(window, v[packing.first], share[..., None].to(window.dtype))


def checked(device: torch.device, precision: torch.dtype, heads: int, head_size: int, reach: int) -> Attention:
    """`fused` if it runs on this device and agrees with `portable` across window edges; otherwise `portable`."""
    packing = Packing([1, reach + 1, reach + 2, 2 * reach + BLOCK + 3], device)
    draws = torch.randn(3, sum(packing.lengths), heads, head_size, generator=torch.Generator().manual_seed(0))
    # Sharp attention, so that one key too many or too few shows.
    q, k, v = (draws * torch.tensor([3, 1, 1])[:, None, None, None]).to(device, precision)
    try:
        for sees_first in (False, True):
            expected = portable(q.float(), k.float(), v.float(), packing, reach, sees_first)
            torch.testing.assert_close(
                fused(q, k, v, packing, reach, sees_first).float(), expected, atol=0.05, rtol=0.02
            )
    except (RuntimeError, AssertionError) as error:
        log.warning("Using the portable attention, as the fused one failed its check: %s", str(error).splitlines()[0])
        return portable
    return fused
