"""The HTTP interface of one replica, called in this process."""

import asyncio
import json
import shutil
import time
from functools import partial
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

import pnn_dist
from pnn_dist import InputError
from pnn_dist.bundle.registry import Registry
from pnn_dist.serving.meter import Meter
from pnn_dist.serving.openapi import ARROW
from pnn_dist.serving.service import opening_bundle, token_digest
from tests.integration.client import Local, arrow_stream, records
from tests.support import arms_log, pnn


@pytest.fixture
def frame(log):
    return log[0].drop(columns=["arm", "y"])


@pytest.fixture(scope="module")
def awkward(fit):
    """A model with a date, an ordinal and codes, and a rule of eligibility that can leave a row no option."""
    log, rng = arms_log(1500)[0], np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 1500), "D")
    log = log.assign(day=days, size=rng.choice(["S", "L"], 1500), code=rng.choice(["007", "1", "2.5"], 1500))
    log = log.assign(y=log.y + log.arm * (2 * (days.month > 5) - (log.code == "007") - 0.5))
    model = fit(log, ordinal={"size": ["S", "L"]}, control={"eligible": ["0: b >= 0", "1: b >= 0"]})
    return model, records(log[:60].drop(columns=["arm", "y"]).assign(day=days[:60].strftime("%Y-%m-%d")))


def assert_same(prescriptions, expected):
    assert [each["treatment"]["arm"] for each in prescriptions] == expected["prescribed_arm"].tolist()
    chances = pd.DataFrame(each["probabilities"] for each in prescriptions).add_prefix("p_")
    np.testing.assert_allclose(chances, expected[chances.columns], atol=1e-4)


@pytest.mark.parametrize("using", ["network", "tree"])
def test_json_and_arrow_answer_as_python_does_alone_and_in_batches(model, frame, using):
    expected, rows = model.prescribe(frame, using=using), records(frame)
    with Local(model, using=using) as server:
        assert_same(server.prescribe(rows)["prescriptions"], expected)
        answers = server.together({"rows": rows[at : at + 2]} for at in range(0, 700, 2))
        assert_same([each for _, answer in answers for each in answer["prescriptions"]], expected[:700])
        assert server.prescribe([]) == {"model": model.id, "prescriptions": []}
        viewed = pa.table(frame).set_column(2, "region", pa.array(frame.region, pa.string_view()))
        for table in (viewed, pa.table(frame.astype({"region": "category"}).rename(columns=str.upper))):
            status, answer = server.send("/prescribe?rule=true", arrow_stream(table), content_type=ARROW)
            assert (status, answer.schema.metadata[b"model"].decode()) == (200, model.id)
            pd.testing.assert_frame_equal(answer.to_pandas().iloc[:, :4], expected.iloc[:, -5:-1], atol=1e-4)
        assert server.send("/prescribe", {"rows": rows[:3]}, accept=ARROW)[1].num_rows == 3


def test_a_request_gets_the_same_answer_whatever_is_in_its_batch(awkward):
    model, rows = awkward
    changes = [
        {}, {"day": "01/02/2024"}, {"day": "25/02/2024"}, {"day": "2024-13-45"}, {"day": "2024-03-01T23:30:00-05:00"},
        {"day": "2024-05-31T23:30:00"}, {"a": 1.234, "member": "no"},
        {"a": "1,234"}, {"a": "1,5"}, {"a": True}, {"a": [1]}, {"a": 10**400}, {"a": None}, {"b": -1}, {"size": "XL"},
        {"code": 7}, {"code": 1.0}, {"code": True}, {"code": "\ud800"}, {"member": "yes"}, {"member": 2}, {"a": np.nan},
    ]  # fmt: skip
    rng = np.random.default_rng(0)
    bodies = [{"rows": [rows[at], rows[0] | changes[rng.integers(len(changes))]]} for at in rng.integers(60, size=200)]
    with Local(model) as server:
        for (status, answer), body in zip(server.together(bodies), bodies):
            alone_status, alone = server.send("/prescribe", body)
            assert status == alone_status and status in (200, 422)
            if status == 422:
                assert answer == alone
            else:
                meant = json.loads(json.dumps(body["rows"]).replace('"1,5"', "1.5"))
                assert_same(answer["prescriptions"], model.prescribe(pd.DataFrame(meant)))
        for field, bad in {"a": "1,234", "b": -1, "size": "XL", "day": "2024-13-45", "member": 2}.items():
            status, answer = server.send("/prescribe", {"rows": [rows[0], rows[1] | {field: bad}]})
            assert (status, answer["row"], answer["field"], answer["model"]) == (422, 1, field, model.id)
        beside_commas = server.prescribe([rows[0] | {"a": 1.234, "b": 2.5}, rows[0] | {"a": "1,5", "b": "2,5"}])
        assert [each["flags"] for each in beside_commas["prescriptions"]] == [[], []]  # 1.234 is not 1234
        absent = server.send("/prescribe", {"rows": [rows[0], {k: v for k, v in rows[1].items() if k != "size"}]})[1]
        assert (absent["row"], absent["field"]) == (1, "size") and "absent" in absent["error"]


