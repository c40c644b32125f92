"""Running a pretrained model fast: its device, its precision, its matrix products and its batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
import transformers
from torch import nn

from pnn_dist.embed.torch_internals import DnnLinear, has_dnn_linear
from pnn_dist.errors import unavailable

BATCH_TOKENS = {"cpu": 2048, "cuda": 65_536}

# oneDNN and torch's wrapper of it keep a kernel for each size of batch, which by default grows to gigabytes.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")

A = TypeVar("A")
B = TypeVar("B")


def pretrained(loader: Any, name: str, revision: str | None, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, revision=revision, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise unavailable(name, error) from error


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def best_precision(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    """Matrix products run at `precision`, while norms and the residual stream stay in fp32."""
    return torch.autocast(device.type, precision, enabled=precision != torch.float32)


def for_inference(model: nn.Module, device: torch.device) -> nn.Module:
    if device.type == "cpu" and has_dnn_linear():
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = DnnLinear
    return model.to(device).eval()


def prefetched(prepare: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map`, with the next item being prepared on a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        ahead = None
        for item in items:
            current, ahead = ahead, thread.submit(prepare, item)
            if current:
                yield current.result()
        if ahead:
            yield ahead.result()


class Batcher:
    """Runs items in batches under a budget, which is halved for good whenever the GPU runs out of memory."""

    def __init__(self, budget: int, *, padded: bool) -> None:
        self.budget, self.padded = budget, padded

    def _end(self, sizes: Sequence[int], start: int) -> int:
        end, total = start + 1, sizes[start]
        while end < len(sizes) and (total := total + sizes[start if self.padded else end]) <= self.budget:
            end += 1
        return end

    def run(self, model: Callable[[slice], torch.Tensor], sizes: Sequence[int]) -> torch.Tensor:
        """`sizes` must not rise, so that the first of a batch is the length to which it is padded."""
        results, start = [], 0
        while start < len(sizes):
            end = self._end(sizes, start)
            try:
                results.append(model(slice(start, end)))
                start = end
            except torch.OutOfMemoryError:
                if end == start + 1:
                    raise
                self.budget = sum(sizes[start:end]) // 2
        return torch.cat(results).float()
