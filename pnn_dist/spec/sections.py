"""The sections of a spec, one for each stage."""

import codecs
import re
from typing import Annotated, Literal, Self, TypeVar, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from pnn_dist.spec import flags
from pnn_dist.spec.base import ONE_OR_MANY, Affects, Flag, Rates, Settings, Share

T = TypeVar("T")


def _tab(mark: object) -> object:
    return "\t" if mark == r"\t" else mark


Separator = Annotated[str, BeforeValidator(_tab), Field(pattern=r"^[\t !#-~]$")]


class Reading(Settings):
    """How files are read."""

    encoding: Annotated[str | None, Flag("NAME")] = None
    """The encoding of CSV files that are neither UTF-8 nor UTF-16, such as `cp1252`."""
    separator: Annotated[Separator | None, Flag("MARK")] = None
    """The separator of a CSV file, if the wrong one is detected. `\\t` is a tab."""
    sheet: Annotated[str | None, Flag("NAME")] = None
    """The sheet to read from a workbook with several tables."""
    decimal: Annotated[Literal[".", ","] | None, Flag("MARK")] = None
    """The decimal mark, for when the values leave it open (`1,234`)."""
    day_first: Annotated[bool | None, Flag(opposite="--month-first")] = None
    """Whether `01/02/2024` is 1 February, for when the values leave it open."""
    shard_rows: PositiveInt = 50_000
    """Rows in each piece of work."""

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # refuses a codec that is not for text
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"there is no encoding {name!r}") from None


class Embedding(Settings):
    """How notes and images become features."""

    components: Annotated[PositiveInt | None, Affects("embed")] = 32
    """Principal components kept for each column; `null` keeps the whole vector."""
    global_attention: bool = False
    """Give a Longformer's first token global attention."""
    batch_tokens: PositiveInt | None = None
    """Tokens in a batch: 2,048 on a CPU and 65,536 on a GPU unless given."""
    gpu: bool | None = None
    """Whether to use GPUs; by default, if the cluster has any. `true` makes an autoscaler add the first."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 1
    """The part of a GPU that one encoder takes."""
    max_actors: PositiveInt | None = None
    """The most encoders at once. Set it above the cluster's present size to make an autoscaler add nodes."""
    cache: Annotated[str | None, Flag("DIR")] = None
    """The folder of stored embeddings: the user's cache folder, or on a cluster `cache` in the output."""


class Rewards(Settings):
    """How each option's reward is estimated for each row."""

    method: Literal["doubly_robust", "direct"] = "doubly_robust"
    """How the raw training rewards for arms are made. Doses use the outcome model, and evaluation is doubly robust."""
    learner: Literal["boosting", "forest", "bart"] = "boosting"
    """Boosted trees from a linear start, or random forests. `bart` is boosting, with BART as the denoiser."""
    per_arm: bool = False
    """Fit one outcome model for each arm, in place of one that takes the arm as an input."""
    folds: Annotated[int, Field(ge=2, le=20), Affects("split")] = 4
    """The number of folds for cross-fitting."""
    placement: Literal["auto", "tasks", "xgboost_ray"] = "auto"
    """`auto` takes xgboost-ray on a cluster above `task_rows` rows, and otherwise one Ray task a model."""
    task_rows: PositiveInt = 500_000
    """The most rows that a model fitted in one task sees; past it, a sample."""
    denoise: bool = True
    """Train on denoised rewards and on rows mixed from real ones, in place of the raw rewards."""
    denoise_rows: PositiveInt = 100_000
    """The most rows that the denoising models see."""
    chains: PositiveInt = 6
    """Chains of the denoiser's term search. More are slower and a little better."""
    clip_tails: Annotated[bool, Affects("split")] = True
    """Clip a heavy tail of the outcome in training, and give each option back what that took from its mean."""
    support: Annotated[float, Field(ge=0, lt=1)] = 0.004
    """An option is masked where it is absent, or under a propensity of this x min(its share, 1 / options). 0 is off."""


