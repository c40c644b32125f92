"""Every reach into torch's private API. tests/unit/test_internals.py fails if any of it moves."""

from functools import cache

import torch
from torch import nn

TYPICAL_ROWS = 1024  # of a batch, for which oneDNN lays out the weights


class DnnLinear(nn.Linear):
    """A linear layer whose fp32 inference on a CPU runs in oneDNN, which unlike MKL uses AVX-512 on AMD too."""

    packed: torch.Tensor | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled():
            self.packed = None  # the weights may be about to change
        if torch.is_grad_enabled() or not x.is_cpu or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        if self.packed is None:
            self.packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, TYPICAL_ROWS)
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


@cache
def has_dnn_linear() -> bool:
    """Whether `DnnLinear` gives the right answer here. On a torch that has changed its operators, it is not used."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or not torch.backends.mkldnn.is_available():
        return False
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        layer, x = DnnLinear(8, 4), torch.randn(3, 8)
        try:
            return torch.allclose(layer(x), nn.Linear.forward(layer, x), atol=1e-5)
        except (AttributeError, RuntimeError, TypeError):
            return False


def summed_over_workers(tensor: torch.Tensor) -> torch.Tensor:
    """An all-reduce that gradients pass through. torch has deprecated its public one in favour of this."""
    from torch.distributed._functional_collectives import all_reduce

    return all_reduce(tensor, "sum", list(range(torch.distributed.get_world_size())))
