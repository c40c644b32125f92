import sys
from subprocess import run

import numpy as np
import pandas as pd
import pytest
from causaldata import nhefs

import pnn_dist
from tests.support import ARMS, arms_log

LOG, _ = arms_log(1200)


def test_a_sound_log_shows_its_columns_and_options():
    log = LOG.assign(zip=np.resize(["007", "010"], 1200), same=1, empty=None, id=LOG.index)
    found = pnn_dist.check(log, **ARMS)
    assert not found.problems and found.rows == 1200
    assert found.options == {str(arm): count for arm, count in LOG.arm.value_counts().items()}
    assert found.columns["zip"] == {
        "part": "feature",
        "type": "categorical",
        "missing": "0.0%",
        "values": "'007', '010'",
    }
    left_out = {name for name, about in found.columns.items() if about["part"].startswith("left out")}
    assert left_out == {"same", "empty", "id"}


def test_every_problem_is_found_at_once_by_a_command_that_needs_no_ray(tmp_path):
    log = LOG.assign(
        a=LOG.a.astype(object).mask(LOG.index == 900, "high"),
        b=LOG.b.mask(LOG.index == 4, np.inf),
        y=LOG.y.mask(LOG.index == 7),
        refund=-LOG.y,
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    script = "import sys; sys.modules.update(ray=None); from pnn_dist.cli import main; main()"
    flags = "check log.csv --treatment arm --outcome y --maximize --ignore typo --set reading.shard_rows=500".split()
    result = run([sys.executable, "-c", script, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and "region" in result.stdout and "Option" in result.stdout
    for problem in ("no column 'typo'", "'a', row 901", "'b', row 5", "'y', row 8", "'refund' gives away"):
        assert problem in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    ("log", "settings", "problems"),
    [
        (
            LOG.assign(arm=LOG.arm.mask(LOG.index < 2, np.arange(1200) + 5), y=1),
            {},
            ["is 1 on every", "Arm '5'", "Arm '6'"],
        ),
        (LOG.assign(arm=(LOG.a > 0) * 1), {}, ["'a' gives away the treatment"]),
        (LOG.assign(x=[{"k": 1}] * 1200), {"control": {"capacity": {"9": 0.1}}}, ["'x' holds struct", "'9' does not"]),
        (LOG, {"treatment": "am", "outcome": "why"}, ["no column 'am'", "no column 'why'"]),
        (LOG[:0], {}, ["no rows"]),
        (pd.concat([LOG, LOG.a], axis=1), {}, ["More than one column"]),
        (pd.concat([LOG, pd.DataFrame(np.zeros((1200, 5000)))], axis=1), {}, ["the limit is 5,000"]),
    ],
)
def test_problems_are_named(log, settings, problems):
    found = "\n".join(pnn_dist.check(log, **ARMS | settings).problems)
    assert all(problem in found for problem in problems), found


def test_files_may_differ_in_the_columns_that_are_not_used(tmp_path):
    LOG[:600].assign(b=LOG.b.round().astype(int)).to_parquet(tmp_path / "a.parquet")
    LOG[600:].assign(remark=np.resize(["x", "z"], 600)).iloc[::-1, ::-1].to_parquet(tmp_path / "b.parquet", index=True)
    assert pnn_dist.check(tmp_path, ignore="remark", **ARMS).problems == []
    (problem,) = pnn_dist.check(tmp_path, **ARMS).problems
    assert "no column 'remark'" in problem and "a.parquet" in problem


def test_nhefs_whose_change_in_weight_is_the_difference_of_two_columns():
    comparison, problem = nhefs.load_pandas().data, {"treatment": "qsmk", "outcome": "wt82_71", "maximize": False}
    found = pnn_dist.check(comparison, **problem)
    missing, leak = found.problems
    assert "--drop-incomplete" in missing and "(--ignore wt71 --ignore wt82)" in leak
    assert found.options == {"0": 1163, "1": 403} and "identifier" in found.columns["seqn"]["part"]
    assert not pnn_dist.check(comparison, ignore="wt82", drop_incomplete=True, **problem).problems
