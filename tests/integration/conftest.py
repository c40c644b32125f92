import pytest

import pnn_dist
from tests.support import ARMS, QUICK, arms_log


@pytest.fixture(scope="session")
def fit(private_cache, tmp_path_factory):
    """`pnn_dist.fit` with quick settings, on one embedded Ray for all tests."""

    def quick_fit(data, function=pnn_dist.fit, **settings):
        return function(data, **pnn_dist.spec.merged(ARMS | QUICK | {"out": tmp_path_factory.mktemp("run")}, settings))

    with pnn_dist.session():
        yield quick_fit


@pytest.fixture(scope="session")
def log():
    """Three named arms, with missing values."""
    frame, truth = arms_log(3000, arms=3)
    frame = frame.assign(
        arm=frame.arm.map(dict(enumerate(["None", "call", "visit"]))), b=frame.b.mask(frame.index % 20 == 0)
    )
    return frame, truth[:, [1, 0, 2]]  # options are in alphabetical order


@pytest.fixture(scope="session")
def model(fit, log):
    return fit(log[0], search={"trials": 4})


@pytest.fixture(scope="session")
def run(model):
    return model.folder.removesuffix("/model")
