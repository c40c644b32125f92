"""The settings of one stack of networks, which the driver handles without loading torch."""

from pnn_dist.spec import Settings


class Member(Settings):
    learning_rate: float
    weight_decay: float
    seed: int


class Plan(Settings):
    depth: int
    width: int
    batch_size: int
    dropout: float
    members: list[Member]
    steps: int
    soft: bool = True
    seed: int = 0
