"""The text encoder, its projections and the network as one module, for fine-tuning."""

from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pnn_dist.embed.models import Pinned
from pnn_dist.embed.tabular import Encoding, Feature
from pnn_dist.embed.torch_internals import summed_over_workers
from pnn_dist.policy.network import REACH, Network, PiecewiseLinearEncoding, forward, layers


def _recomputed(function: Any) -> Any:
    """Activation checkpointing. ZeRO 3 empties weights between uses, which the check of shapes would not allow."""
    return partial(checkpoint, function, use_reentrant=False, determinism_check="none")


class Components(nn.Module):
    """One text column's principal components, as the standardised inputs that they make.

    A small step of the encoder can move all vectors by many deviations, out of the network's reach. So in training
    they are standardised again over the global batch, and otherwise by the `moments` of the batches since `forget`.
    """

    def __init__(self, encoding: Encoding, column: str) -> None:
        super().__init__()
        self.column, self.projection = column, encoding.projections[column]
        self.features = {at: f for at, f in enumerate(encoding.features) if (f.column, f.view) == (column, "component")}
        self.places = np.searchsorted(encoding.owners, list(self.features))
        self.matrix = nn.Parameter(torch.tensor(self.projection.components, dtype=torch.float32))
        self.moments = torch.tensor([[1.0], [0], [1]]).expand(3, len(self.places))  # count, sum and sum of squares

    def forget(self) -> None:
        self.moments = 0 * self.moments

    def forward(self, vectors: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        used, centre, scale = zip(*((f.component, f.centre, f.scale) for f in self.features.values()))
        components = (vectors - vectors.new_tensor(self.projection.mean)) @ self.matrix.T
        scores = (components[:, used] - vectors.new_tensor(centre)) / vectors.new_tensor(scale)
        moments = self.moments = self.moments.to(scores.device)
        if self.training:
            moments = summed_over_workers(
                torch.stack([(present * scores.double() ** power).sum(0) for power in range(3)])
            )
            self.moments = self.moments + moments.detach()
        shift, spread = _standard(moments)
        return ((scores - shift) / spread).float()

    def tuned_features(self) -> dict[int, Feature]:
        """They give the inputs that `forward` does. A missing text gets the input that it always got."""
        result = {}
        for (at, old), shift, spread in zip(
            self.features.items(), *(each.tolist() for each in _standard(self.moments))
        ):
            centre, scale = old.centre + old.scale * shift, old.scale * spread
            bounds = {"low": centre - REACH * scale, "high": centre + REACH * scale}
            fill = centre + (old.fill - old.centre) * spread
            result[at] = old.model_copy(update=bounds | {"centre": centre, "scale": scale, "fill": fill})
        return result


def _standard(moments: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean, square = moments[1:] / moments[0].clip(1)
    return mean, (square - mean**2).clip(1e-4).sqrt()


class JointModel(nn.Module):
    """Before any training, it gives the logits of the frozen model."""

    def __init__(
        self, pinned: Pinned, columns: list[str], encoding: Encoding, network: Network, **options: Any
    ) -> None:
        super().__init__()
        self.pinned, self.encoding = pinned, encoding
        self.encoder = pinned.load(2**40, **options)  # one batch a step, so that the workers make the same calls
        self.model = self.encoder.model
        self.components: Any = nn.ModuleList(Components(encoding, column) for column in columns)
        self.network = network.widened(np.concatenate([each.places for each in self.components]))
        self.stack = nn.Parameter(torch.tensor(self.network.parameters))

    def unfreeze(self, count: int | None) -> None:
        """The encoder's last layers, or with None all of it."""
        self.model.requires_grad_(count is None)
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        blocks = max(lists, key=lambda module: sum(parameter.numel() for parameter in module.parameters()))
        for block in blocks[-(count or 0) :]:
            block.requires_grad_(True).forward = _recomputed(block.forward)
        if self.encoder.packed:
            self.model.run_layer = _recomputed(self.model.run_layer)

    def forward(self, codes: np.ndarray, texts: dict[str, np.ndarray]) -> torch.Tensor:
        inputs = torch.tensor(self.encoding.inputs(codes), device=self.encoder.device)
        vectors = self.encoder.forward([text or "" for each in self.components for text in texts[each.column]])
        for each, its in zip(self.components, vectors.split(len(codes))):
            present = inputs.new_tensor([[text is not None] for text in texts[each.column]], dtype=torch.bool)
            inputs[:, each.places] = torch.where(present, each(its, present), inputs[:, each.places])
        parts: list[Any] = [torch.tensor(part, device=inputs.device) for part in astuple(self.network.input_layer)]
        return forward(layers(self.stack, self.network.sizes), PiecewiseLinearEncoding(*parts)(inputs)).mean(0)

    def tuned(self) -> tuple[Encoding, Network]:
        projections, features = dict(self.encoding.projections), dict(enumerate(self.encoding.features))
        for each in self.components:
            projections[each.column] = replace(each.projection, components=each.matrix.double().numpy(force=True))
            features |= each.tuned_features()
        network = replace(self.network, parameters=self.stack.numpy(force=True))
        return Encoding(list(features.values()), projections), network

    def save_encoder(self, folder: str) -> None:
        """With the tokenizer and the declared pooling of the original."""
        self.pinned.copy_settings(folder)
        (self.model.model if self.encoder.packed else self.model).save_pretrained(folder)
