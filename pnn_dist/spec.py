"""The problem and its settings, validated once. docs/spec.md is generated from these models."""

import codecs
import json
import os
import re
import unicodedata
from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from pnn_dist.errors import InputError, listing

DEFAULT_TEXT_MODEL = "yikuan8/Clinical-Longformer"
DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_one_or_many = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], _one_or_many]
Share = Annotated[float, Field(ge=0, le=1)]
Rates = Annotated[dict[str, float], BeforeValidator(lambda value: {value: 1} if isinstance(value, str) else value)]


class Model(BaseModel):
    """Immutable settings in which a misspelt key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Reading(Model):
    """How files are read."""

    encoding: str = "utf-8"
    """Of text files, such as `cp1252` or `utf-16`."""
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """Of a CSV file, if the wrong one is detected."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for when the values leave it open (`1,234`)."""
    day_first: bool | None = None
    """Whether `01/02/2024` is 1 February, for when the values leave it open."""
    shard_rows: PositiveInt = 50_000
    """Rows in each piece of work."""

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"there is no encoding {name!r}") from None


class Embedding(Model):
    """How notes and images become features."""

    components: PositiveInt | None = 32
    """Principal components kept for each column; `null` keeps the whole vector."""
    global_attention: bool = False
    """Give a Longformer's first token global attention."""
    batch_tokens: PositiveInt | None = None
    """Tokens in a batch: 2,048 on a CPU and 65,536 on a GPU unless given."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 1
    """The part of a GPU that one encoder takes."""
    max_actors: PositiveInt | None = None
    """The most encoders at once. Set it above the cluster's present size to make an autoscaler add nodes."""
    cache: str | None = None
    """The folder of stored embeddings: the user's cache folder, or on a cluster `cache` in the output."""


class Rewards(Model):
    """How each option's reward is estimated for each row."""

    method: Literal["doubly_robust", "direct"] = "doubly_robust"
    """Of the raw training rewards for arms. Doses use the dose-response model; evaluation is doubly robust."""
    learner: Literal["boosting", "forest", "bart"] = "boosting"
    """Boosted trees from a linear start, or random forests. `bart` is boosting, with BART as the denoiser."""
    per_arm: bool = False
    """Fit one outcome model for each arm, in place of one that takes the arm as an input."""
    folds: Annotated[int, Field(ge=2, le=20)] = 4
    """For cross-fitting."""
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
    support: Annotated[float, Field(ge=0, lt=1)] = 0.004
    """An option is masked in a void of the log, or under a propensity of this / options. 0 turns the mask off."""


class Space(Model):
    """What the search draws from."""

    depth: Annotated[list[PositiveInt], Field(min_length=1)] = [1, 2, 3]
    """Hidden layers."""
    width: Annotated[list[PositiveInt], Field(min_length=1)] = [32, 64]
    """Units in each."""
    batch_size: Annotated[list[PositiveInt], Field(min_length=1)] = [64, 128]
    """Rows in each step."""
    dropout: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=1)] = [0, 0, 0, 0.1]
    """On the last hidden layer."""
    learning_rate: tuple[PositiveFloat, PositiveFloat] = (8e-3, 4e-2)
    """Lowest and highest, drawn log-uniformly."""
    weight_decay: tuple[PositiveFloat, PositiveFloat] = (1e-7, 3e-5)
    """Of the L2 term in the objective: lowest and highest, drawn log-uniformly."""


