import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from pnn_dist import InputError, PrescriptiveNetwork
from tests.support import QUICK, arms_log, regret


@pytest.mark.usefixtures("fit")  # for its Ray
def test_the_estimator_survives_clone_and_pickle_and_works_in_a_pipeline():
    (log, _), (later, truth) = arms_log(1500), arms_log(3000, seed=1)
    X, new = (frame.drop(columns=["arm", "y"]) for frame in (log, later))
    columns = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    pipeline = clone(Pipeline([("columns", columns), ("policy", PrescriptiveNetwork(settings=QUICK))]))
    with pytest.raises(NotFittedError):
        pipeline["policy"].predict(X)
    option = pipeline.fit(X, log.y, policy__treatment=log.arm).predict(new)
    assert regret(option, truth) < 0.1
    value = truth[np.arange(len(truth)), option].mean()
    assert pipeline.score(new, later[["arm", "y"]]) == pytest.approx(value, abs=0.1)

    stored, folder = pickle.dumps(pipeline), Path(pipeline["policy"].model_.folder)
    del pipeline
    gc.collect()
    assert not folder.exists() and (pickle.loads(stored).predict(new) == option).all()


@pytest.mark.parametrize(
    ("settings", "X", "treatment", "message"),
    [
        ({"maximize": False}, np.ones((9, 2)), np.ones(9), "cannot hold 'maximize'"),
        ({}, np.ones(9), np.ones(9), "two dimensions"),
        ({}, np.ones((9, 2)), np.ones(8), "treatment needs one value for each of the 9 rows"),
    ],
)
def test_what_the_estimator_cannot_honour_is_refused(settings, X, treatment, message):
    with pytest.raises(InputError, match=message):
        PrescriptiveNetwork(settings=settings).fit(X, treatment, np.ones(9))
