"""From token vectors to one vector a text, in the way that a sentence-transformers model declares."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from transformers.utils import cached_file

from pnn_dist.errors import InputError

MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class Normalize(nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(vectors, dim=-1)


@dataclass
class Pooling:
    """A model that declares nothing gets the mean over its real tokens."""

    modes: list[str] = field(default_factory=lambda: ["mean"])
    head: nn.Sequential = field(default_factory=nn.Sequential)
    """Dense layers and normalisation, applied once the chunks of a text are averaged."""
    window: int | None = None
    lower_case: bool = False

    @classmethod
    def declared(cls, name: str, revision: str | None) -> "Pooling":
        def file(path: str) -> str | None:
            return cached_file(name, path, revision=revision, _raise_exceptions_for_missing_entries=False)

        def settings(path: str) -> Any:
            return json.loads(Path(found).read_bytes()) if (found := file(path)) else {}

        pooling = cls()
        for module in settings("modules.json"):
            kind = module["type"].rsplit(".")[-1]
            if kind == "Transformer":
                config = settings("sentence_bert_config.json")
                pooling.window = config.get("max_seq_length")
                pooling.lower_case = config.get("do_lower_case", False)
            elif kind == "Pooling":
                config = settings(f"{module['path']}/config.json")
                modes = config.get("pooling_mode") or [mode for key, mode in MODES.items() if config.get(key)]
                pooling.modes = [modes] if isinstance(modes, str) else modes
            elif kind == "Normalize":
                pooling.head.append(Normalize())
            elif kind == "Dense" and (weights := file(f"{module['path']}/model.safetensors")):
                config = settings(f"{module['path']}/config.json")
                linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
                linear.load_state_dict(
                    {key.removeprefix("linear."): value for key, value in load_file(weights).items()}
                )
                pooling.head.extend([linear, getattr(nn, config["activation_function"].rsplit(".")[-1])()])
            else:
                raise InputError(
                    f"The model {name!r} declares a {kind} module that cannot be loaded. Name another model."
                )
        return pooling

    def pool(self, tokens: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """(chunks, width) from the real tokens of the chunks, end to end."""
        tokens, ends = tokens.float(), lengths.cumsum(0)

        def reduced(values: torch.Tensor, how: str) -> torch.Tensor:
            return torch.segment_reduce(values, how, lengths=lengths, unsafe=True)

        def pooled(mode: str) -> torch.Tensor:
            if mode in ("cls", "lasttoken"):
                return tokens[ends - (lengths if mode == "cls" else 1)]
            if mode == "mean_sqrt_len_tokens":
                return reduced(tokens, "sum") / lengths[:, None].sqrt()
            if mode == "weightedmean":
                place = torch.arange(1, len(tokens) + 1, device=tokens.device) - (ends - lengths).repeat_interleave(
                    lengths
                )
                return reduced(tokens * place[:, None], "sum") / (lengths * (lengths + 1) / 2)[:, None]
            return reduced(tokens, mode)

        return torch.cat([pooled(mode) for mode in self.modes], 1)
