"""Texts as vectors, through any Hugging Face encoder."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModel, AutoTokenizer

from pnn_dist.embed import attention, runtime
from pnn_dist.embed.longformer import PackedLongformer
from pnn_dist.embed.pooling import Pooling
from pnn_dist.errors import InputError
from pnn_dist.spec import DEFAULT_TEXT_MODEL

BATCHES_AHEAD = 16  # tokenised at a time, at about four characters a token


def _window(config: Any, model: Any, tokenizer: Any) -> int:
    """The most tokens that the model takes. RoBERTa and its kin number positions from after the padding's."""
    positions = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    skipped = 0 if getattr(positions, "padding_idx", None) is None else positions.padding_idx + 1  # type: ignore[union-attr]
    limit = getattr(config, "max_position_embeddings", 0) - skipped
    if config.model_type == "longformer":  # its tokenizer often keeps RoBERTa's limit
        return limit
    return min(tokenizer.model_max_length, limit if limit > 0 else 512)


class TextEncoder:
    """A text longer than the model's window is cut into chunks, whose vectors are averaged by their tokens.

    >>> TextEncoder("sentence-transformers/all-MiniLM-L6-v2").encode(["Chest pain.", "No complaints."]).shape
    (2, 384)
    """

    def __init__(
        self,
        name: str = DEFAULT_TEXT_MODEL,
        *,
        revision: str | None = None,
        global_attention: bool = False,
        batch_tokens: int | None = None,
        device: str | None = None,
        precision: torch.dtype | None = None,
    ) -> None:
        self.device = torch.device(device) if device else runtime.best_device()
        self.precision = precision or runtime.best_precision(self.device)
        config = runtime.pretrained(AutoConfig, name, revision)
        self.tokenizer = runtime.pretrained(AutoTokenizer, name, revision)
        model = runtime.pretrained(AutoModel, name, revision, dtype=torch.float32)
        model = model.get_encoder() if config.is_encoder_decoder else model
        self.pooling = Pooling.declared(name, revision)
        self.pooling.head.to(self.device)
        self.window = self.pooling.window or _window(config, model, self.tokenizer)
        self.packed = config.model_type == "longformer"
        if self.packed:
            model = PackedLongformer(model, global_attention=global_attention)
            if self.device.type == "cuda":
                heads, reach = config.num_attention_heads, max(config.attention_window) // 2
                model.attention = attention.checked(
                    self.device, self.precision, heads, config.hidden_size // heads, reach
                )
        elif global_attention:
            raise InputError(f"Global attention needs a Longformer, and {name!r} is not one.")
        self.model = runtime.for_inference(model, self.device)
        self.batcher = runtime.Batcher(
            batch_tokens or runtime.BATCH_TOKENS.get(self.device.type, 2048), padded=not self.packed
        )
        self.tokens = 0
        """How many it has encoded."""

    def encode(self, texts: Iterable[str | None]) -> np.ndarray:
        """(texts, width) float32. Identical texts are encoded once, and a missing one gives NaN."""
        if isinstance(texts, str):
            raise InputError("`encode` takes a list of texts. Put a single text in a list.")
        texts = [text if isinstance(text, str) else None for text in texts]
        distinct = sorted(dict.fromkeys(text for text in texts if text is not None), key=len, reverse=True) or [""]
        with torch.inference_mode():
            groups = runtime.prefetched(self._chunks, self._groups(distinct))
            vectors = torch.cat([self._vectors(*group).cpu() for group in groups]).numpy()
        place = {text: at for at, text in enumerate(distinct)}
        result = vectors[[place.get(text or "", 0) for text in texts]]
        result[[text is None for text in texts]] = np.nan
        return result

    def forward(self, texts: list[str]) -> torch.Tensor:
        """(texts, width) on the device, with gradients."""
        return self._vectors(*self._chunks(texts))

    def _groups(self, texts: list[str]) -> Iterator[list[str]]:
        start = characters = 0
        for end, text in enumerate(texts, 1):
            characters += len(text) + 8
            if characters >= 4 * BATCHES_AHEAD * self.batcher.budget or end == len(texts):
                yield texts[start:end]
                start, characters = end, 0

    def _chunks(self, texts: list[str]) -> tuple[list[list[int]], list[int]]:
        """The tokens of each chunk, longest first, and the text that each comes from."""
        texts = [text.lower() for text in texts] if self.pooling.lower_case else texts
        found = self.tokenizer(
            texts, truncation=True, max_length=self.window, return_overflowing_tokens=True, return_attention_mask=False
        )
        pairs = sorted(zip(found["input_ids"], found["overflow_to_sample_mapping"]), key=lambda pair: -len(pair[0]))
        return [tokens or [self.tokenizer.eos_token_id] for tokens, _ in pairs], [owner for _, owner in pairs]

    def _vectors(self, chunks: list[list[int]], owners: list[int]) -> torch.Tensor:
        sizes = [len(chunk) for chunk in chunks]
        pooled = self.batcher.run(lambda batch: self._pooled(chunks[batch]), sizes)
        self.tokens += sum(sizes)
        owner = torch.tensor(owners, device=self.device)
        weight = pooled.new_tensor(sizes)[:, None]
        total = pooled.new_zeros(max(owners) + 1, 1).index_add_(0, owner, weight)
        return self.pooling.head(
            pooled.new_zeros(len(total), pooled.shape[1]).index_add_(0, owner, pooled * (weight / total[owner]))
        )

    def _pooled(self, chunks: list[list[int]]) -> torch.Tensor:
        lengths = torch.tensor([len(chunk) for chunk in chunks], device=self.device)
        with runtime.autocast(self.device, self.precision):
            if self.packed:
                tokens, _ = self.model(chunks)
            else:
                padded = pad_sequence(list(map(torch.tensor, chunks)), True, self.tokenizer.pad_token_id or 0).to(
                    self.device
                )
                real = torch.arange(padded.shape[1], device=self.device) < lengths[:, None]
                tokens = self.model(input_ids=padded, attention_mask=real.long()).last_hidden_state[real]
        return self.pooling.pool(tokens, lengths)