class Space(Settings):
    """What the search draws from."""

    depth: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 2, 3]
    """The numbers of hidden layers."""
    width: Annotated[list[PositiveInt], Field(min_length=1)] = [32, 64]
    """The numbers of units in each hidden layer."""
    batch_size: Annotated[list[PositiveInt], Field(min_length=1)] = [64, 128]
    """Rows in each step."""
    dropout: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=1)] = [0, 0, 0, 0.1]
    """The dropout rates of the last hidden layer."""
    learning_rate: tuple[PositiveFloat, PositiveFloat] = (8e-3, 4e-2)
    """The lowest and the highest learning rate, between which it is drawn log-uniformly."""
    weight_decay: tuple[PositiveFloat, PositiveFloat] = (1e-7, 3e-5)
    """The lowest and the highest weight of the objective's L2 term, between which it is drawn log-uniformly."""


class Search(Settings):
    """How the network is chosen and trained."""

    trials: PositiveInt | None = None
    """The most settings to draw from `space`. Without it there are 6, or as many as `seconds` allows."""
    seconds: PositiveFloat | None = None
    """A time budget. New trials start for half of it, which leaves the rest to those that survive halving."""
    sampler: Literal["random", "optuna"] = "random"
    """`optuna` learns from earlier trials, and needs the extra of that name."""
    generation: PositiveInt = 8
    """Trials that Optuna proposes at once, and so the most that run side by side."""
    stack: PositiveInt = 4
    """Networks that a trial trains at once, with neighbouring learning rates and weight decays."""
    steps: PositiveInt = 450
    """The training steps of the trials that survive halving. The final networks take three times as many."""
    space: Space = Space()
    objective: Literal["soft", "paper"] = "soft"
    """`paper` maximises the mean reward under the softmax from the first step, and `soft` anneals towards that."""
    refit: bool = True
    """Train the winning settings again on training and validation rows, and ship the stack's average."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The part of a GPU that a trial takes, where there are any."""
    rows: PositiveInt = 100_000
    """The most rows that the trials see. Past it, the winner trains on all rows under Ray Train."""


class Training(Settings):
    """The workers of Ray Train, which train the winner on large data and fine-tune the encoder."""

    workers: PositiveInt | None = None
    """The number of workers. By default there is one for each GPU, or without GPUs one for each node."""
    gpu: bool | None = None
    """Whether each worker has a GPU. By default they do if the cluster has any."""


class FineTune(Settings):
    """Training the text encoder together with the network. It needs the `deepspeed` extra."""

    layers: Annotated[PositiveInt | Literal["all"] | None, Affects("search")] = None
    """How many of the encoder's last layers to train. Without it, the encoder stays frozen."""
    zero: Literal[2, 3] = 2
    """The stage of ZeRO: 2 divides gradients and the optimiser among the workers, and 3 the weights too."""
    bf16: bool | None = None
    """Run matrix products in bf16; by default, on a GPU that has it."""
    epochs: PositiveInt = 3
    """The passes over the rows. The best on the validation rows ships, or else the frozen model."""
    batch_size: PositiveInt = 32
    """Rows in each step, over all workers."""
    learning_rate: PositiveFloat = 1e-4
    """The learning rate of the encoder and the projection."""


