"""A setting is declared once, and its flag, its help, its keyword and its cache key follow."""

import inspect
import pydoc
from typing import Annotated, get_args

import pytest
import typer
from typer.testing import CliRunner

import pnn_dist
from pnn_dist import InputError
from pnn_dist.cli import app
from pnn_dist.cli.flags import with_flags
from pnn_dist.spec import Flag, Settings, Spec, fields_of, flags, make_spec, merged
from pnn_dist.spec.base import StageName
from tests.support import ARMS


class Oven(Settings):
    heat: Annotated[int, Flag("DEGREES")] = 180
    """How hot it is."""
    fan: Annotated[bool, Flag(opposite="--still")] = True
    trays: Annotated[dict[str, int], Flag("NAME=N", flags.pairs)] = {}


class Kitchen(Settings):
    oven: Oven = Oven()


def test_a_field_with_a_flag_is_on_the_command_line_with_its_help():
    command, seen = typer.Typer(rich_markup_mode=None), []
    command.command()(with_flags(Kitchen)(lambda flags: seen.append(flags)))
    for arguments in ("", "--heat 9 --still --trays a=1 --trays b=c=2"):
        assert CliRunner().invoke(command, arguments).exit_code == 0
    assert seen[0] == {} and Kitchen(**seen[1]).oven == Oven(heat=9, fan=False, trays={"a": 1, "b=c": 2})
    assert "How hot it is. Default: 180." in CliRunner().invoke(command, "--help").output


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"ignore": "x"}, ["read"]),
        ({"control": {"eligible": "1: a > 0"}}, ["read"]),
        ({"rewards": {"folds": 3}}, ["split"]),
        ({"embedding": {"components": 3}}, ["embed"]),
        ({"rewards": {"chains": 3}}, ["rewards"]),
        ({"search": {"space": {"depth": [4]}}, "tree": {"depth": 2}}, ["search", "distil"]),
        ({"out": "elsewhere", "embedding": {"gpu": False}}, []),
    ],
)
def test_a_change_makes_only_its_own_stage_stale(change, stages):
    before, after = make_spec(ARMS), make_spec(merged(ARMS, change))
    assert [stage for stage in get_args(StageName) if before.affecting(stage) != after.affecting(stage)] == stages


def test_every_setting_is_described_and_is_a_keyword_that_help_shows():
    assert all(field.description or isinstance(field.default, Settings) for _, field in fields_of(Spec))
    parameters = inspect.signature(pnn_dist.fit).parameters
    assert (
        parameters.keys() == {*Spec.model_fields, "config", "progress"} and parameters["test_fraction"].default == 0.3
    )
    shown = pydoc.render_doc(pnn_dist.check)
    assert "maximize: bool" in shown and Spec.model_fields["weight"].description in shown


@pytest.mark.parametrize(
    ("mistake", "meant"),
    [
        ({"treatmnet": "arm"}, "treatment"),
        ({"search": {"trails": 2}}, "search.trials"),
        ({"budget": 9}, "control.budget"),
    ],
)
def test_a_mistyped_setting_suggests_the_right_one(mistake, meant):
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        pnn_dist.check("log.csv", **ARMS | mistake)


def test_a_mistyped_keyword_suggests_the_right_one_and_the_version_is_the_packages():
    with pytest.raises(TypeError, match="Did you mean 'force'"):
        pnn_dist.promote("run", "registry", forse=True)
    assert CliRunner().invoke(app, "--version").output == f"pnn-dist {pnn_dist.__version__}\n"