class Search(Model):
    """How the network is chosen and trained."""

    trials: PositiveInt = 6
    """Settings drawn from `space`."""
    stack: PositiveInt = 4
    """Networks that a trial trains at once, with neighbouring learning rates and weight decays."""
    steps: PositiveInt = 450
    """Of the trials that survive halving. The final networks take three times as many."""
    space: Space = Space()
    objective: Literal["soft", "paper"] = "soft"
    """`paper` is equation 4 from the first step, on plain inputs."""
    refit: bool = True
    """Train the winning settings again on training and validation rows, and ship the stack's average."""
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The part of a GPU that a trial takes, where there are any."""
    rows: PositiveInt = 100_000
    """The most rows that the networks see."""


class Condition(Model):
    """An option is open only to rows that meet this. As text: `surgery: age >= 18`."""

    option: str
    """An arm, a whole option's label, or `COLUMN=VALUE`."""
    column: str
    test: Literal["<", "<=", ">", ">=", "==", "!=", "in", "not in"]
    values: Annotated[list[str], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        parts = re.fullmatch(r"(.+?):(.+?)(<=|>=|==|!=|<|>| not in | in )(.+)", value)
        if not parts:
            raise ValueError(f"write {value!r} like 'surgery: age >= 18' or 'visit: region in north, south'")
        option, column, test, values = (part.strip() for part in parts.groups())
        listed = values.strip("[](){}").split(",") if "in" in test else [values]
        return {"option": option, "column": column, "test": test, "values": [item.strip(" '\"") for item in listed]}


class Control(Model):
    """Limits on what is prescribed. They are stored in the bundle and count in the evaluation."""

    change_penalty: NonNegativeFloat = 0
    """Utility charged in training for departing from the historical treatment."""
    max_changed: Share | None = None
    """The largest share of cases whose treatment may differ from the historical one."""
    allocation: dict[str, Share] = {}
    """The share of cases that an option should get."""
    capacity: dict[str, Share] = {}
    """The largest share of cases that an option may get."""
    budget: NonNegativeFloat | None = None
    """The most that may be spent on `cases` cases."""
    cases: PositiveInt | None = None
    """How many cases `budget` has to cover."""
    spend: Rates = {}
    """What each option draws from the budget, written like `cost`, which it defaults to."""
    eligible: Annotated[list[Condition], _one_or_many] = []
    """Conditions that are never broken. A missing value does not meet one."""

    @model_validator(mode="after")
    def _budget_has_cases(self) -> Self:
        if (self.budget is None) != (self.cases is None):
            raise ValueError("give `budget` together with `cases`, the number of cases that it has to cover")
        return self


class TreeSettings(Model):
    """The tree that every fit distils from its network."""

    depth: Annotated[int, Field(ge=1, le=7)] = 5
    """The deepest tree tried; depth and pruning are picked on validation rows."""
    min_leaf: PositiveInt = 20
    """The fewest training rows in a leaf."""
    min_arm: NonNegativeInt = 0
    """The fewest training rows of each option in a leaf."""
    restarts: PositiveInt = 2
    """Of the local search."""
    bins: Annotated[int, Field(ge=2)] | None = 64
    """The quantiles at which a number may be split; `null` tries every threshold."""
    rows: PositiveInt = 20_000
    """The most rows that the tree sees."""


class Bart(Model):
    """Probit BART, for `pnn rules` and for `rewards.learner: bart`."""

    trees: PositiveInt = 200
    burn_in: NonNegativeInt = 100
    iterations: PositiveInt = 1000
    """After the burn-in."""
    thin: PositiveInt = 4
    """One iteration in this many is kept as a draw."""
    rows: PositiveInt = 20_000
    """The most rows that it sees."""


Pair = Annotated[list[T], Field(min_length=2, max_length=2)]


class Rules(Model):
    """The treatment rules of `pnn rules`."""

    treated: str | None = None
    """The arm that is the treatment. 0 and 1, no and yes, and control and treated need no saying."""
    threshold: Share = 0
    """The loss of treating, where a bad outcome's is 1: treat when the effect is larger."""
    loss: Pair[Pair[Pair[NonNegativeFloat]]] | None = None
    """In place of `threshold`: `loss[treat][good if treated][good if not]`, each index 0 or 1."""
    correlation: Annotated[float, Field(ge=-1, le=1)] = 0
    """Of the two potential outcomes."""
    thresholds: list[Share] = [0, 0.05, 0.1, 0.15, 0.2]
    """The sweep."""
    family: Literal["tree", "logistic"] = "tree"
    """The simplified rule with which the bundle prescribes."""
    depth: Annotated[int, Field(ge=1, le=7)] = 2
    """Of the tree."""
    min_leaf: PositiveInt = 50
    """The fewest rows in a leaf."""

    @property
    def using(self) -> str:
        return "tree" if self.family == "tree" else "network"


Method = Literal["regress_and_compare", "causal_forest", "policy_tree", "network", "mirrored_tree"]


class Experiment(Model):
    """The protocol of `pnn experiment`."""

    splits: PositiveInt = 5
    models: PositiveInt = 5
    """For each split and method."""
    methods: Annotated[list[Method], Field(min_length=1)] = list(get_args(Method))


class Spec(Model):
    """One decision problem."""

    data: str | None = None
    """A CSV, Parquet or JSON Lines file, a folder of them, or a glob."""
    out: str | None = None
    """The run folder."""
    address: str | None = None
    """A Ray cluster: `auto` or `host:port` attaches, `http://` submits a job. Without it, Ray is embedded."""
    outcome: str
    """The column to improve: numbers, or yes and no."""
    maximize: bool
    """Whether a higher outcome is better."""
    treatment: Names = []
    """Columns of arms. With several, the options are the combinations that occur."""
    dose: dict[str, Annotated[list[float], Field(min_length=2)]] = {}
    """Continuous treatment columns, each with the values that may be prescribed."""
    cost: Rates = {}
    """In units of the outcome, by arm, by `COLUMN=VALUE`, or for each unit of a dose column. Costs add."""
    multiplier: Rates = {}
    """Of the outcome, written like `cost`; multipliers multiply. `price` alone is price x outcome."""
    feature: Names = []
    """The columns known before the decision. Without it, every column that is not otherwise named."""
    ignore: Names = []
    """Columns to leave out."""
    categorical: Names = []
    """Columns whose numbers are only codes."""
    ordinal: dict[str, list[str]] = {}
    """Ordered categories, lowest first."""
    text: Names = []
    """Columns of free text."""
    image: Names = []
    """Columns of image paths or bytes."""
    text_model: str = DEFAULT_TEXT_MODEL
    """A Hugging Face encoder, or a folder with one."""
    image_model: str = DEFAULT_IMAGE_MODEL
    """A Hugging Face vision model, or a folder with one."""
    group: Names = []
    """Clusters of rows that are not independent. Splits follow the first, and intervals all of them."""
    time: str | None = None
    """Makes the latest rows the test set."""
    weight: str | None = None
    """A column of sample weights."""
    propensity: str | dict[str, Share | str] | None = None
    """If known: a column with the probability of the logged option, or a constant or column for each option."""
    drop_incomplete: bool = False
    """Leave out rows that lack the outcome or a treatment, which otherwise stop the fit."""
    test_fraction: Annotated[float, Field(ge=0, le=0.9)] = 0.3
    """With 0, all rows train and no estimate is given."""
    validation_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.15
    """Of the rows that are not test rows."""
    scaling: Literal["standard", "unit"] = "standard"
    """Of numeric features: centred with outliers clipped, or to [0, 1]."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    recipe: Literal["default", "paper"] = "default"
    """`paper` presets the settings to those of the paper."""
    reading: Reading = Reading()
    embedding: Embedding = Embedding()
    rewards: Rewards = Rewards()
    search: Search = Search()
    control: Control = Control()
    tree: TreeSettings = TreeSettings()
    bart: Bart = Bart()
    rules: Rules = Rules()
    experiment: Experiment = Experiment()

    def bearing_on(self, stage: Literal["read", "split", "embed"]) -> list[Any]:
        """The settings whose change makes this stage stale. One that is not listed here counts for `read`."""
        split = {"maximize", "cost", "multiplier", "drop_incomplete", "test_fraction", "validation_fraction", "seed"}
        if stage == "split":
            return [self.model_dump(include=split), self.rewards.folds]
        if stage == "embed":
            return [self.scaling, self.embedding.components]
        sections = {name for name, value in self if isinstance(value, Model)} - {"reading"}
        others = {"data", "out", "address", "recipe", "scaling", "text_model", "image_model"}
        return [self.model_dump(exclude=split | sections | others), self.control.eligible]

    @field_validator("dose")
    @classmethod
    def _sorted_grids(cls, grids: dict[str, list[float]]) -> dict[str, list[float]]:
        for name, grid in grids.items():
            if len(set(grid)) < len(grid):
                raise ValueError(f"{name!r} lists a value twice")
        return {name: sorted(grid) for name, grid in grids.items()}

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        if not self.treatment and not self.dose:
            raise ValueError("name the treatment with --treatment COLUMN or --dose COLUMN=V1,V2")
        inputs = {*self.feature, *self.text, *self.image}
        roles = [self.outcome, *self.treatment, *self.dose, *set(self.ignore), *inputs]
        if twice := [name for name, count in Counter(map(fold, roles)).items() if count > 1]:
            raise ValueError(
                f"{listing(twice)} has two roles; a column is a treatment, the outcome, a feature or ignored"
            )
        return self


PAPER = {
    "test_fraction": 0.5,
    "scaling": "unit",
    "rewards": {"denoise": False, "per_arm": True, "support": 0},
    "search": {
        "objective": "paper",
        "refit": False,
        "steps": 900,
        "space": {"learning_rate": (1e-4, 1e-2), "weight_decay": (1e-6, 1e-3)},
    },
}


def fold(name: str) -> str:
    """A name or label as it is compared: letter case, spacing and Unicode's forms do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def merged(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`base` with `overrides` on top, section by section."""
    sections = {
        key: merged(base[key], value)
        for key, value in overrides.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | overrides | sections


def validated(model: type[M], settings: dict[str, Any]) -> M:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise InputError("\n".join(map(_complaint, error.errors()))) from None


def _complaint(error: Any) -> str:
    setting = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        return f"There is no setting {setting!r}."
    if error["type"] == "missing" and setting == "maximize":
        return "Say whether a higher outcome is better, with --maximize or --minimize."
    return f"Setting {setting!r}: {message}." if setting else f"{message[0].upper()}{message[1:]}."


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A YAML spec. Its `data` and `out` are relative to the working folder, as they are in flags."""
    from pnn_dist import storage

    try:
        settings = yaml.safe_load(storage.read(storage.absolute(path)))
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the spec {os.fspath(path)}: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"The spec {os.fspath(path)} must be a mapping of settings, such as `outcome: spend`.")
    return json.loads(json.dumps(settings, default=str))  # keys such as 1 and true become the text of an arm


def make_spec(settings: dict[str, Any]) -> Spec:
    """Validate the settings, on top of their recipe."""
    return validated(Spec, merged(PAPER, settings) if settings.get("recipe") == "paper" else settings)
