import re
import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(("script", "file"), [("spec", "docs/spec.md"), ("keywords", "pnn_dist/api/keywords.py")])
def test_what_is_generated_from_the_settings_is_up_to_date(script, file):
    assert (ROOT / file).read_text() == runpy.run_path(str(ROOT / f"docs/generate_{script}.py"))["page"]() + "\n"


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            assert not anchor or re.search(
                rf"(?im)^#+ `?{anchor.replace('-', '.')}`?$", (page.parent / target).read_text()
            ), (page, anchor)
