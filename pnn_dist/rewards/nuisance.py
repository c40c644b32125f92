"""Cross-fitted outcome and propensity models, and the raw rewards that they give."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from pnn_dist.data import doses
from pnn_dist.data.cases import Cases
from pnn_dist.data.options import OFF_GRID, Options
from pnn_dist.data.outcomes import Outcome
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.rewards import learner
from pnn_dist.rewards.learner import Examples, Learner
from pnn_dist.spec import Rewards

if TYPE_CHECKING:  # it loads numba, which only its users should pay for
    from pnn_dist.rewards.logging_rule import LoggingRule

# With two arms, an estimated inverse weight is at most 100, unless an arm has under 4% of the rows.
# This bounds the variance at a small cost in bias.
CLIP = 0.02
# Treatment columns are multiplied by this, so that the linear model's penalty shrinks their effects less.
TREATMENT_SCALE = 3


class Job(NamedTuple):
    """One model to fit."""

    target: Literal["outcome", "propensity"]
    held_out: int | None  # the fold that it never sees
    arm: int | None = None  # the one option whose rows it sees


SUPPORT = Job("propensity", None)


def clip_levels(shares: np.ndarray) -> np.ndarray:
    """For each option, the level to which an estimated propensity is raised in an inverse weight.

    It is CLIP / options, but at most a quarter of the option's share, as a rare option is not thereby unsupported.
    """
    return np.minimum(CLIP / len(shares), np.where(shares > 0, shares / 4, 1))


@dataclass(frozen=True)
class Estimates:
    modelled: np.ndarray  # (rows, options) propensities from the features alone
    propensity: np.ndarray  # (rows, options) the stated ones if all are known, and otherwise the modelled ones
    outcome: np.ndarray  # (rows, options)
    fitted: np.ndarray  # the outcome expected under the logged treatment
    inverse_propensity: np.ndarray  # 1 / the logged option's propensity, times the weight of a dose off the grid


@dataclass(frozen=True)
class CrossFit:
    """The models of one part of the rows. Each row is predicted by those that never saw its fold."""

    options: Options
    outcome: Outcome
    encoding: Encoding
    settings: Rewards
    seed: int
    part: Part
    row_count: int
    floors: np.ndarray
    """Each option's `clip_levels`."""
    dose_kernels: np.ndarray
    constant_propensities: np.ndarray | None = None
    """If the user stated them, they take the place of a model."""
    rule: "LoggingRule | None" = None
    """Its scores are further inputs of every model."""

    @property
    def folds(self) -> int:
        return self.settings.folds

    @property
    def per_arm(self) -> bool:
        return self.settings.per_arm and not self.options.doses

    @property
    def forest(self) -> bool:
        return self.settings.learner == "forest"

    def fold_of(self, cases: Cases) -> np.ndarray:
        return cases.subfold % self.folds

    def jobs(self) -> list[Job]:
        arms = range(len(self.options)) if self.per_arm else [None]
        outcomes = [Job("outcome", fold, arm) for fold in range(self.folds) for arm in arms]
        return outcomes + [Job("propensity", fold) for fold in range(self.folds)]

    def classes(self, job: Job) -> int:
        options = self.options
        if job.target == "propensity":
            return len(options) + bool(options.doses)  # the last class is off the grid
        return 2 * self.outcome.is_probability

    def rows(self, job: Job, cases: Cases) -> np.ndarray:
        seen = (cases.part == self.part) & (self.fold_of(cases) != job.held_out)
        return seen if job.arm is None else seen & (cases.option == job.arm)

    def stopping(self, cases: Cases) -> np.ndarray:
        return cases.subfold < self.folds

    def size(self, job: Job) -> int:
        """About how many `rows` there are."""
        return self.row_count // (1 if job.arm is None else len(self.options))

    def _inputs(self, cases: Cases) -> np.ndarray:
        inputs = self.encoding.inputs(cases.codes)
        return np.hstack([inputs, self.rule.scores(inputs, cases)]) if self.rule else inputs

    def _design(self, inputs: np.ndarray, treatment: np.ndarray) -> np.ndarray:
        basis = TREATMENT_SCALE * self.options.basis(treatment)
        return np.hstack([inputs, np.broadcast_to(basis, (len(inputs), basis.shape[1]))])

    def examples(self, job: Job, cases: Cases) -> Examples:
        """From the job's `rows`."""
        design, classes = self._inputs(cases), self.classes(job)
        if job.target == "propensity":
            label = cases.option % classes
        else:
            design = self._design(design, cases.treatment)
            label = self.outcome.label(cases.outcome).astype(int if classes else float)
        return Examples(design, label, cases.weight * len(cases) / (cases.weight.sum() or 1), self.stopping(cases))

    def given(self, job: Job) -> Learner | None:
        """The model, if the user stated it as constants."""
        if job.target != "propensity" or self.constant_propensities is None:
            return None
        chances = np.zeros(self.classes(job))
        chances[: len(self.options)] = self.constant_propensities
        weights = np.zeros((len(self.encoding.owners), len(chances)), np.float32)
        return Learner(len(chances), weights, np.log(chances.clip(1e-9), dtype=np.float32))

    def fit(self, job: Job, cases: Cases) -> Learner:
        examples = self.examples(job, cases[self.rows(job, cases)])
        return learner.fit(examples, self.classes(job), forest=self.forest, size=self.size(job), seed=self.seed)

    def estimate(self, models: Mapping[Job, Learner], cases: Cases) -> Estimates:
        options = self.options
        propensity, outcome = np.zeros((2, len(cases), len(options)))
        fitted = np.zeros(len(cases))
        for fold in range(self.folds):
            rows = self.fold_of(cases) == fold
            inputs = self._inputs(cases[rows])
            propensity[rows] = models[Job("propensity", fold)].predict(inputs)[:, : len(options)]
            for option, vector in enumerate(options.vectors):
                model = models[Job("outcome", fold, option if self.per_arm else None)]
                outcome[rows, option] = self._expected(model, inputs, vector[None])
            if options.doses:
                fitted[rows] = self._expected(model, inputs, cases.treatment[rows])
        logged = np.arange(len(cases)), cases.option
        chance = np.where(
            np.isnan(cases.known_propensity), propensity.clip(self.floors)[logged], cases.known_propensity
        )
        inverse = np.divide(1, chance, out=np.zeros(len(cases)), where=cases.option != OFF_GRID)
        inverse *= doses.weights(options, cases.treatment, cases.option, self.dose_kernels)
        known = cases.known_propensities if cases.known_propensities.shape[1] > 1 else propensity
        return Estimates(propensity, known, outcome, fitted if options.doses else outcome[logged], inverse)

    def _expected(self, model: Learner, inputs: np.ndarray, treatment: np.ndarray) -> np.ndarray:
        prediction = model.predict(self._design(inputs, treatment))
        return self.outcome.restored(prediction[:, 1] if model.classes else prediction)


def doubly_robust(estimates: Estimates, cases: Cases, options: Options) -> np.ndarray:
    """The (rows, options) utility of the doubly robust outcomes (Dudik, Langford and Li, 2011; the paper's equation 1):

        G_k = m_k(x) + [the logged option is k] (y - m_k(x)) / e_k(x),

    where m is the outcome model and e the propensity. Its mean is right if either of the two is.

    For a dose, the residual is taken at the dose that was logged and corrects the nearest option. It is from a
    smooth curve through the grid's values: a tree's chance step beside one would be noise that no interval sees.
    """
    outcome = estimates.outcome.copy()
    residual = cases.outcome - doses.interpolated(options, outcome, cases.treatment)
    outcome[np.arange(len(cases)), cases.option] += estimates.inverse_propensity * residual
    return options.utility(outcome)


def raw_rewards(estimates: Estimates, cases: Cases, options: Options, method: str) -> np.ndarray:
    if options.doses or method == "direct":
        return options.utility(estimates.outcome)
    return doubly_robust(estimates, cases, options)
