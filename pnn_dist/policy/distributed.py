"""One of several workers that train together, through `torch.distributed`."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class DistributedContext:
    rank: int
    size: int
    device: torch.device
    restored: str | None
    """The folder of the last checkpoint, if there is one to go on from."""
    checkpoint: Callable[[Callable[[str], object]], None]
    """Every worker calls it at the same point, with a function that writes its own files to a folder."""

    def total(self, tensor: torch.Tensor) -> torch.Tensor:
        torch.distributed.all_reduce(tensor)
        return tensor
