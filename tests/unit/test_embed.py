import io
import json
import operator
import shutil
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from sklearn.decomposition import PCA
from transformers import AutoModel, AutoTokenizer

from pnn_dist.embed import TextEncoder, cache, pictures
from pnn_dist.embed.pca import Moments
from tests.support import MINILM, arms_log, prepared

TEXTS = ["Chest pain on exertion, worse in the cold.", "No complaints.", "Stable."]


def last_layers(name):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    with torch.inference_mode():
        return [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]


def test_another_encoder_uses_the_pooling_that_it_declares(tmp_path):
    layers, encoder = last_layers(MINILM), TextEncoder(MINILM)
    expected = torch.nn.functional.normalize(torch.stack([tokens.mean(0) for tokens in layers]))
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    assert encoder.window == 256

    folder = shutil.copytree(
        snapshot_download(MINILM, allow_patterns=["*.json", "*.txt", "model.safetensors"]), tmp_path / "m"
    )
    (folder / "modules.json").write_text(json.dumps(json.loads((folder / "modules.json").read_text())[:2]))
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true, "pooling_mode_max_tokens": true}')
    expected = torch.stack([torch.cat([tokens[0], tokens.amax(0)]) for tokens in layers])
    np.testing.assert_allclose(TextEncoder(str(folder)).encode(TEXTS), expected, atol=1e-4)


def test_half_precision_keeps_a_real_models_vectors():
    full, half = (
        TextEncoder(MINILM, precision=precision).encode(TEXTS) for precision in (torch.float32, torch.bfloat16)
    )
    assert (full * half).sum(1).min() > 0.999 and not np.array_equal(full, half)


def test_streamed_pca_matches_scikit_learn():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(500, 12)) @ rng.normal(size=(12, 12)) + 1e4
    projection = reduce(operator.add, map(Moments.of, np.split(vectors, [0, 3, 200]))).projection(5)
    np.testing.assert_allclose(projection(vectors), PCA(5, svd_solver="full").fit_transform(vectors), atol=1e-7)


def test_the_cache_returns_each_keys_vector(tmp_path):
    keys = np.array([*map(cache.key, "abcd"), b"ends in zeros"], cache.KEY)
    vectors = np.arange(10, dtype=np.float32).reshape(5, 2)
    for some in ([0, 4], [2, 1, 0]):
        cache.store(str(tmp_path), keys[some], vectors[some])
    index = cache.Index.read(str(tmp_path))
    assert index.lacks(keys).tolist() == [False, False, False, True, False]
    assert index.vectors(np.array([keys[1], cache.ABSENT, keys[4], keys[1]])).to_pylist() == [
        [2, 3],
        None,
        [8, 9],
        [2, 3],
    ]


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def test_every_kind_of_image_becomes_the_same_upright_rgb():
    grey = np.linspace(0, 255, 24).astype(np.uint8).reshape(4, 6)
    exif = Image.Exif()
    exif[0x0112] = 6
    forms = [
        saved(Image.fromarray(grey)),
        saved(Image.fromarray(grey.astype(np.uint16) * 257)),
        saved(Image.fromarray((grey / 255 * 4095).round().astype(np.uint16)), "TIFF"),
        saved(Image.fromarray(np.dstack([0 * grey] * 3 + [255 - grey]))),
        saved(Image.fromarray(np.rot90(grey)), exif=exif),
    ]
    for form in forms:
        np.testing.assert_array_equal(pictures.decode(form), np.dstack([grey] * 3))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (b"text", "not a whole image"),
        (saved(Image.effect_noise((99, 99), 50))[:2000], "not a whole image"),
        (saved(Image.new("1", (9000, 9000))), "more pixels than"),
        ("absent.png", "no file"),
    ],
    ids=range(4),
)
def test_a_bad_image_is_refused(image, message):
    with pytest.raises(pictures.BadImage, match=message):
        pictures.decode(image)


def test_features_of_every_type():
    log = arms_log(300)[0][["arm", "y", "region"]].assign(
        size=np.resize(["small", "large", None], 300),
        day=pd.date_range("2024-02-26", periods=300),
        level=[f"v{min(i, 299 - i)}" if i > 99 else "common" for i in range(300)],
        same=1,
    )
    _, encoding, cases = prepared(log, ordinal={"size": ["small", "large"]})
    codes = pd.DataFrame(cases.codes, columns=[feature.name for feature in encoding.features])
    assert list(codes) == ["day", "day (weekday)", "day (month)", "level", "region", "size"]
    assert (codes["day (weekday)"] == log.day.dt.weekday + 1).all() and (codes["day (month)"] == log.day.dt.month).all()
    np.testing.assert_array_equal(codes["size"][:3], [0, 1, np.nan])
    inputs = encoding.inputs(cases.codes)
    assert inputs.shape[1] == 3 + 1 + 3 + 2 and np.isfinite(inputs).all()

    weights = np.random.default_rng(0).normal(size=9)
    terms, row = encoding.in_units(weights, 2), codes.iloc[151]
    by_hand = (
        terms["(intercept)"]
        + terms[f"region is {log.region[151]}"]
        + sum(terms.get(name, 0) * row[name] for name in codes)
    )
    assert by_hand == pytest.approx(inputs[151] @ weights + 2, abs=1e-4)
