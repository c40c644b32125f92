import json
import os
import shutil
from xml.etree import ElementTree

import duckdb
import numpy as np
import pandas as pd
import pytest

from pnn_dist.bundle import Bundle, Card
from pnn_dist.rules.learn import Costs, TreeLearner
from tests.support import doses_log, pnn, prepared, require

MARKUP = "<img src=x onerror=\"document.title='hacked'\">$x^$"


def awkward(rows, seed):
    """Every type of column, with missing values and with names that SQL must quote."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            'we"ight': rng.normal(70, 10, rows).round(1),
            "town": rng.choice(
                ["O'Hare", "Åre", "a, b", "7", *(f"t{seed}{i}" for i in range(40))], rows, p=[0.23] * 4 + [0.002] * 40
            ),
            "zip": rng.choice(["02134", "00501", "94110"], rows),
            "gene": rng.choice(["AA", "Aa", "aa"], rows),
            "wait": pd.to_timedelta(rng.integers(10**5, size=rows), "s"),
            "bmi": rng.choice([-999, *range(20, 30)], rows),
            "size": rng.choice(["S", "M", "L"], rows),
            "member": pd.array(rng.random(rows) < 0.5, "boolean"),
            "seen": pd.Timestamp("2024-01-01", tz="America/Lima")
            + pd.to_timedelta(rng.integers(10**7, size=rows), "s"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1).assign(
        arm=rng.choice(["it's", "b", "c"], rows), y=rng.normal(size=rows)
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_sql_gives_the_trees_answers_in_a_database(seed):
    eligible = [
        'b: we"ight >= 65',
        "b: town not in 7, Åre",
        "c: size > S",
        "c: gene != aa",
        "c: member == yes",
        "c: seen < 2024-04-01",
    ] * (seed % 2)
    problem, encoding, cases = prepared(
        awkward(800, seed), ordinal={"size": ["S", "M", "L"]}, control={"eligible": eligible}, missing={"bmi": -999}
    )
    noise = Costs(cases.codes, np.random.default_rng(seed).random((800, 3)))
    tree = TreeLearner(noise, encoding.categorical, least=5, bins=16).fit(6, 1)
    assert len({test.feature for _, path in tree.paths() for test, _ in path}) >= 7
    bundle = Bundle(Card.blank(problem.spec, problem.table, problem.options, {}), encoding, None, None).with_card(
        tree=tree
    )
    fresh = awkward(3000, 9)
    fresh.loc[::50, "town"] = " n/a"
    with duckdb.connect() as database:
        database.sql("SET TimeZone = 'Asia/Tokyo'")
        rows = "(SELECT * REPLACE (CAST(zip AS INTEGER) AS zip) FROM fresh)"
        answers = database.sql(f"SELECT {bundle.explain('sql')} AS arm FROM {rows}").df()["arm"]
    assert answers.tolist() == bundle.prescribe(fresh, using="tree")["prescribed_arm"].tolist()
    assert bundle.explain().count("→") == len(list(tree.paths()))


def test_the_json_gives_the_trees_answers(model, run, log, tmp_path):
    def walk(node, row):
        while "treatment" not in node:
            value = row[node["column"]]
            value = ["no", "yes"][value] if node["column"] == "member" else value
            if pd.isna(value):
                node = node[node["missing"]]
            else:
                passes = value in node["values"] if "values" in node else value <= node.get("threshold", np.inf)
                node = node["left" if passes else "right"]
        return node["treatment"]["arm"]

    assert pnn("explain", run, "--out", tmp_path / "tree.json").returncode == 0
    tree = json.loads((tmp_path / "tree.json").read_text())
    expected = model.prescribe(log[0], using="tree")["prescribed_arm"].tolist()
    assert [walk(tree, row) for row in log[0].to_dict("records")] == expected
    assert "region is" in "".join(ElementTree.fromstring(model.explain("svg")).itertext())


def test_the_report_in_a_browser_with_25_options_and_markup(fit, run):
    require("chromium")
    from playwright.sync_api import sync_playwright

    grids = {"mg": [0, 1, 2, 3, 4], "<b>hours": [1, 2, 3, 4, 5]}
    log = doses_log(grids, on_grid=True)[0]
    log = log.assign(member=np.where(log.member, MARKUP, "</svg><script>x()</script>")).rename(columns={"b": MARKUP})
    model = fit(log, treatment=[], dose=grids)
    with sync_playwright() as playwright:
        # No name resolves, so that the browser itself calls nobody either.
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        for folder in (run, os.path.dirname(model.folder)):
            for width in (1280, 360):
                page = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True)
                requests = []
                page.on("request", requests.append)
                page.goto(f"file://{folder}/report.html")
                assert len(requests) == 1 and page.title() != "hacked"
                assert page.locator("img, script, li b, td b").count() == 0
                assert page.locator("svg").count() == 9
                assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.inner_text("h1") == model.metrics["verdict"]
        assert MARKUP in page.inner_text(".tree")
