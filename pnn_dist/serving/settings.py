"""What can be set of a server: the flags of `pnn serve`, and the `args` of a Serve config."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from pnn_dist.spec import Flag, Settings, Share


class Replicas(Settings):
    """How one kind of replica scales."""

    least: PositiveInt = 1
    most: PositiveInt | None = None
    """The most replicas: by default 16 on a cluster, and otherwise as many as this machine has cores for."""
    busy: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of their time for which replicas should be at work. Above it, more are added."""
    up_seconds: PositiveFloat = 10
    """How long the load must stay above that before replicas are added."""
    down_seconds: PositiveFloat = 300
    """How long it must stay below before some are removed."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.most and self.most < self.least:
            raise ValueError("`most` is below `least`")
        return self


class Serving(Settings):
    """One server."""

    source: str
    """A run, a bundle or a registry."""
    using: Annotated[Literal["network", "tree"] | None, Flag("network|tree")] = None
    """What prescribes. By default it is the network, or the rule chosen in `pnn rules`."""
    explore: Annotated[Share, Flag("RATE")] = 0
    """The share of rows whose option is drawn evenly from those allowed."""
    key: Annotated[str, Flag("FIELD")] = "key"
    """The field of each row that seeds its draw."""
    behind_gateway: Annotated[bool, Flag()] = False
    """A gateway checks who calls, so no token is needed off loopback."""
    queue: PositiveInt = 512
    """Requests that a replica holds before it answers 503."""
    poll_seconds: PositiveFloat = 2
    """The seconds between looks at a registry."""
    gpu: bool | None = None
    """Whether encoders take GPUs; by default, if the cluster has any. `true` makes an autoscaler add the first."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The part of a GPU that one encoder takes."""
    policy: Replicas = Replicas()
    encoders: Replicas = Replicas()
