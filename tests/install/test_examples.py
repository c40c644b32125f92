"""The examples in the docstrings of the public names. They run in one folder, and go on from that of `fit`."""

import doctest
import inspect

import pytest

import pnn_dist
from pnn_dist.bundle import Bundle

FUNCTIONS = "fit check fit_rules experiment load evaluate_run prescribe promote roll_back embed_table session".split()
PUBLIC = [*(getattr(pnn_dist, name) for name in FUNCTIONS), pnn_dist.PrescriptiveNetwork]


@pytest.fixture(scope="module")
def folder(private_cache, tmp_path_factory):
    with pnn_dist.session():
        yield tmp_path_factory.mktemp("examples")


@pytest.mark.parametrize(
    "documented", [*PUBLIC, Bundle, Bundle.prescribe, Bundle.explain], ids=lambda each: each.__name__
)
def test_the_example_does_what_it_says(documented, folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = vars(inspect.getmodule(documented)).copy()
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(documented), names, documented.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_every_public_name_has_an_example():
    assert {each.__name__ for each in PUBLIC} == {*pnn_dist.__all__} - {"InputError", "__version__"}