def test_strange_values_are_flagged_and_counted_and_the_rule_is_the_trees(model, frame):
    rows = records(frame[:400])
    rows[1] |= {"region": "mars", "a": 40}
    rows[2] |= {"region": " NORTH", "a": None}
    meter = Meter()
    with Local(model) as server:
        answers = server.prescribe(rows, "?rule=true")["prescriptions"]
        server.send("/prescribe", {"rows": [{}]})
        meter.add(server.service.counts.taken())
    flags = [{"field": "a", "reason": "out_of_range"}, {"field": "region", "reason": "unseen_category"}]
    assert [each["flags"] for each in answers] == [[], flags, [{"field": "a", "reason": "missing"}], *[[]] * 397]
    as_text = ["; ".join(map(": ".join, map(dict.values, each["flags"]))) or None for each in answers]
    assert model.prescribe(pd.DataFrame(rows))["flags"].tolist() == as_text
    by_tree = model.prescribe(pd.DataFrame(rows), using="tree")["prescribed_arm"]
    assert [each["rule"]["treatment"]["arm"] for each in answers] == by_tree.tolist()
    bounds = [(row, c) for row, each in zip(rows, answers) for c in each["rule"]["conditions"] if c[2] in "<>"]
    assert len(bounds) > 100 and all(eval(condition.split(",")[0], {}, row) for row, condition in bounds)

    families = text_string_to_metric_families(meter.page({}).decode())
    found = {(s.name, *(v for k, v in s.labels.items() if k != "model")): s.value for f in families for s in f.samples}
    assert found["pnn_requests_total", "200"] == found["pnn_requests_total", "422"] == 1
    assert found["pnn_request_seconds_count",] == 2
    assert found["pnn_flagged_inputs_total", "region", "unseen_category"] == 1
    assert found["pnn_prescriptions_total", "call"] == sum(each["treatment"]["arm"] == "call" for each in answers)


def test_requests_and_answers_fit_the_published_schema(awkward):
    model, rows = awkward
    with Local(model, explore=0.1) as server:
        post = server.send("/openapi.json")[1]["paths"]["/prescribe"]["post"]
        request = post["requestBody"]["content"]["application/json"]
        jsonschema.validate(request["example"], request["schema"])
        assert set(request["example"]["rows"][0]) == {*rows[0], "key"}
        for body, wanted in ((request["example"], 200), ({"rows": rows}, 422)):
            status, answer = server.send("/prescribe?rule=true", body)
            assert status == wanted
            jsonschema.validate(answer, post["responses"][str(status)]["content"]["application/json"]["schema"])


def test_limits_the_queue_and_the_token(model, frame):
    row, table = records(frame[:1]), pa.table(frame)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int8), ["x" * 2**20])
    with Local(model, token=token_digest("secret"), queue=8) as server:
        send = partial(server.send, "/prescribe", authorization="bearer secret")
        assert send({"rows": row * 10_001})[0] == send(b" " * (2**25 + 1))[0] == 413
        assert send(b"{}", content_length=str(2**40))[0] == 413
        for body in (b"", b"[" * 10**5, b"\xff", [row], {"rows": row, "rule": True}, {"rows": [[1]]}):
            assert send(body)[0] == 422
        for status, body in (
            (413, arrow_stream(pa.concat_tables([table] * 34))),
            (413, arrow_stream(table.set_column(2, "region", repeated))),
            (422, arrow_stream(table, compression="zstd")),
            (422, arrow_stream(table)[:-500]),
            (422, arrow_stream(table.drop_columns("a"))),
            (422, b"text"),
        ):
            assert send(body, content_type=ARROW)[0] == status
        statuses = [status for status, _ in server.together([{"rows": row}] * 20, authorization="Bearer secret")]
        assert statuses == [200] * 8 + [503] * 12 and send({"rows": row})[0] == 200
        for path in ("/model", "/metrics", "/openapi.json", "/prescribe"):
            assert server.send(path)[0] == server.send(path, authorization="Bearer secrets")[0] == 401
        assert server.send("/prescribe", {"rows": row})[0] == 401 and server.send("/healthz")[0] == 200


