import base64
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import pnn_dist
from pnn_dist import InputError
from pnn_dist.datasets import notes
from pnn_dist.embed import TextEncoder
from pnn_dist.serving.openapi import ARROW
from tests.integration.client import Local, arrow_stream, records
from tests.support import MINILM, arms_log, chosen, regret, scans

pytestmark = pytest.mark.slow


def test_the_best_treatment_shows_only_in_the_notes_and_is_served_from_a_registry(fit, tmp_path):
    log, _ = notes.simulate(1500)
    model = fit(log, text="note", text_model=MINILM, **notes.SETTINGS)
    patients, risk = notes.simulate(200, seed=1)
    assert regret(chosen(model, patients), -risk) < 0.35  # without the notes, no policy gets under about 1
    assert "embedding component" in model.explain()
    assert len(model.card.encoders["note"].revision) == 40

    pnn_dist.promote(model, tmp_path / "registry")
    published, patients = pnn_dist.load(tmp_path / "registry"), patients.assign(note=[None, *patients.note[1:]])
    assert published.id == model.id and published.encoders["note"].name.startswith(str(tmp_path))
    with Local(published) as server:
        rows = records(patients)
        answers = server.together([{"rows": rows[:170]}, *({"rows": [row]} for row in rows[170:])])
        too_long = server.send("/prescribe", {"rows": [rows[0], rows[0] | {"note": "x" * 1_000_001}]})
    served = [each["probabilities"]["stent"] for _, answer in answers for each in answer["prescriptions"]]
    np.testing.assert_allclose(served, model.prescribe(patients)["p_stent"], atol=1e-4)
    assert (too_long[0], too_long[1]["row"], too_long[1]["field"]) == (422, 1, "note")
    next(Path(published.folder).glob("encoder-*/model.safetensors")).write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        pnn_dist.load(tmp_path / "registry")


def test_the_best_treatment_shows_only_in_the_image(fit, tmp_path):
    for at, image in enumerate(scans(40, 0)):
        (tmp_path / f"{at}.png").write_bytes(image)
    log = arms_log(800, effect=0)[0].assign(scan=[f"{at % 40}.png" for at in range(800)])
    log.assign(y=log.y + log.arm * np.where(log.index % 2, 1, -1)).to_csv(tmp_path / "log.csv", index=False)
    model = fit(tmp_path / "log.csv", image="scan", embedding={"components": 8})
    assert (chosen(model, log[:20].assign(scan=scans(20, 1))) == np.arange(20) % 2).mean() >= 0.9
    with pytest.raises(InputError, match="'scan', row 2: this is not a whole image"):
        model.prescribe(log[:2].assign(scan=[None, b"text"]))
    Image.new("1", (9000, 9000)).save(huge := io.BytesIO(), "PNG")
    good, cut, huge = (
        base64.b64encode(image).decode() for image in (scans(1, 1)[0], scans(1, 1)[0][:-40], huge.getvalue())
    )
    row, path = records(log[:1])[0], str(tmp_path / "7.png")
    with Local(model) as server:
        bodies = [{"rows": [row | {"scan": None}, row | {"scan": scan}]} for scan in (good, cut, huge, path)]
        (_, served), *refused = server.together(bodies)
        as_paths = server.send("/prescribe", arrow_stream(pa.table(log[:1].assign(scan=path))), content_type=ARROW)
    expected = model.prescribe(log[:1].assign(scan=scans(1, 1)))["p_1"][0]
    assert served["prescriptions"][1]["probabilities"]["1"] == pytest.approx(expected, abs=1e-4)
    assert [(status, answer["row"], answer["field"]) for status, answer in refused] == [(422, 1, "scan")] * 3
    assert "more pixels" in refused[1][1]["error"] and "binary column" in as_paths[1]["error"]
    (tmp_path / "7.png").unlink()
    with pytest.raises(InputError, match="'scan', row 8: there is no file"):
        fit(tmp_path / "log.csv", image="scan")


def test_several_texts_and_ready_vectors_with_an_encoder_that_the_bundle_carries(fit, longformer, tmp_path):
    log, rng = arms_log(900, effect=0)[0], np.random.default_rng(1)
    vectors, missing = rng.normal(size=(900, 3)) * [3, 1, 1], rng.random(900) < 0.4
    effect = np.where(missing, -3, np.sign(vectors[:, 0]))
    log = log.assign(
        first=np.where(missing, None, "w1 w2"), second=[f"w{i % 9}" for i in range(900)], ready=list(vectors)
    )
    folder = shutil.copytree(longformer, tmp_path / "encoder")
    model = fit(
        log.assign(y=log.y + log.arm * effect),
        text=["first", "second"],
        text_model=str(folder),
        embedding={"components": None},
    )
    shutil.rmtree(folder)
    assert (chosen(pnn_dist.load(model.folder), log) == (effect > 0)).mean() > 0.93


def test_each_vector_keeps_its_row_and_is_paid_for_once(fit, longformer, tmp_path):
    texts = [f"w{i % 50} w{i % 7} " * (1 + i % 5) if i % 11 else None for i in range(500)]
    settings = {"text": ["note"], "model": longformer, "cache": str(tmp_path / "cache")}
    for rows, seen in ((200, 0), (500, 200), (500, 500)):
        done = pnn_dist.embed_table(pd.DataFrame({"note": texts[:rows]}), tmp_path / "out", **settings)
        assert done["embedded"] == len({*texts[:rows]} - {None, *texts[:seen]})
    written = pd.read_parquet(tmp_path / "out")
    assert written["row"].tolist() == list(range(500)) and written["note_embedding"].isna().tolist() == [
        not text for text in texts
    ]
    np.testing.assert_allclose(
        np.stack(written["note_embedding"].dropna()), TextEncoder(longformer).encode(filter(None, texts)), atol=1e-5
    )
    done = pnn_dist.embed_table(written[:9][["note"]], tmp_path / "out", global_attention=True, **settings)
    assert done["embedded"] == 8
