"""The settings as typed keywords, which editors can read. `make docs` generates this file from `pnn_dist.spec`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class SpecKeywords(TypedDict, total=False):
    out: PathLike[str] | str | None
    address: str | None
    outcome: str
    maximize: bool
    treatment: str | Sequence[str]
    dose: Mapping[str, Sequence[float]]
    cost: str | Mapping[str, float]
    multiplier: str | Mapping[str, float]
    feature: str | Sequence[str]
    known: str | Sequence[str]
    ignore: str | Sequence[str]
    categorical: str | Sequence[str]
    ordinal: Mapping[str, Sequence[str]]
    missing: float | Sequence[float] | Mapping[str, float | Sequence[float]]
    real: str | Sequence[str]
    text: str | Sequence[str]
    image: str | Sequence[str]
    text_model: str
    image_model: str
    group: str | Sequence[str]
    independent: bool
    time: str | None
    weight: str | None
    propensity: str | Mapping[str, float | str] | None
    drop_incomplete: bool
    test_fraction: float
    validation_fraction: float
    scaling: Literal["standard", "unit"]
    seed: int
    recipe: Literal["default", "paper"]
    reading: Mapping[str, Any]
    embedding: Mapping[str, Any]
    rewards: Mapping[str, Any]
    search: Mapping[str, Any]
    training: Mapping[str, Any]
    finetune: Mapping[str, Any]
    control: Mapping[str, Any]
    tree: Mapping[str, Any]
    bart: Mapping[str, Any]
    rules: Mapping[str, Any]
    experiment: Mapping[str, Any]


class EmbeddingKeywords(TypedDict, total=False):
    components: int | None
    global_attention: bool
    batch_tokens: int | None
    gpu: bool | None
    gpu_share: float
    max_actors: int | None
    cache: str | None