class Condition(Settings):
    """An option is open only to rows that meet this. As text: `surgery: age >= 18`."""

    option: str
    """An arm, a whole option's label, or `COLUMN=VALUE`."""
    column: str
    test: Literal["<", "<=", ">", ">=", "==", "!=", "in", "not in"]
    values: Annotated[list[str], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        # A symbol first, as a column may be called "days in care"; but one before a list may be part of a value.
        patterns = r"(.+?):([^,]+?)(?<! in )(<=|>=|==|!=|<|>)([^,]+)", r"(.+?):(.+?)(<=|>=|==|!=|<|>| not in | in )(.+)"
        parts = next(filter(None, (re.fullmatch(pattern, value) for pattern in patterns)), None)
        if not parts:
            raise ValueError(f"write {value!r} like 'surgery: age >= 18' or 'visit: region in north, south'")
        option, column, test, values = (part.strip() for part in parts.groups())
        listed = values.strip("[](){}").split(",") if "in" in test else [values]
        return {"option": option, "column": column, "test": test, "values": [item.strip(" '\"") for item in listed]}


class Control(Settings):
    """Limits on what is prescribed. They are stored in the bundle and count in the evaluation."""

    change_penalty: NonNegativeFloat = 0
    """Utility charged in training for departing from the historical treatment."""
    max_changed: Share | None = None
    """The largest share of cases whose treatment may differ from the historical one."""
    allocation: dict[str, Share] = {}
    """The share of cases that an option should get."""
    capacity: Annotated[dict[str, Share], Flag("OPTION=SHARE", flags.pairs)] = {}
    """The largest share of cases that an option may get."""
    budget: Annotated[NonNegativeFloat | None, Flag("AMOUNT")] = None
    """The most that may be spent on `cases` cases."""
    cases: Annotated[PositiveInt | None, Flag("N")] = None
    """How many cases `budget` has to cover."""
    spend: Rates = {}
    """What each option draws from the budget, written like `cost`, which it defaults to."""
    eligible: Annotated[list[Condition], ONE_OR_MANY, Flag("RULE", flags.listed), Affects("read")] = []
    """Rules such as `surgery: age >= 18`, which are never broken. A missing value does not meet one."""

    @model_validator(mode="after")
    def _budget_has_cases(self) -> Self:
        if (self.budget is None) != (self.cases is None):
            raise ValueError("give `budget` together with `cases`, the number of cases that it has to cover")
        return self


class TreeSettings(Settings):
    """The tree that every fit distils from its network."""

    depth: Annotated[int, Field(ge=1, le=7)] = 5
    """The deepest tree tried; depth and pruning are picked on validation rows."""
    min_leaf: PositiveInt = 20
    """The fewest training rows in a leaf."""
    min_arm: NonNegativeInt = 0
    """The fewest training rows of each option in a leaf."""
    restarts: PositiveInt = 2
    """How often the local search starts afresh."""
    bins: Annotated[int, Field(ge=2)] | None = 64
    """The quantiles at which a number may be split; `null` tries every threshold."""
    rows: PositiveInt = 20_000
    """The most rows that the tree sees."""


class Bart(Settings):
    """Probit BART, for `pnn rules` and for `rewards.learner: bart`."""

    trees: PositiveInt = 200
    """The number of trees in the sum."""
    burn_in: NonNegativeInt = 100
    """The first iterations, which are discarded."""
    iterations: PositiveInt = 1000
    """The iterations after the burn-in."""
    thin: PositiveInt = 4
    """One iteration in this many is kept as a draw."""
    rows: PositiveInt = 20_000
    """The most rows that it sees."""


Pair = Annotated[list[T], Field(min_length=2, max_length=2)]


class Rules(Settings):
    """The treatment rules of `pnn rules`."""

    treated: Annotated[str | None, Flag("ARM")] = None
    """The arm that is the treatment. 0 and 1, no and yes, and control and treated need no saying."""
    threshold: Annotated[Share, Flag("C")] = 0
    """The loss of treating, where a bad outcome's is 1: treat when the effect is larger."""
    loss: Pair[Pair[Pair[NonNegativeFloat]]] | None = None
    """In place of `threshold`: `loss[treat][good if treated][good if not]`, each index 0 or 1."""
    correlation: Annotated[float, Field(ge=-1, le=1), Flag("RHO")] = 0
    """The correlation of the two potential outcomes."""
    thresholds: list[Share] = [0, 0.05, 0.1, 0.15, 0.2]
    """The thresholds at which the rules are compared."""
    family: Annotated[Literal["tree", "logistic"], Flag("tree|logistic")] = "tree"
    """The simplified rule with which the bundle prescribes."""
    depth: Annotated[int, Field(ge=1, le=7)] = 2
    """The depth of the tree."""
    min_leaf: PositiveInt = 50
    """The fewest rows in a leaf."""

    @property
    def using(self) -> str:
        return "tree" if self.family == "tree" else "network"


Method = Literal["regress_and_compare", "causal_forest", "policy_tree", "network", "mirrored_tree"]


class Experiment(Settings):
    """The protocol of `pnn experiment`."""

    splits: PositiveInt = 5
    """The number of random splits into training and test rows."""
    models: PositiveInt = 5
    """The number of models for each split and method."""
    methods: Annotated[list[Method], Field(min_length=1)] = list(get_args(Method))
    """The methods that are compared."""
