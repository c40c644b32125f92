"""The problem and its settings, validated once. docs/spec.md is generated from these models."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pnn_dist.errors import listing
from pnn_dist.spec import flags
from pnn_dist.spec.base import Affects, Flag, MissingCodes, Names, Rates, Settings, Share, StageName, fields_of, marked
from pnn_dist.spec.names import fold
from pnn_dist.spec.sections import (
    Bart,
    Control,
    Embedding,
    Experiment,
    FineTune,
    Reading,
    Rewards,
    Rules,
    Search,
    Training,
    TreeSettings,
)
from pnn_dist.spec.validation import merged, validated

DEFAULT_TEXT_MODEL = "yikuan8/Clinical-Longformer"
DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"

# A column may play both parts of one of these pairs. Any other pair contradicts itself.
COMPATIBLE_PARTS = [
    *({"a feature", other} for other in ("a group", "the time", "the weight", "a propensity", "an eligibility rule")),
    *({"ignored", other} for other in ("a group", "the time", "the weight", "a propensity", "an eligibility rule")),
    *({"an eligibility rule", other} for other in ("a group", "the time", "the weight", "a propensity")),
    {"a group", "the time"},
]

Columns = Annotated[Names, Flag("COL", flags.listed)]
Grid = Annotated[list[float], Field(min_length=2)]
SPLIT, NO_STAGE = Affects("split"), Affects(None)


class Spec(Settings):
    """One decision problem."""

    data: Annotated[str | None, NO_STAGE] = None
    """A CSV, Parquet, JSON Lines or xlsx file, a Delta table, a folder or a glob."""
    out: Annotated[str | None, Flag("RUN"), NO_STAGE] = None
    """The run folder. A fit into the same folder resumes, and redoes only what has changed."""
    address: Annotated[str | None, Flag("ADDRESS"), NO_STAGE] = None
    """A Ray cluster: `auto` or `host:port` attaches, and `http://` submits a job. Without it, Ray starts here."""
    outcome: Annotated[str, Flag("COL")]
    """The column to improve, which holds numbers, or yes and no."""
    maximize: Annotated[bool, Flag(opposite="--minimize"), SPLIT]
    """Whether a higher outcome is better."""
    treatment: Columns = []
    """A column of arms. With several, the options are the combinations that occur."""
    dose: Annotated[dict[str, Grid], Flag("COL=V1,V2,...", flags.lists)] = {}
    """A continuous treatment column, with the values that may be prescribed."""
    cost: Annotated[Rates, Flag("NAME=AMOUNT", flags.pairs), SPLIT] = {}
    """The cost of an arm, of `COLUMN=VALUE`, or of each unit of a dose, in the outcome's units. Costs add up."""
    multiplier: Annotated[Rates, Flag("COL|ARM=FACTOR", flags.factors), SPLIT] = {}
    """A factor of the outcome, for an arm or for each unit of a dose. `price` alone makes revenue of a quantity."""
    feature: Columns = []
    """A column that was known before the decision. Without any, every column that is not otherwise named is one."""
    known: Columns = []
    """A column that was known before the decision, although it looks like a leak or an identifier."""
    ignore: Columns = []
    """A column to leave out."""
    categorical: Columns = []
    """A column whose numbers are only codes."""
    ordinal: Annotated[dict[str, list[str]], Flag("COL=A,B,...", flags.lists)] = {}
    """A column of ordered categories, with its levels from the lowest to the highest."""
    missing: Annotated[MissingCodes, Flag("[COL=]V1,V2", flags.missing_codes)] = {}
    """Numbers that stand for a missing value, by column. Without a column, they do so in all."""
    real: Annotated[Columns, SPLIT] = []
    """A column in which a number such as -999 is a true value."""
    text: Columns = []
    """A column of free text."""
    image: Columns = []
    """A column of image paths or bytes."""
    # The embeddings' own digests cover the encoders.
    text_model: Annotated[str, Flag("NAME"), NO_STAGE] = DEFAULT_TEXT_MODEL
    """A Hugging Face text encoder, or a folder with one."""
    image_model: Annotated[str, Flag("NAME"), NO_STAGE] = DEFAULT_IMAGE_MODEL
    """A Hugging Face vision model, or a folder with one."""
    group: Columns = []
    """A column that names clusters of dependent rows. Splits follow the first, and intervals allow for all."""
    independent: Annotated[bool, Flag()] = False
    """Treat every row as independent. Without this or `group`, rows that belong together are found from the data."""
    time: Annotated[str | None, Flag("COL")] = None
    """A column by which the latest rows become the test set."""
    weight: Annotated[str | None, Flag("COL")] = None
    """A column of sample weights."""
    propensity: Annotated[str | dict[str, Share | str] | None, Flag("COL|OPTION=P", flags.propensities)] = None
    """Known propensities: a column with the chance of the logged option, or a constant or a column for each option."""
    drop_incomplete: Annotated[bool, Flag(), SPLIT] = False
    """Leave out rows that lack the outcome or a treatment, which otherwise stop the fit."""
    test_fraction: Annotated[float, Field(ge=0, le=0.9), Flag("F")] = 0.3
    """The share of rows that is held out to estimate the gain. With 0, there is no estimate."""
    validation_fraction: Annotated[float, Field(gt=0, le=0.5), SPLIT] = 0.15
    """The share of the other rows on which the search compares its networks."""
    scaling: Annotated[Literal["standard", "unit"], Affects("embed")] = "standard"
    """How numeric features are scaled: to standard scores with outliers clipped, or to [0, 1]."""
    seed: Annotated[int, Field(ge=0, lt=2**31), Flag("N"), SPLIT] = 0
    """The seed of the split and of every model."""
    recipe: Annotated[Literal["default", "paper"], Flag("default|paper"), NO_STAGE] = "default"
    """`paper` presets the settings to those of the paper."""
    reading: Reading = Reading()
    embedding: Annotated[Embedding, NO_STAGE] = Embedding()
    rewards: Annotated[Rewards, Affects("rewards")] = Rewards()
    search: Annotated[Search, Affects("search")] = Search()
    training: Annotated[Training, Affects("search")] = Training()
    finetune: Annotated[FineTune, Affects("finetune")] = FineTune()
    control: Annotated[Control, Affects("search")] = Control()
    tree: Annotated[TreeSettings, Affects("distil")] = TreeSettings()
    bart: Annotated[Bart, Affects("rewards")] = Bart()
    rules: Annotated[Rules, Affects("bart")] = Rules()
    experiment: Annotated[Experiment, NO_STAGE] = Experiment()

    def affecting(self, stage: StageName) -> dict[str, object]:
        """The settings that first affect this stage. Its cache key is made of them and of the key before it."""
        marks: dict[tuple[str, ...], Affects] = {(): Affects("read")}
        found: dict[str, object] = {}
        for path, field in fields_of(Spec):
            marks[path] = marked(field, Affects) or marks[path[:-1]]
            if marks[path].stage == stage and not isinstance(field.default, Settings):
                found[".".join(path)] = reduce(getattr, path, self)
        return found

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


def make_spec(settings: Mapping[str, Any]) -> Spec:
    """Validate the settings, on top of their recipe."""
    return validated(Spec, merged(PAPER, settings) if settings.get("recipe") == "paper" else settings)
