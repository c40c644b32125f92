"""A bundle and a registry of format 1. Never write them again: later releases must open these very bytes."""

import html
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pnn_dist
from tests.support import ROOT

FOLDER = ROOT / "tests/fixtures/format-1"
ROWS = pd.read_csv(FOLDER / "rows.csv", dtype={"code": str})


@pytest.mark.parametrize("using", ["network", "tree"])
def test_it_opens_and_gives_the_answers_that_it_gave(using):
    answers = pnn_dist.load(FOLDER / "model").prescribe(ROWS, using=using).drop(columns=ROWS.columns)
    pd.testing.assert_frame_equal(
        answers.drop(columns="flags"), pd.read_csv(FOLDER / f"{using}.csv"), atol=1e-4, check_dtype=False
    )


def test_a_registry_whose_current_model_carries_a_text_encoder_opens_and_rolls_back(tmp_path):
    registry, rows = shutil.copytree(FOLDER / "registry", tmp_path / "registry"), pd.read_csv(FOLDER / "registry.csv")
    current, earlier = pnn_dist.load(registry), pnn_dist.roll_back(registry)
    for model, expected in ((current, rows.current), (earlier, rows.earlier)):
        np.testing.assert_allclose(model.prescribe(rows)["p_visit"], expected, atol=1e-4)
        assert model.metrics["verdict"] in html.unescape(model._repr_html_()) and len(repr(model)) < 120
    assert current.encoders and pnn_dist.promote(current, registry, force=True).id == pnn_dist.load(registry).id


def test_tied_options_go_to_the_first_in_every_batch():
    model = pnn_dist.load(FOLDER / "model")
    tied = replace(model, network=replace(model.network, parameters=0 * model.network.parameters))
    alone = pd.concat(tied.prescribe(ROWS[at : at + 1]) for at in range(len(ROWS)))
    pd.testing.assert_frame_equal(alone, tied.prescribe(ROWS))
    assert (alone.prescribed_mg == 0).all() and set(alone.prescribed_arm[ROWS.a > -1.5]) == {"call"}


def test_files_that_differ_a_little_go_into_one_output(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    ROWS[:10].assign(extra=range(10), empty=None).to_parquet(parts / "a.parquet")
    ROWS[10:].assign(extra=0.5, empty="x", late=True).rename(columns=str.upper).iloc[:, ::-1].to_parquet(
        parts / "b.parquet"
    )
    pnn_dist.prescribe(FOLDER / "model", parts, tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert written["prescribed_arm"].tolist() == pd.read_csv(FOLDER / "network.csv")["prescribed_arm"].tolist()
    assert written[["extra", "empty", "LATE"]][9:11].to_numpy().tolist() == [[9, None, None], [0.5, "x", True]]


def test_a_file_as_people_save_it_gets_the_clean_files_prescriptions(tmp_path):
    saved = ROWS.assign(day=pd.to_datetime(ROWS.day).dt.strftime("%d.%m.%Y"), region=" " + ROWS.region.str.upper())
    text = "Cases\r\n\r\n" + saved.rename(columns=str.title).to_csv(index=False, sep=";", decimal=",", na_rep="N/A")
    (tmp_path / "saved.csv").write_text(text + ";;\r\n", "utf-16")
    pnn_dist.prescribe(FOLDER / "model", tmp_path / "saved.csv", tmp_path / "out.csv")
    expected = pd.read_csv(FOLDER / "network.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv")[expected.columns], expected, atol=1e-4, check_dtype=False
    )
