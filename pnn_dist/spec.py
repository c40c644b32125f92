"""The problem and its settings, validated once. docs/spec.md is generated from these models."""

import json
import os
import unicodedata
from collections import Counter
from itertools import combinations
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import (
    BaseModel,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from pnn_dist.errors import InputError, listing
from pnn_dist.sections import (
    Bart,
    Control,
    Embedding,
    Experiment,
    FineTune,
    MissingCodes,
    Model,
    Names,
    Rates,
    Reading,
    Rewards,
    Rules,
    Search,
    Share,
    Training,
    TreeSettings,
)

DEFAULT_TEXT_MODEL = "yikuan8/Clinical-Longformer"
DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"

# A column may play both parts of one of these pairs. Any other pair contradicts itself.
COMPATIBLE_PARTS = [
    *({"a feature", other} for other in ("a group", "the time", "the weight", "a propensity", "an eligibility rule")),
    *({"ignored", other} for other in ("a group", "the time", "the weight", "a propensity", "an eligibility rule")),
    *({"an eligibility rule", other} for other in ("a group", "the time", "the weight", "a propensity")),
    {"a group", "the time"},
]

M = TypeVar("M", bound=BaseModel)


class Spec(Model):
    """One decision problem."""

    data: str | None = None
    """A CSV, Parquet, JSON Lines or xlsx file, a folder of them, or a glob."""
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
    known: Names = []
    """Columns that were known before the decision, although they look like a leak or an identifier."""
    ignore: Names = []
    """Columns to leave out."""
    categorical: Names = []
    """Columns whose numbers are only codes."""
    ordinal: dict[str, list[str]] = {}
    """Ordered categories, lowest first."""
    missing: MissingCodes = {}
    """Numbers that stand for a missing value, by column. The key `*`, or a plain list, covers every column."""
    real: Names = []
    """Columns in which a number such as -999 is a true value."""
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
    independent: bool = False
    """Treat every row as independent. Without this or `group`, rows that belong together are found from the data."""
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
    training: Training = Training()
    finetune: FineTune = FineTune()
    control: Control = Control()
    tree: TreeSettings = TreeSettings()
    bart: Bart = Bart()
    rules: Rules = Rules()
    experiment: Experiment = Experiment()

    def bearing_on(self, stage: Literal["read", "split", "embed"]) -> list[Any]:
        """The settings whose change makes this stage stale. One that is not listed here counts for `read`."""
        split = {"maximize", "cost", "multiplier", "drop_incomplete", "real", "validation_fraction", "seed"}
        if stage == "split":
            return [self.model_dump(include=split), self.rewards.folds, self.rewards.clip_tails]
        if stage == "embed":
            return [self.scaling, self.embedding.components]
        sections = {name for name, value in self if isinstance(value, Model)} - {"reading"}
        others = {"data", "out", "address", "recipe", "scaling", "text_model", "image_model"}
        return [self.model_dump(exclude=split | sections | others), self.control.eligible]

    @property
    def propensity_columns(self) -> list[str]:
        sources = self.propensity.values() if isinstance(self.propensity, dict) else [self.propensity]
        return [source for source in sources if isinstance(source, str)]

    def missing_codes(self, column: str) -> list[float]:
        return sorted(
            {code for key, codes in self.missing.items() if fold(key) in ("*", fold(column)) for code in codes}
        )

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
        if self.finetune.layers and not self.text:
            raise ValueError("fine-tuning needs a column of text, named with --text")
        parts = {
            "the outcome": [self.outcome],
            "a treatment": [*self.treatment, *self.dose],
            "a feature": [*self.feature, *self.known, *self.text, *self.image],
            "ignored": self.ignore,
            "a group": self.group,
            "the time": [self.time] if self.time else [],
            "the weight": [self.weight] if self.weight else [],
            "a propensity": self.propensity_columns,
            "an eligibility rule": [condition.column for condition in self.control.eligible],
        }
        for first, second in combinations(parts, 2):
            both = [name for name in parts[first] if fold(name) in map(fold, parts[second])]
            if both and {first, second} not in COMPATIBLE_PARTS:
                raise ValueError(f"{both[0]!r} has two roles that conflict: it is {first} and {second}")
        if twice := [name for name, count in Counter(map(fold, parts["a treatment"])).items() if count > 1]:
            raise ValueError(f"{listing(twice)} is named as a treatment twice")
        return self


PAPER = {
    "test_fraction": 0.5,
    "scaling": "unit",
    "rewards": {"denoise": False, "per_arm": True, "support": 0, "clip_tails": False},
    "search": {
        "objective": "paper",
        "refit": False,
        "steps": 900,
        "space": {"learning_rate": (1e-4, 1e-2), "weight_decay": (1e-6, 1e-3)},
    },
}


def tidy(name: str) -> str:
    """Without regard to spacing or to Unicode's forms. Those of a long text stay, as they take quadratic time."""
    return " ".join((unicodedata.normalize("NFKC", name) if len(name) <= 200 else name).split())


def fold(name: str) -> str:
    """A name or label as it is compared: `tidy`, and without regard to letter case."""
    return tidy(name).casefold()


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


class _UniqueKeys(yaml.SafeLoader):
    """PyYAML would let a second `outcome:` replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"it sets {listing(twice)} more than once.")
        return super().construct_mapping(node, deep)


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A YAML spec. Its `data` and `out` are relative to the working folder, as they are in flags."""
    from pnn_dist import storage

    try:
        settings = yaml.load(storage.read(storage.absolute(path)), _UniqueKeys)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the spec {os.fspath(path)}: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"The spec {os.fspath(path)} must be a mapping of settings, such as `outcome: spend`.")
    return json.loads(json.dumps(settings, default=str))  # keys such as 1 and true become the text of an arm


def make_spec(settings: dict[str, Any]) -> Spec:
    """Validate the settings, on top of their recipe."""
    return validated(Spec, merged(PAPER, settings) if settings.get("recipe") == "paper" else settings)