def test_serve_log_and_refit_with_the_served_propensities(fit, model):
    cases, truth = arms_log(6000, seed=5, arms=3)
    truth, arms = truth[:, [1, 0, 2]], ["call", "None", "visit"]
    cases = cases.drop(columns=["arm", "y"]).assign(key=range(6000))
    with Local(model, explore=0.3) as server:
        answers = server.prescribe(records(cases))["prescriptions"]
        again = server.prescribe(records(cases[99::-1]))["prescriptions"][::-1]
        assert server.send("/prescribe", {"rows": records(cases[:1].assign(key=None))})[1]["field"] == "key"
    assert [each["treatment"] for each in again] == [each["treatment"] for each in answers[:100]]
    log = cases.assign(arm=[each["treatment"]["arm"] for each in answers], p=[each["propensity"] for each in answers])
    greedy = log.arm == model.prescribe(cases)["prescribed_arm"]
    np.testing.assert_allclose(log.p, np.where(greedy, 0.8, 0.1))
    assert abs(greedy.mean() - 0.8) < 0.02

    mean = truth[np.arange(6000), log.arm.map(arms.index)]
    refitted = fit(log.assign(y=np.random.default_rng(0).normal(mean)), propensity="p")
    given = refitted.prescribe(cases)["prescribed_arm"].map(arms.index)
    gain = refitted.metrics["policy"]["gain_over_observed"]
    assert 0 < gain["low"] < truth[np.arange(6000), given].mean() - mean.mean() < gain["high"]


def test_exploration_never_breaks_a_rule_and_is_not_seeded_by_a_feature(model, frame):
    spec = pnn_dist.spec.make_spec(model.card.spec.model_dump() | {"control": {"eligible": "visit: a > 0"}})
    for using in ("network", "tree"):
        with Local(model.with_card(spec=spec), explore=1, using=using) as server:
            answers = pd.json_normalize(server.prescribe(records(frame.assign(key=frame.index)))["prescriptions"])
        assert set(answers["treatment.arm"][frame.a <= 0]) == {"call", "None"}
        np.testing.assert_allclose(answers.propensity, np.where(frame.a > 0, 1 / 3, 1 / 2))
    with pytest.raises(InputError, match="would not be random"), Local(model, explore=0.1, key="A"):
        pass


def test_a_server_follows_promotions_and_outlives_a_corrupt_one(model, run, awkward, tmp_path):
    (other, rows), registry = awkward, Registry(str(tmp_path / "registry"))
    assert pnn("promote", run, registry.folder).returncode == 0

    async def served_until(server, condition):
        deadline = time.monotonic() + 30
        while True:
            status, answer = await server.request("/prescribe", {"rows": rows[:1]})
            assert status == 200 and time.monotonic() < deadline
            if condition(answer):
                return answer["model"]

    with Local(pnn_dist.load(registry.folder), poll_seconds=0.01) as server:
        events = server.service.counts.events
        following = server.runner.get_loop().create_task(server.service.follow(registry))
        with pytest.raises(InputError, match="it needs 'code', 'day', 'size'"):
            pnn_dist.promote(other, registry.folder)
        server.runner.run(asyncio.to_thread(pnn_dist.promote, other, registry.folder, force=True))
        server.runner.run(served_until(server, lambda answer: answer["model"] == other.id))
        assert pnn_dist.roll_back(registry.folder).id == model.id
        server.runner.run(served_until(server, lambda answer: answer["model"] == model.id))

        pnn_dist.promote(other, registry.folder, force=True)
        next(Path(registry.folder, "versions", other.id).rglob("network-*")).write_bytes(b"cut")
        assert server.runner.run(served_until(server, lambda _: events["failed_loads",] > 1)) == model.id
        assert opening_bundle(registry.folder).id == model.id
        with pytest.raises(InputError, match="damaged"):
            pnn_dist.load(registry.folder)
        pnn_dist.promote(other, registry.folder, force=True)
        server.runner.run(served_until(server, lambda answer: answer["model"] == other.id))
        following.cancel()
    assert registry.history() == [other.id, model.id]
    pnn_dist.promote(model, registry.folder)
    next(Path(registry.folder, "versions", other.id).rglob("network-*")).unlink()
    assert pnn_dist.roll_back(registry.folder).id == model.id and registry.history() == [model.id]


def test_only_a_run_that_has_shown_a_gain_is_promoted_unless_forced(model, run, tmp_path):
    copy, registry = shutil.copytree(model.folder, tmp_path / "run/model").parent, tmp_path / "registry"
    doubtful = json.loads(json.dumps(model.metrics))
    doubtful["policy"]["gain_over_observed"]["low"] = -0.01
    for metrics in (None, doubtful, doubtful | {"policy": None}):
        if metrics:
            (copy / "metrics.json").write_text(json.dumps(metrics))
        with pytest.raises(InputError, match="--force"):
            pnn_dist.promote(copy, registry)
    assert not registry.exists()
    assert pnn_dist.promote(copy, registry, force=True).id == pnn_dist.load(registry).id == model.id
    assert "no earlier version" in pnn("promote", "--rollback", registry).stderr
    with pytest.raises(InputError, match="did not write"):
        pnn_dist.promote(run, copy)
