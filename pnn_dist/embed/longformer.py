"""A Longformer forward pass without padding, over the modules and weights of transformers' own model.

transformers pads every document to a multiple of the window. Here the real tokens of many documents go
through the linear layers as one matrix, and only the attention knows where a document ends.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pnn_dist.embed.attention import Attention, Packing, portable


class PackedLongformer(nn.Module):
    """Wraps a `LongformerModel`. Gradients reach its parameters; attention weights get no dropout."""

    def __init__(self, model: Any, *, global_attention: bool = False, attention: Attention = portable) -> None:
        super().__init__()
        self.model, self.global_attention, self.attention = model, global_attention, attention

    def forward(self, documents: Sequence[Sequence[int]]) -> tuple[torch.Tensor, Packing]:
        """The last layer as (tokens, width), and the way that the documents lie in it."""
        packing = Packing([len(document) for document in documents], self.model.device)
        tokens = torch.tensor([token for document in documents for token in document], device=packing.device)
        padding = self.model.embeddings.padding_idx
        real = tokens != padding
        counted = real.cumsum(0)
        positions = padding + real * (counted - counted[packing.first] + real[packing.first])
        hidden = self.model.embeddings(input_ids=tokens[None], position_ids=positions[None])[0]
        for layer in self.model.encoder.layer:
            hidden = self.run_layer(layer, hidden, packing)
        return hidden, packing

    def run_layer(self, layer: Any, hidden: torch.Tensor, packing: Packing) -> torch.Tensor:
        hidden = layer.attention.output(self._attend(layer.attention.self, hidden, packing), hidden)
        return layer.output(layer.intermediate(hidden), hidden)

    def _attend(self, module: Any, hidden: torch.Tensor, packing: Packing) -> torch.Tensor:
        q, k, v = (
            linear(hidden).unflatten(1, (module.num_heads, -1)) for linear in (module.query, module.key, module.value)
        )
        context = self.attention(q, k, v, packing, module.one_sided_attn_window_size, self.global_attention)
        if self.global_attention:
            context = context.index_copy(
                0, packing.bounds[:-1].long(), _from_first_token(module, hidden, packing).to(context.dtype)
            )
        return context.flatten(1)


def _from_first_token(module: Any, hidden: torch.Tensor, packing: Packing) -> torch.Tensor:
    """(documents, heads, head size): the first token attends to its whole document, with its own projections.

    With one query, the key projection can be applied to the query and the value projection to the
    weighted mean, which spares two of the layer's matrix products. The key's bias shifts all scores alike.
    """
    heads = (module.num_heads, module.head_dim)
    query = module.query_global(hidden[packing.bounds[:-1].long()]).unflatten(1, heads) / module.head_dim**0.5
    probes = torch.einsum("dhs,hsw->dhw", query, module.key_global.weight.unflatten(0, heads))
    means = torch.stack(
        [(probe @ part.T).softmax(1) @ part for probe, part in zip(probes, hidden.split(packing.lengths))]
    )
    value = module.value_global
    return torch.einsum("dhw,hsw->dhs", means, value.weight.unflatten(0, heads)) + value.bias.view(heads)
