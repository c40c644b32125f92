import re
import runpy

from tests.support import ROOT


def test_the_spec_reference_is_up_to_date():
    assert (ROOT / "docs/spec.md").read_text() == runpy.run_path(str(ROOT / "docs/generate_spec.py"))["page"]() + "\n"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            assert not anchor or re.search(
                rf"(?im)^#+ `?{anchor.replace('-', '.')}`?$", (page.parent / target).read_text()
            ), (page, anchor)
