"""`fit` as a scikit-learn estimator."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from pnn_dist.api.fitting import fit
from pnn_dist.api.using import evaluate_run
from pnn_dist.data import frames
from pnn_dist.errors import InputError, listing

TREATMENT, OUTCOME = "treatment", "outcome"  # the names that the two get among the columns


def _logged(
    rows: int, given: tuple[ArrayLike, ...], treatment: ArrayLike | None, y: ArrayLike | None
) -> dict[str, np.ndarray]:
    """The treatment and the outcome. Arguments without a name fill whichever of the two has none, in that order."""
    unnamed = list(given)
    if y is not None and treatment is None and not unnamed:
        unnamed, y = [y], None
    if treatment is None and y is None and len(unnamed) == 1 and np.shape(unnamed[0])[1:] == (2,):
        unnamed = [column for _, column in pd.DataFrame(unnamed[0]).infer_objects().items()]
    if len(unnamed) != (treatment is None) + (y is None):
        raise InputError("Give the treatment and then the outcome, or one array that has them as its two columns.")
    both = [unnamed.pop(0) if each is None else each for each in (treatment, y)]
    for name, each in zip((TREATMENT, OUTCOME), both):
        if np.shape(each) not in ((rows,), (rows, 1)):
            raise InputError(
                f"The {name} needs one value for each of the {rows:,} rows, but has the shape {np.shape(each)}."
            )
    return {name: np.asarray(each).ravel() for name, each in zip((TREATMENT, OUTCOME), both)}


class PrescriptiveNetwork(BaseEstimator):
    """A policy that is learnt from features, logged treatments and outcomes, as by `pnn_dist.fit`.

    In a Pipeline, call `pipeline.fit(X, y, STEP__treatment=treatment)`. Or give the treatment and the outcome as the
    two columns of `y`, which also suits `Pipeline.score` and cross-validation.

    Parameters
    ----------
    maximize
        Whether a higher outcome is better.
    doses
        For a continuous treatment, the values that may be prescribed. Without them, the treatment is a set of arms.
    test_fraction
        The share of rows that is held out for the estimate in `model_.metrics`.
    random_state
        The seed.
    settings
        Any other keywords of `pnn_dist.fit`, in which the two columns are called "treatment" and "outcome". Without
        `out`, the run lies in a temporary folder for as long as the fitted model exists.

    Attributes
    ----------
    model_
        The fitted model, with its `metrics` and its `explain`.

    Examples
    --------
    >>> from pnn_dist.datasets import mailing
    >>> log, later = mailing.simulate(), mailing.simulate(seed=1)
    >>> policy = PrescriptiveNetwork().fit(log[["recency", "history"]], log.offer, log.spend)
    >>> policy.predict(pd.DataFrame({"recency": [2, 11], "history": 200})).tolist()
    ['none', 'coupon']
    >>> policy.score(later[["recency", "history"]], later.offer, later.spend) > float(later.spend.mean())
    True
    """

    def __init__(
        self,
        *,
        maximize: bool = True,
        doses: Sequence[float] | None = None,
        test_fraction: float = 0.3,
        random_state: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.maximize, self.doses, self.test_fraction = maximize, doses, test_fraction
        self.random_state, self.settings = random_state, settings

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _features(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """The columns of an array are called x0, x1 and so on."""
        if not (frames.is_frame(X) or sparse.issparse(X)) and np.ndim(X) != 2:
            raise InputError("X must have two dimensions, with a row for each case and a column for each feature.")
        validate_data(self, X, reset=reset, skip_check_array=True)
        if frames.is_frame(X):
            frame = X.reset_index(drop=True) if isinstance(X, pd.DataFrame) else frames.as_table(X).to_pandas()
        else:
            frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X).infer_objects()
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(self.n_features_in_)])
        if taken := {TREATMENT, OUTCOME} & {*names}:
            raise InputError(f"X has a column {taken.pop()!r}. It should hold only what was known before the decision.")
        return frame.set_axis(names, axis=1)

    def fit(
        self, X: object, *logged: ArrayLike, treatment: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> Self:
        """Learn the policy, as in `fit(X, treatment, y)`: from features, what each row got, and what came of it."""
        features, settings = self._features(X, reset=True), dict(self.settings or {})
        log = features.assign(**_logged(len(features), logged, treatment, y))
        if taken := settings.keys() & {"treatment", "dose", "outcome", "maximize", "test_fraction", "seed"}:
            raise InputError(
                f"`settings` cannot hold {listing(sorted(taken))}, which the estimator's own parameters set."
            )
        settings |= {"treatment": TREATMENT} if self.doses is None else {"dose": {TREATMENT: list(self.doses)}}
        settings |= {"maximize": self.maximize, "test_fraction": self.test_fraction, "seed": self.random_state}
        with ExitStack() as cleanup:
            if "out" not in settings:
                settings["out"] = tempfile.mkdtemp(prefix="pnn-")
                cleanup.callback(shutil.rmtree, settings["out"], ignore_errors=True)
            self.model_ = fit(log, outcome=OUTCOME, **settings)
            weakref.finalize(self.model_, cleanup.pop_all().close)  # the folder now lasts as long as the model
        self.metrics_ = self.model_.metrics
        return self

    def predict(self, X: object) -> np.ndarray:
        """Return the treatment that each row should get."""
        check_is_fitted(self, "model_")
        return self.model_.prescribe(self._features(X, reset=False))[f"prescribed_{TREATMENT}"].to_numpy()

    def score(
        self, X: object, *logged: ArrayLike, treatment: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> float:
        """Return the policy's doubly robust mean utility, as in `score(X, treatment, y)`. Higher is better.

        Rows that the policy learnt from are left out, so that they cannot flatter it. A pickled copy that has
        outlived the run's temporary folder cannot tell which they are, and refuses data that hold many of them.
        """
        check_is_fitted(self, "model_")
        features = self._features(X, reset=False)
        log = features.assign(**_logged(len(features), logged, treatment, y))
        return evaluate_run(self.model_, log)["policy"]["value"]["estimate"]
